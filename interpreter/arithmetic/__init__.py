"""Arithmetic that kernels share: overflow, scaling, windows and dot products."""
