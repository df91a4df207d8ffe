"""The fast route gives the bits, and the violations, of the plain one."""

import numpy as np
import pytest
import tosapy
from graphs import WINDOW, Block, convolution
from hypothesis import given, settings
from hypothesis import strategies as st


def int8s(rng, *shape):
    return rng.integers(-128, 128, shape)


def requantise(g, rng, x, shape, typical_shift):
    channels = shape[-1] if rng.random() < 0.6 else 1
    scale32 = rng.random() < 0.8
    bits = 31 if scale32 else 15
    multiplier = rng.integers(1 << (bits - 1), 1 << bits, channels)
    if rng.random() < 0.4:  # a short multiplier makes ties common
        multiplier = multiplier >> (bits - 2) << (bits - 2)
    shift = typical_shift + bits - 31 + rng.integers(-2, 3, channels)
    shift = np.where(rng.random(channels) < 0.05, rng.integers(12, 63, channels), shift)
    mode = "DOUBLE_ROUND" if scale32 and rng.random() < 0.5 else "SINGLE_ROUND"
    zps = 0, int(rng.choice([-128, 0, 17]))
    y = g.rescale(
        x, "INT32", "INT8", shape, multiplier, shift, zps, scale32=bool(scale32), rounding_mode=mode
    )
    if rng.random() < 0.2:
        flat = [int(np.prod(shape))]
        y = g.op("RESHAPE", [y, g.const(flat, "SHAPE")], "INT8", flat)
        y = g.clamp(y, "INT8", flat, zps[1], 100)
        return g.op("RESHAPE", [y, g.const(shape, "SHAPE")], "INT8", shape)
    return g.clamp(y, "INT8", shape, zps[1], 100) if rng.random() < 0.5 else y


def linear_layer(g, rng, x, shape):
    op = str(rng.choice(["CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"]))
    size, channels = int(rng.choice([1, 3])), shape[-1]
    weight = (
        int8s(rng, size, size, channels, 1)
        if op[0] == "D"
        else int8s(rng, channels, size, size, channels)
    )
    bias = rng.integers(-1, 2, channels) * rng.choice(
        [0, 5000, 2**27, 2**31 - 9], channels, p=[0.2, 0.77, 0.025, 0.005]
    )
    operands = [x, g.const(weight, "INT8"), g.const(bias, "INT32")]
    operands += [g.const(int8s(rng, 1), "INT8"), g.const([rng.choice([0, 0, 9])], "INT8")]
    window = (
        {"out_pad": [-(size // 2)] * 4, "stride": [1, 1]}
        if op[0] == "T"
        else WINDOW | {"pad": [size // 2] * 4}
    )
    return requantise(
        g, rng, g.op(op, operands, "INT32", shape, acc_type="INT32", **window), shape, 39
    )


def residual(g, rng, pair, shape):
    wide = [
        g.rescale(
            x,
            "INT8",
            "INT32",
            shape,
            [rng.integers(2**30, 2**31)],
            [rng.choice([8, 20, 20, 20, 20])],
            (rng.integers(-9, 9), 0),
        )
        for x in pair
    ]
    return requantise(
        g, rng, g.op(str(rng.choice(["ADD", "SUB"])), wide, "INT32", shape), shape, 42
    )


def random_chain(rng):
    g, shape = Block(), [int(rng.integers(1, 3)), *[(12, 16, 12), (3, 5, 4)][rng.integers(2)]]
    seen = [g.input(int8s(rng, *shape), "INT8"), g.const(int8s(rng, *shape), "INT8")][::-1]
    for kind in rng.integers(0, 4, rng.integers(1, 6)):
        if kind <= 1:
            seen.append(linear_layer(g, rng, seen[-1], shape))
        elif kind == 2:
            seen.append(
                residual(g, rng, rng.permutation([seen[-1], rng.choice(seen)]).tolist(), shape)
            )
        else:
            seen.append(g.op("TABLE", [seen[-1], g.const(int8s(rng, 256), "INT8")], "INT8", shape))
    g.outputs = list(dict.fromkeys([seen[-1], str(rng.choice([t["name"] for t in g.tensors]))]))
    return g


def outcome(g, fast):
    try:
        outputs, violations = (
            tosapy.Interpreter(g.load(), fast=fast).run(g.values, keep_going=True),
            (),
        )
    except tosapy.UnpredictableError as error:
        outputs, violations = error.outputs, error.violations
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in outputs.items()}, violations


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_random_chains(seed):
    g = random_chain(np.random.default_rng(seed))
    assert outcome(g, fast=True) == outcome(g, fast=False)


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("shift", [31, 33, 40, 43, 44, 45, 46, 50, 54])
def test_every_rounding_threshold(shift, mode):
    """The inputs lie on both sides of each point where the output steps."""
    multiplier = 2**31 - 19
    steps = [((2 * k + 1) << (shift - 1)) // multiplier for k in range(-140, 140)]
    x = np.clip(np.add.outer(steps, np.arange(-4, 5)), -(2**30), 2**30 - 1)
    g = Block()
    g.rescale(
        g.input(x, "INT32"),
        "INT32",
        "INT8",
        x.shape,
        [multiplier],
        [shift],
        (0, 3),
        rounding_mode=mode,
    )
    assert outcome(g, fast=True) == outcome(g, fast=False)


@pytest.mark.parametrize("dtype", ["FP16", "BF16"])
def test_tables_of_narrow_floats_cover_every_bit_pattern(dtype):
    g = Block()
    x = g.zeros(dtype, 65536)
    g.values[x] = np.arange(65536, dtype=np.uint16).view(g.values[x].dtype)
    scaled = g.op("MUL", [x, g.const([0.7], dtype), g.const([0], "INT8")], dtype, [65536])
    g.op("ADD", [g.op("ERF", [scaled], dtype, [65536]), x], dtype, [65536])
    assert outcome(g, fast=True) == outcome(g, fast=False)


def test_a_fused_tensor_can_still_be_asked_for():
    g = convolution(
        "CONV2D", [[[[3]]]], [[[[100]]]], [4], [1] * 4, ["INT8", "INT8", "INT32"], **WINDOW
    )
    g.clamp(g.rescale("y", "INT32", "INT8", [1] * 4, [1 << 30], [32]), "INT8", [1] * 4, 0, 50)
    result = tosapy.run_test(g.load(), inputs=g.values)
    assert [timing.operators for timing in result.timings] == ["CONV2D+RESCALE+CLAMP"]
    assert tosapy.Interpreter(g.load()).run(g.values, outputs=["y"])["y"].item() == 304
