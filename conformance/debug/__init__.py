"""Finding the wrong layer: info, check, dump, diff and extract."""
