"""Every operator of a graph as plain data, with the shapes that validation works out."""

from __future__ import annotations

import math
from typing import Any

from ...schema.graph.views import view_of
from ...schema.ir.nodes import Node
from ...schema.numerics.floats import widen
from ...schema.written.blocks import Block, Tensor
from ..validation.graph import CheckedBlock, Validation

_MOST_VALUES = 8  # a constant with more is only described


def listing_of(validation: Validation) -> list[dict[str, Any]]:
    """The main block first, each in running order. It works on illegal graphs too."""
    graph, rows = validation.graph, []
    for block in sorted(graph.blocks, key=lambda block: block is not graph.main):
        checked, stated = validation.blocks[block], set(graph.stated_operators(block))
        nodes = [n for n in checked.nodes if n.written in stated and n.op == n.written.op]
        rows += [_row(node, block, checked) for node in nodes]
    return rows


def _row(node: Node, block: Block, checked: CheckedBlock) -> dict[str, Any]:
    def tensors(names: tuple[str, ...]) -> list[dict[str, Any]]:
        found = [checked.tensors.get(tensor.name, tensor) for tensor in block.declared(names)]
        return [described(tensor) | _constant_facts(tensor, checked) for tensor in found]

    view = view_of(node)
    return {
        "block": block.name,
        "position": node.position,
        "op": view.op,
        "inputs": tensors(view.inputs),
        "outputs": tensors(view.outputs),
        "attributes": {name: _plain(value) for name, value in view.attributes.items()},
        "location": view.location,
    }


def described(tensor: Tensor) -> dict[str, Any]:
    shape = list(tensor.shape) if tensor.ranked else None
    return {"name": tensor.name, "type": str(tensor.dtype), "shape": shape}


def _constant_facts(tensor: Tensor, checked: CheckedBlock) -> dict[str, Any]:
    value = checked.constant(tensor) if tensor.size <= _MOST_VALUES else None
    if value is None:
        return {"constant": tensor in checked.constants, "values": None}
    if tensor.dtype.is_float:
        value = widen(value, tensor.dtype)
    return {"constant": True, "values": _plain(value.reshape(-1).tolist())}


def _plain(value: Any) -> Any:
    """As strict JSON can hold it."""
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
