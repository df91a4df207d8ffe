"""From the internal form back to an operator as TOSA 1.0 writes it: the inverse of `upgrade`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, quoted, suggestion
from ..numerics.dtypes import INT32, DType
from ..numerics.floats import round_to
from ..numerics.packing import pack
from ..spec.layout import BYTES, Field
from ..spec.layouts import V1_1
from .blocks import Operator

CLAMP_BOUNDS = ("min_val", "max_val")  # numbers here, and raw bytes in a file


def attribute_fields(op: str) -> Mapping[str, Field]:
    """The attributes that the operator has since 1.0."""
    return V1_1.tables.get(V1_1.attribute_of.get(op, ""), {})


def current_attributes(op: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that only an older version, or only the internal form, has."""
    return {name: attrs[name] for name in attribute_fields(op) if name in attrs}


def lower(
    op: str,
    attrs: Mapping[str, Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
    dtype: DType,
    location: str = "",
) -> Operator:
    """`dtype` is that of the first input. An attribute that a file cannot hold is refused."""
    fields = attribute_fields(op)
    written = {}
    for name, value in attrs.items():
        if name not in fields:
            hint = suggestion(name, fields) or f"; it has {quoted(fields) or 'none'}"
            raise InputError(f"{op} has no attribute {name!r}{hint}")
        try:
            written[name] = _written(fields[name], value, dtype)
        except ValueError as wanted:
            raise InputError(f"{name} of {op} must be {wanted}, not {value!r:.80}") from None
    return Operator(op, written, tuple(inputs), tuple(outputs), V1_1.attribute_of[op], location)


def _written(field: Field, value: Any, dtype: DType) -> Any:
    """Raises a ValueError that says what the value should have been."""
    if field.name in CLAMP_BOUNDS:
        return memoryview(_packed_number(value, dtype))
    if field.type in V1_1.enums:
        return _member(field.type, value)
    if field.type == "[i32]":
        if not isinstance(value, Iterable) or getattr(value, "ndim", 1) != 1:
            raise ValueError("a sequence of integers")
        return tuple(_integer(item, INT32) for item in value)
    if field.type == "i32":
        return _integer(value, INT32)
    if field.type == "bool":
        if not isinstance(value, (bool, np.bool_, numbers.Integral)) or value not in (0, 1):
            raise ValueError("True or False")
        return bool(value)
    if field.type == BYTES:
        if not isinstance(value, (bytes, bytearray, memoryview)):
            raise ValueError("bytes")
        return memoryview(bytes(value))
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _member(enum: str, value: Any) -> str:
    names = V1_1.enums[enum].numbers
    name = f"BLOCK_SIZE_{value}" if isinstance(value, numbers.Integral) else str(value).upper()
    if name not in names:
        choices = [known.removeprefix("BLOCK_SIZE_") for known in names if known != "UNKNOWN"]
        raise ValueError(" or ".join(choices))
    return name


def _integer(value: Any, dtype: DType) -> int:
    if not isinstance(value, numbers.Integral) or not dtype.low <= int(value) <= dtype.high:
        raise ValueError(f"made of integers that fit {dtype}")
    return int(value)


def _packed_number(value: Any, dtype: DType) -> bytes:
    array = np.asarray(value)
    if array.size != 1 or not np.can_cast(array.dtype, np.float64):
        raise ValueError("a number")
    if dtype.is_float:
        return pack(round_to(array.astype(np.float64), dtype), dtype)
    number = array.item()
    if dtype.is_integer and not (dtype.low <= number <= dtype.high and number == int(number)):
        raise ValueError(f"an integer that fits {dtype}")
    return pack(array, dtype.element or dtype)
