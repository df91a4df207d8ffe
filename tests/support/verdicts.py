"""Judging results for a small graph."""

import numpy as np

import tosapy

f2, f4, f8 = np.float16, np.float32, np.float64


def drawn(*shape, dtype=f4, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def judging(make, *inputs, version="1.0", **options):
    """A function from results to the verdict on them, for the graph that `make` builds."""
    b = tosapy.Builder(version=version)
    values = [b.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(inputs)]
    graph = b.build({"y": make(b, *values)})
    dtype = graph.outputs[0].dtype.numpy
    return lambda y: tosapy.verify(
        graph, [np.array(y).astype(dtype)], inputs=list(inputs), **options
    )


def verdicts(judge, *results):
    return [judge(result).verdict for result in results]


PASS_FAIL = ["passed", "failed"]
