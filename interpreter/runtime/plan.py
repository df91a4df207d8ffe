"""A validated block as a list of steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...schema.ir.nodes import Literal, Node
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import CONSTANT_OPS, Tensor
from ..validation.graph import CheckedBlock


class Step(NamedTuple):
    """One node, or several with a `shortcut` that gives the same outputs.

    A shortcut takes the input arrays. It returns None to have the nodes run one by one after all.
    A step that `shows` a node computes nothing: it hands that node's outputs to the observer.
    """

    nodes: Sequence[Node]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    shortcut: Callable[..., Any] | None = None
    shows: Node | None = None


class Plan(NamedTuple):
    block: CheckedBlock
    constants: Mapping[Tensor, Array]
    schedule: Sequence[tuple[Step, Sequence[Tensor]]]  # each step, and what may be freed after it


def single(node: Node) -> Step:
    return Step((node,), node.inputs, node.outputs)


def make_plan(
    block: CheckedBlock, steps: Sequence[Step], constants: Mapping[Tensor, Array]
) -> Plan:
    last_step = {
        t: index for index, step in enumerate(steps) for t in (*step.outputs, *step.inputs)
    }
    last_uses: list[list[Tensor]] = [[] for _ in steps]
    outputs = set(block.outputs)
    for tensor, index in last_step.items():
        if tensor not in outputs and tensor not in constants:
            last_uses[index].append(tensor)
    return Plan(block, constants, list(zip(steps, last_uses, strict=True)))


def plain_plan(block: CheckedBlock) -> Plan:
    literals: dict[Tensor, Array] = {
        t: t.value for node in block.nodes for t in node.inputs if isinstance(t, Literal)
    }
    return make_plan(block, [_plain_step(node) for node in block.nodes], literals)


def _plain_step(node: Node) -> Step:
    """Half of a network's nodes are constants, which only need a view of the file."""
    if node.op in CONSTANT_OPS and not node.output.stored_as:
        return Step((node,), (), node.outputs, node.output.decode)
    return single(node)
