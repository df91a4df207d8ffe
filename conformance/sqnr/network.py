"""The tensors of a main block that depend on the data, and how they feed each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Kind
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, DType


@dataclass(frozen=True, eq=False)
class Vertex:
    """`node` is None for an input. `operands` leaves out the constants."""

    tensor: Tensor
    node: Node | None
    operands: tuple[Vertex, ...]
    unsigned: bool
    gain: Array | None = None  # what a RESCALE multiplies by, for each channel or for all

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def op(self) -> str:
        return self.node.op if self.node else "INPUT"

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
    def restates(self) -> bool:
        """It holds the same numbers as its operand, element for element, in another form."""
        is_view = self.op in ("RESHAPE", "IDENTITY")
        return len(self.operands) == 1 and (is_view or self.kind is Kind.CONVERSION)

    @property
    def only_moves(self) -> bool:
        return self.restates or (self.kind is Kind.DATA_LAYOUT and len(self.operands) == 1)


@dataclass(frozen=True)
class Network:
    """`vertices` are in running order."""

    vertices: Sequence[Vertex]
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

    @cached_property
    def _places(self) -> Mapping[Vertex, int]:
        return {vertex: place for place, vertex in enumerate(self.vertices)}

    def in_order(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return sorted(vertices, key=self._places.__getitem__)

    @property
    def inputs(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.node is None]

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
    found = {t: Vertex(t, None, (), t.name in engine.unsigned) for t in main.inputs}
    for node in main.nodes:
        operands = tuple(found[tensor] for tensor in node.inputs if tensor in found)
        if operands or record_of(node).has_effects:
            gain = _gain(node) if node.op == "RESCALE" else None
            for tensor in node.outputs:
                found[tensor] = Vertex(tensor, node, operands, tensor.name in engine.unsigned, gain)
    ends = [found[main.tensors[name]] for name in outputs if main.tensors[name] in found]
    return Network(list(found.values()), ends)


def _gain(node: Node) -> Array | None:
    multiplier, shift = (node.values.get(node.index_of(name)) for name in ("multiplier", "shift"))
    if multiplier is None or shift is None:
        return None
    return np.asarray(multiplier * np.exp2(-shift.astype(np.float64))).reshape(-1)
