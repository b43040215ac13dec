"""The evaluation protocol, and the files of a split."""
