"""Tensor operators: average and maximum pooling."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import dot_product, exact
from ..arithmetic import dot, integers, windows
from ..arithmetic.integers import int64
from ..arithmetic.tiles import Box, at_once
from ..arithmetic.windows import Axis, Window
from ..op import Addends, Call, Kind, Op
from ..rules import Faults, Measures, error_if
from .common import at_least_fp32, check_nan_mode, extreme, real, zero_points

PAD_BELOW_KERNEL = error_if("pad_below_kernel", "Pooling pads by less than its kernel")


def _steps(node: Node) -> dict[str, Shape]:
    names = ("kernel", "stride", "pad")
    if node.op.endswith("ADAPTIVE"):
        return {name: node.integers(node.index_of(name)) for name in names}
    return {name: node.attrs[name] for name in names}


def window_of(node: Node) -> Window:
    return windows.make_window(node.shape()[1:3], dilation=(1, 1), **_steps(node))


def _check_window(node: Node) -> Faults:
    steps = _steps(node)
    if faults := list(windows.check_steps(2, **steps)):
        yield from faults
        return
    kernel, pad = steps["kernel"], steps["pad"]
    if any(amount >= kernel[side // 2] for side, amount in enumerate(pad)):
        yield PAD_BELOW_KERNEL(f"pad {list(pad)} must be smaller than kernel {list(kernel)}")
    yield from windows.check_travel(window_of(node))


def _shapes(node: Node) -> list[Shape]:
    return [(node.shape()[0], *windows.counts(window_of(node)), node.shape()[3])]


def _measure(node: Node) -> Measures:
    return windows.measure_window(window_of(node))


def _pool(x: Array, window: Window, combine: np.ufunc, start: Any) -> Array:
    """Reduce each window in the type of `start`, one axis after the other, skipping the padding."""
    for number, axis in enumerate(window, 1):
        if axis.count == 1:
            x = combine.reduce(x, number, start.dtype, keepdims=True)  # one window covers the axis
            continue
        result = np.full((*x.shape[:number], axis.count, *x.shape[number + 1 :]), start)
        lead = (slice(None),) * number
        for _, positions, sources in axis.taps():
            target = result[(*lead, positions)]
            combine(target, x[(*lead, sources)], out=target)
        x = result
    return x


def _under(call: Call, box: Box, x: Array) -> tuple[Array, Window]:
    """The inputs that a box of the output reads, and the window over those."""
    (rows, down), (columns, across) = map(Axis.part, call.once(window_of, call.node), box[1:3])
    return x[box[0], rows, columns, box[3]], (down, across)


def _max_pool(call: Call, box: Box, x: Array, *_: Array, bounds: bool) -> Array:
    combine, dtype = extreme(call, largest=True), call.node.dtype
    start = dtype.low if dtype.is_integer else np.nan if combine is np.fmax else -np.inf
    x, window = _under(call, box, x)
    x = at_least_fp32(call, x)
    return _pool(x, window, combine, x.dtype.type(start))


@lru_cache(16)
def _divisors(window: Window) -> Array:
    """How many input elements each window covers, shaped [height, width, 1]."""
    height, width = (
        np.minimum(start + axis.kernel, axis.size) - np.maximum(start, 0)
        for axis in window
        for start in [np.arange(axis.count, dtype=np.int64) * axis.stride - axis.before]
    )
    return np.outer(height, width)[..., None]


def reciprocals(divisors: Array) -> tuple[Array, Array]:
    """The specification divides by scaling with a 31-bit multiplier and a shift."""
    bits = integers.bit_length(divisors - 1)
    return (np.int64((1 << 30) + 1) << bits) // divisors, 30 + bits


def _average_pool(call: Call, box: Box, x: Array, *parameters: Array, bounds: bool) -> Array:
    (x, window), dtype = _under(call, box, x), call.node.dtype
    divisors = _divisors(window)
    if dtype.is_float:
        x = dot.floored(real(call, 0, x), dtype) if bounds else at_least_fp32(call, x)
        return np.asarray(_pool(x, window, np.add, np.float64(0)) / divisors)
    input_zp, output_zp = (int(zero_point[0]) for zero_point in parameters[:2])
    sums = _pool(x, window, np.add, np.int64(0))
    sums -= input_zp * divisors
    if (1 << dtype.bits) * math.prod(axis.kernel for axis in window) > dtypes.INT32.high:
        _require_sums_fit(call, int64(x) - input_zp, window)
        sums = integers.wrapped(sums, dtypes.INT32)
    averages = integers.scale(sums, *reciprocals(divisors)) + output_zp
    return integers.clipped(averages, dtype.low, dtype.high)


def _in_window(x: Array, window: Window, index: Shape) -> Array:
    """The inputs that one output reads."""
    rows, columns = (axis.reads(at)[1] for axis, at in zip(window, index[1:3], strict=True))
    return np.asarray(x[index[0], ..., index[3]][np.ix_(rows, columns)])


def _require_sums_fit(call: Call, x: Array, window: Window) -> None:
    def running_sums(index: Shape) -> Array:
        return np.cumsum(_in_window(x, window, index))

    suspect = _pool(np.abs(x), window, np.add, np.int64(0)) > dtypes.INT32.high
    dot.require_partial_sums(call, suspect, running_sums, dtypes.INT32)


def _addends(call: Call, x: Array, *parameters: Array) -> Addends:
    def addends(index: Shape) -> Array:
        under = _in_window(x, call.once(window_of, call.node), index)
        return np.ravel(under / under.size)

    return addends


def _terms(node: Node) -> int:
    return math.prod(_steps(node)["kernel"])


_pooling = partial(Op, shapes=_shapes, kind=Kind.POOLING, measures=_measure)
_AVERAGE = _pooling(
    at_once(_average_pool),
    (zero_points(1, 2), _check_window),
    accuracy=dot_product(_terms),
    bounds=at_once(_average_pool, bounds=True),
    tile=_average_pool,
    terms=_terms,
    addends=_addends,
)
_MAXIMUM = _pooling(
    at_once(_max_pool),
    (check_nan_mode, _check_window),
    accuracy=exact,
    tile=_max_pool,
    is_monotonic=True,
)

OPS = {
    "AVG_POOL2D": _AVERAGE,
    "AVG_POOL2D_ADAPTIVE": _AVERAGE,
    "MAX_POOL2D": _MAXIMUM,
    "MAX_POOL2D_ADAPTIVE": _MAXIMUM,
}
