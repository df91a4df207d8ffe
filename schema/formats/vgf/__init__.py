"""Arm's VGF files: a container of SPIR-V graphs, whose instructions are TOSA operators."""
