"""The models: one contract, one registry, and a file or folder for each."""
