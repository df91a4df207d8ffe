"""Turning the arrays and numbers of a builder's call into constants of the right type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.errors import InputError
from ...schema.ir.lower import attribute_fields
from ...schema.ir.nodes import operand_type
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from ...schema.spec.signatures import Operand, Signature
from ...schema.spec.versions import Version
from ...schema.written.blocks import Tensor
from ...schema.written.parts import join_parts, parts_of
from ..op import Kind
from ..ops import OPS
from ..runtime.boundary import accept
from ..validation.infer import require_one_output_type, stated_types, suitable_types
from .arguments import natural_type

# What Python's own numbers become in NumPy. Such an array has no TOSA type until it is used.
_UNTYPED = {"int64": dtypes.INT32, "uint64": dtypes.INT32, "float64": dtypes.FP32}


@dataclass(frozen=True)
class Given:
    """An operand of a call: a tensor of the graph, or an array that is to become a constant."""

    place: Operand
    content: Tensor | Array

    @property
    def own_type(self) -> DType | None:
        if isinstance(self.content, Tensor):
            return self.content.dtype
        if self.place.is_parameter or self.content.dtype.name in _UNTYPED:
            return None
        return type_of(self.content)


def as_array(what: str, given: Any) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind in "OUScMm":
        raise InputError(f"{what} must be a value, an array or numbers, not {given!r:.80}")
    return array


def type_of(array: Array) -> DType:
    """The type of an array when nothing asks for another."""
    if array.dtype.names:
        found = dtypes.BLOCK_SCALED.get(natural_type(array.dtype[0].name) or dtypes.UNKNOWN)
        return found or dtypes.BLOCK_SCALED[dtypes.MXINT8]
    return _UNTYPED.get(array.dtype.name) or natural_type(array.dtype.name) or dtypes.INT32


def converted(name: str, given: Any, dtype: DType, *, unsigned: bool = False) -> Array:
    """Floats round to the nearest. Integers must fit."""
    if dtype.element:
        pair = dtypes.split_blocks(given) if isinstance(given, np.ndarray) else given
        parts = parts_of(Tensor(name, (), dtype, ranked=False))
        arrays = [converted(p.name, x, p.dtype) for p, x in zip(parts, pair, strict=True)]
        return join_parts(Tensor(name, (), dtype), arrays)
    array = as_array(repr(name), given)
    if dtype.is_float and array.dtype != dtype.numpy:
        array = round_to(array.astype(np.float64), dtype)
    elif dtype is dtypes.BOOL and np.isin(array, (0, 1)).all():
        array = array.astype(bool)
    elif dtype.is_integer and array.dtype.kind == "f" and _are_whole(array):
        array = array.astype(np.int64)
    if not array.size:
        return array.astype(dtype.numpy)  # the rule on dimensions has the word on this
    return np.array(accept(Tensor(name, array.shape, dtype), array, unsigned=unsigned))


def _are_whole(array: Array) -> bool:
    return bool(np.all((array == np.rint(array)) & (np.abs(array.astype(np.float64)) < 2**53)))


def with_inferred(op: str, operands: Sequence[Given], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the attributes that the operands imply."""
    named = {operand.place.name: operand for operand in operands}
    first = operands[0].own_type if operands else None
    inferred: dict[str, Any] = {}
    if multiplier := named.get("multiplier"):
        is_short = _content_type(multiplier) is dtypes.INT16 or first is dtypes.INT48
        inferred["scale32"] = not is_short
        inferred["per_channel"] = max(multiplier.content.size, named["shift"].content.size) > 1
    has_scales = any(name.endswith(("_scale", "scales")) for name in named)
    is_blocked = has_scales or OPS[op].kind is Kind.BLOCK_CONVERSION
    inferred["block_size"] = dtypes.BLOCK_SIZE if is_blocked else 1
    if first is not None and first.is_integer:
        inferred |= {"min_val": first.low, "max_val": first.high}
    else:
        inferred |= {"min_val": -np.inf, "max_val": np.inf}
    return {name: inferred[name] for name in attribute_fields(op) if name in inferred} | {**attrs}


def _content_type(operand: Given) -> DType:
    content = operand.content
    return content.dtype if isinstance(content, Tensor) else type_of(content)


def operand_types(
    op: str,
    signature: Signature,
    version: Version,
    operands: Sequence[Given],
    attrs: Mapping[str, Any],
    dtype: DType | None,
) -> list[DType]:
    """The type of each operand. One that has none of its own takes what the operator needs."""
    typed = [(operand.place, own) for operand in operands if (own := operand.own_type)]
    known = stated_types(signature, typed, attrs, dtype)
    candidates = suitable_types(signature, version, known)
    if signature.variables and signature.variables[0] not in known:
        leader = signature.variables[0]
        natural = next((_content_type(o) for o in operands if o.place.type == leader), None)
        candidates = [types for types in candidates if types[leader] is natural] or candidates
    require_one_output_type(op, signature, candidates)
    types = []
    for operand in operands:
        wanted = operand.own_type or operand_type(operand.place, candidates[0])
        if wanted is None and operand.place.name == "multiplier":
            wanted = dtypes.INT32 if attrs["scale32"] else dtypes.INT16
        types.append(wanted or _content_type(operand))
    return types


def constant_for(
    op: str, operand: Given, dtype: DType, operands: Sequence[Given], attrs: Mapping[str, Any]
) -> Array:
    """A bare number takes the rank that its place needs, and repeats for each channel."""
    place, array = operand.place, np.asarray(operand.content)
    if array.ndim == 0 and attrs.get("per_channel") and place.name in ("multiplier", "shift"):
        array = np.full(max(other.content.size for other in operands[1:3]), array)
    elif array.ndim == 0 and OPS[op].kind is Kind.ELEMENTWISE and not place.is_parameter:
        ranks = [len(other.content.shape) for other in operands if not other.place.is_parameter]
        array = array.reshape((1,) * max(ranks))
    elif array.ndim == 0:
        array = array.reshape((1,) * place.min_rank)
    is_unsigned = attrs.get(place.name.replace("_zp", "_unsigned")) is True
    return converted(place.name, array, dtype, unsigned=is_unsigned)
