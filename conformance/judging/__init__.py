"""The one judge: whether some numbers are a right result."""
