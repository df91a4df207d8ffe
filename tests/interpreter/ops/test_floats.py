"""Every operator that computes on floats, in each wide float type, against plain arithmetic.

Inputs are multiples of 1/8, so that the sums are exact in fp64 and only the last rounding is left.
"""

import math
import operator

import loops
import numpy as np
import pytest
from graphs import NUMPY, convolution, one, raw

from tosapy.interpreter.op import Kind
from tosapy.interpreter.ops import OPS
from tosapy.schema.spec.signatures import SIGNATURES, parse_rows

WINDOW = {"kernel": [3, 2], "stride": [2, 1], "pad": [1, 2, 1, 0]}
CASES = {}


def case(*ops):
    """Registers `build(op, dtype, draw)`, which yields graphs with their exact results."""
    return lambda build: CASES.update(dict.fromkeys(ops, build))


def each(function, *arrays):
    return np.vectorize(function, otypes=[float])(*arrays)


def latest(op, operands, dtype, expected, **attribute):
    return one(op, operands, dtype, np.shape(expected), "1.1", **attribute), expected


UNARY = {
    "ABS": abs,
    "CEIL": math.ceil,
    "COS": math.cos,
    "ERF": math.erf,
    "EXP": math.exp,
    "FLOOR": math.floor,
    "RECIPROCAL": lambda x: 1 / x,
    "SIGMOID": lambda x: 1 / (1 + math.exp(-x)),
    "SIN": math.sin,
    "TANH": math.tanh,
}
OF_POSITIVES = {"LOG": math.log, "RSQRT": lambda x: x**-0.5}
BINARY = {"ADD": operator.add, "SUB": operator.sub, "MAXIMUM": max, "MINIMUM": min}
COMPARISONS = {"EQUAL": operator.eq, "GREATER": operator.gt, "GREATER_EQUAL": operator.ge}
REDUCTIONS = {"REDUCE_SUM": sum, "REDUCE_PRODUCT": math.prod, "REDUCE_MAX": max, "REDUCE_MIN": min}


def nan_mode(op):
    return {"nan_mode": "PROPAGATE"} if "MAX" in op or "MIN" in op else {}


@case(*UNARY, *OF_POSITIVES)
def unary(op, dtype, draw):
    x = draw(3, 9) if op in UNARY else abs(draw(3, 9))
    yield latest(op, [(x, dtype)], dtype, each((UNARY | OF_POSITIVES)[op], x))


@case("NEGATE")
def negate(op, dtype, draw):
    x = draw(9)
    yield latest(op, [(x, dtype), ([0], dtype), ([0], dtype)], dtype, each(operator.neg, x))


@case("CLAMP")
def clamp(op, dtype, draw):
    x, bounds = draw(20), {"min_val": raw(-1.5, dtype), "max_val": raw(2.25, dtype)}
    expected = each(lambda value: min(max(value, -1.5), 2.25), x)
    yield latest(op, [(x, dtype)], dtype, expected, nan_mode="PROPAGATE", **bounds)


@case(*BINARY, *COMPARISONS, "MUL", "POW")
def binary(op, dtype, draw):
    a, b = abs(draw(3, 5)) if op == "POW" else draw(3, 5), draw(1, 5)
    b[0, 0] = a[0, 0]
    function = (BINARY | COMPARISONS | {"MUL": operator.mul, "POW": math.pow})[op]
    operands = [(a, dtype), (b, dtype), *([([0], "INT8")] if op == "MUL" else [])]
    result = "BOOL" if op in COMPARISONS else dtype
    yield latest(op, operands, result, each(function, a, b), **nan_mode(op))


@case("SELECT")
def select(op, dtype, draw):
    chosen, a, b = draw(3, 4) > 0, draw(3, 1), draw(1, 4)
    expected = each(lambda is_first, x, y: x if is_first else y, chosen, a, b)
    yield latest(op, [(chosen, "BOOL"), (a, dtype), (b, dtype)], dtype, expected)


@case(*REDUCTIONS)
def reduction(op, dtype, draw):
    x = draw(3, 4, 2)
    for axis in range(3):
        expected = np.apply_along_axis(lambda row: [REDUCTIONS[op](row.tolist())], axis, x)
        yield latest(op, [(x, dtype)], dtype, expected, axis=axis, **nan_mode(op))


@case("ARGMAX", "ARGMIN")
def position(op, dtype, draw):
    x, best = draw(4, 9), max if op == "ARGMAX" else min
    expected = [row.index(best(row)) for row in x.tolist()]
    yield latest(op, [(x, dtype)], "INT32", expected, axis=1, **nan_mode(op))


