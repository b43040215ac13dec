"""The models that Multi-TAP is compared with."""
