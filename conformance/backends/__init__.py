"""Other implementations, and how to run a test on them."""
