"""Tensors, operators and blocks as a file states them."""
