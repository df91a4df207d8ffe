"""Arrays on their way in and out. Nothing is rounded, wrapped or reshaped in silence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...schema.errors import InputError, quoted, suggestion
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from ..op import Kind
from ..ops import OPS


def to_precise(array: Array, dtype: DType) -> Array:
    """Floats as fp64, which is how precise mode holds every one of them."""
    if dtype.element:
        values, scales = dtypes.split_blocks(array)
        return dtypes.join_blocks(widen(values, dtype.element), widen(scales, dtypes.FP8UE8M0))
    return widen(array, dtype) if dtype.is_float else array


def unsigned_names(nodes: Sequence[Node]) -> frozenset[str]:
    """Signless tensors whose bits some operator treats as unsigned."""
    pending: list[str] = []
    for node in nodes:
        if node.attrs.get("input_unsigned"):
            pending += [tensor.name for tensor in node.inputs[:1]]
        if node.attrs.get("output_unsigned"):
            pending += [tensor.name for tensor in node.outputs[:1]]
    neighbours = defaultdict(list)
    for node in nodes if pending else ():
        if OPS[node.op].kind is Kind.DATA_LAYOUT:
            for tensor in node.data_inputs:
                neighbours[tensor.name].append(node.output.name)
                neighbours[node.output.name].append(tensor.name)
    found = set()
    while pending:
        found.add(name := pending.pop())
        pending += neighbours.pop(name, ())
    return frozenset(found)


def by_name(tensors: Sequence[Tensor], given: Any, what: str) -> Mapping[str, Any]:
    """Values given as a dict, or as a list in the graph's order. Each tensor must have one."""
    names = [tensor.name for tensor in tensors]
    if isinstance(given, (list, tuple)):
        if len(given) != len(names):
            raise InputError(f"got {len(given)} {what}s, but the graph has {_listed(tensors)}")
        return dict(zip(names, given, strict=True))
    if not isinstance(given, Mapping):
        raise InputError(f"{what}s must be a dict or a list, not {type(given).__name__}")
    check_known(given, names, what)
    if missing := [tensor for tensor in tensors if tensor.name not in given]:
        raise InputError(f"missing {what}{'s' if len(missing) > 1 else ''} {_listed(missing)}")
    return given


def check_known(given: Iterable[str], names: Sequence[str], what: str) -> None:
    for name in set(given) - set(names):
        hint = suggestion(str(name), names) or f"; it has {quoted(names[:20]) or 'none'}"
        raise InputError(f"the graph has no {what} {name!r}{hint}")


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{t.name!r} ({t.describe()})" for t in tensors) or "none"


def accept(tensor: Tensor, given: Any, *, unsigned: bool = False, precise: bool = False) -> Array:
    """`given` as the tensor's own type, if that keeps every value."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{tensor.name!r} is not an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    may_be_empty = tensor.dtype is dtypes.SHAPE or 0 in tensor.shape  # the shape of a scalar
    if not tensor.accepts(array.shape):
        raise InputError(
            f"{tensor.name!r} should have the shape {list(tensor.shape)}, not {list(array.shape)}"
        )
    if not (array.size or may_be_empty):
        raise InputError(f"{tensor.name!r} is {list(array.shape)}, but TOSA has no empty tensors")
    dtype = tensor.dtype
    if dtype.is_integer and (array.dtype.kind in "iu" or not array.size):
        return _integers(tensor, array, unsigned)
    array = np.asarray(array, order="C")  # NumPy sums in memory order, which a result must not show
    if array.dtype == dtype.numpy or (precise and dtype.is_float and array.dtype == np.float64):
        return array
    if dtype.is_float and dtype is not dtypes.FP32 and dtype is not dtypes.FP16:
        if array.dtype in (f"u{dtype.numpy.itemsize}", f"V{dtype.numpy.itemsize}"):
            return _bit_patterns(tensor, array)
        if array.dtype == np.float32:
            return exactly_representable(tensor, array)
    if dtype.is_float and array.dtype.kind in "fi" and not hasattr(given, "dtype"):
        return exactly_representable(tensor, array)  # Python numbers have no type of their own
    raise InputError(f"{tensor.name!r} should be {dtype}, not {array.dtype}")


def _refuse_where(tensor: Tensor, wrong: Array, array: Array, problem: str) -> None:
    if wrong.any():
        index = np.unravel_index(np.argmax(wrong), wrong.shape)
        raise InputError(f"{tensor.name!r}{list(map(int, index))} is {array[index]}, {problem}")


def _integers(tensor: Tensor, array: Array, unsigned: bool) -> Array:
    dtype = tensor.dtype
    if array.dtype == dtype.numpy and dtype.bits == 8 * array.itemsize:
        return array
    low, high = dtype.low, (1 << dtype.bits) - 1 if unsigned else dtype.high
    holds = np.iinfo(array.dtype) if array.size else np.iinfo(np.int8)
    if array.size and (holds.min < low or holds.max > high):
        wrong = (array < max(low, holds.min)) | (array > min(high, holds.max))
        _refuse_where(tensor, wrong, array, f"outside the range of {dtype}, {low} to {high}")
    return array.astype(dtype.numpy, copy=False)


def _bit_patterns(tensor: Tensor, array: Array) -> Array:
    if tensor.dtype.bits < 8:
        bits = array.view(np.uint8)
        _refuse_where(
            tensor, bits >> tensor.dtype.bits != 0, bits, f"no {tensor.dtype} bit pattern"
        )
    return array.view(tensor.dtype.numpy)


def exactly_representable(tensor: Tensor, array: Array) -> Array:
    values = widen(array, dtypes.FP32)
    rounded = round_to(values, tensor.dtype)
    back = widen(rounded, tensor.dtype)
    wrong = (back != values) & ~(np.isnan(back) & np.isnan(values))
    _refuse_where(tensor, wrong, array, f"which {tensor.dtype} cannot hold; round it first")
    return rounded
