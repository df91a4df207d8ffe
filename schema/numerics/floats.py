"""Widening floats to fp64, and rounding them back exactly once.

Small arrays, and those with a value that is not finite in fp16, take the casts.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import BF16, FP8UE8M0, FP16, FP32, FP64, MXINT8, Array, DType

MANY = 1 << 12  # elements

_DROPPED = 13  # fraction bits
_EXPONENT = np.int32(0x7F80_0000)
_REBIAS = 2.0**112
_LEAST_NORMAL, _OVERFLOW = (np.float32(x).view(np.int32) for x in (2.0**-14, 65520))


def as_wider(values: Array, wider: type[np.floating[Any]]) -> Array:
    """Any narrower floats as fp32 or fp64."""
    is_many_halves = values.dtype == np.float16 and values.size >= MANY
    if not is_many_halves or (values.view(np.int16) & np.int16(0x7FFF)).max() >= 0x7C00:
        return np.asarray(values, wider)
    bits = values.view(np.int16).astype(np.int32)
    bits <<= _DROPPED
    bits &= np.int32(~0x7000_0000)  # the copies of the sign
    single: Array = bits.view(np.float32)
    single *= np.float32(_REBIAS)
    return single.astype(wider, copy=False)


def single_to_half(values: Array) -> Array:
    if values.size < MANY:
        return values.astype(np.float16)
    bits = values.view(np.int32) & np.int32(0x7FFF_FFFF)
    if bits.max() >= _OVERFLOW:
        return values.astype(np.float16)
    # Adding a power of two whose last place is fp16's makes the hardware round, ties to even.
    size, power = bits.view(np.float32), (bits & _EXPONENT).clip(_LEAST_NORMAL, _EXPONENT)
    power += _DROPPED << 23
    size += power.view(np.float32)
    size -= power.view(np.float32)
    size *= np.float32(1 / _REBIAS)
    bits >>= _DROPPED
    half = bits.astype(np.uint16)
    half |= np.signbit(values).astype(np.uint16) * np.uint16(0x8000)
    return np.asarray(half.view(np.float16))


def widen(array: Array, dtype: DType) -> Array:
    """The real values of a tensor as fp64. Block scales are applied."""
    if dtype.element:
        return np.asarray(widen(array["value"], dtype.element) * array["scale"].astype(np.float64))
    if array.dtype == np.float64:
        return array
    if dtype is MXINT8:
        return np.asarray(array / 64.0)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return as_wider(array, np.float64)


def round_to(values: Array, dtype: DType) -> Array:
    """fp64 to the nearest `dtype`, ties to even.

    Overflow gives infinity, or NaN where the type has none, or saturates where it has neither.
    """
    values = np.asarray(values)
    if dtype is FP64:
        return values.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        if dtype is FP32 or (dtype is FP16 and (values.size < MANY or np.isnan(values).any())):
            return values.astype(dtype.numpy)
        if not dtype.has_nan:
            values = np.clip(np.where(np.isnan(values), 0.0, values), dtype.low, dtype.high)
        if dtype is MXINT8:
            return np.asarray(np.rint(values * 64)).astype(np.int8)
        if dtype is FP8UE8M0:  # its least value is subnormal in fp32, where ml_dtypes may round up
            values = np.where((values > 0) & (values < 1.5 * 2.0**-127), 2.0**-127, values)
        single = _safely_fp32(np.asarray(values), dtype)
        return single_to_half(single) if dtype is FP16 else single.astype(dtype.numpy)


def _safely_fp32(values: Array, dtype: DType) -> Array:
    """fp32 values that round to `dtype` as the originals do. Only a tie could go astray."""
    if dtype is not BF16 and dtype is not FP16:
        return _round_to_odd_fp32(values)
    nearest = values.astype(np.float32, "C")
    below_half_a_step = np.uint32((1 << (22 - dtype.fraction_bits)) - 1)
    suspects = np.flatnonzero(nearest.view(np.uint32) & below_half_a_step == 0)
    nearest.put(suspects, _round_to_odd_fp32(values.take(suspects)))
    return nearest


def _round_to_odd_fp32(values: Array) -> Array:
    """A sticky last bit, so that a later rounding gives what rounding once would."""
    nearest = values.astype(np.float32)
    bits = nearest.view(np.uint32)
    bits -= np.abs(nearest) > np.abs(values)
    bits |= nearest != values
    return nearest
