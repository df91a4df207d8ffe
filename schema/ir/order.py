"""The order in which the nodes of a block can run."""

from __future__ import annotations

from collections.abc import Sequence

from .nodes import Literal, Node


def needed_names(node: Node) -> list[str]:
    return [tensor.name for tensor in node.inputs if not isinstance(tensor, Literal)]


def in_running_order(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The file's order, except that a producer is moved ahead of its first consumer.

    The second list holds the nodes of the first cycle that was met, if there is one.
    """
    producer = {tensor.name: node for node in reversed(nodes) for tensor in node.outputs}
    placed: dict[Node, None] = {}
    cycle: list[Node] = []
    for root in nodes:
        if all(producer.get(tensor.name) in placed for tensor in root.inputs):  # as a rule
            placed[root] = None
        path = {} if root in placed else {root: iter(needed_names(root))}
        while path:
            node = next(reversed(path))
            name = next(path[node], None)
            needed = None if name is None else producer.get(name)
            if name is None:
                placed[path.popitem()[0]] = None
            elif needed in path:
                if not cycle:
                    cycle = list(path)[list(path).index(needed) :]
            elif needed is not None and needed not in placed:
                path[needed] = iter(needed_names(needed))
    return list(placed), cycle
