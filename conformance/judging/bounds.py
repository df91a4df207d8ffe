"""The specification's precision rules, as the values that each element of a result may take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from ...schema.spec.versions import Version
from .result import errors_between, number, tiles

Info = Mapping[str, float]

_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class Reference:
    """An operator's precise result, and that of bounds mode where the accuracy needs it.

    `is_fixed` marks the elements that the operator's table of special values decides.
    """

    dtype: DType
    precise: Array
    bounds: Array
    is_fixed: Array | None = None

    def flattened(self) -> Reference:
        return self._each(lambda array: array.reshape(-1))

    def __getitem__(self, tile: slice) -> Reference:
        return self._each(lambda array: array[tile])

    def _each(self, change: Callable[[Array], Array]) -> Reference:
        is_fixed = None if self.is_fixed is None else change(self.is_fixed)
        return Reference(self.dtype, change(self.precise), change(self.bounds), is_fixed)


@dataclass(frozen=True)
class Interval:
    """The values allowed. Both ends are NaN where only NaN will do.

    `zero_sign` is 1 or -1 where a zero must have that sign, and otherwise 0.
    """

    low: Array
    high: Array
    may_be_nan: Array
    zero_sign: Array

    @classmethod
    def between(cls, low: Array, high: Array) -> Interval:
        return cls(low, high, np.isnan(low), np.zeros(low.shape, np.int8))

    def __getitem__(self, tile: slice) -> Interval:
        return Interval(
            self.low[tile], self.high[tile], self.may_be_nan[tile], self.zero_sign[tile]
        )

    def joined(self, other: Interval) -> Interval:
        """The least interval that holds both."""
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Interval(
            low, high, self.may_be_nan | other.may_be_nan, np.zeros_like(self.zero_sign)
        )

    def room(self, centre: Array, actual: Array) -> Array:
        """How far each element may lie from the centre, on the side where it actually lies."""
        return errors_between(centre, np.where(actual > centre, self.high, self.low))

    def holds(self, actual: Array, flush_limit: float) -> Array:
        """A result that may lie below `flush_limit` in size may be zero as well."""
        inside = (actual >= self.low) & (actual <= self.high)
        if actual.dtype.kind != "f":
            return np.asarray(inside)
        is_zero = actual == 0
        inside |= is_zero & (self.low < flush_limit) & (self.high > -flush_limit)
        inside &= ~(is_zero & (np.copysign(1, actual) == -self.zero_sign))
        return np.asarray(inside | (np.isnan(actual) & self.may_be_nan))

    def missed(self, at: int, actual: Any) -> str:
        low, high = self.low[at], self.high[at]
        if np.isnan(low) or low.dtype == bool or (low == high and actual != low):
            return ""
        distance = max(float(low) - float(actual), float(actual) - float(high))
        if actual == 0 and self.zero_sign[at] and distance <= 0:
            return " (a zero of the wrong sign)"
        amount = "" if math.isnan(distance) else f", missed by {distance:.3g}"
        return f" (allowed {number(low)} to {number(high)}{amount})"


def flush_limit(dtype: DType) -> float:
    """Types of 16 bits and more may flush their subnormals to zero."""
    return dtype.normal_min if dtype.is_float and dtype.bits >= 16 else 0.0


def has_values_below(limit: float, values: Array) -> bool:
    """Whether any value but zero is smaller in size."""
    if not limit:
        return False
    parts = map(values.reshape(-1).__getitem__, tiles(values.size))
    return any(((part < limit) & (part > -limit) & (part != 0)).any() for part in parts)


def flushed(values: Array, dtype: DType) -> Array:
    """The values, with their subnormals as zeros if the type may flush."""
    if not has_values_below(flush_limit(dtype), values):
        return values
    return np.asarray(values * ((values >= dtype.normal_min) | (values <= -dtype.normal_min)))


def overflowed(values: Array, dtype: DType) -> Array:
    """Unrounded values, with those past the type's range as the type would hold them."""
    if (
        not dtype.is_float
        or -dtype.high <= values.min(initial=0) <= values.max(initial=0) <= dtype.high
    ):
        return values
    return np.where(np.abs(values) > dtype.high, widen(round_to(values, dtype), dtype), values)


