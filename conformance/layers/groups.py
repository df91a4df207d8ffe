"""The operators that lie between some tensors of a block."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Scope
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.ir.nodes import Literal, Node
from ...schema.numerics import dtypes
from ...schema.written.parts import parts_of


@dataclass(frozen=True)
class Group:
    """Operators in running order, and what they read that is neither theirs nor constant."""

    nodes: Sequence[Node]
    sources: Sequence[str]


class Wiring:
    """Which operator makes each tensor of a block."""

    def __init__(self, block: CheckedBlock) -> None:
        self.nodes = block.nodes
        self.makers = {t.name: at for at, node in enumerate(block.nodes) for t in node.outputs}
        tensors = [*block.inputs, *(tensor for node in block.nodes for tensor in node.outputs)]
        # A user may name a block-scaled tensor by either of its parts.
        self.whole = {part.name: tensor.name for tensor in tensors for part in parts_of(tensor)}
        self.whole |= {tensor.name: tensor.name for tensor in tensors}

    def _kind(self, name: str) -> Kind | None:
        return record_of(self.nodes[self.makers[name]]).kind if name in self.makers else None

    def is_computed(self, name: str) -> bool:
        """Inputs and the values of variables are not."""
        return self._kind(name) not in (None, Kind.VARIABLE)

    def group(self, outputs: Iterable[str], stops: Container[str]) -> Group:
        """The operators behind `outputs`, back to the `stops`, inputs, variables and constants."""
        places = {self.makers[name] for name in outputs}
        pending, sources = list(places), set()
        while pending:
            for name in operands_of(self.nodes[pending.pop()]):
                if self._kind(name) is Kind.CONSTANT or self.makers.get(name) in places:
                    continue
                if name in stops or not self.is_computed(name):
                    sources.add(name)
                else:
                    places.add(self.makers[name])
                    pending.append(self.makers[name])
        nodes = [self.nodes[place] for place in sorted(places)]
        read = dict.fromkeys(name for node in nodes for name in operands_of(node))
        return Group(nodes, [name for name in read if name in sources])

    def between(self, outputs: Sequence[str]) -> Group:
        """The makers of `outputs`, and the operators on the way from one of them to another."""
        later = set(outputs)
        for node in self.nodes:
            if not later.isdisjoint(operands_of(node)):
                later.update(tensor.name for tensor in node.outputs)
        return self.group(outputs, self.makers.keys() - later)


def operands_of(node: Node) -> list[str]:
    """The tensors whose values a device would hold. Shapes are the compiler's business."""
    named = (tensor for tensor in node.inputs if not isinstance(tensor, Literal))
    return [tensor.name for tensor in named if tensor.dtype is not dtypes.SHAPE]


class Wirings:
    """The wiring of whichever block a run is in."""

    def __init__(self, validation: Validation) -> None:
        self.graph = validation.graph
        self.blocks = {block: Wiring(checked) for block, checked in validation.blocks.items()}

    def of(self, scope: Scope) -> Wiring:
        return self.blocks[self.graph.callable_blocks[scope[-1][0]] if scope else self.graph.main]
