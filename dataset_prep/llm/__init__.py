"""Calls to OpenAI or a compatible server: within a budget, and never paid for twice."""
