"""Large nodes run in tiles, and the memory limit counts what a run really takes."""

import numpy as np
import pytest
from tracing import traced

import tosapy
from tosapy.interpreter.engine import Engine, Settings
from tosapy.interpreter.runtime import tiling
from tosapy.interpreter.runtime.memory import peak_memory
from tosapy.interpreter.runtime.plan import plain_plan

WINDOW = {"kernel": (3, 3), "pad": (1, 1, 1, 1)}
STRIDED = {"kernel": (4, 3), "stride": (2, 3), "pad": (2, 0, 1, 2)}
TWICE = {"scale": (4, 2, 4, 2), "offset": (-1, -1), "border": (1, 1)}
HALF = {"scale": (2, 4, 2, 4), "offset": (1, 1), "border": (-1, -1)}


def flat(b, x):
    return b.reshape(x, (1, x.shape[0] * x.shape[1] * x.shape[2], x.shape[3]))


def weights(*shape):
    return np.ones(shape, np.int64)


ANY_TYPE = {
    "average": lambda b, x: b.avg_pool2d(x, **WINDOW),
    "strided average": lambda b, x: b.avg_pool2d(x, **STRIDED),
    "maximum": lambda b, x: b.max_pool2d(x, **WINDOW),
    "strided maximum": lambda b, x: b.max_pool2d(x, **STRIDED),
    "enlarge": lambda b, x: b.resize(x, **TWICE, mode="BILINEAR", **_resized(x)),
    "shrink": lambda b, x: b.resize(x, **HALF, mode="BILINEAR", **_resized(x)),
    "nearest": lambda b, x: b.resize(x, **TWICE, mode="NEAREST", dtype=x.dtype),
    "cast": lambda b, x: b.cast(x, dtype="int16"),
    "broadcast": lambda b, x: b.mul(x, b.reduce_max(x, axis=1)),
}
TILED = {
    **{(name, dtype): use for name, use in ANY_TYPE.items() for dtype in ("int8", "fp32", "bf16")},
    ("rescale", "int32"): lambda b, x: b.rescale(x, np.arange(x.shape[3]) << 26, 33, dtype="int8"),
    ("table", "int16"): lambda b, x: b.table(x, np.arange(513)),
    ("tanh", "fp16"): lambda b, x: b.tanh(x),
}
UNTILED = {
    "identity": lambda b, x: b.identity(x),
    "concat": lambda b, x: b.concat([x, x], axis=3),
    "convolution": lambda b, x: b.conv2d(x, weights(16, 3, 3, 16), [0], pad=WINDOW["pad"]),
    "depthwise": lambda b, x: b.depthwise_conv2d(x, weights(3, 3, 16, 1), [0], pad=WINDOW["pad"]),
    "transposed": lambda b, x: b.transpose_conv2d(x, weights(16, 2, 2, 16), [0], stride=(2, 2)),
    "matmul": lambda b, x: b.matmul(flat(b, x), weights(1, 16, 16)),
    "reduction": lambda b, x: b.reduce_max(x, axis=3),
    "global average": lambda b, x: b.avg_pool2d(x, kernel=x.shape[1:3]),
}
MEASURED = TILED | {
    (name, dtype): use for name, use in UNTILED.items() for dtype in ("int8", "fp32", "bf16")
}
MEASURED["sum", "fp16"] = lambda b, x: b.reduce_sum(x, axis=3)


def _resized(x):
    return {"dtype": "int32" if x.dtype.is_integer else x.dtype}


def graph_of(use, dtype, shape):
    b = tosapy.Builder("1.1")
    x = b.input("x", shape, dtype)
    pattern = np.random.default_rng(0).integers(-99, 99, 997).astype(x.dtype.numpy)
    return b.build(use(b, x)), [np.resize(pattern, shape)]


@pytest.mark.parametrize(("name", "dtype"), TILED)
@pytest.mark.parametrize("mode", [{}, {"bounds": True}], ids=["normal", "bounds"])
def test_tiles_change_no_result(name, dtype, mode, monkeypatch):
    graph, inputs = graph_of(TILED[name, dtype], dtype, (4, 4, 6, 5))
    engine = Engine(graph, Settings(fast=False, **mode))
    (expected,) = engine.run(inputs).outputs.values()
    for size in (7, 22):
        monkeypatch.setattr(tiling, "TILE", size)
        assert tiling.is_tiled(engine.validation.main.nodes[-1])
        (result,) = engine.run(inputs).outputs.values()
        assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes())


def test_a_violation_in_a_tile_speaks_of_the_whole_tensor():
    graph, (x,) = graph_of(lambda b, x: b.add(x, x), "int32", (300, 1000))
    x[[150, 299], [7, 999]] = 2**30
    with pytest.raises(tosapy.UnpredictableError) as raised:
        tosapy.Interpreter(graph, fast=False).run([x])
    assert [(v.index, v.count) for v in raised.value.violations] == [((150, 7), 2)]


@pytest.mark.parametrize(("name", "dtype"), MEASURED)
def test_the_count_is_true_within_a_factor_of_two(name, dtype, monkeypatch):
    monkeypatch.setattr(tiling, "TILE", 1 << 13)
    graph, inputs = graph_of(MEASURED[name, dtype], dtype, (1, 96, 192, 16))
    engine = Engine(graph, Settings(fast=False))
    counted = peak_memory(plain_plan(engine.validation.main), engine.limits)
    with traced() as memory:
        engine.run(inputs)
    taken = memory.peak + inputs[0].nbytes
    assert counted / 2 <= taken <= 2 * counted


def test_a_scale_that_is_an_input_may_change_between_runs():
    b = tosapy.Builder()
    x, multiplier = b.input("x", (2,), "int32"), b.input("multiplier", (1,), "int32")
    interpreter = tosapy.Interpreter(b.build({"y": b.rescale(x, multiplier, 20, dtype="int32")}))
    for factor in (1, 2, 3):
        assert interpreter.run([[5, 7], [factor << 20]])["y"].tolist() == [5 * factor, 7 * factor]


def test_a_gibibyte_may_pass_through_by_default():
    b = tosapy.Builder()
    tosapy.Interpreter(b.build(b.identity(b.input("x", (1 << 15, 1 << 15), "int8"))))


def test_precise_mode_is_counted_in_64_bits():
    graph, inputs = graph_of(UNTILED["identity"], "fp16", (1 << 16,))
    limits = tosapy.Limits(memory=8 << 16)
    assert tosapy.Interpreter(graph, limits=limits).run(inputs)
    with pytest.raises(tosapy.LimitError, match="precise mode needs 1 MiB"):
        tosapy.Interpreter(graph, precise=True, limits=limits).run(inputs)
