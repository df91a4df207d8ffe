"""The TOSA dialect of MLIR, as text."""
