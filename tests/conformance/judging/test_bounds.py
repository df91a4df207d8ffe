"""One operator, by the specification. Each bound here is worked out from its text."""

import math

import numpy as np
import pytest
from edges import either_side
from graphs import NUMPY, WINDOW, Block, convolution, one

import tosapy

nan, inf = math.nan, math.inf
FRACTION = {"FP32": 23, "FP16": 10, "BF16": 7}
TINY = 2.0**-16  # a subnormal in fp16


def verdict(g, *results, dtype=None):
    graph = g.load()
    types = [dtype or tensor.dtype.numpy for tensor in graph.outputs]
    arrays = [np.array(x).astype(t) for x, t in zip(results, types, strict=True)]
    return tosapy.verify(graph, arrays, inputs=g.values).verdict


def assert_edges(g, precise, error, dtype, shape=(1,)):
    for signed in (error, -error):
        results = either_side(precise, signed, NUMPY[dtype])
        assert [verdict(g, np.full(shape, x)) for x in results] == ["passed", "failed"], signed


def unary(op, x, dtype, result=None):
    operands = [(x, dtype)] + ([([0], dtype)] * 2 if op == "NEGATE" else [])
    return one(op, operands, result or dtype, [len(x)])


def ulp(value, unit):
    return 2.0 ** math.floor(math.log2(abs(value))) * unit


def power_error(y, unit, base):
    """Of 1.5 to the power 2.5."""
    product = 2.5 * math.log(1.5)
    product_error = unit * max(5.5 * product, 0.55 * 2.5)
    return y * math.expm1(product_error) + unit * y * (base + 2 * (product + product_error))


# The operands, the precise result y, and its bound from y, the ulp of 1, and the base error of EXP.
BOUNDS = {
    "ADD": ([1.5, 2**-9], 1.5 + 2**-9, lambda y, unit, base: ulp(y, unit) / 2),
    "SUB": ([1.5, 2**-9], 1.5 - 2**-9, lambda y, unit, base: ulp(y, unit) / 2),
    "MUL": ([1.0625, 1.0625], 1.0625**2, lambda y, unit, base: ulp(y, unit) / 2),
    "CEIL": ([2.5], 3, lambda y, unit, base: ulp(y, unit) / 2),
    "FLOOR": ([3.5], 3, lambda y, unit, base: ulp(y, unit) / 2),
    "RECIPROCAL": ([3], 1 / 3, lambda y, unit, base: ulp(y, unit)),
    "RSQRT": ([3], 3**-0.5, lambda y, unit, base: 2 * ulp(y, unit)),
    "ERF": ([0.75], math.erf(0.75), lambda y, unit, base: 5 * ulp(y, unit)),
    "EXP": ([1.5], math.exp(1.5), lambda y, unit, base: y * unit * (base + 3)),
    "LOG": ([3], math.log(3), lambda y, unit, base: 5 * y * unit),
    "SIGMOID": ([1.5], 1 / (1 + math.exp(-1.5)), lambda y, unit, base: 5 * y * unit),
    "TANH": ([1.5], math.tanh(1.5), lambda y, unit, base: 4 * (base + 3) * y * unit),
    "SIN": ([1.5], math.sin(1.5), lambda y, unit, base: 3 * unit**0.5),
    "COS": ([0.5], math.cos(0.5), lambda y, unit, base: 1.5 * unit**0.5),
    "POW": ([1.5, 2.5], 1.5**2.5, power_error),
}


@pytest.mark.parametrize("dtype", FRACTION)
@pytest.mark.parametrize("op", BOUNDS)
def test_the_edges_of_each_elementwise_bound(op, dtype):
    values, precise, bound = BOUNDS[op]
    operands = [([x], dtype) for x in values] + ([([0], "INT8")] if op == "MUL" else [])
    error = bound(precise, 2.0 ** -FRACTION[dtype], 3 if dtype == "FP32" else 1)
    assert_edges(one(op, operands, dtype, [1]), precise, error, dtype)


def test_near_zero_tanh_and_log_have_an_absolute_bound():
    assert_edges(unary("TANH", [2**-20], "FP32"), math.tanh(2**-20), 2**-24, "FP32")
    assert_edges(unary("LOG", [1 + 2**-10], "FP32"), math.log(1 + 2**-10), 2**-24, "FP32")


def test_a_cast_may_round_towards_zero_but_not_away_from_it():
    g = unary("CAST", [1.5 + 2**-12], "FP32", "FP16")
    found = [verdict(g, [1.5 + step * 2**-10]) for step in (-1, 0, 1)]
    assert found == ["failed", "passed", "failed"]
    assert verdict(unary("CAST", [1.5 + 3 * 2**-12], "FP32", "FP16"), [1.5]) == "passed"
    assert verdict(unary("CAST", [4099], "INT32", "FP16"), [4096]) == "failed"


def test_since_1_1_bf16_may_be_a_whole_ulp_out():
    found = [
        verdict(one("ADD", [([1.5], "BF16"), ([2**-9], "BF16")], "BF16", [1], version), [1.5078125])
        for version in ("1.0", "1.1")
    ]
    assert found == ["failed", "passed"]


