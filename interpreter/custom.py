"""Calling the Python functions that users register for CUSTOM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..schema.dtypes import Array
from ..schema.errors import UnsupportedError
from ..schema.files import naming
from ..schema.nodes import Node
from . import values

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
    copies = [part.copy() for tensor, array in pairs for _, part in values.split(tensor, array)]
    returned = find_custom(custom_ops, node)(copies, bytes(node.attrs["implementation_attrs"]))
    if not isinstance(returned, (list, tuple)):
        returned = [] if returned is None else [returned]
    with naming(f"the function for {node.label}"):
        given = values.by_name(values.all_parts(node.outputs), returned, "output")
        return [
            values.join(
                tensor,
                [
                    values.accept(p, given[p.name], precise=precise).copy()
                    for p in values.parts_of(tensor)
                ],
            )
            for tensor in node.outputs
        ]
