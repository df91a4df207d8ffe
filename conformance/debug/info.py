"""What a graph is and needs. It works on illegal graphs too."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...interpreter.engine import machine_limits
from ...interpreter.node_checks import HIGHEST_RANK
from ...interpreter.requirements import needs_of
from ...interpreter.rules import LEVELS
from ...interpreter.validation import Validation, validate
from ...schema.blocks import CONSTANT_OPS, DYNAMIC, Tensor
from ...schema.files import PathLike
from ...schema.graph import Graph
from ...schema.limits import Limits
from ...schema.packing import packed_size
from ...schema.type_rows import PROFILES
from ..accuracy import terms_per_output
from ..bench import open_test


def info(
    graph: PathLike | Graph, *, version: str | None = None, limits: Limits | None = None
) -> dict[str, Any]:
    """The facts that `tosapy info --json` prints."""
    graph, limits = open_test(graph, version)[1], limits or Limits()
    with machine_limits():
        checked = validate(graph, LEVELS["none"], limits)
        smallest = {t.name: tuple(map(abs, t.shape)) for t in graph.inputs if DYNAMIC in t.shape}
        sized = validate(graph, LEVELS["none"], limits, smallest) if smallest else checked
    needs = needs_of(checked).values()
    required = {profile for need in needs if len(need.profiles) == 1 for profile in need.profiles}
    counts = Counter(o["op"] for b in graph.written.values() for o in b.get("operators", ()))
    constants = {n.output for n in checked.nodes if n.op in CONSTANT_OPS and len(n.outputs) == 1}
    return {
        "version": graph.version,
        "legal": not checked.illegal,
        "inputs": list(map(_described, graph.inputs)),
        "outputs": list(map(_described, graph.outputs)),
        "variables": list(map(_described, checked.variables.values())),
        "operators": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        "constant_bytes": sum(map(_stored_bytes, constants)),
        "multiply_accumulates": _multiply_accumulates(sized),
        "profiles": [profile for profile in PROFILES if profile in required],
        "extensions": sorted({name for need in needs for name in need.extensions}),
    }


def _described(tensor: Tensor) -> dict[str, Any]:
    shape = list(tensor.shape) if tensor.ranked else None
    return {"name": tensor.name, "type": str(tensor.dtype), "shape": shape}


def _stored_bytes(tensor: Tensor) -> int:
    """Without the padding that writers add."""
    if len(tensor.shape) > HIGHEST_RANK:
        return len(tensor.data)
    needed = packed_size(max(0, tensor.size), tensor.stored_as or tensor.dtype)
    return min(needed, len(tensor.data)) + len(tensor.scale_data)


def _multiply_accumulates(checked: Validation) -> int | None:
    """Of convolutions and matrix products, each counted once. None if a size is not known."""
    total = 0
    for node in checked.nodes:
        if not any(word in node.op for word in ("CONV", "MATMUL", "FULLY")):
            continue
        tensors = node.inputs + node.outputs
        if node in checked.broken or not all(tensor.is_static for tensor in tensors):
            return None
        positions = node.output.size
        if node.op == "TRANSPOSE_CONV2D":  # each input position meets the whole kernel
            positions = node.inputs[0].size // node.shape()[-1] * node.output.shape[-1]
        total += positions * terms_per_output(node)
    return total
