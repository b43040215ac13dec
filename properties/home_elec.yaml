extends: elec_home
source_domain: {amazon: Home_and_Kitchen}
target_domain: {amazon: Electronics}
