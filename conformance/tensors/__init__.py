"""Tensor files, in each format and layout."""
