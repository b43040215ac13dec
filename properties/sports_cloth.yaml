extends: amazon
source_domain: {amazon: Sports_and_Outdoors}
target_domain: {amazon: Clothing_Shoes_and_Jewelry}
# As many as in the paper's Table 2.
split: {sample_users: 4588}
data_path: prepared/sports_cloth
