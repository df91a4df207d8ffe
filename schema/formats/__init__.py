"""Bytes to documents and back, for each file format."""
