"""What a graph is and needs, and each of its operators, as plain data. It may be illegal."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...schema.graph.blocks import CONSTANT_OPS, DYNAMIC, Block, Filling, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Node
from ...schema.graph.views import as_json, view_of
from ...schema.limits import Limits
from ...schema.numerics.floats import widen
from ...schema.numerics.packing import packed_size
from ...schema.spec.signatures import PROFILES
from ..op import Kind
from ..ops import OPS
from ..rules import LEVELS
from ..validation.graph import CheckedBlock, Validation, validate
from ..validation.node import HIGHEST_RANK
from ..validation.targets import needs_of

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
        "attributes": as_json(view.attributes),
        "location": view.location,
    }


def described(tensor: Tensor) -> dict[str, Any]:
    shape = list(tensor.shape) if tensor.ranked else None
    return {"name": tensor.name, "type": str(tensor.dtype), "shape": shape}


def _port(graph: Graph, tensor: Tensor) -> dict[str, Any]:
    recorded = graph.quantization.get(tensor.name)
    return described(tensor) | (recorded._asdict() if recorded else {})


def _constant_facts(tensor: Tensor, checked: CheckedBlock) -> dict[str, Any]:
    value = checked.constant(tensor) if tensor.size <= _MOST_VALUES else None
    if value is None:
        return {"constant": tensor in checked.constants, "values": None}
    if tensor.dtype.is_float:
        value = widen(value, tensor.dtype)
    return {"constant": True, "values": as_json(value.reshape(-1))}


def summary_of(graph: Graph, limits: Limits, *, listed: bool = False) -> dict[str, Any]:
    checked = validate(graph, LEVELS["none"], limits)
    smallest = {t.name: tuple(map(abs, t.shape)) for t in graph.inputs if DYNAMIC in t.shape}
    sized = validate(graph, LEVELS["none"], limits, smallest) if smallest else checked
    needs = needs_of(checked).values()
    required = {profile for need in needs if len(need.profiles) == 1 for profile in need.profiles}
    counts = Counter(o.op for block in graph.blocks for o in graph.stated_operators(block))
    constants = {n.output for n in checked.nodes if n.op in CONSTANT_OPS and len(n.outputs) == 1}
    facts = {
        "version": graph.version,
        "legal": not checked.illegal,
        "inputs": [_port(graph, tensor) for tensor in graph.inputs],
        "outputs": [_port(graph, tensor) for tensor in graph.outputs],
        "variables": list(map(described, checked.variables.values())),
        "operators": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        "constant_bytes": sum(map(_stored_bytes, constants)),
        "multiply_accumulates": _multiply_accumulates(sized),
        "profiles": [profile for profile in PROFILES if profile in required],
        "extensions": sorted({name for need in needs for name in need.extensions}),
    }
    if checked.elided:
        facts["elided_constants"] = len(checked.elided)
    if listed:
        facts["listing"] = listing_of(checked)
    return facts


def _stored_bytes(tensor: Tensor) -> int:
    """Without the padding that writers add."""
    if len(tensor.shape) > HIGHEST_RANK:
        return len(tensor.data)
    needed = packed_size(max(0, tensor.size), tensor.stored_as or tensor.dtype)
    if tensor.filling is not Filling.WHOLE:
        return needed
    return min(needed, len(tensor.data)) + len(tensor.scale_data)


def _multiply_accumulates(checked: Validation) -> int | None:
    """Of convolutions and matrix products, each counted once. None if a size is not known."""
    total = 0
    for node in checked.nodes:
        op = OPS[node.op]
        if op.kind not in (Kind.CONVOLUTION, Kind.MATRIX_PRODUCT):
            continue
        tensors = node.inputs + node.outputs
        if node in checked.broken or not all(tensor.is_static for tensor in tensors):
            return None
        total += op.products(node) if op.products else node.output.size * op.terms(node)
    return total
