"""Finding faults with random tests: `generate`, `shrink`, `fuzz` and `compare`."""
