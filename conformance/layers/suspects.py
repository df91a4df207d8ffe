"""The operators that a wrong tensor casts suspicion on: in words, and as an `extract` command."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from ...interpreter.runtime.executor import Scope
from ...interpreter.validation.graph import Validation
from ...schema.errors import quoted
from ...schema.graph.views import view_of
from ...schema.ir.nodes import Literal, Node
from ..cases.file_names import label_prefix
from ..options import join_command
from .groups import Group, Wirings
from .watcher import Pair

_OPERATORS_LISTED = 40
_LONGEST_VALUE = 100
_LONGEST_FOLDER = 40


class Suspects:
    """`test` are the arguments with which a command opens the same test with the same inputs."""

    def __init__(self, graph: Validation, test: Sequence[str]) -> None:
        self.wirings = Wirings(graph)
        self.inputs = {tensor.name for tensor in graph.main.inputs}
        self.test = test
        self.dumped: dict[Scope, set[str]] = defaultdict(set)

    def note(self, pair: Pair) -> None:
        """A tensor that the other side gave, at which later groups stop."""
        if not pair.problem:
            self.dumped[pair.scope].add(pair.ours.tensor.name)

    def behind(self, pair: Pair) -> Group:
        """All operators since the last tensors that the other side gave."""
        wiring = self.wirings.of(pair.scope)
        name = wiring.whole[pair.ours.tensor.name]
        if not wiring.is_computed(name):
            return Group((), ())
        return wiring.group([name], self.dumped[pair.scope])

    def describe(self, pair: Pair, group: Group) -> str:
        if len(group.nodes) <= 1:
            lines = _one_operator(pair.node)
        else:
            start = f" after {quoted(group.sources)}" if group.sources else ""
            lines = [f"The group of {len(group.nodes):,} operators{start}:", *_labels(group.nodes)]
        known = self.dumped[pair.scope] if pair.scope else self.dumped[()] | self.inputs
        if unknown := [name for name in group.sources if name not in known]:
            lines.append(f"  or whatever gave {quoted(unknown)}, which the dump lacks")
        return "\n".join(lines)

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


def _labels(nodes: Sequence[Node]) -> list[str]:
    lines = [f"  {node.label}" for node in nodes]
    if len(lines) > _OPERATORS_LISTED + 1:
        half = _OPERATORS_LISTED // 2
        lines[half:-half] = [f"  {len(lines) - _OPERATORS_LISTED:,} more, which --json lists"]
    return lines


def _one_operator(node: Node | None) -> list[str]:
    if node is None:
        return ["an input of the graph"]
    operands = [t for t in node.inputs if not isinstance(t, Literal)]
    lines = [node.label, *(f"  input {tensor.name!r}: {tensor.describe()}" for tensor in operands)]
    for name, value in view_of(node).attributes.items():
        text = str(list(value) if isinstance(value, (tuple, bytes)) else value)
        lines.append(f"  {name} = {text[:_LONGEST_VALUE]}{'...' if text[_LONGEST_VALUE:] else ''}")
    return lines
