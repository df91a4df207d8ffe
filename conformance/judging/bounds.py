"""The specification's precision rules. All arrays hold fp64, or integers for RESCALE_INEXACT."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to, widen
from .mismatch import Mismatch, describe, number

Info = Mapping[str, float]


@dataclass(frozen=True)
class Comparison:
    """A result, the precise result, and the output of bounds mode where the mode needs it."""

    name: str
    dtype: DType
    actual: Array
    precise: Array
    bounds: Array


def check_accuracy(comparison: Comparison, accuracy: Accuracy) -> Mismatch | None:
    with np.errstate(all="ignore"):
        if accuracy.mode == "REDUCE_PRODUCT":
            return _check_product(comparison, accuracy.info, accuracy.needs_bounds)
        if accuracy.mode in _WHOLE_CHECKS:
            return _WHOLE_CHECKS[accuracy.mode](comparison, accuracy.info)
        above = _ERROR_BOUNDS[accuracy.mode](comparison, accuracy.info)
        below = above
        if accuracy.info.get("ulp_lower"):
            below = accuracy.info["ulp_lower"] * _ulp(comparison.precise, comparison.dtype)
        return _check_interval(comparison, below, above, accuracy.mode)


def check_block_scaled(
    values: Comparison, scales: Comparison, accuracy: Accuracy
) -> Mismatch | None:
    """Any nearby scale will do, if the values suit it. Nothing is asked of a NaN block."""
    with np.errstate(all="ignore"):
        is_free = np.isnan(scales.precise)
        scales = replace(scales, actual=np.where(is_free, np.nan, scales.actual))
        ratio = np.repeat(scales.precise / scales.actual, dtypes.BLOCK_SIZE, axis=-1)
        values = replace(values, precise=values.precise * ratio)
        values = replace(values, actual=np.where(np.isnan(ratio), np.nan, values.actual))
    return check_accuracy(scales, Accuracy("ULP", {"ulp": 1})) or check_accuracy(values, accuracy)


def _ulp(precise: Array, dtype: DType) -> Array:
    if dtype is dtypes.MXINT8:
        return np.full(precise.shape, dtype.normal_min)
    power = np.maximum(np.ldexp(0.5, np.frexp(precise)[1]), dtype.normal_min)
    return np.where(np.isfinite(precise) & (precise != 0), power * 2.0**-dtype.fraction_bits, 0.0)


def _absolute_error(comparison: Comparison, info: Info) -> Any:
    magnitude, factor = comparison.precise, comparison.bounds + info.get("base_bound", 0)
    if info.get("bound_as_magnitude"):
        magnitude, factor = (
            comparison.bounds,
            np.full(comparison.bounds.shape, info.get("base_bound", 0)),
        )
    size = np.maximum(np.abs(magnitude), comparison.dtype.normal_min)
    if info.get("lower_bound", 0) > 0:
        size = np.maximum(info["lower_bound"] / factor, size)
    bits = np.trunc(comparison.dtype.fraction_bits / np.float64(info.get("normal_divisor") or 1))
    bound = np.where(np.isfinite(factor) | (magnitude != 0), np.exp2(-bits) * size * factor, 0.0)
    return np.maximum(bound, info.get("max_compare", 0))


def _product_error(comparison: Comparison, info: Info) -> Any:
    growth = np.float64(1 + 2.0 ** (-comparison.dtype.fraction_bits - 1)) ** info["n"] - 1
    return np.maximum(np.abs(comparison.precise), comparison.dtype.normal_min) * growth


def _check_product(comparison: Comparison, info: Info, has_bounds: bool) -> Mismatch | None:
    """Since 1.1, a product that can overflow on the way need only keep its sign."""
    if has_bounds:
        is_free = may_overflow(comparison.bounds, comparison.dtype, info["n"])
        is_free = (
            is_free
            & ~np.isnan(comparison.precise)
            & ~(comparison.actual * np.sign(comparison.precise) < 0)
        )
        actual, precise = (
            np.where(is_free, 0.0, x) for x in (comparison.actual, comparison.precise)
        )
        comparison = replace(comparison, actual=actual, precise=precise)
    bound = _product_error(comparison, info)
    return _check_interval(comparison, bound, bound, "REDUCE_PRODUCT")


def _relative_error(comparison: Comparison, info: Info) -> Any:
    in_ulps = max(info["max"], comparison.dtype.normal_min) * 2.0**-comparison.dtype.fraction_bits
    return max(in_ulps * info.get("ulp_bound", 0), info["max"] * info["scale"])


def _from_block_error(comparison: Comparison, info: Info) -> Any:
    bound = _ulp(comparison.precise / comparison.bounds, comparison.dtype) * comparison.bounds
    return np.where(bound > 0, np.maximum(bound, comparison.dtype.normal_min), 0.0)


_ERROR_BOUNDS: dict[str, Callable[[Comparison, Info], Any]] = {
    "EXACT": lambda comparison, info: 0.0,
    "ULP": lambda comparison, info: info["ulp"] * _ulp(comparison.precise, comparison.dtype),
    "ABS_ERROR": _absolute_error,
    "PRECOMPUTED": lambda comparison, info: comparison.bounds,
    "MAX_RELATIVE": _relative_error,
    "FROM_BLOCK": _from_block_error,
}


def _check_interval(comparison: Comparison, below: Any, above: Any, mode: str) -> Mismatch | None:
    """`below` is the error allowed towards zero, and `above` away from it."""
    dtype, is_negative = comparison.dtype, comparison.precise < 0
    size, actual = (
        np.abs(comparison.precise),
        np.where(is_negative, -comparison.actual, comparison.actual),
    )
    top = np.where(is_negative, -dtype.low, dtype.high)
    bottom = np.where(is_negative, -dtype.high, dtype.low)
    # Past the finite range lies infinity, unless the type saturates.
    over, under = (np.inf, -np.inf) if dtype.has_nan else (top, bottom)
    highest = np.where(size + above > top, over, size + above)
    lowest = np.where(
        size - below > top, over, np.where(size - below < bottom, under, size - below)
    )
    passes = (actual >= lowest) & (actual <= highest)
    if dtype.bits >= 16:  # subnormals may be flushed
        passes |= (actual == 0) & (lowest < dtype.normal_min)
    if not dtype.has_inf:
        passes |= np.isnan(actual) & (highest == np.inf)
    passes |= ~np.isfinite(above)
    passes = np.where(np.isnan(size), np.isnan(actual) | (not dtype.has_nan), passes)

    def note(at: Shape) -> str:
        ends = sorted(end[at] * (-1 if is_negative[at] else 1) for end in (lowest, highest))
        return _missed(comparison.actual[at], *ends) if not np.isnan(size[at]) else ""

    return describe(
        comparison.name,
        ~passes,
        comparison.precise,
        comparison.actual,
        f"miss the {mode} bound",
        note,
    )


def _missed(actual: Any, low: Any, high: Any) -> str:
    distance = max(float(low) - float(actual), float(actual) - float(high))
    amount = "" if math.isnan(distance) else f", missed by {distance:.3g}"
    return f" (allowed {number(low)} to {number(high)}{amount})"


def may_overflow(bounds: Array, dtype: DType, abs_bound: float) -> Array:
    """Where a dot product can overflow on the way, the specification asks nothing of it."""
    with np.errstate(all="ignore"):
        reach = bounds * (1 + abs_bound * 2.0 ** (-1 - dtype.fraction_bits))
    return np.asarray(~np.isfinite(widen(round_to(reach, dtype), dtype)))


def _check_dot_product(comparison: Comparison, info: Info) -> Mismatch | None:
    dtype, actual, precise, bounds = (
        comparison.dtype,
        comparison.actual,
        comparison.precise,
        comparison.bounds,
    )
    most = info.get("abs_bound") or 2 * info["ksb"]
    variance = info.get("variance_error_bound") or 1.6 * info["ksb"]
    half_ulp = 2.0 ** (-1 - dtype.fraction_bits)
    unit = np.maximum(bounds * half_ulp, dtype.normal_min)
    errors = np.where(
        np.isnan(precise) | may_overflow(bounds, dtype, most), 0.0, (actual - precise) / unit
    )
    passes = np.where(bounds == 0, actual == precise, np.abs(errors) <= most)
    passes = np.where(np.isnan(precise), np.isnan(actual), passes)

    def note(at: Shape) -> str:
        allowed = most * unit[at] if bounds[at] != 0 else 0.0
        return _missed(actual[at], precise[at] - allowed, precise[at] + allowed)

    if found := describe(
        comparison.name, ~passes, precise, actual, "miss the DOT_PRODUCT bound", note
    ):
        return found
    statistics = [("variance", "sum of squared errors", (errors**2).sum(), variance * errors.size)]
    if 3 <= info["s"] <= 5:  # the data sets that have no bias of their own
        limit = np.sqrt(10 * variance * errors.size)
        statistics.append(("bias", "sum of errors", abs(errors.sum()), limit))
    for bound, measure, value, limit in statistics:
        if value > limit:
            worst = list(map(int, np.unravel_index(np.abs(errors).argmax(), errors.shape)))
            message = (
                f"{comparison.name!r} misses the DOT_PRODUCT {bound} bound: the {measure} is "
                f"{value:.4g} units, above {limit:.4g}; the worst element is {worst}"
            )
            return Mismatch(comparison.name, message, 0, float(np.abs(errors * unit).max()))
    return None


def _check_special(comparison: Comparison, info: Info) -> Mismatch | None:
    """Only the class and the sign of each value count."""
    actual, precise = comparison.actual, comparison.precise
    rounded = widen(round_to(precise, comparison.dtype), comparison.dtype)
    same_class = (np.isfinite(actual) == np.isfinite(precise)) | (actual == rounded)
    same_sign = (np.signbit(actual) == np.signbit(precise)) | ((actual == 0) & (precise == 0))
    may_be_nan = np.isnan(rounded) | np.isnan(comparison.bounds)
    passes = np.where(np.isnan(actual), may_be_nan, same_class & same_sign & ~np.isnan(precise))
    verdict = "have the wrong sign or class (FP_SPECIAL)"
    return describe(comparison.name, ~passes, precise, actual, verdict)


def _check_inexact(comparison: Comparison, info: Info) -> Mismatch | None:
    """Precise mode gives the lowest integer allowed, and bounds mode the highest."""
    actual, low, high = comparison.actual, comparison.precise, comparison.bounds

    def note(at: Shape) -> str:
        return _missed(actual[at], low[at], high[at])

    wrong = (actual < low) | (actual > high)
    nearest = np.asarray(np.clip(actual, low, high))
    return describe(comparison.name, wrong, nearest, actual, "miss the INEXACT_ROUND bound", note)


_WHOLE_CHECKS = {
    "DOT_PRODUCT": _check_dot_product,
    "FP_SPECIAL": _check_special,
    "RESCALE_INEXACT": _check_inexact,
}
