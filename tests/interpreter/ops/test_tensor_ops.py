import cmath
import itertools
import math

import loops
import numpy as np
import pytest
from graphs import NUMPY, WINDOW, Block, convolution, one
from hypothesis import given
from hypothesis import strategies as st

import tosapy

seeds = st.integers(0, 2**32)
INTEGER_ROWS = [("INT8", "INT8", "INT32"), ("INT8", "INT4", "INT32"), ("INT16", "INT8", "INT48")]


def draw(rng, dtype, shape):
    """Half of the values lie at an end of the range."""
    high = 1 << (int(dtype[3:]) - 1)
    ends = rng.choice([-high, high - 1], shape)
    return np.where(rng.random(shape) < 0.5, ends, rng.integers(-high, high, shape)).astype(
        NUMPY[dtype]
    )


def geometry(rng, rank, pooling=False):
    kernel, stride = rng.integers(1, 4, rank), rng.integers(1, 4, rank)
    dilation = np.ones(rank, int) if pooling else rng.integers(1, 3, rank)
    pad = rng.integers(0, np.repeat(kernel, 2) if pooling else 4, 2 * rank)
    sizes = (kernel - 1) * dilation + 1 - pad[::2] - pad[1::2] + stride * rng.integers(0, 3, rank)
    while (sizes < 1).any():
        sizes += stride * (sizes < 1)
    return [x.tolist() for x in (sizes, kernel, pad, stride, dilation)]


def zero_points(rng, types):
    return [int(draw(rng, t, ())) if t == "INT8" else 0 for t in types[:2]]


@given(seeds, st.sampled_from(INTEGER_ROWS), st.booleans())
@pytest.mark.parametrize("op", ["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"])
def test_integer_convolution(op, seed, types, constant):
    rng = np.random.default_rng(seed)
    sizes, kernel, pad, stride, dilation = geometry(rng, 3 if op == "CONV3D" else 2)
    depthwise, ic, oc = op == "DEPTHWISE_CONV2D", *rng.integers(1, 4, 2)
    x, zps = draw(rng, types[0], [rng.integers(1, 3), *sizes, ic]), zero_points(rng, types)
    weight = draw(rng, types[1], [*kernel, ic, oc] if depthwise else [oc, *kernel, ic])
    bias = rng.integers(-9999, 9999, rng.choice([1, oc * ic if depthwise else oc]))
    expected = loops.convolve(x, weight, bias, zps, pad, stride, dilation, depthwise)
    window = {"pad": pad, "stride": stride, "dilation": dilation}
    g = convolution(op, x, weight, bias, expected.shape, types, zps, constant, **window)
    assert g.run().tolist() == expected.tolist()


@given(seeds, st.sampled_from(INTEGER_ROWS), st.booleans())
def test_transposed_convolution(seed, types, constant):
    rng = np.random.default_rng(seed)
    kernel, stride = rng.integers(1, 4, 2), rng.integers(1, 4, 2).tolist()
    pad = rng.integers(1 - np.repeat(kernel, 2), 3).tolist()
    x, weight = draw(rng, types[0], [2, 4, 3, 2]), draw(rng, types[1], [3, *kernel, 2])
    bias, zps = rng.integers(-99, 99, 3), zero_points(rng, types)
    expected = loops.transpose_convolve(x, weight, bias, zps, pad, stride)
    g = convolution(
        "TRANSPOSE_CONV2D",
        x,
        weight,
        bias,
        expected.shape,
        types,
        zps,
        constant,
        out_pad=pad,
        stride=stride,
    )
    assert g.run().tolist() == expected.tolist()


@given(seeds, st.sampled_from([600, 1500, 9000]), st.booleans())
def test_sums_beyond_what_fp32_holds(seed, channels, constant):
    rng = np.random.default_rng(seed)
    x, weight = (
        rng.integers(120, 128, (1, 1, 3, channels)),
        rng.integers(120, 128, (2, 1, 1, channels)),
    )
    expected = (x[0, 0] + 128) @ weight[:, 0, 0].T + 1
    assert expected.min() > 2**24
    g = convolution(
        "CONV2D", x, weight, [1], [1, 1, 3, 2], INTEGER_ROWS[0], (-128, 0), constant, **WINDOW
    )
    assert g.run()[0, 0].tolist() == expected.tolist()


def test_a_partial_sum_overflows_although_the_total_fits():
    def product(weight):
        x = np.full((1, 1, 1, len(weight)), 127)
        weight = np.reshape(weight, x.shape)
        return convolution("CONV2D", x, weight, [0], [1] * 4, INTEGER_ROWS[0], (-128, 0), **WINDOW)

    assert product([127, -127] * 70_000).run().item() == 0
    with pytest.raises(tosapy.UnpredictableError, match="partial sum"):
        product([127] * 70_000 + [-127] * 70_000).run()


