"""A program being drawn. Each operator runs as it is added, so later ones suit its values."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....interpreter.catalogue import domains_of, record_of
from ....interpreter.op import Domain, Kind
from ....interpreter.rules import LEVELS
from ....interpreter.runtime.executor import Execution
from ....schema.errors import UnpredictableError
from ....schema.graph.blocks import Operator, Tensor
from ....schema.graph.nodes import Node
from ....schema.limits import Limits
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import Array, DType, Shape
from ....schema.spec.signatures import signature_for
from ..program import Data, Program, Statement
from ..values import Rng, as_numbers, draw_numbers, draw_scalar, edges_inside, from_numbers
from .scope import Scope

_MOST_ELEMENTS = 1500
_LARGEST_TERM = 2.0**20  # in a float sum; beside a larger one, the order of adding decides
_NEGLIGIBLE = 2.0**-12


class UnfitError(Exception):
    """What was drawn does not suit these values or this scope. Something else is drawn instead."""


@dataclass(frozen=True, eq=False)
class Drawn:
    """A tensor and its values.

    It `is_exact` if every correct device gets the same values, and `is_unsigned` if only a RESCALE
    may read it.
    """

    name: str
    array: Array
    dtype: DType
    step: Statement | None = None
    operands: tuple[Drawn, ...] = ()
    is_constant: bool = False
    is_exact: bool = True
    is_unsigned: bool = False

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def op(self) -> str | None:
        return self.step.op if self.step else None

    @cached_property
    def numbers(self) -> Array:
        return as_numbers(self.array, self.dtype)

    @cached_property
    def finite(self) -> Array:
        """The finite numbers, in order."""
        numbers = self.numbers[np.isfinite(self.numbers)] if self.dtype.is_float else self.numbers
        return np.sort(numbers, axis=None)

    @cached_property
    def _coarse(self) -> Array:
        """The finite numbers, with tiny floats as zero."""
        if not self.dtype.is_float:
            return self.finite
        return np.where(np.abs(self.finite) < _NEGLIGIBLE, 0, self.finite)

    @cached_property
    def variety(self) -> int:
        """How many different numbers it has."""
        return 1 + int(np.count_nonzero(self._coarse[1:] != self._coarse[:-1]))

    def has_repeats(self, count: int) -> bool:
        """Whether some number occurs more than `count` times."""
        return bool((self._coarse[count:] == self._coarse[:-count]).any())

    @property
    def is_finite(self) -> bool:
        return self.finite.size == self.array.size

    @property
    def magnitude(self) -> float:
        ordered = self.finite
        return max(-ordered.item(0), ordered.item(-1)) if ordered.size else 0


@dataclass(frozen=True)
class Blank:
    """A new input or constant, whose values are drawn within what its operator requires."""

    shape: Shape
    dtype: DType
    domain: Domain | None = None
    constant_chance: float = 0.55
    is_splat: bool = False


@dataclass
class ProgramDraft:
    """A program being drawn.

    `unseen` holds the results that no operator hands on, which therefore become outputs.
    """

    rng: Rng
    scope: Scope
    depth: int = 0  # of control flow
    room: int = 0  # the most operators that may still be added
    steps: list[Statement] = field(default_factory=list)
    constants: dict[str, Data] = field(default_factory=dict)
    inputs: dict[str, Data] = field(default_factory=dict)
    variables: dict[str, Data] = field(default_factory=dict)
    pool: list[Drawn] = field(default_factory=list)  # what later operators may read
    unseen: list[Drawn] = field(default_factory=list)
    names: int = 0
    is_pattern: bool = False  # its constants are edges, and its results may be dull
    execution: Execution = field(default_factory=lambda: Execution(LEVELS["8k"], Limits()))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Whatever was added inside is taken back if it turns out unfit."""
        before = {k: v.copy() if isinstance(v, (list, dict)) else v for k, v in vars(self).items()}
        try:
            yield
        except UnfitError:
            vars(self).update(before)

    def program(self, outputs: Sequence[Drawn]) -> Program:
        names = tuple(value.name for value in outputs)
        return Program(
            tuple(self.steps),
            names,
            self.constants,
            self.inputs,
            variables=self.variables,
            version=self.scope.version,
        )

    def name(self, stem: str) -> str:
        self.names += 1
        return f"{stem.lower()}{'_' if stem[-1].isdigit() else ''}{self.names}"

    def offers(self, extension: str) -> bool:
        return f"EXT-{extension}" in self.scope.extensions

    def leaf(self, numbers: Any, dtype: DType, *, is_constant: bool = True) -> Drawn:
        is_constant = is_constant or self.depth > 0
        data = Data(from_numbers(numbers, dtype), dtype)
        name = self.name("c" if is_constant else "x")
        (self.constants if is_constant else self.inputs)[name] = data
        return Drawn(name, data.array, dtype, is_constant=is_constant)

    def parameter(self, numbers: Any, dtype: DType) -> Drawn:
        """An operand that must be a constant unless the target has EXT-DYNAMIC."""
        is_input = self.offers("DYNAMIC") and self.rng.chance(0.15)
        return self.leaf(numbers, dtype, is_constant=not is_input)

    def shape(self, sizes: Sequence[int]) -> Drawn:
        return self.leaf(np.array(sizes, np.int64), dtypes.SHAPE)

    def zero_point(self, dtype: DType) -> Drawn:
        if dtype is not dtypes.INT8:
            return self.leaf([0], dtype)
        value = self.rng.pick([0, 0, -128, -128, 127, *[self.rng.between(-128, 127)] * 3])
        return self.parameter([value], dtype)

    def filled(self, blank: Blank, required: Domain | None = None) -> Drawn:
        domain = (
            (blank.domain & required) if blank.domain and required else blank.domain or required
        )
        if domain and domain.is_empty:
            raise UnfitError
        edges = edges_inside(blank.dtype, required) if self.is_pattern else np.empty(0)
        if edges.size and not (required and required.distinct):
            is_constant = blank.constant_chance > 0 and self.rng.chance(0.85)
            drawn = self.rng.sample(
                edges, () if is_constant and self.rng.chance(0.85) else blank.shape
            )
            return self.leaf(np.full(blank.shape, drawn), blank.dtype, is_constant=is_constant)
        if blank.is_splat:
            numbers = np.full(blank.shape, draw_scalar(self.rng, blank.dtype, domain))
        else:
            numbers = draw_numbers(self.rng, blank.shape, blank.dtype, domain)
        return self.leaf(numbers, blank.dtype, is_constant=self.rng.chance(blank.constant_chance))

    def apply(
        self,
        op: str,
        *operands: Drawn | Blank,
        dtype: DType | None = None,
        may_be_dull: bool = False,
        **attributes: Any,
    ) -> Drawn:
        """Add an operator, and return its first result. `dtype` is that result's, if it is new."""
        node = self._node(op, operands, attributes, dtype)
        domains = domains_of(node)
        values = tuple(
            self.filled(operand, domains.get(at)) if isinstance(operand, Blank) else operand
            for at, operand in enumerate(operands)
        )
        record = record_of(node)
        is_sum = record.terms(node) > 0
        if is_sum and node.dtype.is_float and any(v.magnitude > _LARGEST_TERM for v in values):
            raise UnfitError
        arrays = self._run(node, [value.array for value in values])
        names = tuple(tensor.name for tensor in node.outputs)
        step = Statement(op, tuple(v.name for v in values), names, attributes, node.output.dtype)
        accuracy = record.accuracy(node)
        is_exact = accuracy is not None and accuracy.mode == "EXACT"
        results = self.add(step, values, arrays, [t.dtype for t in node.outputs], is_exact)
        moves_data = record.kind is Kind.DATA_LAYOUT
        is_folded = results[0].is_constant and self.room > 0  # a later operator brings variety
        if not (may_be_dull or self.is_pattern) and not is_lively(
            results[0], may_repeat=moves_data, may_be_flat=is_folded
        ):
            raise UnfitError
        for value in (value for value in values if value in self.unseen and not may_be_dull):
            if is_sum or self.is_pattern or not self.rng.chance(_chance_to_show(value, results[0])):
                self.hand_on(value)
        return results[0]

    def add(
        self,
        step: Statement,
        operands: tuple[Drawn, ...],
        arrays: Sequence[Array],
        types: Sequence[DType],
        is_exact: bool,
    ) -> list[Drawn]:
        """Add a step whose results are known."""
        self.room -= 1
        if self.room < 0:
            raise UnfitError
        self.steps.append(step)
        results = [
            Drawn(
                name,
                array,
                dtype,
                step,
                operands,
                is_constant=bool(operands) and all(value.is_constant for value in operands),
                is_exact=is_exact and all(value.is_exact for value in operands),
                is_unsigned=step.attributes.get("output_unsigned", False),
            )
            for name, array, dtype in zip(step.outputs, arrays, types, strict=True)
        ]
        self.pool += reversed(results)
        self.unseen += results
        return results

    def hand_on(self, value: Drawn) -> None:
        """Note that a fault in this value would show in a later one."""
        if value in self.unseen:
            self.unseen.remove(value)

    def _node(
        self,
        op: str,
        operands: Sequence[Drawn | Blank],
        attributes: dict[str, Any],
        dtype: DType | None,
    ) -> Node:
        """Not checked: operands are drawn legal, and the builder checks the finished program."""
        signature = signature_for(op, self.scope.version, len(operands))
        if signature is None or op not in self.scope.forms:
            raise UnfitError
        first = operands[signature.inputs.index(self.scope.forms[op][0].main)]
        forms = [f for f in self.scope.forms_on(op, first.dtype) if dtype in (None, f.result)]
        if not forms or not forms[0].takes_rank(len(first.shape)):
            raise UnfitError
        inputs = tuple(Tensor("", x.shape, x.dtype) for x in operands)
        known = {at: x.array for at, x in enumerate(operands) if isinstance(x, Drawn)}
        written = Operator(op, attributes, (), ())
        unshaped = [Tensor(self.name(op), (), forms[0].result) for _ in signature.outputs]
        node = Node(
            op,
            attributes,
            inputs,
            tuple(unshaped),
            self.scope.version,
            written,
            0,
            "main",
            values=known,
        )
        shapes = record_of(node).shapes(node)
        if math.prod(shapes[0]) > _MOST_ELEMENTS:
            raise UnfitError
        outputs = tuple(Tensor(t.name, s, t.dtype) for t, s in zip(unshaped, shapes, strict=True))
        return replace(node, outputs=outputs)

    def _run(self, node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
        try:
            with np.errstate(all="ignore"):
                return self.execution.run_node(node, arrays)
        except UnpredictableError:
            raise UnfitError from None

    def inner(self, arguments: Sequence[Drawn], room: int) -> ProgramDraft:
        """The draft of a block of control flow. Its `pool` starts with its arguments."""
        block = ProgramDraft(self.rng, self.scope, self.depth + 1, room, names=self.names)
        block.pool = [
            replace(value, name=block.name("a"), step=None, operands=(), is_constant=False)
            for value in arguments
        ]
        return block


def _chance_to_show(operand: Drawn, result: Drawn) -> float:
    """The chance that the operand becomes an output. Below 1, so that some chains stay whole."""
    is_test = result.dtype is dtypes.BOOL and operand.dtype is not dtypes.BOOL
    if 2 * result.variety < operand.variety or is_test:
        return 0.65
    loses_low_bits = result.dtype.is_integer and 4 * result.magnitude < operand.magnitude
    return 0.3 if loses_low_bits else 0.0


def is_lively(value: Drawn, *, may_repeat: bool = False, may_be_flat: bool = False) -> bool:
    """Whether the values still tell of what came before: most are finite, and they vary."""
    size = value.array.size
    if 5 * value.finite.size < 3 * size:
        return False
    if value.dtype is not dtypes.BOOL and value.magnitude < _NEGLIGIBLE:
        return False
    if size == 1 or may_be_flat:
        return True
    if may_repeat or size < 4:
        return value.variety > 1
    return not value.has_repeats(3 * size // 4)
