"""RecBole-CDR on today's libraries. docs/recbole-cdr.md lists what each work-around closes."""
