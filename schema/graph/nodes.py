"""The one internal form of an operator, whatever version its file has, and the order of nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics import dtypes
from ..numerics.dtypes import Array, DType, Shape
from ..spec.signatures import Operand, Row, Signature, parse_rows, signature_for, spread
from ..spec.versions import Version
from .blocks import Operator, Tensor


class NotYetKnownError(Exception):
    """A check needs a shape or value that only the inputs of a run can give."""


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Tensor):
    """An operand that the file holds as an attribute. Its value may not fit its type."""

    value: Array = field(default_factory=lambda: np.zeros(0))

    def decode(self) -> Array:
        return self.value


@dataclass(frozen=True, eq=False)
class Node:
    """An operator with its operands looked up."""

    op: str
    attrs: Mapping[str, Any]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    version: Version
    written: Operator  # messages speak of the operator as the user wrote it
    position: int
    block: str
    values: Mapping[int, Array] = field(default_factory=dict)  # of the parameters known so far

    @property
    def label(self) -> str:
        name = f" {self.written.outputs[0]!r}" if self.written.outputs else ""
        block = "" if self.block == "main" else f" of block {self.block!r}"
        source = f", {location}" if (location := self.location) else ""
        return f"{self.written.op}{name} (operator {self.position}{block}{source})"

    @property
    def location(self) -> str:
        """The line of the MLIR and the layer's name, as far as the file has them."""
        from .locations import readable

        return readable(self.written.location)

    @property
    def dtype(self) -> DType:
        """The type of the first input."""
        return self.inputs[0].dtype

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def shape(self, operand: int = 0) -> Shape:
        tensor = self.inputs[operand]
        if not tensor.is_static:
            raise NotYetKnownError
        return tensor.shape

    def rank(self, operand: int = 0) -> int:
        if not self.inputs[operand].ranked:
            raise NotYetKnownError
        return len(self.inputs[operand].shape)

    def integers(self, operand: int) -> Shape:
        """The value of a parameter operand."""
        if operand not in self.values:
            raise NotYetKnownError
        return tuple(self.values[operand].reshape(-1).tolist())

    @property
    def signature(self) -> Signature | None:
        return signature_for(self.op, self.version, len(self.inputs))

    @cached_property
    def operands(self) -> Sequence[tuple[Operand, Tensor]] | None:
        """Inputs, then outputs, each with its place in the signature. None if a count is wrong."""
        if (signature := self.signature) is None:
            return None
        inputs = spread(signature.inputs, len(self.inputs))
        outputs = spread(signature.outputs, len(self.outputs))
        if inputs is None or outputs is None:
            return None
        return list(zip([*inputs, *outputs], self.inputs + self.outputs, strict=True))

    @property
    def parameters(self) -> Sequence[int]:
        """The inputs that are compile-time constants unless a target has EXT-DYNAMIC."""
        signature = self.signature
        return signature.parameters if signature else ()

    @property
    def data_inputs(self) -> list[Tensor]:
        """The inputs that are not parameters."""
        parameters = self.parameters
        return [tensor for at, tensor in enumerate(self.inputs) if at not in parameters]

    def index_of(self, *names: str) -> int:
        """The place of the input that the signature calls by one of these names."""
        signature = self.signature
        for at, operand in enumerate(signature.inputs if signature else ()):
            if operand.name in names:
                return at
        raise AssertionError(f"{self.op} has no operand {names}")

    def with_values(self, values: Mapping[int, Array]) -> Node:
        """Validation does this to most nodes, and `replace` takes three times as long."""
        head = self.op, self.attrs, self.inputs, self.outputs, self.version
        return Node(*head, self.written, self.position, self.block, values)

    def bound_types(self) -> dict[str, DType]:
        """Each type variable, as the first operand that uses it sets it."""
        bound = {"acc": dtypes.DTYPES.get(self.attrs.get("acc_type", ""), dtypes.UNKNOWN)}
        for operand, tensor in self.operands or ():
            if not isinstance(tensor, Literal):
                bound.setdefault(operand.type, tensor.dtype)
        return bound

    def type_row(self, version: Version | None = None) -> Row | None:
        signature = self.signature
        if signature is None or self.operands is None:
            return None
        bound = self.bound_types()
        key = tuple(bound.get(name, dtypes.UNKNOWN) for name in signature.variables)
        stated = self.version if version is None else version
        return parse_rows(signature.rows, stated, near=key).get(key)


def operand_type(operand: Operand, bound: Mapping[str, DType]) -> DType | None:
    """The type that an operand must have, or None if any will do."""
    variable, _, zero_point = operand.type.partition(".")
    if variable == "any":
        return None
    dtype = dtypes.DTYPES.get(variable) or bound.get(variable, dtypes.UNKNOWN)
    return dtypes.FP32 if zero_point and dtype.element else dtype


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
