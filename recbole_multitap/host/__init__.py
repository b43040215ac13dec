"""Every work-around for RecBole, and nothing else. docs/recbole.md lists what each one closes."""