def ulp(precise: Array, dtype: DType) -> Array:
    """The unit in the last place of each value. A zero, an infinity and a NaN have none."""
    if dtype is dtypes.MXINT8:
        return np.full(precise.shape, dtype.normal_min)
    unit = np.asarray(np.asarray(precise).view(np.int64) & _EXPONENT_BITS).view(np.float64)
    np.maximum(unit, dtype.normal_min, out=unit)
    unit *= 2.0**-dtype.fraction_bits
    np.copyto(unit, 0.0, where=(unit == np.inf) | (precise == 0))
    return unit


def _absolute_error(reference: Reference, info: Info) -> Any:
    base = info.get("base_bound", 0)
    magnitude, factor = reference.precise, reference.bounds + base
    if info.get("bound_as_magnitude"):
        magnitude, factor = reference.bounds, np.full(reference.bounds.shape, base)
    size = np.maximum(np.abs(magnitude), reference.dtype.normal_min)
    if info.get("lower_bound", 0) > 0:
        size = np.maximum(info["lower_bound"] / factor, size)
    bits = reference.dtype.fraction_bits / np.float64(info.get("normal_divisor") or 1)
    bound = np.where(np.isfinite(factor) | (magnitude != 0), np.exp2(-bits) * size * factor, 0.0)
    return np.maximum(bound, info.get("max_compare", 0))


def _product_error(reference: Reference, info: Info) -> Any:
    growth = np.float64(1 + 2.0 ** (-reference.dtype.fraction_bits - 1)) ** info["n"] - 1
    return np.maximum(np.abs(reference.precise), reference.dtype.normal_min) * growth


def _relative_error(reference: Reference, info: Info) -> Any:
    in_ulps = max(info["max"], reference.dtype.normal_min) * 2.0**-reference.dtype.fraction_bits
    return max(in_ulps * info.get("ulp_bound", 0), info["max"] * info["scale"])


def _from_block_error(reference: Reference, info: Info) -> Any:
    bound = ulp(reference.precise / reference.bounds, reference.dtype) * reference.bounds
    return np.where(bound > 0, np.maximum(bound, reference.dtype.normal_min), 0.0)


_ERROR_BOUNDS: dict[str, Callable[[Reference, Info], Any]] = {
    "EXACT": lambda reference, info: 0.0,
    "ULP": lambda reference, info: info["ulp"] * ulp(reference.precise, reference.dtype),
    "ABS_ERROR": _absolute_error,
    "PRECOMPUTED": lambda reference, info: reference.bounds,
    "MAX_RELATIVE": _relative_error,
    "FROM_BLOCK": _from_block_error,
    "REDUCE_PRODUCT": _product_error,
}


def error_bounds(reference: Reference, accuracy: Accuracy) -> tuple[Any, Any]:
    """The errors allowed towards zero and away from it, for any float mode but DOT_PRODUCT."""
    inwards = outwards = _ERROR_BOUNDS[accuracy.mode](reference, accuracy.info)
    if accuracy.info.get("ulp_lower"):
        inwards = accuracy.info["ulp_lower"] * ulp(reference.precise, reference.dtype)
    if reference.is_fixed is None:
        return inwards, outwards
    return np.where(reference.is_fixed, 0.0, inwards), np.where(reference.is_fixed, 0.0, outwards)


def may_overflow(bounds: Array, dtype: DType, abs_bound: float) -> Array:
    reach = bounds * (1 + abs_bound * 2.0 ** (-1 - dtype.fraction_bits))
    if (reach <= dtype.high).all():
        return np.zeros(bounds.shape, bool)
    return np.asarray(~np.isfinite(widen(round_to(reach, dtype), dtype)))


