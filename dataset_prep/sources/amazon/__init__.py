"""The Amazon review data of 2023, 2018 and 2014, from download to a domain's rows."""
