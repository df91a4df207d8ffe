"""The operators that a wrong tensor casts suspicion on: in words, and as an `extract` command."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Scope
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.errors import quoted
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Literal, Node
from ...schema.graph.views import view_of
from ...schema.numerics.dtypes import SHAPE
from ..options import join_command
from ..tensors.names import label_prefix
from .pairing import Pair

OPERATORS_LISTED = 12
_CUTS_TRIED = 40
_LONGEST_VALUE = 100
_LONGEST_FOLDER = 40


class Group(NamedTuple):
    """Operators in running order, and what they read that is neither theirs nor constant."""

    nodes: Sequence[Node]
    sources: Sequence[str]


def is_computed(block: CheckedBlock, name: str) -> bool:
    """Whether an operator makes the tensor. Inputs and the values of variables have none."""
    return name in block.producers and record_of(block.producers[name]).kind is not Kind.VARIABLE


def operands_of(node: Node) -> list[str]:
    """The tensors whose values a device would hold. Shapes are the compiler's business."""
    return [t.name for t in node.inputs if not isinstance(t, Literal) and t.dtype is not SHAPE]


def group_behind(block: CheckedBlock, outputs: Iterable[str], stops: Container[str]) -> Group:
    """The operators behind `outputs`, back to the `stops`, inputs, variables and constants."""

    def is_constant(name: str) -> bool:
        return name in block.producers and record_of(block.producers[name]).kind is Kind.CONSTANT

    def follows(tensor: Tensor) -> bool:
        is_source = tensor.name in stops or not is_computed(block, tensor.name)
        return not (is_source or tensor.dtype is SHAPE or is_constant(tensor.name))

    nodes = block.upstream(outputs, follows)
    made = {tensor.name for node in nodes for tensor in node.outputs}
    read = dict.fromkeys(name for node in nodes for name in operands_of(node))
    return Group(nodes, [name for name in read if name not in made and not is_constant(name)])


class Suspects:
    """Finds the operators behind each wrong tensor.

    `test` are the arguments with which a command opens the same test with the same inputs.
    """

    def __init__(self, graph: Validation, test: Sequence[str]) -> None:
        self.graph = graph
        self.inputs = {tensor.name for tensor in graph.main.inputs}
        self.test = test
        self.dumped: dict[Scope, set[str]] = defaultdict(set)

    def note(self, pair: Pair) -> None:
        """A tensor that the other side gave, at which later groups stop."""
        if not pair.problem:
            self.dumped[pair.scope].add(pair.ours.tensor.name)

    def behind(self, pair: Pair) -> Group:
        """All operators since the last tensors that the other side gave."""
        block = self.graph.block_in(pair.scope)
        name = block.whole_names[pair.ours.tensor.name]
        if not is_computed(block, name):
            return Group((), ())
        return group_behind(block, [name], self.dumped[pair.scope])

    def describe(self, pair: Pair, group: Group) -> str:
        start = f" after {quoted(group.sources)}" if group.sources else ""
        if len(group.nodes) <= 1:
            lines = _one_operator(pair.node)
        elif len(group.nodes) <= OPERATORS_LISTED:
            lines = [f"The group of {len(group.nodes):,} operators{start}:"]
            lines += [f"  {node.label}" for node in group.nodes]
        else:
            lines = [
                f"The fault is in the {len(group.nodes):,} operators{start}, which --json lists."
            ]
        known = self.dumped[pair.scope] if pair.scope else self.dumped[()] | self.inputs
        if unknown := [name for name in group.sources if name not in known]:
            lines.append(f"  or whatever gave {quoted(unknown)}, which the dump lacks")
        return "\n".join(lines)

    def middle(self, pair: Pair, group: Group) -> tuple[str, str] | None:
        """The label and the operator of the tensor that leaves fewest suspects, right or wrong."""
        block, dumped = self.graph.block_in(pair.scope), self.dumped[pair.scope]
        inner = [node for node in group.nodes[:-1] if node.outputs]
        # A device seldom stores the wide integers between two narrow tensors.
        stored = [x for x in inner if x.output.dtype.is_float or x.output.dtype.bits < 32] or inner
        first = max(0, (len(stored) - _CUTS_TRIED) // 2)

        def suspects_left(node: Node) -> int:
            name = node.output.name
            if_wrong = group_behind(block, [name], dumped)
            if_right = group_behind(block, [group.nodes[-1].output.name], dumped | {name})
            return max(len(if_wrong.nodes), len(if_right.nodes))

        best = min(stored[first : first + _CUTS_TRIED], key=suspects_left, default=None)
        return (label_prefix(pair.scope) + best.output.name, best.label) if best else None

    def command(self, pair: Pair, group: Group) -> str:
        if not group.nodes:
            return ""
        outputs = [pair.ours.tensor.name]
        if not group.sources:  # a group of constants has no tensor to go back to
            outputs += [node.output.name for node in group.nodes[:-1]]
        prefix = label_prefix(pair.scope)
        words = ["tosapy", "extract", *self.test]
        for name in outputs:
            words += ["--tensor", prefix + name]
        for name in group.sources if len(group.nodes) > 1 else ():
            words += ["--from", prefix + name]
        name = "_".join(re.findall("[A-Za-z0-9]+", pair.ours.label))
        return join_command([*words, "-o", f"bug-{name[-_LONGEST_FOLDER:]}"])


def _one_operator(node: Node | None) -> list[str]:
    if node is None:
        return ["an input of the graph"]
    operands = [t for t in node.inputs if not isinstance(t, Literal)]
    lines = [node.label, *(f"  input {tensor.name!r}: {tensor.describe()}" for tensor in operands)]
    for name, value in view_of(node).attributes.items():
        text = str(list(value) if isinstance(value, (tuple, bytes)) else value)
        lines.append(f"  {name} = {text[:_LONGEST_VALUE]}{'...' if text[_LONGEST_VALUE:] else ''}")
    return lines
