"""Machine code for integers, which llvmlite compiles for the processor at hand.

The kernels depend on no graph: they read jobs, which are rows of numbers.
"""