X, W = np.array([1, -2, 3, 0.5]), np.array([2, 1, -1, 4])  # X @ W = -1, and |X| @ |W| = 9
HALF = 2.0**-24


@pytest.mark.parametrize(("version", "ksb_factor"), [("1.0", 2), ("1.1", 6)])
def test_the_edges_of_a_matrix_product(version, ksb_factor):
    operands = [(X.reshape(1, 1, 4), "FP32"), (W.reshape(1, 4, 1), "FP32"), *[([0], "FP32")] * 2]
    g = one("MATMUL", operands, "FP32", [1, 1, 1], version)
    assert_edges(g, -1, ksb_factor * 4 * 9 * HALF, "FP32", (1, 1, 1))


@pytest.mark.parametrize(("local_bound", "size"), [(True, 9.25), (False, 3 * 8 + 0.25)])
@pytest.mark.parametrize(("dtype", "ksb"), [("FP32", 5), ("FP16", 2)])
def test_the_edges_of_a_convolution(dtype, ksb, local_bound, size):
    x, weight, shape = X.reshape(1, 1, 1, 4), W.reshape(1, 1, 1, 4), (1, 1, 1, 1)
    g = convolution(
        "CONV2D", x, weight, [0.25], shape, [dtype] * 3, local_bound=local_bound, **WINDOW
    )
    assert_edges(g, -0.75, 2 * ksb * size * 2.0 ** (-1 - FRACTION[dtype]), dtype, shape)


def test_the_edges_of_reductions_pooling_and_resizing():
    assert_edges(one("REDUCE_SUM", [(X, "FP32")], "FP32", [1], axis=0), 2.5, 52 * HALF, "FP32")
    product = one("REDUCE_PRODUCT", [(X, "FP32")], "FP32", [1], axis=0)
    assert_edges(product, -3, 3 * ((1 + HALF) ** 4 - 1), "FP32")
    image, shape = (X.reshape(1, 2, 2, 1), "FP32"), (1, 1, 1, 1)
    window = {"kernel": [2, 2], "stride": [1, 1], "pad": [0] * 4, "acc_type": "FP32"}
    pool = one("AVG_POOL2D", [image, *[([0], "FP32")] * 2], "FP32", shape, **window)
    assert_edges(pool, 0.625, 13 * HALF, "FP32", shape)
    geometry = [([2, 1, 2, 1], "SHAPE"), ([1, 1], "SHAPE"), ([-1, -1], "SHAPE")]
    resize = one("RESIZE", [image, *geometry], "FP32", shape, mode="BILINEAR")
    assert_edges(resize, 0.625, 3 * 0.006, "FP32", shape)


