"""Child processes, and spreading work over them."""
