"""MultiTAPPlus: signals from text, time and personas, weighed by a small network."""
