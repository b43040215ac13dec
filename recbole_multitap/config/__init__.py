"""Settings, and the files that hold them. Nothing here imports anything heavy."""