def transform(x, version="1.0"):
    g = Block(version)
    outputs = [g.tensor("FP32", [1, 1, len(x) // 2 + 1]) for _ in range(2)]
    return g.add("RFFT2D", [g.input([[x]], "FP32")], outputs)


def test_a_transform_that_cancels_has_the_bound_of_its_terms():
    g = transform([1, 1, 1, 1])
    found = [verdict(g, [[[4, 0, 0]]], [[[0, share * 16 * HALF, 0]]]) for share in (0.99, 1.01)]
    assert found == ["passed", "failed"]


@pytest.mark.parametrize(("version", "expected"), [("0.80", "passed"), ("1.0", "failed")])
def test_before_1_0_a_sine_of_pi_need_not_be_zero(version, expected):
    assert verdict(transform([1] * 4, version), [[[4, 0, 0]]], [[[0, 0, 2e-7]]]) == expected


def test_a_cosine_near_zero_has_an_error_too():
    g = transform([0, 1, 0, 0])
    g.operators[0]["attribute"] = {"local_bound": True}
    found = [verdict(g, [[[1, real, -1]]], [[[0, -1, 0]]]) for real in (1.9 * HALF, 2.1 * HALF)]
    assert found == ["passed", "failed"]


@pytest.mark.parametrize("version", ["0.80", "1.0"])
def test_bf16_may_not_be_truncated_in_a_branch_either(version):
    operands = [([1.5], "BF16"), ([3 * 2**-9], "BF16")]
    assert verdict(one("ADD", operands, "BF16", [1], version), [1.5]) == "failed"
    g, suffix = Block(version), "graph" if version == "1.0" else "branch"
    inputs = [g.input(True, "BOOL"), *(g.input(*operand) for operand in operands)]
    g.op("COND_IF", inputs, "BF16", [1], **{f"then_{suffix}": "sum", f"else_{suffix}": "sum"})
    block = g.child("sum")
    block.op("ADD", [block.input(*operand) for operand in operands], "BF16", [1])
    assert [verdict(g, [1.5 + 2**-7]), verdict(g, [1.5])] == ["passed", "failed"]


@pytest.mark.parametrize(("version", "expected"), [("0.80", "passed"), ("1.0", "failed")])
def test_before_1_0_nothing_is_asked_of_a_transform_of_infinities(version, expected):
    g = transform([inf, 1, -inf, 1], version)
    assert verdict(g, [[[inf, inf, inf]]], [[[inf, inf, inf]]]) == expected


def test_errors_of_a_short_sum_may_all_lean_one_way_within_its_variance_bound():
    g = one("REDUCE_SUM", [(np.ones((50, 16)), "FP32")], "FP32", [50, 1], axis=1)
    found = [verdict(g, np.full((50, 1), 16 + units * 16 * HALF)) for units in (4, 30)]
    assert found == ["passed", "failed"]


SPECIAL_VALUES = {  # at -inf, +inf, -0 and +0
    "ABS": [inf, inf, 0.0, 0.0],
    "CEIL": [-inf, inf, -0.0, 0.0],
    "COS": [nan, nan, 1, 1],
    "EXP": [0.0, inf, 1, 1],
    "FLOOR": [-inf, inf, -0.0, 0.0],
    "LOG": [nan, inf, -inf, -inf],
    "NEGATE": [inf, -inf, 0.0, -0.0],
    "RECIPROCAL": [-0.0, 0.0, -inf, inf],
    "RSQRT": [nan, 0.0, -inf, inf],
    "SIGMOID": [0.0, 1, 0.5, 0.5],
    "SIN": [nan, nan, -0.0, 0.0],
    "TANH": [-1, 1, -0.0, 0.0],
    "CAST": [-inf, inf, -0.0, 0.0],
}


@pytest.mark.parametrize("op", SPECIAL_VALUES)
def test_special_values_are_fixed(op):
    g = unary(op, [-inf, inf, -0.0, 0.0], "FP32" if op == "CAST" else "FP16", "FP16")
    table = np.array(SPECIAL_VALUES[op], "f2")
    assert verdict(g, table) == "passed"
    for at, right in enumerate(table):
        near = -right if right == 0 else right * np.float16(1.001) if np.isfinite(right) else 42
        assert verdict(g, np.where(np.arange(4) == at, near, table)) == "failed", at


def test_the_sign_of_a_zero_is_free_elsewhere():
    assert verdict(one("ADD", [([1], "FP16"), ([-1], "FP16")], "FP16", [1]), [-0.0]) == "passed"
    assert verdict(unary("CEIL", [-0.5], "FP16"), [0.0]) == "passed"


@pytest.mark.parametrize(
    ("g", "kept", "flushed", "neither"),
    [
        (unary("CAST", [TINY], "FP16", "FP32"), TINY, 0, TINY / 2),
        (unary("CEIL", [TINY], "FP16"), 1, 0, 0.5),
        (unary("RSQRT", [TINY], "FP16"), 256, inf, 1000),
        (
            one("MUL", [([TINY], "FP16"), ([1024], "FP16"), ([0], "INT8")], "FP16", [1]),
            2**-6,
            0,
            0.01,
        ),
        (one("GREATER", [([TINY], "FP16"), ([0], "FP16")], "BOOL", [1]), True, False, None),
    ],
)
def test_subnormal_inputs_may_be_flushed_but_nothing_between(g, kept, flushed, neither):
    assert [verdict(g, [kept]), verdict(g, [flushed])] == ["passed", "passed"]
    assert neither is None or verdict(g, [neither]) == "failed"


def test_fp8_may_not_flush():
    assert verdict(unary("CAST", [2**-8], "FP8E4M3", "FP16"), [0]) == "failed"


def test_block_scales_may_be_one_step_out_if_the_values_suit_them():
    g, x = Block("1.1"), np.array([[300, 24] + [1] * 30])
    outputs = [g.tensor("FP8E4M3", [1, 32]), g.tensor("FP8UE8M0", [1, 1])]
    g.add("CAST_TO_BLOCK_SCALED", [g.input(x, "FP32")], outputs, block_size="BLOCK_SIZE_32")

    def with_second(value):
        return np.where(x == 24, value, x)

    assert [verdict(g, x / scale, [[scale]]) for scale in (1, 2, 4)] == [
        "passed",
        "passed",
        "failed",
    ]
    assert verdict(g, x, [[2]]) == "failed"
    assert [verdict(g, with_second(value), [[1]]) for value in (28, 30)] == ["passed", "failed"]


def test_a_sum_does_not_depend_on_the_memory_order_of_its_input():
    x = np.tile(np.array([2.0**60, *[1] * 7, -(2.0**60), *[1] * 7], "f4"), (4, 1))
    interpreter = tosapy.Interpreter(
        one("REDUCE_SUM", [(x, "FP32")], "FP32", [4, 1], axis=1).load()
    )
    by_rows, by_columns = (interpreter.run([np.asarray(x, order=o)])["y"] for o in "CF")
    assert by_rows.tobytes() == by_columns.tobytes()


def test_an_overflow_saturates_a_later_cast_unless_the_device_keeps_a_wider_type():
    g = Block()
    g.op("CAST", [g.op("CAST", [g.input([2**29], "INT32")], "FP16", [1])], "INT32", [1])
    assert [verdict(g, [y]) for y in (2**31 - 1, 2**29, 65504)] == ["passed", "passed", "failed"]
