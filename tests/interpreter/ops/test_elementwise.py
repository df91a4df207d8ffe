import math
import operator

import loops
import numpy as np
import pytest
from graphs import NUMPY, Block, one
from hypothesis import given
from hypothesis import strategies as st

import tosapy

nan, inf = math.nan, math.inf


def integers(bits):
    low, high = -(1 << (bits - 1)), (1 << (bits - 1)) - 1
    return st.one_of(st.sampled_from([low, low + 1, -1, 0, 1, high]), st.integers(low, high))


def result(g):
    """The value, or None if it is unpredictable."""
    try:
        return g.run().tolist()
    except tosapy.UnpredictableError:
        return None


def if_it_fits(value, bits):
    return value if value == loops.wrap(value, bits) else None


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "ADD": lambda a, b, bits: if_it_fits(a + b, bits),
    "SUB": lambda a, b, bits: if_it_fits(a - b, bits),
    "INTDIV": lambda a, b, bits: if_it_fits(quotient(a, b), bits) if b else None,
    "MAXIMUM": lambda a, b, bits: max(a, b),
    "MINIMUM": lambda a, b, bits: min(a, b),
    "BITWISE_AND": lambda a, b, bits: a & b,
    "BITWISE_OR": lambda a, b, bits: a | b,
    "BITWISE_XOR": lambda a, b, bits: a ^ b,
}
UNARY = {
    "ABS": lambda a, bits: if_it_fits(abs(a), bits),
    "BITWISE_NOT": lambda a, bits: ~a,
    "CLZ": lambda a, bits: bits - (a % (1 << bits)).bit_length(),
}
COMPARISONS = {"EQUAL": operator.eq, "GREATER": operator.gt, "GREATER_EQUAL": operator.ge}


@given(st.data(), st.sampled_from([32, 64]))
@pytest.mark.parametrize("op", [*BINARY, *UNARY, *COMPARISONS])
def test_wide_integer_operators(op, data, bits):
    a, b, dtype = data.draw(integers(bits)), data.draw(integers(bits)), f"INT{bits}"
    if op in UNARY:
        assert result(one(op, [(a, dtype)], dtype, [], "1.1")) == UNARY[op](a, bits)
    elif op in BINARY:
        assert result(one(op, [(a, dtype), (b, dtype)], dtype, [], "1.1")) == BINARY[op](a, b, bits)
    else:
        assert result(one(op, [(a, dtype), (b, dtype)], "BOOL", [], "1.1")) == COMPARISONS[op](a, b)


@given(st.data(), st.sampled_from([8, 16, 32, 64]), st.booleans())
def test_shifts(data, bits, rounds):
    a, b = data.draw(integers(bits)), data.draw(st.integers(0, bits - 1))
    dtype = f"INT{bits}"
    for op, attribute, expected in [
        ("LOGICAL_LEFT_SHIFT", {}, loops.wrap(a << b, bits)),
        ("LOGICAL_RIGHT_SHIFT", {}, loops.wrap(a % (1 << bits) >> b, bits)),
        ("ARITHMETIC_RIGHT_SHIFT", {"round": rounds}, (a + (rounds << b >> 1)) >> b),
    ]:
        assert result(one(op, [(a, dtype), (b, dtype)], dtype, [], "1.1", **attribute)) == expected


@pytest.mark.parametrize("op", ["LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"])
def test_only_old_versions_shift_a_byte_by_31(op):
    operands = [([-1, -1], "INT8"), ([8, 31], "INT8")]
    assert result(one(op, operands, "INT8", [2], "0.60")) == [0, 0]
    assert result(one(op, operands, "INT8", [2], "1.0")) is None


@given(integers(32), integers(32), st.sampled_from([0, 1, 15, 31, 32, 62, 63]))
def test_mul(a, b, shift):
    expected = if_it_fits(loops.scale(a, b, shift), 32) if shift else loops.wrap(a * b, 32)
    assert (
        result(one("MUL", [(a, "INT32"), (b, "INT32"), ([shift], "INT8")], "INT32", [])) == expected
    )


@given(integers(8), integers(8), integers(8))
def test_negate(x, input_zp, output_zp):
    g = one("NEGATE", [(x, "INT8"), ([input_zp], "INT8"), ([output_zp], "INT8")], "INT8", [])
    assert result(g) == loops.clip(output_zp - (x - input_zp), 8)


