"""What an operator's module provides, and what its kernel is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ..schema.blocks import Tensor
from ..schema.dtypes import Array, Shape
from ..schema.errors import Violation
from ..schema.nodes import Node
from .rules import Faults, Level, Measures, Rule

Derived = TypeVar("Derived")
Kernel: TypeAlias = Callable[..., Any]
Check: TypeAlias = Callable[[Node], Faults]


def same_shape(node: Node) -> list[Shape]:
    return [node.shape()]


def declared_shapes(node: Node) -> list[Shape]:
    return [tensor.shape for tensor in node.outputs]


def nothing_to_measure(node: Node) -> Measures:
    return iter(())


@dataclass(frozen=True)
class Op:
    """One operator.

    `kernel(call, *arrays)` returns an array, or a tuple of them. The executor converts each to the
    declared type: fp64 is rounded once, and wider integers keep their low bits.
    `checks` run one by one on a node that matches its signature, and `shapes` once they all pass.
    `bounds` is the kernel of Arm's bounds mode, whose result scales the allowed error.
    """

    kernel: Kernel
    checks: Sequence[Check] = ()
    shapes: Callable[[Node], Sequence[Shape]] = same_shape
    measures: Callable[[Node], Measures] = nothing_to_measure
    bounds: Kernel | None = None


class Run(Protocol):
    """The parts of a run that kernels may use."""

    level: Level
    precise: bool
    variables: dict[str, Array]
    declared_variables: dict[str, Node]

    def report(self, node: Node, violation: Violation) -> None: ...

    def run_block(self, name: str, inputs: Sequence[Array]) -> list[Array]: ...

    def count_iteration(self, node: Node) -> None: ...

    def run_custom(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]: ...


class Call:
    """A node in a run. The fast pass keeps one for all runs if the parameters are constant."""

    __slots__ = ("_derived", "attrs", "node", "run")

    def __init__(self, node: Node, run: Run) -> None:
        self.node = node
        self.attrs: Mapping[str, Any] = node.attrs
        self.run = run
        self._derived: dict[object, Any] = {}

    def once(self, derive: Callable[..., Derived], *parameters: Any) -> Derived:
        """`derive(*parameters)`, remembered. They must follow from the node and its parameters."""
        if derive not in self._derived:
            self._derived[derive] = derive(*parameters)
        derived: Derived = self._derived[derive]
        return derived

    def require(
        self,
        rule: Rule,
        holds: Any,
        values: Any,
        problem: str | Callable[[Shape], str],
        tensor: Tensor | None = None,
    ) -> None:
        """Report the first element of `values` where `holds` is false.

        The values are those of `tensor`, by default the output. This returns if the run keeps
        going, so what follows must survive them.
        """
        if np.asarray(holds).all() or not rule.applies_to(self.node.version):
            return
        broken = ~np.asarray(holds)
        index = tuple(map(int, np.unravel_index(np.argmax(broken), broken.shape)))
        value = np.broadcast_to(values, broken.shape)[index]
        text = problem if isinstance(problem, str) else problem(index)
        self.fail(rule, text, tensor or self.node.output, index, value, int(broken.sum()))

    def fail(
        self,
        rule: Rule,
        problem: str,
        tensor: Tensor,
        index: Shape | None = None,
        value: Any = None,
        count: int = 1,
    ) -> None:
        found = repr(tensor.name)
        if index is not None:
            value = value if isinstance(value, int) else np.asarray(value).item()
            found += f"{list(index)} = {value}"
        others = f"; {count:,} elements break this rule" if count > 1 else ""
        message = f"{self.node.label}: {found} {problem}{others}"
        op = self.node.written.op
        violation = Violation(rule.name, rule.kind, message, op, tensor.name, index, value, count)
        self.run.report(self.node, violation)
