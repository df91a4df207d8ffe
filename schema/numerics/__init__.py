"""Element types, rounding and bit packing."""