def test_tables():
    rng = np.random.default_rng(0)
    table, x = rng.integers(-128, 128, 256).tolist(), list(range(-128, 128))
    assert result(one("TABLE", [(x, "INT8"), (table, "INT8")], "INT8", [256])) == table
    table, x = rng.integers(-16000, 16000, 513).tolist(), [*range(-32768, 32768, 61), 32767]
    expected = []
    for value in x:
        index, fraction = divmod(value + 32768, 128)
        expected.append(table[index] * 128 + (table[index + 1] - table[index]) * fraction)
    assert result(one("TABLE", [(x, "INT16"), (table, "INT16")], "INT32", [len(x)])) == expected


@given(
    st.data(), st.sampled_from([8, 16, 32, 48]), st.sampled_from([8, 16, 32]), st.integers(2, 62)
)
def test_rescale(data, source, target, shift):
    scale32 = source != 48 and data.draw(st.booleans())
    double = scale32 and data.draw(st.booleans())
    x, multiplier = (
        data.draw(integers(source)),
        abs(data.draw(integers(32 if scale32 else 16)) + 1) % (1 << (31 if scale32 else 15)),
    )
    zps = [data.draw(integers(8)) if bits == 8 else 0 for bits in (source, target)]
    scaled = if_it_fits(loops.scale(x - zps[0], multiplier, shift, double), 32)
    is_defined = scaled is not None and if_it_fits(scaled + zps[1], 32) is not None
    is_defined = is_defined and not (scale32 and if_it_fits(x - zps[0], shift) is None)
    g = Block()
    mode = "DOUBLE_ROUND" if double else "SINGLE_ROUND"
    types = f"INT{source}", f"INT{target}"
    g.rescale(
        g.input(x, types[0]),
        *types,
        [],
        [multiplier],
        [shift],
        zps,
        scale32=scale32,
        rounding_mode=mode,
    )
    assert result(g) == (loops.clip(scaled + zps[1], target) if is_defined else None)


def test_unsigned_rescale_reads_and_writes_bits():
    g = Block()
    g.rescale(
        g.input([-1, 0], "INT8", "x"),
        "INT8",
        "INT16",
        [2],
        [1 << 30],
        [30],
        (128, 0),
        input_unsigned=True,
    )
    assert result(g) == [127, -128]
    g.values["x"] = np.array([255, 0], np.uint8)
    assert result(g) == [127, -128]
    g = Block()
    g.rescale(
        g.input([-200, 72, 999], "INT16"),
        "INT16",
        "INT8",
        [3],
        [1 << 30],
        [30],
        (0, 128),
        output_unsigned=True,
    )
    assert g.run().view(np.uint8).tolist() == [0, 200, 255]


FUNCTIONS = {
    "ERF": (math.erf, {inf: 1, -inf: -1, -0.0: -0.0}),
    "SIGMOID": (lambda x: 1 / (1 + math.exp(-x)), {inf: 1, -inf: 0, -1e30: 0}),
    "TANH": (math.tanh, {inf: 1, -0.0: -0.0}),
    "EXP": (math.exp, {inf: inf, -inf: 0, 1e30: inf}),
    "LOG": (math.log, {0: -inf, -1: nan}),
    "SIN": (math.sin, {inf: nan, -0.0: -0.0}),
    "COS": (math.cos, {inf: nan}),
    "RSQRT": (lambda x: x**-0.5, {-0.0: -inf, inf: 0, -1: nan}),
    "RECIPROCAL": (lambda x: 1 / x, {-0.0: -inf, -inf: -0.0}),
    "CEIL": (math.ceil, {-0.5: -0.0}),
    "FLOOR": (math.floor, {-0.0: -0.0, -0.5: -1}),
    "ABS": (abs, {-0.0: 0.0, -inf: inf}),
}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_float_functions(op):
    function, special = FUNCTIONS[op]
    x = np.geomspace(1e-20, 9, 3000).astype(np.float32)
    precise = one(op, [(x, "FP32")], "FP32", [len(x)]).run(precise=True)
    np.testing.assert_allclose(precise, [function(value) for value in x.tolist()], rtol=2e-15)
    special = special | {nan: nan}
    found = result(one(op, [(list(special), "FP32")], "FP32", [len(special)]))
    assert list(map(repr, found)) == [repr(float(value)) for value in special.values()]