def test_huge_padding_costs_no_memory():
    window = {"pad": [2**20] * 4, "stride": [2**20] * 2, "dilation": [1, 1]}
    g = convolution("CONV2D", [[[[3]]]], [[[[5]]]], [1], [1, 3, 3, 1], INTEGER_ROWS[0], **window)
    assert g.run().ravel().tolist() == [1, 1, 1, 1, 16, 1, 1, 1, 1]


@given(seeds, st.sampled_from(["FP32", "FP16"]))
def test_float_convolution_is_rounded_once(seed, dtype):
    rng = np.random.default_rng(seed)
    sizes, kernel, pad, stride, dilation = geometry(rng, 2)
    # Multiples of 1/64 make the fp64 sum exact in any order.
    x, weight, bias = (
        rng.integers(-999, 999, s) / 64 for s in ([1, *sizes, 5], [2, *kernel, 5], 2)
    )
    expected = loops.convolve(x, weight, bias, (0, 0), pad, stride, dilation).astype(float)
    g = convolution(
        "CONV2D",
        x,
        weight,
        bias,
        expected.shape,
        [dtype] * 3,
        pad=pad,
        stride=stride,
        dilation=dilation,
    )
    assert g.run().tolist() == expected.astype(NUMPY[dtype]).tolist()
    assert g.run(precise=True).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("width", "inputs", "channels"), list(itertools.product([1, 2, 40], repeat=3))
)
@pytest.mark.parametrize(("x", "weight"), [(np.inf, 0), (0, np.inf), (np.nan, 0)])
def test_zero_times_infinity_is_nan_in_a_convolution_of_any_shape(
    x, weight, width, inputs, channels
):
    operands = np.full((1, 1, width, inputs), x), np.full((channels, 1, 1, inputs), weight), [0]
    g = convolution("CONV2D", *operands, [1, 1, width, channels], ["FP32"] * 3, **WINDOW)
    assert np.isnan(g.run()).all()


def test_padding_is_not_multiplied_by_an_infinite_weight():
    window = WINDOW | {"pad": [0, 0, 1, 0]}
    g = convolution("CONV2D", [[[[2]]]], [[[[np.inf], [3]]]], [0], [1] * 4, ["FP32"] * 3, **window)
    assert g.run().item() == 6


@given(
    seeds, st.sampled_from([("INT8", "INT32"), ("INT16", "INT48")]), st.sampled_from([1, 7, 700])
)
def test_matmul(seed, types, depth):
    rng = np.random.default_rng(seed)
    a, b = draw(rng, types[0], (2, 3, depth)), draw(rng, types[0], (2, depth, 4))
    zps = zero_points(rng, types[:1] * 2)
    g = Block()
    operands = [g.input(a, types[0]), g.input(b, types[0]), *(g.const([z], types[0]) for z in zps)]
    g.op("MATMUL", operands, types[1], [2, 3, 4])
    assert g.run().tolist() == ((a.astype(object) - zps[0]) @ (b.astype(object) - zps[1])).tolist()


def test_matmul_t_broadcasts_its_batch():
    operands = [([[[1, 2]], [[3, 4]]], "INT8"), ([[10, 1], [0, -1]], "INT8"), *[([0], "INT8")] * 2]
    assert one("MATMUL_T", operands, "INT32", [2, 1, 2], "1.1").run().tolist() == [
        [[12, -2]],
        [[34, -4]],
    ]


