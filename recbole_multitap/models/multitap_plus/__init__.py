"""MultiTAPPlus: a small network over features of a user's histories and an item."""