@pytest.mark.parametrize(("nan_mode", "beside_nan"), [("PROPAGATE", nan), ("IGNORE", 2)])
@pytest.mark.parametrize("dtype", ["FP32", "BF16"])
def test_nan_modes(dtype, nan_mode, beside_nan):
    pairs, window = [[nan, 2], [nan, nan]], {"kernel": [1, 2], "stride": [1, 1], "pad": [0] * 4}
    graphs = [
        one(op, [([nan, nan], dtype), ([2, nan], dtype)], dtype, [2], nan_mode=nan_mode)
        for op in ("MAXIMUM", "MINIMUM")
    ]
    graphs += [
        one(op, [(pairs, dtype)], dtype, [2, 1], axis=1, nan_mode=nan_mode)
        for op in ("REDUCE_MAX", "REDUCE_MIN")
    ]
    image = np.reshape(pairs, (1, 2, 2, 1))
    graphs.append(
        one("MAX_POOL2D", [(image, dtype)], dtype, [1, 2, 1, 1], nan_mode=nan_mode, **window)
    )
    for g in graphs:
        np.testing.assert_array_equal(g.run().astype(float).ravel(), [beside_nan, nan])
    g = Block()
    g.clamp(g.input([nan, 9], dtype), dtype, [2], 2, 5, nan_mode)
    np.testing.assert_array_equal(g.run().astype(float), [beside_nan, 5])


@pytest.mark.parametrize(
    ("source", "target", "x", "expected"),
    [
        ("FP32", "INT32", [3e9, -inf, 2.5, 3.5, -0.5], [2**31 - 1, -(2**31), 2, 4, 0]),
        ("FP16", "INT8", [300, -300], [127, -128]),
        ("INT32", "INT8", [0x180, -129], [-128, 127]),
        ("INT16", "BOOL", [256, 0], [True, False]),
        ("BOOL", "INT8", [True, False], [1, 0]),
        ("INT32", "FP16", [65520, 2049], [inf, 2048]),
        ("INT32", "BF16", [2**30 + 2**22 + 1], [2**30 + 2**23]),  # wrong if rounded through fp32
        ("FP32", "FP8E4M3", [464, 465, 2**-10], [448, nan, 0]),
        ("FP32", "FP8E5M2", [61440, -61439], [inf, -57344]),
    ],
)
def test_cast(source, target, x, expected):
    found = one("CAST", [(x, source)], target, [len(x)]).run()
    assert found.dtype == NUMPY[target]
    np.testing.assert_array_equal(found.astype(float), expected)


def test_cast_of_an_unsigned_input():
    assert result(one("CAST", [([-1], "INT8")], "INT32", [1], "1.1", input_unsigned=True)) == [255]


def test_only_0_60_lets_the_output_stretch():
    operands = [([1], "INT32"), ([2], "INT32")]
    assert result(one("ADD", operands, "INT32", [3], "0.60")) == [3, 3, 3]
    with pytest.raises(tosapy.IllegalGraphError, match="output_shape"):
        one("ADD", operands, "INT32", [3], "0.70").run()


@pytest.mark.parametrize("dtype", ["FP16", "BF16"])
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
def test_narrow_float_arithmetic_gives_the_nearest_value(op, dtype):
    """Against the neighbours of the fp64 result among all the type's values, subnormals too."""
    patterns = np.arange(2**15, dtype=np.uint16).view(NUMPY[dtype])
    with np.errstate(invalid="ignore"):
        values = patterns.astype(np.float64)
    values = values[np.isfinite(values)]
    rng = np.random.default_rng(0)
    a, b = rng.choice(values, (2, 200_000))
    exact = {"ADD": a + b, "SUB": a - b, "MUL": a * b}[op]
    a, b, exact = (x[np.abs(exact) <= values[-1]] for x in (a, b, exact))
    above = np.searchsorted(values, np.abs(exact)).clip(1)
    middle = (values[above - 1] + values[above]) / 2
    rounds_down = (np.abs(exact) < middle) | ((np.abs(exact) == middle) & (above % 2 == 1))
    g = Block()
    shift = [g.const([0], "INT8")] if op == "MUL" else []
    g.op(op, [g.input(a, dtype), g.input(b, dtype), *shift], dtype, a.shape)
    assert (g.run().astype(np.float64) == np.copysign(values[above - rounds_down], exact)).all()
