"""Run folders: writing them, and what a finished one can do."""
