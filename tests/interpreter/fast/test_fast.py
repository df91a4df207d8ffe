"""The fast route gives the bits, and the violations, of the plain one."""

import numpy as np
import pytest
from graphs import WINDOW, Block, convolution
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tosapy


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


def ran(g, fast):
    try:
        outputs, violations = (
            tosapy.Interpreter(g.load(), fast=fast).run(g.values, keep_going=True),
            (),
        )
    except tosapy.UnpredictableError as error:
        outputs, violations = error.outputs, error.violations
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in outputs.items()}, violations


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_random_chains(seed):
    g = random_chain(np.random.default_rng(seed))
    assert ran(g, fast=True) == ran(g, fast=False)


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
    assert ran(g, fast=True) == ran(g, fast=False)


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("sign", [1, -1])
def test_products_that_miss_a_step_by_less_than_fp64_resolves(mode, sign):
    shift, cases = 47, []
    for level in range(1, 8):
        step = ((2 * level - 1) << (shift - 1)) - (2**30 if mode == "DOUBLE_ROUND" else 0)
        product = step - sign  # just below the step, or just below its mirror image
        values = np.arange((product >> 31) + 1, product >> 29)
        level_below = level - 1 if sign > 0 else -level
        cases += [(sign * x, product // x, level_below) for x in values[product % values == 0]]
    values, multipliers, expected = np.array(cases).T
    g, shifts = Block(), [shift] * len(cases)
    x = g.input(values, "INT32")
    g.rescale(x, "INT32", "INT8", values.shape, multipliers, shifts, rounding_mode=mode)
    assert g.run().tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["FP16", "BF16"])
def test_tables_of_narrow_floats_cover_every_bit_pattern(dtype):
    g = Block()
    x = g.zeros(dtype, 65536)
    g.values[x] = np.arange(65536, dtype=np.uint16).view(g.values[x].dtype)
    scaled = g.op("MUL", [x, g.const([0.7], dtype), g.const([0], "INT8")], dtype, [65536])
    g.op("ADD", [g.op("ERF", [scaled], dtype, [65536]), x], dtype, [65536])
    assert ran(g, fast=True) == ran(g, fast=False)


def test_a_fused_tensor_can_still_be_asked_for():
    g = convolution(
        "CONV2D", [[[[3]]]], [[[[100]]]], [4], [1] * 4, ["INT8", "INT8", "INT32"], **WINDOW
    )
    g.clamp(g.rescale("y", "INT32", "INT8", [1] * 4, [1 << 30], [32]), "INT8", [1] * 4, 0, 50)
    result = tosapy.run_test(g.load(), inputs=g.values)
    assert [timing.operators for timing in result.timings] == ["CONV2D+RESCALE+CLAMP"]
    assert tosapy.Interpreter(g.load()).run(g.values, outputs=["y"])["y"].item() == 304


def random_window(rng, op):
    """The input's height and width, the output's, the kernel's, and the attributes."""
    kernel, stride, steps = rng.integers(1, 5, (3, 2))
    if op == "TRANSPOSE_CONV2D":
        pad = rng.integers(1 - kernel.repeat(2), 3)
        outputs = (steps - 1) * stride + kernel + pad[::2] + pad[1::2]
        return steps, outputs, kernel, {"out_pad": pad.tolist(), "stride": stride.tolist()}
    dilation, pad = rng.integers(1, 3, 2), rng.integers(0, 3, 4) * rng.integers(2)
    inputs = (steps - 1) * stride + (kernel - 1) * dilation + 1 - pad[::2] - pad[1::2]
    window = {"pad": pad.tolist(), "stride": stride.tolist(), "dilation": dilation.tolist()}
    return inputs, steps, kernel, window


@pytest.mark.parametrize("op", ["CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"])
@pytest.mark.parametrize("dtype", ["INT8", "FP32", "BF16"])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_random_windows_with_constant_weights(op, dtype, seed):
    rng, g = np.random.default_rng(seed), Block()
    inputs, outputs, kernel, window = random_window(rng, op)
    assume(min(*inputs, *outputs) > 0)
    batch, channels, multiplier = rng.choice([1, 2, 3]), rng.choice([1, 3, 70]), rng.integers(1, 3)
    shape = [
        int(size) for size in (batch, *outputs, (channels if op[0] == "D" else 2) * multiplier)
    ]
    weight = (*kernel, channels, multiplier) if op[0] == "D" else (shape[-1], *kernel, channels)
    is_integer = dtype == "INT8"
    result, scale = ("INT32", 1) if is_integer else (dtype, 1 / 7)
    operands = [
        g.input(int8s(rng, batch, *inputs, channels) * scale, dtype),
        g.const(int8s(rng, *weight) * scale, dtype),
        g.const(int8s(rng, shape[-1]), result),
        *(g.const(int8s(rng, 1) * is_integer, dtype) for _ in range(2)),
    ]
    y = g.op(op, operands, result, shape, acc_type="INT32" if is_integer else "FP32", **window)
    if is_integer and rng.integers(2):
        requantise(g, rng, y, shape, 41)
    assert ran(g, fast=True) == ran(g, fast=False)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_averages_of_whole_images(seed):
    rng, g = np.random.default_rng(seed), Block()
    sizes, pad = rng.integers(1, 9, 2), rng.integers(0, 2, 4)
    x = g.input(int8s(rng, 2, *sizes, 200) | rng.choice([0, 127]), "INT8")
    window = {"kernel": (sizes + pad[::2] + pad[1::2]).tolist(), "pad": pad.tolist()}
    operands = [x, *(g.const(int8s(rng, 1), "INT8") for _ in range(2))]
    g.op("AVG_POOL2D", operands, "INT8", [2, 1, 1, 200], acc_type="INT32", stride=[1, 1], **window)
    assert ran(g, fast=True) == ran(g, fast=False)


def random_int32_arithmetic(rng):
    """Operands of known and of unknown range, whose results lie on both sides of overflow."""
    g, shape = Block(), [[], [1, 1], [2, 3], [2, 3]][rng.integers(4)]

    def extreme(bits):
        return rng.choice([-(2**bits), 2**bits - 1, 0, 1, -3, rng.integers(2**bits)], shape)

    seen = [g.input(extreme(rng.choice([4, 31])), "INT32"), g.const(extreme(4), "INT32")]
    for shift in rng.choice([7, 8, 9, 16, 30], 2):
        x = g.input(extreme(7), "INT8")
        seen.append(g.rescale(x, "INT8", "INT32", shape, [2**30], [shift]))
    table = g.const(rng.integers(-(2**14), 2**14, 513) * rng.choice([1, 1, 2]), "INT16")
    seen.append(g.op("TABLE", [g.input(extreme(15), "INT16"), table], "INT32", shape))
    operators = ["ADD", "SUB", "MUL", "MUL", "LOGICAL_LEFT_SHIFT", "CLZ", "REDUCE_SUM"]
    for op in rng.choice([*operators, "REDUCE_MAX", "REDUCE_MIN"], 5).tolist():
        operands = rng.choice(seen, 1 if op == "CLZ" else 2).tolist()
        if op == "MUL":
            operands.append(g.const([rng.choice([0, 1, 20, 31, 62, 63, 64])], "INT8"))
        if op.startswith("REDUCE"):
            if not shape:
                continue
            operands[0] = g.op(op, operands[:1], "INT32", [shape[0], 1], axis=1)
        seen.append(g.op("SUB" if op.startswith("REDUCE") else op, operands, "INT32", shape))
    narrowed = g.rescale(seen[-1], "INT32", "INT16", shape, [2**30 + 1], [rng.integers(20, 40)])
    comparison = str(rng.choice(["EQUAL", "GREATER", "GREATER_EQUAL"]))
    g.outputs = [*seen[-3:], narrowed, g.op(comparison, seen[-2:], "BOOL", shape)]
    return g


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_random_int32_arithmetic(seed):
    g = random_int32_arithmetic(np.random.default_rng(seed))
    assert ran(g, fast=True) == ran(g, fast=False)


@pytest.mark.parametrize("op", ["SIGMOID", "TANH", "EXP", "RSQRT", "CLAMP"])
def test_fp32_functions_of_any_bit_pattern(op):
    g = Block()
    x = g.zeros("FP32", 4096)
    g.values[x] = np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32).view(np.float32)
    g.values[x][:4] = 0.0, -0.0, np.inf, -np.inf
    g.clamp(x, "FP32", [4096], 0, 6) if op == "CLAMP" else g.op(op, [x], "FP32", [4096])
    assert ran(g, fast=True) == ran(g, fast=False)
