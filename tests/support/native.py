"""Generated integer graphs, and a way to run them as machine code between guards."""

import contextlib
import ctypes
import math
import mmap
import types

import numpy as np
import pytest

import tosapy
from tosapy.interpreter.fast.codegen import choice, program, sum_kernels
from tosapy.interpreter.fast.codegen.processors import TARGETS

USABLE = [target for target in TARGETS if choice.is_usable(target)]
CANARY = 0xA5


def documented_quads(target, total, x, weights):
    """VPDPBUSD (unsigned by signed bytes) and SDOT (both signed), as their manuals give them."""
    x, weights = x.viewed(8).resized(32), weights.viewed(8).resized(32)
    products = (x & 255 if target.lift else x) * weights
    for first in range(4):
        total += products.picked(range(first, 4 * target.lanes, 4))
    return total


def imitation(target):
    """The target's layout and loops, in instructions that this machine has."""
    return target._replace(name=f"like {target.name}", features=USABLE[0].features, pairs=None)


class Guards:
    """Puts each array of a kernel against a page that faults, with canaries on its other side."""

    def __init__(self, at_end):
        self.at_end, self.margins = at_end, []

    def empty(self, shape, dtype):
        size, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
        inner = (size // page + 1) * page
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        memory[:] = CANARY
        for start in (0, page + inner):
            address = ctypes.c_void_p(memory.ctypes.data + start)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
        start = page + inner - size if self.at_end else page
        self.margins += [memory[page:start], memory[start + size : page + inner]]
        return np.ndarray(shape, dtype, memory, start)

    def copy(self, array):
        guarded = self.empty(array.shape, array.dtype)
        guarded[...] = array
        return guarded

    def are_intact(self):
        return all((margin == CANARY).all() for margin in self.margins)


@contextlib.contextmanager
def running_on(target, guards=None):
    """Yields a list that gets, for each call of machine code, whether it gave a result."""
    calls, call = [], program.NativeProgram.__call__

    def counted(self, *arrays):
        calls.append((result := call(self, *arrays)) is not None)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "chosen_target", lambda: target)
        patch.setattr(program.NativeProgram, "__call__", counted)
        if target.name.startswith("like"):
            patch.setattr(sum_kernels, "add_quads", documented_quads)
        if guards:
            guarded = {"empty": guards.empty, "ascontiguousarray": guards.copy}
            patch.setattr(program, "np", types.SimpleNamespace(**vars(np) | guarded))
        yield calls


def ran(graph, inputs, fast=True):
    """The bits of the outputs, and the violations."""
    try:
        outputs = tosapy.Interpreter(graph, fast=fast).run(inputs, keep_going=True)
        violations = ()
    except tosapy.UnpredictableError as error:
        outputs, violations = error.outputs, error.violations
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in outputs.items()}, violations


def check(target, make, seeds):
    """Most of the graphs must be computed by machine code alone, or nothing was tested."""
    native = 0
    for seed in seeds:
        graph, inputs = make(np.random.default_rng(seed))
        guards = Guards(at_end=seed % 4 > 0)
        with running_on(target, guards) as calls:
            assert ran(graph, inputs) == ran(graph, inputs, fast=False), f"seed {seed}"
        assert guards.are_intact(), f"seed {seed}"
        native += bool(calls) and all(calls)
    assert native > 0.5 * len(seeds)


