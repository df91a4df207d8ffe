"""Behaving as Arm's reference model does."""
