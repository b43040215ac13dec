"""From training rows to levels (Eq. 1-8), and from levels to words (Eq. 9)."""
