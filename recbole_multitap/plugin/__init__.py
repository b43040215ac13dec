"""`register`, and what RecBole-CDR's entry point finds once it has run."""