@given(seeds, st.sampled_from(["INT8", "INT16"]))
def test_pooling(seed, dtype):
    rng = np.random.default_rng(seed)
    sizes, kernel, pad, stride, _ = geometry(rng, 2, pooling=True)
    x, zps = draw(rng, dtype, [2, *sizes, 2]), zero_points(rng, [dtype] * 2)
    window = {"kernel": kernel, "stride": stride, "pad": pad}
    largest = loops.pool(x, kernel, pad, stride, max)
    mean = loops.pool(x, kernel, pad, stride, lambda v: loops.average(v, *zps, int(dtype[3:])))
    operands, shapes = (
        [(x, dtype), *(([zp], dtype) for zp in zps)],
        [(v, "SHAPE") for v in window.values()],
    )
    for g, expected in [
        (one("MAX_POOL2D", operands[:1], dtype, mean.shape, **window), largest),
        (one("MAX_POOL2D_ADAPTIVE", operands[:1] + shapes, dtype, mean.shape, "1.1"), largest),
        (one("AVG_POOL2D", operands, dtype, mean.shape, acc_type="INT32", **window), mean),
        (
            one(
                "AVG_POOL2D_ADAPTIVE", operands + shapes, dtype, mean.shape, "1.1", acc_type="INT32"
            ),
            mean,
        ),
    ]:
        assert g.run().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("version", "nan_mode", "expected"),
    [
        ("1.0", "PROPAGATE", [1, 0, 0, 2]),
        ("1.0", "IGNORE", [0, 1, 0, 0]),
        ("0.60", None, [0, 0, 0, 0]),
        ("0.80", None, [2, 1, 2, 2]),
    ],
)
def test_argmax_treats_nan_as_its_version_says(version, nan_mode, expected):
    nan, inf = math.nan, math.inf
    x = [[9, nan, 1], [nan, -inf, -inf], [nan, nan, nan], [5, 5, nan]]
    attribute = {"axis": 1} | ({"nan_mode": nan_mode} if nan_mode else {})
    assert (
        one("ARGMAX", [(x, "FP32")], "INT32", [4], version, **attribute).run().tolist() == expected
    )


def test_argmin_finds_the_first_minimum():
    assert one("ARGMIN", [([3, -128, -128], "INT8")], "INT64", [], "1.1", axis=0).run() == 1


@pytest.mark.parametrize("op", ["FFT2D", "inverse", "RFFT2D"])
def test_transforms_and_their_bounds_follow_the_defining_sums(op):
    from tosapy.interpreter.engine import Engine, Settings

    parts = (
        np.random.default_rng(0).standard_normal((1 if op == "RFFT2D" else 2, 1, 4, 8)).astype("f4")
    )
    width = 5 if op == "RFFT2D" else 8
    expected, bounds = np.zeros((2, 2, 1, 4, width))
    for oy, ox, y, x in loops.positions(4, width, 4, 8):
        turn = cmath.exp((2j if op == "inverse" else -2j) * math.pi * (y * oy / 4 + x * ox / 8))
        value = complex(*parts[:, 0, y, x])
        expected[:, 0, oy, ox] += (value * turn).real, (value * turn).imag
        sizes = np.abs([[turn.real, turn.imag], [turn.imag, turn.real]])
        bounds[:, 0, oy, ox] += sizes @ np.abs([value.real, value.imag])
    g = Block()
    attribute = {"local_bound": True} | ({"inverse": True} if op == "inverse" else {})
    outputs = [g.tensor("FP32", [1, 4, width]) for _ in range(2)]
    g.add(
        "FFT2D" if op == "inverse" else op,
        [g.input(p, "FP32") for p in parts],
        outputs,
        **attribute,
    )
    for settings, wanted in ((Settings(precise=True), expected), (Settings(bounds=True), bounds)):
        found = Engine(g.load(), settings).run(g.values).outputs
        np.testing.assert_allclose(list(found.values()), wanted, atol=1e-12)


@given(seeds, st.booleans())
def test_resize(seed, bilinear):
    rng = np.random.default_rng(seed)
    x, scale = draw(rng, "INT8", [1, 3, 4, 2]), rng.integers(1, 6, 4).tolist()
    offset = [int(rng.integers(-n, n)) for n in scale[::2]]
    spans = [
        (size - 1) * n - o for size, n, o in zip(x.shape[1:3], scale[::2], offset, strict=True)
    ]
    border = [-(span % d) for span, d in zip(spans, scale[1::2], strict=True)]
    shape = [1, *(span // d + 1 for span, d in zip(spans, scale[1::2], strict=True)), 2]
    operands = [(x, "INT8"), (scale, "SHAPE"), (offset, "SHAPE"), (border, "SHAPE")]
    g = one(
        "RESIZE",
        operands,
        "INT32" if bilinear else "INT8",
        shape,
        mode="BILINEAR" if bilinear else "NEAREST",
    )
    assert g.run().tolist() == loops.resize(x, scale, offset, shape, bilinear).tolist()


def test_transposing_an_image_with_few_channels():
    b, x = tosapy.Builder(), np.arange(2 * 3 * 40 * 50, dtype=np.int32).reshape(2, 3, 40, 50)
    graph = b.build(b.transpose(b.input("x", x.shape, "int32"), perms=(0, 2, 3, 1)))
    (result,) = tosapy.Interpreter(graph).run([x]).values()
    assert all(result[n, h, w, c] == x[n, c, h, w] for n, c, h, w in np.ndindex(x.shape))
