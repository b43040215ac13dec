extends: home_toys
source_domain: {amazon: Toys_and_Games}
target_domain: {amazon: Home_and_Kitchen}
