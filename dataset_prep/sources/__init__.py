"""Reading a domain from tables, Amazon files or MovieLens."""
