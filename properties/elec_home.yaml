extends: amazon
source_domain: {amazon: Electronics}
target_domain: {amazon: Home_and_Kitchen}
# As many as in the paper's Table 2.
split: {sample_users: 7274}
data_path: prepared/elec_home
