"""The settings of preparation. They import nothing heavy, so a typo is answered at once."""
