"""TOSA element types and the NumPy types that hold them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Shape: TypeAlias = tuple[int, ...]

BLOCK_SIZE = 32


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. `low` and `high` are the ends of the finite range."""

    name: str
    storage: str  # the name of a NumPy or ml_dtypes type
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

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.element:
            return np.dtype([("value", self.element.numpy), ("scale", FP8UE8M0.numpy)])
        if self.is_float and self.storage not in ("float64", "float32", "float16", "int8"):
            import ml_dtypes  # noqa: F401 - it registers its types, which can take most of a second
        return np.dtype(self.storage)

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name, (self.name,)  # types compare by identity, so a copy is the original


def _integer(name: str, storage: str, bits: int, signed: bool = True) -> DType:
    low = -(1 << (bits - 1)) if signed else 0
    return DType(name, storage, bits, low, low + (1 << bits) - 1, is_integer=True)


def _float(name: str, storage: str, exponent: int, fraction: int, specials: str = "") -> DType:
    """Infinities take the whole top exponent, and a NaN without them only the top code."""
    bias, has_inf, has_nan = (1 << (exponent - 1)) - 1, "inf" in specials, "nan" in specials
    steps_below_two = 2 if has_nan and not has_inf else 1
    high = (2 - steps_below_two * 2.0**-fraction) * 2.0 ** (bias if has_inf else bias + 1)
    return DType(
        name,
        storage,
        1 + exponent + fraction,
        -high,
        high,
        is_float=True,
        fraction_bits=fraction,
        normal_min=2.0 ** (1 - bias),
        has_inf=has_inf,
        has_nan=has_nan,
    )


UNKNOWN = DType("UNKNOWN", "uint8", 8)
BOOL = DType("BOOL", "bool", 8, 0, 1)
INT4 = _integer("INT4", "int8", 4)
INT8 = _integer("INT8", "int8", 8)
INT16 = _integer("INT16", "int16", 16)
INT32 = _integer("INT32", "int32", 32)
INT48 = _integer("INT48", "int64", 48)
INT64 = _integer("INT64", "int64", 64)
UINT8 = _integer("UINT8", "uint8", 8, signed=False)
UINT16 = _integer("UINT16", "uint16", 16, signed=False)
SHAPE = _integer("SHAPE", "int64", 64)
FP64 = _float("FP64", "float64", 11, 52, "inf nan")  # only MLIR has it
FP32 = _float("FP32", "float32", 8, 23, "inf nan")
FP16 = _float("FP16", "float16", 5, 10, "inf nan")
BF16 = _float("BF16", "bfloat16", 8, 7, "inf nan")
FP8E4M3 = _float("FP8E4M3", "float8_e4m3fn", 4, 3, "nan")
FP8E5M2 = _float("FP8E5M2", "float8_e5m2", 5, 2, "inf nan")
FP6E2M3 = _float("FP6E2M3", "float6_e2m3fn", 2, 3)
FP6E3M2 = _float("FP6E3M2", "float6_e3m2fn", 3, 2)
FP4E2M1 = _float("FP4E2M1", "float4_e2m1fn", 2, 1)
# A power of two: it has no sign, no zero and no subnormals.
FP8UE8M0 = replace(
    _float("FP8UE8M0", "float8_e8m0fnu", 8, 0, "nan"),
    bits=8,
    low=2.0**-127,
    high=2.0**127,
    normal_min=2.0**-127,
)
# Fixed point, held as the int8 count of 64ths.
MXINT8 = DType("MXINT8", "int8", 8, -2.0, 127 / 64, is_float=True, normal_min=1 / 64)

# Every element carries its block's scale, so operators that move data need no special case.
BLOCK_SCALED = {
    element: DType(f"BS32_{element.name}", element.storage, element.bits, element=element)
    for element in (FP8E4M3, FP8E5M2, FP6E2M3, FP6E3M2, FP4E2M1, MXINT8)
}

_INTEGERS = (INT4, INT8, INT16, INT32, INT48, INT64, UINT8, UINT16, SHAPE)
_FLOATS = (FP64, FP32, FP16, BF16, FP8UE8M0, *BLOCK_SCALED)
DTYPES = {t.name: t for t in (UNKNOWN, BOOL, *_INTEGERS, *_FLOATS, *BLOCK_SCALED.values())}
SIGNLESS = {UINT8: INT8, UINT16: INT16}  # the type of TOSA 1.0 that holds the same bits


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