@case("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE", "MAX_POOL2D", "MAX_POOL2D_ADAPTIVE")
def pooling(op, dtype, draw):
    x, is_mean = draw(2, 4, 3, 2), op.startswith("AVG")
    reduce = (lambda inside: sum(inside) / len(inside)) if is_mean else max
    expected = loops.pool(x, WINDOW["kernel"], WINDOW["pad"], WINDOW["stride"], reduce)
    operands = [(x, dtype), *([([0], dtype)] * 2 if is_mean else [])]
    attribute = {"acc_type": "FP32"} if is_mean else nan_mode(op)
    if op.endswith("ADAPTIVE"):
        operands += [(values, "SHAPE") for values in WINDOW.values()]
    else:
        attribute |= WINDOW
    yield latest(op, operands, dtype, expected, **attribute)


@case("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
def convolutions(op, dtype, draw):
    rank, is_depthwise = 3 if op == "CONV3D" else 2, op == "DEPTHWISE_CONV2D"
    x, bias = draw(1, *[4, 5, 2][:rank], 2), draw(4)
    weight = draw(3, 2, 2, 2) if is_depthwise else draw(4, *[3, 2, 2][:rank], 2)
    pad, stride, dilation = [1, 0, 0, 2, 0, 0][: 2 * rank], [2, 1, 1][:rank], [1, 2, 1][:rank]
    if op == "TRANSPOSE_CONV2D":
        expected = loops.transpose_convolve(x, weight, bias, (0, 0), pad, stride)
        window = {"out_pad": pad, "stride": stride}
    else:
        expected = loops.convolve(x, weight, bias, (0, 0), pad, stride, dilation, is_depthwise)
        window = {"pad": pad, "stride": stride, "dilation": dilation}
    for constant in (True, False):
        operands = (x, weight, bias, expected.shape, [dtype] * 3)
        yield convolution(op, *operands, constant=constant, **window), expected


@case("MATMUL", "MATMUL_T", "FULLY_CONNECTED")
def product(op, dtype, draw):
    a, b, bias = draw(2, 3, 5), draw(2, 4, 5), draw(4)
    expected = np.zeros((2, 3, 4))
    for n, row, column in loops.positions(2, 3, 4):
        expected[n, row, column] = sum(a[n, row] * b[n, column])
    if op == "FULLY_CONNECTED":
        operands = [(a[0], dtype), (b[0], dtype), (bias, "FP32")]
        yield one(op, operands, "FP32", [3, 4], "0.60"), expected[0] + bias
    else:
        b = b.transpose(0, 2, 1) if op == "MATMUL" else b
        yield latest(op, [(a, dtype), (b, dtype), ([0], dtype), ([0], dtype)], "FP32", expected)


@case("RESIZE")
def resize(op, dtype, draw):
    x, scale, offset, shape = draw(1, 3, 4, 2), [4, 1, 2, 1], [-1, 0], (1, 11, 7, 2)
    operands = [(x, dtype), (scale, "SHAPE"), (offset, "SHAPE"), ([1, 0], "SHAPE")]
    for mode, unit in (("BILINEAR", scale[0] * scale[2]), ("NEAREST", 1)):
        expected = loops.resize(x, scale, offset, shape, mode == "BILINEAR") / unit
        yield latest(op, operands, dtype, expected, mode=mode)


@case("CAST")
def cast(op, dtype, draw):
    x = draw(40)
    yield latest(op, [(x, dtype)], "INT16", each(round, x))
    yield latest(op, [(x * 8, "INT8")], dtype, x * 8)


@pytest.mark.parametrize("op", CASES)
def test_the_result_is_the_exact_one_rounded(op):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.integers(1, 40, shape) * rng.choice([-1, 1], shape) / 8

    for dtype in ("FP32", "FP16", "BF16"):
        for g, exact in CASES[op](op, dtype, draw):
            found = g.run()
            assert found.dtype == NUMPY[g.tensors[-1]["type"]]
            expected = np.array(exact, float).astype(found.dtype)
            assert found.astype(float).tolist() == expected.astype(float).tolist(), dtype


def test_every_operator_that_computes_on_floats_has_a_case():
    only_move = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER, Kind.CONSTANT, Kind.SHAPE)
    have_their_own_tests = (Kind.FOURIER, Kind.BLOCK_CONVERSION)
    on_floats = {
        op
        for op, forms in SIGNATURES.items()
        for form in forms
        for row in parse_rows(form.rows, form.until)
        if row and row[0].name == "FP32" and OPS[op].kind not in only_move + have_their_own_tests
    }
    assert on_floats == set(CASES)
