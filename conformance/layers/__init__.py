"""Finding the wrong layer of a network."""
