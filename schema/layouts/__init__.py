"""Field order, enum values and defaults of each generation of the file format."""
