"""Every accuracy table of the docs, from one resumable command."""
