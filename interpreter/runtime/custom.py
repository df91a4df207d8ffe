"""Calling the Python functions that users register for CUSTOM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ...schema.disk.files import naming
from ...schema.errors import UnsupportedError
from ...schema.graph.blocks import all_parts, join_parts, parts_of, split_parts
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array
from . import boundary

# Keyed by operator name, or by (domain, name). Called with the inputs and implementation_attrs.
CustomOp: TypeAlias = Callable[[list[Array], bytes], Any]
CustomOps: TypeAlias = Mapping[Any, CustomOp]


def find_custom(custom_ops: CustomOps, node: Node) -> CustomOp:
    domain, name = node.attrs["domain_name"], node.attrs["operator_name"]
    function = custom_ops.get((domain, name)) or custom_ops.get(name)
    if function is None:
        raise UnsupportedError(
            f"{node.label}: no function is registered for {name!r} of domain {domain!r}; "
            f"pass one as Interpreter(graph, custom_ops={{{name!r}: function}})"
        )
    return function


def call_custom(
    custom_ops: CustomOps, node: Node, inputs: Sequence[Array], precise: bool
) -> list[Array]:
    pairs = zip(node.inputs, inputs, strict=True)
    copies = [part.copy() for tensor, array in pairs for _, part in split_parts(tensor, array)]
    returned = find_custom(custom_ops, node)(copies, bytes(node.attrs["implementation_attrs"]))
    if not isinstance(returned, (list, tuple)):
        returned = [] if returned is None else [returned]
    with naming(f"the function for {node.label}"):
        given = boundary.by_name(all_parts(node.outputs), returned, "output")
        return [
            join_parts(
                tensor,
                [
                    boundary.accept(p, given[p.name], precise=precise).copy()
                    for p in parts_of(tensor)
                ],
            )
            for tensor in node.outputs
        ]
