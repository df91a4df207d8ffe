"""Integer layers as machine code, which llvmlite compiles for the processor at hand.

The kernels depend on no graph: a layer is a list of jobs, which are rows of numbers that the
kernels read. `ir`, `targets` and the `*_kernels` write the code. `layers`, `linear` and `chains`
make the jobs, and prove that each address in them lies inside its array.
"""
