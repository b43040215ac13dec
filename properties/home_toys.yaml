extends: amazon
source_domain: {amazon: Home_and_Kitchen}
target_domain: {amazon: Toys_and_Games}
# As many as in the paper's Table 2.
split: {sample_users: 5798}
data_path: prepared/home_toys