def dot_product_limits(info: Info) -> tuple[float, float]:
    """The largest error of an element in units, and the largest mean of their squares."""
    ksb = info["ksb"]
    return info.get("abs_bound") or 2 * ksb, info.get("variance_error_bound") or 1.6 * ksb


def dot_product_unit(reference: Reference) -> Array:
    half_ulp = 2.0 ** (-1 - reference.dtype.fraction_bits)
    return np.asarray(np.maximum(reference.bounds * half_ulp, reference.dtype.normal_min))


def is_unlimited(reference: Reference, accuracy: Accuracy, abs_bound: float) -> Array:
    """Where a dot product can overflow on the way, the specification asks nothing of it.

    Since 1.0 it asks for NaN wherever the precise result is one; before, only after a NaN operand.
    """
    decides = reference.precise if accuracy.version >= Version.V1_0 else reference.bounds
    must_be_nan = np.isnan(reference.precise) & np.isnan(decides)
    return np.asarray(may_overflow(reference.bounds, reference.dtype, abs_bound) & ~must_be_nan)


def allowed_values(reference: Reference, accuracy: Accuracy) -> Interval:
    if accuracy.mode == "RESCALE_INEXACT":  # precise mode gives the lowest, and bounds the highest
        return Interval.between(reference.precise, reference.bounds)
    if accuracy.mode == "DOT_PRODUCT":
        most, _ = dot_product_limits(accuracy.info)
        error = np.where(reference.bounds == 0, 0.0, most * dot_product_unit(reference))
        interval = Interval.between(reference.precise - error, reference.precise + error)
        return freed(interval, is_unlimited(reference, accuracy, most))
    interval = around(reference, *error_bounds(reference, accuracy))
    if accuracy.mode == "REDUCE_PRODUCT" and accuracy.needs_bounds:
        return _with_overflowing_products(interval, reference, accuracy.info)
    is_signed = True if accuracy.keeps_sign else reference.is_fixed
    if is_signed is None:
        return interval
    signs = np.where(is_signed, np.copysign(1, reference.precise), 0)
    return replace(interval, zero_sign=signs.astype(np.int8))


def around(reference: Reference, inwards: Any, outwards: Any) -> Interval:
    """The values within these errors of the precise result. An infinite error allows any."""
    dtype, precise = reference.dtype, reference.precise
    is_negative, is_nan = precise < 0, np.isnan(precise)
    low = precise - np.where(is_negative, outwards, inwards)
    high = precise + np.where(is_negative, inwards, outwards)
    may_be_nan = is_nan
    if ((low < dtype.low) | (high > dtype.high)).any():
        # Past the finite range lies infinity, unless the type saturates.
        under, over = (-np.inf, np.inf) if dtype.has_nan else (dtype.low, dtype.high)
        low, high = (
            np.where(end > dtype.high, over, np.where(end < dtype.low, under, end))
            for end in (low, high)
        )
        if not dtype.has_inf:
            may_be_nan = is_nan | np.where(is_negative, low == -np.inf, high == np.inf)
    is_free = np.where(is_nan, not dtype.has_nan, ~np.isfinite(outwards))
    return freed(replace(Interval.between(low, high), may_be_nan=may_be_nan), is_free)


def freed(interval: Interval, is_free: Array) -> Interval:
    if not is_free.any():
        return interval
    low, high = np.where(is_free, -np.inf, interval.low), np.where(is_free, np.inf, interval.high)
    return Interval(low, high, interval.may_be_nan | is_free, interval.zero_sign)


def _with_overflowing_products(interval: Interval, reference: Reference, info: Info) -> Interval:
    """Since 1.1, a product that can overflow on the way need only keep its sign."""
    precise = reference.precise
    is_free = may_overflow(reference.bounds, reference.dtype, info["n"]) & ~np.isnan(precise)
    interval = freed(interval, is_free)
    low = np.where(is_free & (precise > 0), 0.0, interval.low)
    return replace(interval, low=low, high=np.where(is_free & (precise < 0), 0.0, interval.high))
