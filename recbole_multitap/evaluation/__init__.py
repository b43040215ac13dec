"""One ranker, for metrics and for lists."""
