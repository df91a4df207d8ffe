"""Reduction operators, ARGMAX and ARGMIN."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import Accuracy, AccuracyRule, dot_product, exact
from ..arithmetic import dot, integers
from ..op import Addends, Call, Check, Kernel, Kind, Op
from ..rules import require
from .common import at_least_fp32, check_axis, check_nan_mode, extreme, real

INDEX_FITS = require("index_fits", "The index that ARGMAX or ARGMIN finds fits the output type")


def _shapes(node: Node) -> list[Shape]:
    shape, axis = node.shape(), node.attrs["axis"]
    kept = (1,) if node.op.startswith("REDUCE") else ()
    return [(*shape[:axis], *kept, *shape[axis + 1 :])]


def _reduction(kernel: Kernel, accuracy: AccuracyRule, checks: Sequence[Check] = ()) -> Op:
    return Op(kernel, (check_axis, *checks), _shapes, kind=Kind.REDUCTION, accuracy=accuracy)


def _length(node: Node) -> int:
    axis: int = node.attrs["axis"]
    return node.shape()[axis]


def _reduce(call: Call, combine: np.ufunc, x: Array) -> Any:
    return combine.reduce(x, call.attrs["axis"], keepdims=True)


def _extreme(largest: bool) -> Op:
    def kernel(call: Call, x: Array) -> Any:
        return _reduce(call, extreme(call, largest), at_least_fp32(call, x))

    return replace(_reduction(kernel, exact, (check_nan_mode,)), is_monotonic=True)


def _product(call: Call, x: Array) -> Any:
    dtype, axis = call.node.dtype, call.attrs["axis"]
    if dtype.is_float:
        return _reduce(call, np.multiply, real(call, 0, x))
    running = np.cumprod(x, axis, np.float64)  # exact until it has overflowed
    outside = (running < dtype.low) | (running > dtype.high)
    if outside.any():
        first = np.take_along_axis(
            np.cumprod(x, axis, np.int64), outside.argmax(axis, keepdims=True), axis
        )
        problem = f"is a partial product that overflows {dtype}"
        call.require(dot.ACCUMULATOR, ~outside.any(axis, keepdims=True), first, problem)
    return x.prod(axis, x.dtype, keepdims=True)


def _product_bounds(call: Call, x: Array) -> Any:
    """The largest partial product that any order could reach."""
    if call.node.dtype.is_integer:
        return _product(call, x)
    return _product(call, np.maximum(np.abs(real(call, 0, x)), 1.0))


def _product_accuracy(node: Node) -> Accuracy:
    if node.dtype.is_integer:
        return exact(node)
    return Accuracy("REDUCE_PRODUCT", {"n": _length(node)}, version=node.version)


def _sum(call: Call, x: Array) -> Any:
    dtype, axis = call.node.dtype, call.attrs["axis"]
    if dtype.is_float:
        return _reduce(call, np.add, real(call, 0, x))
    bound = integers.magnitude(x) * x.shape[axis]
    if bound > dtype.high:
        running = np.cumsum(x.astype(np.int64 if bound < 1 << 63 else object), axis)
        outside = (running < dtype.low) | (running > dtype.high)
        first = np.take_along_axis(running, outside.argmax(axis, keepdims=True), axis)
        problem = f"is a partial sum that overflows {dtype}"
        call.require(dot.ACCUMULATOR, ~outside.any(axis, keepdims=True), first, problem)
    return x.sum(axis, x.dtype, keepdims=True)


def _sum_bounds(call: Call, x: Array) -> Any:
    dtype = call.node.dtype
    return _sum(call, dot.floored(real(call, 0, x), dtype) if dtype.is_float else x)


def _sum_addends(call: Call, x: Array) -> Addends:
    axis = call.attrs["axis"]
    return lambda index: np.moveaxis(x, axis, -1)[index[:axis] + index[axis + 1 :]]


def _index_of_extreme(call: Call, x: Array) -> Array:
    axis, largest = call.attrs["axis"], call.node.op == "ARGMAX"
    x = at_least_fp32(call, x)
    if call.node.dtype.is_float and call.attrs["nan_mode"] != "PROPAGATE":
        index = _skipping_nan(np.moveaxis(x if largest else -x, axis, -1), call.attrs["nan_mode"])
    else:
        index = x.argmax(axis) if largest else x.argmin(axis)  # NumPy lets the first NaN win too
    return integers.fitted(call, index, call.node.output.dtype, INDEX_FITS)


def _skipping_nan(x: Array, nan_mode: str) -> Any:
    """The index of the first maximum along the last axis, where NaN does not simply win."""
    is_nan = np.isnan(x)
    if nan_mode == "NEVER_WINS":
        return np.where(is_nan, -np.inf, x).argmax(-1)
    if nan_mode == "RESTARTS":  # only what follows the last NaN counts, or else that NaN
        skipped = np.logical_or.accumulate(is_nan[..., ::-1], axis=-1)[..., ::-1]
        after = _skipping_nan(np.where(skipped, np.nan, x), "IGNORE")
        return np.where(is_nan[..., -1], x.shape[-1] - 1, after)
    return (x == np.fmax.reduce(x, -1, keepdims=True)).argmax(-1)


_INDEX = replace(_reduction(_index_of_extreme, exact, (check_nan_mode,)), has_steps=True)

OPS = {
    "ARGMAX": _INDEX,
    "ARGMIN": _INDEX,
    "REDUCE_ALL": _reduction(lambda call, x: _reduce(call, np.logical_and, x), exact),
    "REDUCE_ANY": _reduction(lambda call, x: _reduce(call, np.logical_or, x), exact),
    "REDUCE_MAX": _extreme(largest=True),
    "REDUCE_MIN": _extreme(largest=False),
    "REDUCE_PRODUCT": replace(_reduction(_product, _product_accuracy), bounds=_product_bounds),
    "REDUCE_SUM": replace(
        _reduction(_sum, dot_product(_length, bf16_in_fp32=True)),
        bounds=_sum_bounds,
        terms=_length,
        addends=_sum_addends,
    ),
}
