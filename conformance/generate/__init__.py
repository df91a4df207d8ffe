"""Random tests, and reducing those that fail."""
