"""Integer nodes as jobs for machine code, with a proof that each address is inside its array."""
