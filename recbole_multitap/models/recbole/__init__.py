"""RecBole's and RecBole-CDR's classes, and a user's own, as recommenders."""
