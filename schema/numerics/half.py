"""fp16 to and from fp32 by integer arithmetic, since NumPy's casts are a fifth slower.

Small arrays, and those with a value that is not finite in fp16, take the casts.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import Array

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
