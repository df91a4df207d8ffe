"""Lookup tables for chains of elementwise operators that depend on at most 16 bits.

A table is made by running the plain kernels on every possible input, which also proves that none
of their REQUIREs can fire.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...schema.errors import UnpredictableError
from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import BOOL, INT32, Array, as_unsigned
from ...schema.written.blocks import Tensor
from ..arithmetic.integers import extent
from ..op import Call, Kind
from ..ops import OPS
from ..runtime.plan import Step
from .context import Context

_ELEMENTWISE = (Kind.ELEMENTWISE, Kind.CONVERSION)
_WORTH_A_LARGE_TABLE = 1 << 11  # elements
_LONGEST_CHAIN = 32
_CHUNK = 1 << 15  # NumPy widens indices to 64 bits, so they are looked up a piece at a time


@dataclass(frozen=True)
class _Table:
    """A tensor's value for each bit pattern of its sources, with one axis for each."""

    sources: tuple[Tensor, ...]
    values: Array
    nodes: tuple[Node, ...] = ()


def with_tables(steps: Sequence[Step], context: Context) -> list[Step]:
    tables: dict[Tensor, _Table] = {}
    for step in steps:
        if not step.shortcut and (table := _table_of(step.nodes[0], tables, context)):
            tables[step.outputs[0]] = table
            if step.outputs[0].dtype is INT32:
                context.ranges[step.outputs[0]] = extent(table.values)
    kept, needed = [], set(context.outputs)
    for step in reversed(steps):
        table = tables.get(step.outputs[0]) if step.outputs else None
        if table and step.outputs[0] not in needed:
            continue
        if table and _pays(table):
            step = Step(table.nodes, table.sources, step.outputs, _lookup(table))
        kept.append(step)
        needed.update(step.inputs)
    return kept[::-1]


def _pays(table: _Table) -> bool:
    """NumPy's own integer arithmetic beats a lookup."""
    node = table.nodes[-1]
    return len(table.nodes) > 1 or node.op in ("RESCALE", "TABLE") or node.dtype.is_float


def _as_source(tensor: Tensor) -> _Table | None:
    dtype = tensor.dtype
    if dtype.bits not in (8, 16) or dtype is BOOL or dtype.element:
        return None
    return _Table(
        (tensor,), np.arange(1 << dtype.bits, dtype=f"u{dtype.bits // 8}").view(dtype.numpy)
    )


def _table_of(node: Node, tables: dict[Tensor, _Table], context: Context) -> _Table | None:
    if (
        OPS[node.op].kind not in _ELEMENTWISE
        or node in context.block.late
        or node.attrs.get("per_channel")
    ):
        return None
    if node.output.dtype.element or node.dtype.element:
        return None
    varying = [t for t in node.data_inputs if t not in context.constants or t.size > 1]
    if not varying or context.values([node.inputs[at] for at in node.parameters]) is None:
        return None

    def reached(tensor: Tensor, afresh: bool) -> _Table | None:
        earlier = tables.get(tensor)
        # A full table leaves no room for the operand that a widened or shared tensor will meet.
        is_full = earlier is not None and len(earlier.sources) > 1
        is_shared = len(context.consumers[tensor]) > 1 or tensor in context.outputs
        if afresh or (is_full and (is_shared or node.output.dtype.bits > 16)):
            return _as_source(tensor) or earlier
        return earlier or _as_source(tensor)

    # Reach back through earlier tables if that fits, and otherwise start afresh at narrow operands.
    for afresh in (False, True):
        found = [reached(tensor, afresh) for tensor in varying]
        parts = [part for part in found if part]
        sources = tuple(dict.fromkeys(source for part in parts for source in part.sources))
        nodes = tuple(dict.fromkeys(earlier for part in parts for earlier in part.nodes))
        bits = sum(source.dtype.bits for source in sources)
        # Quantised softmax interpolates in several int16 TABLEs, on however few elements.
        interpolates = len(sources) == 1 and "TABLE" in {member.op for member in (*nodes, node)}
        most = 16 if interpolates or node.output.size >= _WORTH_A_LARGE_TABLE else 8
        if len(parts) < len(varying) or bits > most or len(nodes) >= _LONGEST_CHAIN:
            continue
        if np.broadcast_shapes(*(source.shape for source in sources)) != node.output.shape:
            continue
        values = _evaluate(node, dict(zip(varying, parts, strict=True)), sources, context)
        return None if values is None else _Table(sources, values, (*nodes, node))
    return None


def _evaluate(
    node: Node, parts: dict[Tensor, _Table], sources: tuple[Tensor, ...], context: Context
) -> Array | None:
    def operand(position: int, tensor: Tensor) -> Array:
        if position in node.parameters:
            return context.constants[tensor]
        if tensor not in parts:
            return context.constants[tensor].reshape((1,) * len(sources))
        part = parts[tensor]
        if len(part.sources) == len(sources):
            return part.values if part.sources == sources else part.values.T
        return np.expand_dims(part.values, 1 - sources.index(part.sources[0]))

    try:
        (values,) = OPS[node.op].run(
            Call(node, context.run), (operand(*pair) for pair in enumerate(node.inputs))
        )
    except UnpredictableError:
        return None
    return context.run.converted(values, node.output.dtype)


def _lookup(table: _Table) -> Callable[..., Array]:
    entries = np.ascontiguousarray(table.values).reshape(-1)
    bits, shape = as_unsigned(entries), table.nodes[-1].output.shape
    is_one_integer = len(table.sources) == 1 and table.sources[0].dtype.is_integer
    if is_one_integer and shape and math.prod(shape) <= _CHUNK:
        return entries.take  # a negative index counts from the end, as its bit pattern does

    def shortcut(first: Array, second: Array | None = None) -> Array:
        index = as_unsigned(first)
        if second is not None:
            index = (index.astype(np.uint16) * np.uint16(256)) | as_unsigned(second)
        flat = index.reshape(-1)
        out = np.empty(flat.size, bits.dtype)
        for start in range(0, flat.size, _CHUNK):
            piece = slice(start, start + _CHUNK)
            bits.take(flat[piece], out=out[piece], mode="wrap")  # the mode that does not buffer
        return out.view(entries.dtype).reshape(shape)

    return shortcut
