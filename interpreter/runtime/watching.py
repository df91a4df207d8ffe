"""Plans that keep some tensors in sight, and fuse everything else."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection

from ...schema.ir.nodes import Node
from .plan import Plan, Step, make_plan


def _watched_nodes(plan: Plan, names: Collection[str]) -> list[Node]:
    return [node for node in plan.block.nodes if any(t.name in names for t in node.outputs)]


def exposing(plain: Plan, names: Collection[str]) -> Plan:
    """The plan with these tensors among its block's outputs, which no optimisation may remove."""
    exposed = [tensor for node in _watched_nodes(plain, names) for tensor in node.outputs]
    outputs = list(dict.fromkeys([*plain.block.outputs, *exposed]))
    return plain._replace(block=plain.block._replace(outputs=outputs))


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
