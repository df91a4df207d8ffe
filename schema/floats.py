"""Widening to fp64, and rounding back exactly once."""

from __future__ import annotations

import numpy as np

from .dtypes import BF16, FP16, FP32, MXINT8, Array, DType


def widen(array: Array, dtype: DType) -> Array:
    """The real values of a tensor as fp64. Block scales are applied."""
    if dtype.element:
        return np.asarray(widen(array["value"], dtype.element) * array["scale"].astype(np.float64))
    if array.dtype == np.float64:
        return array
    if dtype is MXINT8:
        return np.asarray(array / 64.0)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(array, np.float64)


def round_to(values: Array, dtype: DType) -> Array:
    """fp64 to the nearest `dtype`, ties to even.

    Overflow gives infinity, or NaN where the type has none, or saturates where it has neither.
    """
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if dtype is FP32 or dtype is FP16:
            return values.astype(dtype.numpy)
        if not dtype.has_nan:
            values = np.clip(np.where(np.isnan(values), 0.0, values), dtype.low, dtype.high)
        if dtype is MXINT8:
            return np.asarray(np.rint(values * 64)).astype(np.int8)
        return _rounded_through_fp32(np.asarray(values), dtype)


def _rounded_through_fp32(values: Array, dtype: DType) -> Array:
    """ml_dtypes converts through fp32, which may round twice. For bf16 only a tie there can."""
    if dtype is not BF16:
        return _round_to_odd_fp32(values).astype(dtype.numpy)
    nearest = values.astype(np.float32, "C")
    ties = np.flatnonzero(nearest.view(np.uint32).astype(np.uint16) == 0x8000)
    nearest.flat[ties] = _round_to_odd_fp32(values.flat[ties])
    return nearest.astype(dtype.numpy)


def _round_to_odd_fp32(values: Array) -> Array:
    """A sticky last bit, so that a later rounding gives what rounding once would."""
    nearest = values.astype(np.float32)
    bits = nearest.view(np.uint32)
    bits -= np.abs(nearest) > np.abs(values)
    bits |= nearest != values
    return nearest