def draw(rng, shape, dtype="int8"):
    """Any values, or only the extremes, which would saturate a sum in 16 bits."""
    limits = np.iinfo(dtype)
    if rng.random() < 0.2:
        return rng.choice([limits.min, limits.max], shape).astype(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def rescaled(b, rng, x, shrink, dtypes=("int8",)):
    """A RESCALE that takes off about `shrink` bits, and perhaps a CLAMP."""
    channels = x.shape[-1] if x.shape and rng.random() < 0.4 else 1
    bits = 31 if str(x.dtype) != "int48" and rng.random() < 0.8 else 15
    multiplier = rng.integers(1 << (bits - 1), 1 << bits, channels)
    if rng.random() < 0.3:  # a short multiplier makes ties common
        multiplier = multiplier >> (bits - 2) << (bits - 2)
    dtype = str(rng.choice(dtypes))
    y = b.rescale(
        x,
        multiplier=multiplier.astype(f"i{(bits + 1) // 8}"),
        shift=np.clip(bits + shrink + rng.integers(-2, 3, channels), 2, 62),
        input_zp=draw(rng, 1) if str(x.dtype) == "int8" else 0,
        output_zp=draw(rng, 1) if dtype == "int8" else 0,
        rounding_mode="DOUBLE_ROUND" if bits == 31 and rng.integers(2) else "SINGLE_ROUND",
        dtype=dtype,
    )
    return b.clamp(y, min_val=-90, max_val=100) if dtype != "int32" and rng.integers(2) else y


def _window(rng, op, rank):
    """The input's sizes, the kernel's, and the attributes."""
    most = 1 if rng.random() < 0.15 else 8 if rank < 3 else 4  # one position has its own kernel
    while True:
        kernel, stride, steps = rng.integers(1, [[5], [4], [most + 1]], (3, rank))
        if op == "transpose_conv2d":
            pad = rng.integers(1 - kernel.repeat(2), 3)
            if min((steps - 1) * stride + kernel + pad[::2] + pad[1::2]) > 0:
                return steps, kernel, {"out_pad": pad, "stride": stride}
            continue
        dilation, pad = rng.integers(1, 3, rank), rng.integers(0, 3, 2 * rank) * rng.integers(2)
        window = {"pad": pad, "stride": stride, "dilation": dilation}
        if op == "pool":
            dilation, pad = 1, np.minimum(pad, kernel.repeat(2) - 1)
            window = {"pad": pad, "stride": stride}
        sizes = (steps - 1) * stride + (kernel - 1) * dilation + 1 - pad[::2] - pad[1::2]
        if min(sizes) > 0:
            return sizes, kernel, window


def _convolution(b, rng, op, dtype):
    sizes, kernel, window = _window(rng, op, 3 if op == "conv3d" else 2)
    inputs, channels = (
        rng.choice([1, 2, 3, 5, 16, 33, 70]),
        rng.choice([1, 2, 3, 7, 16, 17, 32, 67]),
    )
    shape = (channels, *kernel, inputs)
    if op == "depthwise_conv2d":
        shape = (*kernel, inputs, rng.choice([1, 1, 3]))
        channels = inputs * shape[3]
    x = draw(rng, (rng.integers(1, 3), *sizes, inputs), dtype)
    is_int4 = dtype == "int8" and rng.random() < 0.2
    y = b.call(
        op,
        b.input("x", x.shape, dtype),
        b.const(draw(rng, shape) >> 4, "int4") if is_int4 else draw(rng, shape),
        rng.integers(-9999, 9999, rng.choice([1, channels, channels])),
        input_zp=draw(rng, 1) if dtype == "int8" else 0,
        weight_zp=draw(rng, 1) if not is_int4 and rng.random() < 0.25 else 0,
        **window,
    )
    return y, [x]


def _matmul(b, rng):
    batch, height, terms, width = rng.choice([1, 1, 3]), *rng.choice([1, 5, 16, 35], 3)
    left, right = draw(rng, (batch, height, terms)), draw(rng, (batch, terms, width))
    is_constant = rng.integers(2)
    operands = b.input("a", left.shape, "int8"), right
    if not is_constant:
        operands = operands[0], b.input("b", right.shape, "int8")
    y = b.matmul(*operands, draw(rng, 1), draw(rng, 1) * rng.choice(np.int8([0, 1])))
    return y, [left] if is_constant else [left, right]


def _average(b, rng):
    sizes, kernel, window = _window(rng, "pool", 2)
    if rng.integers(2):
        kernel, stride, steps = rng.integers(1, [[8], [3], [4]], (3, 2))
        sizes, window = (steps - 1) * stride + kernel, {"stride": stride}
    x = draw(rng, (2, *sizes, rng.choice([1, 9, 70])))
    zero_points = draw(rng, 1), draw(rng, 1)
    return b.avg_pool2d(b.input("x", x.shape, "int8"), *zero_points, kernel=kernel, **window), [x]


def _maximum(b, rng):
    sizes, kernel, window = _window(rng, "pool", 2)
    x = draw(rng, (2, *sizes, rng.choice([1, 2, 9, 70])))
    return b.max_pool2d(b.input("x", x.shape, "int8"), kernel=kernel, **window), [x]


def layer(rng, source="int8", results=("int8",)):
    b = tosapy.Builder()
    ops = ["conv2d", "conv2d", "depthwise_conv2d", "transpose_conv2d", "conv3d"]
    pools = {"average": _average, "maximum": _maximum}
    op = str(rng.choice([*ops, "matmul", *pools] if source == "int8" else ops))
    if op in pools:
        y, inputs = pools[op](b, rng)
        return b.build(y), inputs
    y, inputs = _matmul(b, rng) if op == "matmul" else _convolution(b, rng, op, source)
    if len(results) == 1 or rng.random() < 0.7:
        y = rescaled(b, rng, y, 10 if source == "int8" else 18, results)
    if rng.random() < 0.2 and str(y.dtype) != "int48":
        y = b.reshape(y, [math.prod(y.shape)])
    return b.build(y), inputs


def any_layer(rng):
    return layer(rng, str(rng.choice(["int8", "int8", "int16"])), ("int8", "int16", "int32"))


def network(rng):
    """Layers that run as one call and share buffers, with residuals and a rare overflow."""
    b, x = tosapy.Builder(), draw(rng, (1, *rng.integers(1, 12, 2), rng.choice([3, 16, 40])))
    seen = [b.input("x", x.shape, "int8")]

    def convolution(x):
        channels, kernel = rng.choice([3, 16, 40]), int(rng.choice([1, 3]))
        weights = draw(rng, (channels, kernel, kernel, x.shape[-1]))
        sums = b.conv2d(x, weights, [7], input_zp=draw(rng, 1), pad=[kernel // 2] * 4)
        return rescaled(b, rng, sums, 10 if rng.random() < 0.97 else -15)

    def depthwise(x):
        weights = draw(rng, (3, 3, x.shape[-1], 1))
        return rescaled(b, rng, b.depthwise_conv2d(x, weights, [7], pad=[1] * 4), 8)

    def residual(x):
        alike = [y for y in seen if y.shape == x.shape]
        other = rng.choice([*alike, b.const(draw(rng, (1, 1, 1, x.shape[-1])))])
        return rescaled(b, rng, b.add(*(rescaled(b, rng, y, -8, ["int32"]) for y in (x, other))), 9)

    def pool(x):
        return b.max_pool2d(x, kernel=(2, 2), pad=(1, 0, 0, 1))

    def turned(x):
        return b.reverse(x, axis=1)

    steps = [convolution, convolution, depthwise, residual, residual, pool, turned]
    for step in rng.choice(steps, rng.integers(3, 12)):
        seen.append(step(seen[-1] if rng.random() < 0.8 else rng.choice(seen)))
    return b.build([seen[-1], *rng.choice(seen[1:-1], rng.integers(2))]), [x]


def _resized(b, rng, x):
    mode, sizes = str(rng.choice(["NEAREST", "BILINEAR"])), np.array(x.shape[1:3])
    up = rng.choice([1, 2, 3, 8, 2048], 2)
    down, offset = np.maximum(up * rng.integers(2, 9, 2) // 5, 1), rng.integers(-up, 1)
    border = -(((sizes - 1) * up - offset) % down)
    scale = np.stack([up, down], 1).ravel()
    return b.resize(x, scale, offset, border, mode=mode)


def moves(rng):
    """Layout operators, reductions and RESIZE between chains, with a rare overflow."""
    b, dtype = tosapy.Builder(), str(rng.choice(["int8", "int16", "int32"]))
    shape = rng.choice([1, 2, 3, 5], rng.choice([1, 2, 3, 4, 4, 4, 5, 6]))
    shape[rng.integers(len(shape))] = rng.choice([1, 7, 16, 21, 70])
    x = draw(rng, shape, dtype) >> int(rng.choice([0, 12, 12, 30]) if dtype == "int32" else 0)

    def axis(x):
        return int(rng.integers(len(x.shape)))

    def sliced(x):
        start = rng.integers(0, x.shape)
        return b.slice(x, start, rng.integers(1, np.array(x.shape) - start + 1))

    def resized(x):
        return _resized(b, rng, x) if len(x.shape) == 4 and x.dtype.bits < 32 else x

    def index(x):
        return b.argmax(x, axis=axis(x)) if len(x.shape) > 1 and x.dtype.bits < 32 else x

    steps = [
        lambda x: b.transpose(x, perms=rng.permutation(len(x.shape))),
        lambda x: b.reverse(x, axis=axis(x)),
        lambda x: b.concat([x, b.bitwise_not(x), x][: rng.integers(1, 4)], axis=axis(x)),
        lambda x: b.pad(x, rng.integers(0, 3, 2 * len(x.shape)) // 2, draw(rng, 1, str(x.dtype))),
        lambda x: b.tile(x, rng.choice([1, 1, 2], len(x.shape))),
        lambda x: b.reshape(x, x.shape[::-1]),
        lambda x: rng.choice([b.reduce_max, b.reduce_min])(x, axis=axis(x)),
        lambda x: b.reduce_sum(b.cast(x, dtype="int32") if x.dtype.bits < 32 else x, axis=axis(x)),
        *(sliced, resized, resized, index),
    ]
    seen = [b.bitwise_not(b.input("x", x.shape, dtype))]
    for step in rng.choice(steps, rng.integers(1, 5)):
        if str(seen[-1].dtype) != "int48":
            seen.append(step(seen[-1]))
    return b.build([seen[-1], *rng.choice(seen, rng.integers(2))]), [x]


def float_layer(rng):
    """Sums that cancel, so that their order shows, with a rare NaN, infinity or -0."""
    b, (sizes, kernel, window) = tosapy.Builder(), _window(rng, "depthwise_conv2d", 2)
    channels = rng.choice([1, 2, 3, 4, 8, 16, 21, 70])

    def floats(shape):
        return rng.choice(np.float32([-(2**20), 2**20, 1, -1, 1.1, 3e-9, 0]), shape)

    x = floats((rng.integers(1, 3), *sizes, channels))
    if rng.random() < 0.2:
        x.flat[0] = rng.choice([np.nan, np.inf, -1e-45, 3e38])
    bias = floats(rng.choice([1, channels]))
    op, shape = "depthwise_conv2d", (*kernel, channels, 1)
    if rng.random() < 0.3:
        op, shape = "conv2d", (channels, *kernel, channels)
    y = b.call(op, b.input("x", x.shape, "fp32"), floats(shape), bias, **window)
    if rng.integers(2):
        y = b.clamp(
            y, min_val=rng.choice([0.0, -0.0, -1.0]), max_val=rng.choice([0.0, 6.0, np.inf])
        )
    return b.build(y), [x]


def chain(rng):
    """Elementwise operators on operands that broadcast in every way, with a rare overflow."""
    b, inputs = tosapy.Builder(), []
    shape = [(), (1, 1), (3, 5), (2, 3, 7), (5, 1, 130), (2, 40, 3, 9)][rng.integers(6)]

    def new(dtype, shift=0):
        sizes = [size if rng.random() < 0.7 else 1 for size in shape]
        values = np.asarray(draw(rng, sizes, dtype) >> shift, dtype)
        if inputs and rng.random() < 0.3:
            return b.const(values)
        inputs.append(values)
        return b.input(f"x{len(inputs)}", values.shape, dtype)

    def amounts(bits, dtype):
        return rng.integers(0, bits + (rng.random() < 0.05), shape).astype(dtype)

    def narrow(x, dtype):
        return b.cast(x, dtype=dtype)

    def wide(x):
        return b.cast(x, dtype="int32")

    either = [b.add, b.sub, b.maximum, b.minimum, b.bitwise_and, b.bitwise_or, b.bitwise_xor]
    comparisons = [b.equal, b.greater, b.greater_equal]
    steps = [
        lambda x, y: rng.choice(either)(x, y),
        lambda x, y: rng.choice(either[:2])(x, y),
        lambda x, y: b.mul(x, y, rng.choice([0, 17, 31, 32, 63])),
        lambda x, y: b.mul(narrow(x, "int16"), new("int16")),
        lambda x, y: rng.choice([b.abs, b.clz, b.bitwise_not, b.identity])(x),
        lambda x, y: b.select(rng.choice(comparisons)(x, y), y, x),
        lambda x, y: wide(
            rng.choice([b.logical_and, b.logical_or])(b.greater(x, y), b.equal(x, x))
        ),
        lambda x, y: wide(b.logical_not(b.greater(x, y))),
        lambda x, y: wide(narrow(x, str(rng.choice(["bool", "int8"])))),
        lambda x, y: b.logical_right_shift(x, amounts(32, "int32")),
        lambda x, y: b.logical_left_shift(narrow_enough(x), amounts(8, "int32")),
        lambda x, y: b.arithmetic_right_shift(x, amounts(32, "int32"), round=rng.random() < 0.7),
        lambda x, y: wide(b.arithmetic_right_shift(new("int8"), amounts(8, "int8"), round=True)),
        lambda x, y: wide(b.table(narrow(x, "int8"), draw(rng, 256))),
        lambda x, y: b.table(narrow(x, "int16"), draw(rng, 513, "int16") >> 1),
        lambda x, y: wide(rescaled(b, rng, x, 8, ["int8", "int16"])),
        lambda x, y: rescaled(b, rng, x, 1, ["int32"]),
        lambda x, y: rescaled(b, rng, new("int8"), -10, ["int32"]),
        lambda x, y: wide(unsigned(new("int8"), str(rng.choice(["input", "output"])))),
        lambda x, y: b.reshape(b.abs(b.reshape(x, [math.prod(x.shape)])), x.shape),
    ]

    def narrow_enough(x):
        return wide(narrow(x, "int16"))

    def unsigned(x, side):
        flags = {f"{side}_unsigned": True, f"{side}_zp": 200}
        return b.rescale(x, 1 << 30, 30, dtype="int8", **flags)

    seen = [new("int32", rng.choice([0, 12, 12, 12, 20])), wide(new("int16"))]
    for step in rng.choice(steps, rng.integers(1, 9)):
        seen.append(step(seen[-1], rng.choice(seen)))
    seen.append(b.bitwise_xor(seen[-1], rng.choice(seen[1:-1])))
    return b.build([seen[-1], rng.choice(seen)]), inputs
