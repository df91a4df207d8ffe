"""Each elementwise integer node as operations on registers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....schema.ir.nodes import Node
from ....schema.numerics.dtypes import BOOL, INT8, INT16, INT32, Array
from ...arithmetic.integers import extent
from ...ops.rescale import Scaling
from ..context import Context
from . import chain_kernels as kernels
from .chain_kernels import Operation
from .scaling import safe_bits, scaler_for, scaling_fields, valid_scaling

_TYPES = (BOOL, INT8, INT16, INT32)


class Stage(NamedTuple):
    """The first stage of a node takes its data operands, and each other the result before it."""

    operation: Operation
    fields: Mapping[str, int | Array] = {}
    by_channel: Sequence[Array] = ()  # further operands, along the last axis


class Recipe(NamedTuple):
    stages: list[Stage]
    operands: int = 1  # the leading inputs of the node, which are loaded into registers
    may_fail: bool = True


def recipe_of(node: Node, context: Context) -> Recipe | None:
    if len(node.outputs) != 1 or node in context.block.late or node.attrs.get("stretches"):
        return None
    if not node.inputs or node.dtype not in _TYPES or node.output.dtype not in _TYPES:
        return None
    if node.op in kernels.SIMPLE:
        return Recipe([Stage(kernels.SIMPLE[node.op])], len(node.inputs), may_fail=False)
    if node.op in kernels.SIMPLE_IN_INT32 and node.dtype is INT32:
        return Recipe([Stage(kernels.SIMPLE_IN_INT32[node.op])], len(node.inputs))
    write = _RECIPES.get(node.op)
    return write(node, context) if write else None


def _unsigned(node: Node) -> list[Stage]:
    if not node.attrs.get("input_unsigned"):
        return []
    return [Stage(kernels.unsigned, {"mask": (1 << node.dtype.bits) - 1})]


def _wrapping(node: Node) -> list[Stage]:
    """A register holds a narrow value with its sign extended."""
    spare = INT32.bits - node.output.dtype.bits
    return [Stage(kernels.low_bits, {"spare": spare})] if spare else []


def _rescale(node: Node, context: Context) -> Recipe | None:
    scaling = valid_scaling(node, context)
    if scaling is None or (
        node.dtype is INT32 and (node.attrs["input_unsigned"] or scaling.input_zp)
    ):
        return None
    bits = safe_bits(node, scaling)
    vectors = {"multiplier": scaling.multiplier, "shift": scaling.shift, "bits": bits}
    fields = {"input_zp": scaling.input_zp, **scaling_fields(scaling)}
    reach = (1 << node.dtype.bits) + abs(scaling.input_zp)
    may_fail = reach >= 1 << int(bits.min())
    if scaling.multiplier.size > 1:
        stage = Stage(kernels.rescale_channels, fields, [x.astype("i4") for x in vectors.values()])
    elif not may_fail and (parts := _narrow_scale(scaling, reach)):
        stage = Stage(kernels.rescale_narrow, fields | parts)
    else:
        scalars = {name: x.item() for name, x in vectors.items()}
        stage = Stage(kernels.rescale_by(scaler_for(scaling)), fields | scalars)
    stages = [*_unsigned(node), stage, *(_wrapping(node) if node.attrs["output_unsigned"] else [])]
    return Recipe(stages, may_fail=may_fail)


def _narrow_scale(scaling: Scaling, reach: int) -> dict[str, int] | None:
    """The fields of `rescale_narrow`, if it serves. It does for most that widen int8."""
    multiplier, shift = scaling.multiplier.item(), scaling.shift.item()
    if shift > 31:  # where double rounding begins
        return None
    while shift and multiplier % 2 == 0:
        multiplier, shift = multiplier // 2, shift - 1
    (whole, fraction), half = divmod(multiplier, 1 << shift), (1 << shift) // 2
    if reach * fraction + half > INT32.high:
        return None
    return {"whole": whole, "fraction": fraction, "half": half, "shift": shift}


def _multiply(node: Node, context: Context) -> Recipe | None:
    constants = context.values(node.inputs[2:])
    shift = constants[0].item() if constants else -1
    if shift == 0 and node.output.dtype is INT32:
        return Recipe([Stage(kernels.multiply)], 2, may_fail=False)
    if node.dtype is not INT32 or not 0 < shift < 64:
        return None
    return Recipe([Stage(kernels.multiply_and_shift, {"shift": shift})], 2)


def _shift(operation: Operation) -> Callable[[Node, Context], Recipe | None]:
    def write(node: Node, context: Context) -> Recipe | None:
        if node.dtype is not INT32 and operation is not kernels.shift_right_signed:
            return None
        fields = {"most": node.dtype.bits - 1, "round": bool(node.attrs.get("round"))}
        return Recipe([Stage(operation, fields)], 2)

    return write


def _clamp(node: Node, context: Context) -> Recipe:
    low, high = node.attrs["min_val"], node.attrs["max_val"]
    fields = {"low": max(low, node.dtype.low), "high": min(high, node.dtype.high)}
    return Recipe([Stage(kernels.clamp, fields)], may_fail=False)


def _cast(node: Node, context: Context) -> Recipe:
    if BOOL in (node.dtype, node.output.dtype):
        return Recipe([Stage(kernels.is_true)], may_fail=False)
    return Recipe([*_unsigned(node), *_wrapping(node)], may_fail=False)


def _table(node: Node, context: Context) -> Recipe | None:
    table = context.constants.get(node.inputs[1])
    if table is None or len(table) != (256 if node.dtype is INT8 else 513):
        return None
    entries = table.astype(node.dtype.numpy).astype(np.int32)
    if not np.array_equal(entries, table):
        return None
    if node.dtype is INT8:
        return Recipe([Stage(kernels.look_up, {"table": np.pad(entries, 128)})], may_fail=False)
    slopes = np.diff(entries)
    least, largest = extent(slopes)
    if least < INT16.low or largest > INT16.high:
        return None
    fields = {"table": (slopes << 16) | (entries[:-1] & 0xFFFF)}
    return Recipe([Stage(kernels.interpolate, fields)], may_fail=False)


def _unchanged(node: Node, context: Context) -> Recipe:
    return Recipe([], may_fail=False)


_RECIPES: dict[str, Callable[[Node, Context], Recipe | None]] = {
    "ARITHMETIC_RIGHT_SHIFT": _shift(kernels.shift_right_signed),
    "CAST": _cast,
    "CLAMP": _clamp,
    "IDENTITY": _unchanged,
    "LOGICAL_LEFT_SHIFT": _shift(kernels.shift_left),
    "LOGICAL_RIGHT_SHIFT": _shift(kernels.shift_right),
    "MUL": _multiply,
    "RESCALE": _rescale,
    "RESHAPE": _unchanged,
    "TABLE": _table,
}
