extends: sports_cloth
source_domain: {amazon: Clothing_Shoes_and_Jewelry}
target_domain: {amazon: Sports_and_Outdoors}
