"""TOSA element types and the NumPy types that hold them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Shape: TypeAlias = tuple[int, ...]

BLOCK_SIZE = 32


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """`low` and `high` are the ends of the finite range."""

    name: str
    numpy: np.dtype[Any]
    bits: int
    low: Any = 0
    high: Any = 0
    is_integer: bool = False
    is_float: bool = False
    fraction_bits: int = 0
    normal_min: float = 0.0
    has_inf: bool = False
    has_nan: bool = False
    element: DType | None = None  # of a block-scaled type

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name, (self.name,)  # types compare by identity, so a copy is the original


def _integer(name: str, numpy: type, bits: int, signed: bool = True) -> DType:
    low = -(1 << (bits - 1)) if signed else 0
    return DType(name, np.dtype(numpy), bits, low, low + (1 << bits) - 1, is_integer=True)


def _float(name: str, numpy: type, bits: int, *, inf: bool = False, nan: bool = False) -> DType:
    info = ml_dtypes.finfo(numpy)
    return DType(
        name,
        np.dtype(numpy),
        bits,
        float(info.min),
        float(info.max),
        is_float=True,
        fraction_bits=int(info.nmant),
        normal_min=float(info.smallest_normal),
        has_inf=inf,
        has_nan=nan,
    )


UNKNOWN = DType("UNKNOWN", np.dtype(np.uint8), 8)
BOOL = DType("BOOL", np.dtype(np.bool_), 8, 0, 1)
INT4 = _integer("INT4", np.int8, 4)
INT8 = _integer("INT8", np.int8, 8)
INT16 = _integer("INT16", np.int16, 16)
INT32 = _integer("INT32", np.int32, 32)
INT48 = _integer("INT48", np.int64, 48)
INT64 = _integer("INT64", np.int64, 64)
UINT8 = _integer("UINT8", np.uint8, 8, signed=False)
UINT16 = _integer("UINT16", np.uint16, 16, signed=False)
SHAPE = _integer("SHAPE", np.int64, 64)
FP32 = _float("FP32", np.float32, 32, inf=True, nan=True)
FP16 = _float("FP16", np.float16, 16, inf=True, nan=True)
BF16 = _float("BF16", ml_dtypes.bfloat16, 16, inf=True, nan=True)
FP8E4M3 = _float("FP8E4M3", ml_dtypes.float8_e4m3fn, 8, nan=True)
FP8E5M2 = _float("FP8E5M2", ml_dtypes.float8_e5m2, 8, inf=True, nan=True)
FP6E2M3 = _float("FP6E2M3", ml_dtypes.float6_e2m3fn, 6)
FP6E3M2 = _float("FP6E3M2", ml_dtypes.float6_e3m2fn, 6)
FP4E2M1 = _float("FP4E2M1", ml_dtypes.float4_e2m1fn, 4)
FP8UE8M0 = _float("FP8UE8M0", ml_dtypes.float8_e8m0fnu, 8, nan=True)
# Fixed point, held as the int8 count of 64ths.
MXINT8 = DType("MXINT8", np.dtype(np.int8), 8, -2.0, 127 / 64, is_float=True, normal_min=1 / 64)

# Every element carries its block's scale, so operators that move data need no special case.
BLOCK_SCALED = {
    element: DType(
        f"BS32_{element.name}",
        np.dtype([("value", element.numpy), ("scale", FP8UE8M0.numpy)]),
        element.bits,
        element=element,
    )
    for element in (FP8E4M3, FP8E5M2, FP6E2M3, FP6E3M2, FP4E2M1, MXINT8)
}
PRECISE_BLOCK_SCALED = np.dtype([("value", np.float64), ("scale", np.float64)])

_INTEGERS = (INT4, INT8, INT16, INT32, INT48, INT64, UINT8, UINT16, SHAPE)
_FLOATS = (FP32, FP16, BF16, FP8UE8M0, *BLOCK_SCALED)
DTYPES = {t.name: t for t in (UNKNOWN, BOOL, *_INTEGERS, *_FLOATS, *BLOCK_SCALED.values())}


def by_name(name: str) -> DType:
    return DTYPES[name]


def join_blocks(values: Array, scales: Array) -> Array:
    """Values, and one scale per block of their last axis, as one block-scaled array."""
    joined = np.empty(values.shape, [("value", values.dtype), ("scale", scales.dtype)])
    joined["value"] = values
    joined["scale"] = np.repeat(scales, BLOCK_SIZE, axis=-1)
    return joined


def split_blocks(array: Array) -> tuple[Array, Array]:
    return array["value"], array["scale"][..., ::BLOCK_SIZE]


def scale_shape(shape: Shape, block_size: int = BLOCK_SIZE) -> Shape:
    return (*shape[:-1], shape[-1] // block_size)


def as_unsigned(array: Array) -> Array:
    """The same bits read as unsigned integers."""
    return array.view(f"u{array.dtype.itemsize}")
