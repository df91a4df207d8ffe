"""Running a test to a verdict."""
