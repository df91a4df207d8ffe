"""Tests on disk: descriptors, tensor files and dumps."""
