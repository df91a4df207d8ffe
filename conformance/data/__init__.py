"""Making the inputs that a test does not store."""
