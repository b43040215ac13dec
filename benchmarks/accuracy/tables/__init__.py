"""The tables, each a function from finished runs to rows of text."""
