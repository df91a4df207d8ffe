"""Integer overflow and fixed-point scaling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...schema.graph.blocks import Tensor
from ...schema.numerics.dtypes import Array, DType
from ..op import Call
from ..rules import Rule, require

OVERFLOW = require("integer_overflow", "An integer sum, difference or quotient fits its type")

Whole = TypeVar("Whole", int, Array)

_FEW = 48


def int64(array: Any) -> Array:
    return np.asarray(array, np.int64)


def extent(array: Array) -> tuple[int, int]:
    """The least and the largest value. On a few of them, Python is quicker than NumPy."""
    if array.size > _FEW:
        return int(np.minimum.reduce(array, None)), int(np.maximum.reduce(array, None))
    values = array.ravel().tolist() or [0]
    return min(values), max(values)


def magnitude(array: Array) -> int:
    """The largest absolute value, without overflow."""
    low, high = extent(array)
    return max(-low, high)


def require_range(
    call: Call, rule: Rule, values: Array, low: int, high: int, tensor: Tensor | None = None
) -> bool:
    least, largest = extent(values)
    if (low <= least and largest <= high) or not values.size:
        return True
    holds = (values >= low) & (values <= high)
    call.require(rule, holds, values, f"is outside {low} to {high}", tensor)
    return False


def fitted(call: Call, values: Array, dtype: DType, rule: Rule = OVERFLOW) -> Array:
    """Require exact `values` to fit `dtype`. If the run keeps going, they wrap."""
    values = np.asarray(values)
    least, largest = extent(values)
    if dtype.low <= least and largest <= dtype.high:
        return values
    call.require(rule, (values >= dtype.low) & (values <= dtype.high), values, f"overflows {dtype}")
    return wrapped(values, dtype)


def clipped(values: Array, low: float, high: float) -> Array:
    """Bounds of the array's own type spare NumPy a slow look at their range."""
    return np.asarray(np.asarray(values).clip(values.dtype.type(low), values.dtype.type(high)))


def wrapped(values: Array, dtype: DType) -> Array:
    """The low bits of each value, as a two's complement `dtype`."""
    if values.dtype == object:
        values = np.asarray((values + (1 << 63)) % (1 << 64) - (1 << 63), object)
    spare = 64 - dtype.bits
    return np.asarray((int64(values) << spare) >> spare)


def exactly(call: Call, combine: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """A sum or difference in the output type, which it is required to fit."""
    dtype, bound = call.node.output.dtype, magnitude(a) + magnitude(b)
    if bound <= dtype.high:
        return np.asarray(combine(a, b))
    wide = np.int64 if bound < 1 << 63 else object  # only 64-bit types need Python's integers
    return fitted(call, np.asarray(combine(a.astype(wide), b.astype(wide)), wide), dtype)


def rounded_shift(values: Whole, shift: int) -> Whole:
    """values / 2**shift, with halves rounded up. Halving last cannot overflow at a shift of 63."""
    return ((values >> (shift - 1)) + 1) >> 1 if shift else values


def scale(values: Array, multiplier: Any, shift: Any, double_round: bool = False) -> Array:
    """values * multiplier / 2**shift, with halves rounded up. All operands are int64."""
    result = np.asarray(values * multiplier)
    rounding = np.int64(1) << (shift - 1)
    if double_round:
        is_long = shift > 31
        nudge = np.int64(1 << 30) if is_long.all() else int64(is_long) << 30
        rounding = rounding + nudge
        result -= (values >> 63) & (2 * nudge)  # a negative value is nudged down instead
    result += rounding
    result >>= shift
    return result


def bit_length(values: Array) -> Array:
    """The position of the highest set bit, counted from 1, of unsigned values."""
    wide = np.asarray(values, np.uint64)
    high = np.frexp((wide >> np.uint64(32)).astype(np.float64))[1]
    low = np.frexp((wide & np.uint64(0xFFFF_FFFF)).astype(np.float64))[1]
    return int64(np.where(high > 0, high + 32, low))
