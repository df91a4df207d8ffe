"""A validated block as a list of steps, some of which may keep tensors in sight of a watcher."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...schema.graph.blocks import CONSTANT_OPS, Tensor
from ...schema.graph.nodes import Literal, Node
from ...schema.numerics.dtypes import Array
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
    is_one_call: bool = False  # of machine code, which raises no warning and makes a new array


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


def _watched_nodes(plan: Plan, names: Collection[str]) -> list[Node]:
    return [node for node in plan.block.nodes if any(t.name in names for t in node.outputs)]


def exposing(plain: Plan, names: Collection[str]) -> Plan:
    """The plan with these tensors among its block's outputs, which no optimisation may remove."""
    exposed = [tensor for node in _watched_nodes(plain, names) for tensor in node.outputs]
    outputs = list(plain.block.outputs)  # control flow takes them by position, repeats included
    outputs += [tensor for tensor in exposed if tensor not in plain.block.outputs]
    return plain._replace(block=replace(plain.block, outputs=outputs))


def showing(plain: Plan, optimised: Plan, names: Collection[str]) -> Plan:
    """The steps of `optimised`, with one after each named tensor that shows it to the watcher.

    Fusion can compute a tensor early. It is still shown in the order of the plain plan.
    """
    place = {node: index for index, node in enumerate(plain.block.nodes)}
    waiting = deque(_watched_nodes(plain, names))
    ready = {*optimised.constants, *plain.block.inputs}
    steps: list[Step] = []
    for step, _ in optimised.schedule:
        last = max(place[node] for node in step.nodes)
        while waiting and place[waiting[0]] < last and ready.issuperset(waiting[0].outputs):
            steps.append(_show(waiting.popleft()))
        steps.append(step)
        ready.update(step.outputs)
    steps += map(_show, waiting)
    return make_plan(plain.block, steps, optimised.constants)


def _show(node: Node) -> Step:
    return Step((), node.outputs, (), shows=node)
