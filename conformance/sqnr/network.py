"""The tensors of a main block that depend on the data, and how they feed each other."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Kind
from ...schema.graph.blocks import Tensor, join_parts, parts_of, split_parts
from ...schema.graph.nodes import Literal, Node
from ...schema.numerics.dtypes import Array, DType, as_unsigned
from ...schema.numerics.floats import round_to
from ..datasets.statistics import ends_of, numbers_of

Values = Mapping[str, Array]  # every tensor of one run


def changeable(runs: Sequence[Values]) -> list[ChainMap[str, Array]]:
    """Copies of the runs, each of which holds its changes in its first map."""
    return [ChainMap({}, dict(run)) for run in runs]


@dataclass(frozen=True, eq=False)
class Held:
    """How a tensor holds its numbers."""

    name: str
    dtype: DType
    unsigned: bool

    @property
    def ends(self) -> tuple[float, float]:
        return ends_of(self.dtype, self.unsigned)

    def numbers(self, array: Array) -> Array:
        return numbers_of(array, self.dtype, self.unsigned)

    def holding(self, numbers: Array) -> Array:
        """The nearest values of its type."""
        if not self.dtype.is_integer:
            return round_to(numbers, self.dtype)
        return np.asarray(np.rint(numbers, dtype=np.float64).clip(*self.ends), self.dtype.numpy)


@dataclass(frozen=True, eq=False)
class Vertex(Held):
    """`node` is None for an input. `operands` leaves out the constants."""

    tensor: Tensor
    place: int  # in running order
    node: Node | None = None
    operands: tuple[Vertex, ...] = ()
    gain: Array | None = None  # of a RESCALE: one, or one for each channel
    zero_points: Sequence[int] = ()  # of its input and its output

    @property
    def op(self) -> str:
        return self.node.op if self.node else "INPUT"

    @property
    def written_op(self) -> str:
        return self.node.written.op if self.node else "INPUT"

    @property
    def kind(self) -> Kind | None:
        return record_of(self.node).kind if self.node else None

    @property
    def location(self) -> str:
        return self.node.location if self.node else ""

    @property
    def is_number(self) -> bool:
        """As against a truth value, a shape or an index, for which noise has no meaning."""
        is_numeric = self.dtype.is_float or self.dtype.is_integer or bool(self.dtype.element)
        return is_numeric and self.op != "ARGMAX" and self.kind is not Kind.SHAPE

    @property
    def is_narrow(self) -> bool:
        return self.dtype.is_integer and self.dtype.bits <= 16

    @property
    def is_product(self) -> bool:
        return self.kind in (Kind.CONVOLUTION, Kind.MATRIX_PRODUCT)

    @property
    def interpolates(self) -> bool:
        return self.op == "TABLE" and [operand.dtype.bits for operand in self.operands] == [16]

    @property
    def restates(self) -> bool:
        """It holds the same numbers as its operand, element for element, in another form."""
        is_view = self.op in ("RESHAPE", "IDENTITY")
        return len(self.operands) == 1 and (is_view or self.kind is Kind.CONVERSION)

    @property
    def only_moves(self) -> bool:
        return self.restates or (self.kind is Kind.DATA_LAYOUT and len(self.operands) == 1)

    def unrounded(self, values: Values, factor: float = 1.0) -> Array:
        """What a RESCALE would make at `factor` times its gain, before it rounds and clips."""
        assert self.gain is not None
        (operand,), (before, after) = self.operands, self.zero_points
        centred = operand.numbers(values[operand.name]) - np.float64(before)
        return np.asarray(centred * (self.gain * factor).squeeze() + after)


def in_order(vertices: Iterable[Vertex]) -> list[Vertex]:
    return sorted(vertices, key=lambda vertex: vertex.place)


@dataclass(frozen=True)
class Network:
    """`vertices` are in running order."""

    engine: Engine
    vertices: Sequence[Vertex]
    inputs: Sequence[Vertex]
    outputs: Sequence[Vertex]

    @cached_property
    def by_name(self) -> Mapping[str, Vertex]:
        return {vertex.name: vertex for vertex in self.vertices}

    @cached_property
    def readers(self) -> Mapping[Vertex, Sequence[Vertex]]:
        readers = defaultdict(list)
        for vertex in self.vertices:
            for operand in dict.fromkeys(vertex.operands):
                readers[operand].append(vertex)
        return readers

    def behind(self, end: Vertex, stops: Container[Vertex] = ()) -> list[Vertex]:
        """`end`, and what it follows from, back to the `stops` and with them."""
        found, pending = {end}, list(end.operands)
        while pending:
            if (vertex := pending.pop()) not in found:
                found.add(vertex)
                pending += () if vertex in stops else vertex.operands
        return in_order(found)

    def update(
        self, vertex: Vertex, runs: Sequence[ChainMap[str, Array]], factor: float | None = None
    ) -> None:
        """Compute it again if an operand has changed, or with its gain times a `factor`."""
        is_stale = any(operand.name in runs[0].maps[0] for operand in vertex.operands)
        for run in runs:
            if factor:
                run[vertex.name] = vertex.holding(vertex.unrounded(run, factor))
            elif is_stale and vertex.kind is Kind.VARIABLE:
                run[vertex.name] = run[vertex.operands[0].name]
            elif is_stale:
                made = split_parts(vertex.tensor, self._made(vertex.tensor, run))
                run.update({part.name: array for part, array in made})

    def _made(self, tensor: Tensor, values: Values) -> Array:
        node = self.engine.validation.main.producers[tensor.name]
        operands = [self._value(operand, values) for operand in node.inputs]
        return self.engine.evaluate(node, operands)[node.outputs.index(tensor)]

    def _value(self, tensor: Tensor, values: Values) -> Array:
        main = self.engine.validation.main
        known = tensor.value if isinstance(tensor, Literal) else main.constant(tensor)
        if known is not None:
            return known
        if tensor.name in self.by_name:
            return join_parts(tensor, [values[part.name] for part in parts_of(tensor)])
        return self._made(tensor, values)

    @cached_property
    def channel_gains(self) -> Mapping[Vertex, Array]:
        """The sums whose channels have scales of their own, which a later RESCALE evens out."""
        gains: dict[Vertex, Array] = {}
        for vertex in reversed(self.vertices):
            gain = vertex.gain if vertex.gain is not None else gains.get(vertex)
            if gain is not None and gain.size > 1 and not vertex.is_product:
                for operand in vertex.operands:
                    if operand.tensor.shape[-1:] == gain.shape and not operand.is_narrow:
                        gains[operand] = gain
        return gains


def network_of(engine: Engine, outputs: Sequence[str]) -> Network:
    main = engine.validation.main
    found: dict[Tensor, Vertex] = {}

    def add(t: Tensor, *source: Any) -> None:
        found[t] = Vertex(t.name, t.dtype, t.name in engine.unsigned, t, len(found), *source)

    for tensor in main.inputs:
        add(tensor)
    written: dict[str, tuple[Vertex, ...]] = {}  # a variable follows from what it was last given
    for node in main.nodes:
        operands = tuple(found[tensor] for tensor in node.inputs if tensor in found)
        if record_of(node).kind is Kind.VARIABLE:
            if node.inputs:
                written[node.attrs["variable"].variable] = operands
            operands = written.get(node.attrs["variable"].variable, ())
        if operands or record_of(node).has_effects:
            for tensor in node.outputs:
                add(tensor, node, operands, *_scaling(node))
    ends = [found[main.tensors[name]] for name in outputs if main.tensors[name] in found]
    return Network(engine, list(found.values()), [found[t] for t in main.inputs], ends)


def _scaling(node: Node) -> tuple[Array | None, list[int]]:
    roles = ("multiplier", "shift", "input_zp", "output_zp")
    if node.op != "RESCALE" or not all(node.index_of(role) in node.values for role in roles):
        return None, []
    multiplier, shift, *points = (node.values[node.index_of(role)].reshape(-1) for role in roles)
    unsigned = node.attrs.get("input_unsigned"), node.attrs.get("output_unsigned")
    zeros = [int((as_unsigned(x) if u else x)[0]) for x, u in zip(points, unsigned, strict=True)]
    return multiplier * np.exp2(-shift.astype(np.float64)), zeros
