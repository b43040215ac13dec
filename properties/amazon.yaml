# What the paper's Amazon pairs share. Name two categories of the 2023 release to use it:
#   --source_domain.amazon=Toys_and_Games --target_domain.amazon=Electronics
# The paper's own filter is unpublished. This one keeps users who are active in both periods.
model: MultiTAP
# The paper's item text, and each training pair once an epoch.
use_titles: false
recent_share: 0
split:
  protocol: paper
  cutoff: 2019-01-01
  min_rows_before: 5
  min_rows_after: 2
  sample_users: 5000
  other_users: false
