"""What an operator's module provides, and what its kernel is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from ..schema.errors import Violation
from ..schema.graph.blocks import Tensor
from ..schema.graph.nodes import Node
from ..schema.numerics.dtypes import Array, Shape
from .accuracy import AccuracyRule
from .rules import Faults, Level, Measures, Rule

Derived = TypeVar("Derived")
Kernel: TypeAlias = Callable[..., Any]
Addends: TypeAlias = Callable[[Shape], Array]  # the terms of the sum at an index, in order
Check: TypeAlias = Callable[[Node], Faults]


class Domain(NamedTuple):
    """Values to draw for an operand, so that its operator's rules hold. NaN is never one."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    distinct: bool = False  # along the last axis

    def __and__(self, other: Domain) -> Domain:
        return Domain(
            max(self.low, other.low),
            min(self.high, other.high),
            self.nonzero or other.nonzero,
            self.distinct or other.distinct,
        )

    @property
    def is_empty(self) -> bool:
        return self.low > self.high or (self.nonzero and self.low == self.high == 0)


Domains: TypeAlias = Mapping[int, Domain]  # by the place of the operand


def any_values(node: Node) -> Domains:
    return {}


def same_shape(node: Node) -> list[Shape]:
    return [node.shape()]


def declared_shapes(node: Node) -> list[Shape]:
    return [tensor.shape for tensor in node.outputs]


def nothing_to_measure(node: Node) -> Measures:
    return iter(())


def no_terms(node: Node) -> int:
    return 0


class Kind(Enum):
    """The families of operators, for code that must treat them differently."""

    CONVOLUTION = auto()
    MATRIX_PRODUCT = auto()
    POOLING = auto()
    FOURIER = auto()
    ELEMENTWISE = auto()
    REDUCTION = auto()
    DATA_LAYOUT = auto()
    SCATTER_GATHER = auto()
    IMAGE = auto()
    CONVERSION = auto()
    BLOCK_CONVERSION = auto()
    CONSTANT = auto()
    SHAPE = auto()
    CONTROL_FLOW = auto()
    VARIABLE = auto()
    CUSTOM = auto()


ELEMENTWISE = (Kind.ELEMENTWISE, Kind.CONVERSION)
SUMS = (Kind.CONVOLUTION, Kind.MATRIX_PRODUCT)


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """One operator.

    `kernel(call, *arrays)` returns an array, or a tuple of them. The executor converts each to the
    declared type: fp64 is rounded once, and wider integers keep their low bits.
    `checks` run one by one on a node that matches its signature, and `shapes` once they all pass.
    `bounds` is the kernel of Arm's bounds mode, whose result scales the allowed error.
    `tile(call, box, *arrays, bounds)` gives a box of a large result. Elementwise ones need none.
    `kind` and `accuracy` have no default, so that no operator can be left without them.
    """

    kernel: Kernel
    checks: Sequence[Check] = ()
    shapes: Callable[[Node], Sequence[Shape]] = same_shape
    _: KW_ONLY
    kind: Kind
    accuracy: AccuracyRule
    measures: Callable[[Node], Measures] = nothing_to_measure
    bounds: Kernel | None = None
    tile: Kernel | None = None
    terms: Callable[[Node], int] = no_terms  # the length of the sum behind each output
    products: Callable[[Node], int] | None = None  # in all, unless it is `terms` for each output
    addends: Callable[..., Addends] | None = None  # of floats, from a call and its arrays
    is_monotonic: bool = False  # in each float operand, on either side of zero
    has_steps: bool = False  # it can swallow a small error whole, or turn it into a large one
    has_pole: bool = False  # it is infinite at zero
    reads_values: bool = True  # of its inputs, and not just their shapes
    domains: Callable[[Node], Domains] = any_values
    requires_of_constants: bool = False  # a constant operand can fail them, whatever the others

    @property
    def has_effects(self) -> bool:
        """Its results do not follow from its operands alone, or it does more than compute."""
        return self.kind in (Kind.CONTROL_FLOW, Kind.VARIABLE, Kind.CUSTOM)

    def run(self, call: Call, arrays: Iterable[Array], *, bounds: bool = False) -> list[Array]:
        """The results, not yet converted to their declared types."""
        kernel = self.bounds if bounds and self.bounds else self.kernel
        results = kernel(call, *arrays)
        return list(map(np.asarray, results)) if type(results) is tuple else [np.asarray(results)]


class RunState(Protocol):
    """The parts of a run that every kernel may use."""

    level: Level
    precise: bool

    def report(self, node: Node, violation: Violation) -> None: ...


class Effects(Protocol):
    """The parts of a run that only operators with effects use."""

    variables: dict[str, Array]
    declared_variables: dict[str, Node]

    def run_block(self, name: str, inputs: Sequence[Array]) -> list[Array]: ...

    def count_iteration(self, node: Node) -> None: ...

    def run_custom(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]: ...


class Call:
    """A node in a run. The fast pass keeps one for all runs if the parameters are constant."""

    __slots__ = ("_derived", "attrs", "node", "run")

    def __init__(self, node: Node, run: RunState) -> None:
        self.node = node
        self.attrs: Mapping[str, Any] = node.attrs
        self.run = run
        self._derived: dict[object, Any] = {}

    @property
    def effects(self) -> Effects:
        """Operators with effects are never folded, so theirs is always a whole run."""
        return cast(Effects, self.run)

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
