"""Prepared folders and caches on disk."""
