"""Checking a float result in one of the modes of `meta.compliance`, as Arm's verifier does."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from . import bounds
from .bounds import Reference
from .result import Examined, Judgement, Mismatch, scan, tiles, wrong_shape


@dataclass(frozen=True)
class Comparison:
    """A result, the precise result, and the output of bounds mode where the mode needs it."""

    name: str
    dtype: DType
    actual: Array
    precise: Array
    bounds: Array

    def flattened(self) -> tuple[Array, Reference]:
        return self.actual.reshape(-1), Reference(self.dtype, self.precise, self.bounds).flattened()


def check_modes(
    comparisons: Mapping[str, Comparison], accuracies: Mapping[str, Accuracy]
) -> dict[str, Judgement]:
    """Block scales are judged with their values."""
    found = {
        name: wrong_shape(name, each.precise.shape, each.actual.shape)
        for name, each in comparisons.items()
        if each.precise.shape != each.actual.shape
    }
    for name, values in comparisons.items():
        accuracy = accuracies[name]
        scales = comparisons.get(accuracy.scale or "") if accuracy.mode == "ULP" else None
        if scales and found.keys().isdisjoint((name, scales.name)) and _are_blocks(values, scales):
            found[name], found[scales.name] = _check_block_scaled(values, scales, accuracy)
    return {
        name: found.get(name) or check_accuracy(each, accuracies[name])
        for name, each in comparisons.items()
    }


def _are_blocks(values: Comparison, scales: Comparison) -> bool:
    shape = values.precise.shape
    is_whole = bool(shape) and shape[-1] % dtypes.BLOCK_SIZE == 0
    return is_whole and scales.precise.shape == dtypes.scale_shape(shape)


def _check_block_scaled(
    values: Comparison, scales: Comparison, accuracy: Accuracy
) -> tuple[Judgement, Judgement]:
    """Any nearby scale will do, if the values suit it. Nothing is asked of a NaN block."""
    with np.errstate(all="ignore"):
        theirs = np.where(np.isnan(scales.precise), np.nan, widen(scales.actual, scales.dtype))
        ratio = np.repeat(scales.precise / theirs, dtypes.BLOCK_SIZE, axis=-1)
        actual = np.where(np.isnan(ratio), np.nan, widen(values.actual, values.dtype))
        values = replace(values, precise=values.precise * ratio, actual=actual)
    of_scales = check_accuracy(replace(scales, actual=theirs), Accuracy("ULP", {"ulp": 1}))
    return Judgement() if of_scales.mismatch else check_accuracy(values, accuracy), of_scales


def check_accuracy(comparison: Comparison, accuracy: Accuracy) -> Judgement:
    name, dtype, shape = comparison.name, comparison.dtype, comparison.precise.shape
    results, reference = comparison.flattened()
    if accuracy.mode == "FP_SPECIAL":
        verdict = "have the wrong sign or class (FP_SPECIAL)"
        return scan(name, shape, lambda at: _special(results[at], reference[at]), verdict)
    is_dot_product = accuracy.mode == "DOT_PRODUCT"
    flush_limit = 0.0 if is_dot_product else bounds.flush_limit(dtype)

    def examine(tile: slice) -> Examined:
        actual = widen(results[tile], dtype)
        interval = bounds.allowed_values(reference[tile], accuracy)
        wrong = ~interval.holds(actual, flush_limit)
        precise = reference.precise[tile]
        return Examined(wrong, precise, actual, lambda at: interval.missed(at, actual[at]))

    found = scan(name, shape, examine, f"miss the {accuracy.mode} bound")
    if is_dot_product and not found.mismatch:
        with np.errstate(all="ignore"):
            return Judgement(_check_statistics(comparison, accuracy))
    return found


def _special(results: Array, reference: Reference) -> Examined:
    """Only the class and the sign of each value count."""
    dtype, precise = reference.dtype, reference.precise
    actual, rounded = widen(results, dtype), widen(round_to(precise, dtype), dtype)
    same_class = (np.isfinite(actual) == np.isfinite(precise)) | (actual == rounded)
    same_sign = (np.signbit(actual) == np.signbit(precise)) | ((actual == 0) & (precise == 0))
    may_be_nan = np.isnan(rounded) | np.isnan(reference.bounds)
    passes = np.where(np.isnan(actual), may_be_nan, same_class & same_sign & ~np.isnan(precise))
    return Examined(~passes, precise, actual)


def _errors_in_units(comparison: Comparison, accuracy: Accuracy) -> Iterator[tuple[Array, Array]]:
    """Each tile's errors in a dot product, and their units."""
    results, whole = comparison.flattened()
    most, _ = bounds.dot_product_limits(accuracy.info)
    for tile in tiles(results.size):
        reference = whole[tile]
        unit = bounds.dot_product_unit(reference)
        errors = (widen(results[tile], comparison.dtype) - reference.precise) / unit
        is_exempt = np.isnan(reference.precise) | bounds.is_unlimited(reference, accuracy, most)
        yield np.where(is_exempt, 0.0, errors), np.where(is_exempt, 0.0, unit)


def _check_statistics(comparison: Comparison, accuracy: Accuracy) -> Mismatch | None:
    total = squares = largest = 0.0
    worst, done = (0.0, 0), 0
    for errors, unit in _errors_in_units(comparison, accuracy):
        total, squares = total + errors.sum(), squares + (errors**2).sum()
        sizes = np.abs(errors)
        largest = max(largest, float((sizes * unit).max()))
        worst = max(worst, (sizes.max(), done + int(sizes.argmax())))
        done += errors.size
    variance = bounds.dot_product_limits(accuracy.info)[1] * done
    statistics = [("variance", "sum of squared errors", squares, variance)]
    if 3 <= accuracy.info["s"] <= 5:  # the data sets that have no bias of their own
        statistics.append(("bias", "sum of errors", abs(total), math.sqrt(10 * max(variance, 0))))
    for bound, measure, value, limit in statistics:
        if value > limit:
            index = list(map(int, np.unravel_index(worst[1], comparison.precise.shape)))
            message = (
                f"{comparison.name!r} misses the DOT_PRODUCT {bound} bound: the {measure} is "
                f"{value:.4g} units, above {limit:.4g}; the worst element is {index}"
            )
            return Mismatch(comparison.name, message, 0, largest)
    return None
