"""Arrays to and from the little-endian, bit-packed bytes that constants use."""

from __future__ import annotations

import math
import sys

import numpy as np

from .dtypes import BOOL, INT4, INT48, Array, DType, Shape


def packed_size(count: int, dtype: DType) -> int:
    return (count * dtype.bits + 7) // 8


def unpack(data: bytes | memoryview, dtype: DType, shape: Shape) -> Array:
    """Decode the start of `data`, as a view where the type allows."""
    count = math.prod(shape)
    if sys.byteorder == "little" and dtype.bits == 8 * dtype.numpy.itemsize and dtype is not BOOL:
        return np.frombuffer(data, dtype.numpy, count).reshape(shape)
    raw = np.frombuffer(data, np.uint8, packed_size(count, dtype))
    if dtype is BOOL:
        values: Array = raw != 0
    elif dtype is INT48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = raw.reshape(count, 6)
        values = wide.view("<i8") >> 16
    elif dtype is INT4:
        values = (_split_fields(raw, 4, count) << 4).view(np.int8) >> 4
    elif dtype.bits < 8:
        values = _split_fields(raw, dtype.bits, count).view(dtype.numpy)
    else:
        size = dtype.numpy.itemsize
        values = raw.view(f"<u{size}").astype(f"=u{size}", copy=False).view(dtype.numpy)
    return values.reshape(shape)


def pack(array: Array, dtype: DType) -> bytes:
    size = dtype.numpy.itemsize
    flat = np.ascontiguousarray(array, dtype.numpy).reshape(-1)
    raw = flat.view(f"=u{size}").astype(f"<u{size}", copy=False).view(np.uint8)
    if dtype is INT48:
        return raw.reshape(-1, 8)[:, :6].tobytes()
    if dtype.bits < 8:
        bits = np.unpackbits(raw[:, None], axis=1, count=dtype.bits, bitorder="little")
        return np.packbits(bits, bitorder="little").tobytes()
    return raw.tobytes()


def _split_fields(raw: Array, bits: int, count: int) -> Array:
    """One byte for each `bits`-wide field, taken from the low end."""
    if bits == 4:
        return np.stack([raw & 15, raw >> 4], axis=1).reshape(-1)[:count]
    fields = np.unpackbits(raw, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(fields, axis=1, bitorder="little").reshape(-1)
