"""What `graph.operators` and `graph.tensors` hold: the same for every format and version."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import FormatError
from ..numerics.dtypes import Array, DType, Shape
from ..spec.versions import Version
from .blocks import CONSTANT_OPS, Block, Operator, Tensor
from .lower import current_attributes
from .nodes import Literal, Node, in_running_order
from .upgrade import upgrade_block


@dataclass(frozen=True)
class OperatorView:
    """One operator of a graph.

    `inputs` and `outputs` are tensor names, and `attributes` have the names of TOSA 1.0.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    location: str | None


@dataclass(frozen=True)
class TensorView:
    """One tensor of a graph.

    `shape` is as declared: -1 is a dynamic size, and None an unknown rank.
    """

    name: str
    shape: Shape | None
    dtype: DType
    _constant: Tensor | None = field(repr=False)

    @cached_property
    def value(self) -> Array | None:
        """The read-only array of a constant, and None for any other tensor."""
        tensor = self._constant
        if tensor is None:
            return None
        if not tensor.ranked or min(tensor.shape, default=0) < 0 or tensor.missing_bytes():
            raise FormatError(f"the data of constant {self.name!r} is no {tensor.describe()}")
        value = tensor.decode()
        value.flags.writeable = False
        return value


def operator_views(
    block: Block, stated: Sequence[Operator], version: Version
) -> tuple[OperatorView, ...]:
    """The `stated` operators of the block, without the steps that upgrading adds."""
    nodes, _ = in_running_order(upgrade_block(block, version))
    wanted = set(stated)
    return tuple(view_of(n) for n in nodes if n.written in wanted and n.op == n.written.op)


def view_of(node: Node) -> OperatorView:
    attributes = {
        name: bytes(value) if isinstance(value, memoryview) else value
        for name, value in current_attributes(node.op, node.attrs).items()
    }
    # What an old file holds as an attribute, under the name of the operand that it has become.
    for operand, tensor in node.operands or ():
        if isinstance(tensor, Literal):
            values = tuple(tensor.value.astype(float if tensor.dtype.is_float else int).tolist())
            is_scalar = len(values) == 1 and (operand.shape == (1,) or operand.min_rank == 0)
            attributes[operand.name] = values[0] if is_scalar else values
    written = node.written
    return OperatorView(
        written.op, written.inputs, written.outputs, attributes, node.location or None
    )


def tensor_views(block: Block) -> dict[str, TensorView]:
    constants = {name for o in block.operators if o.op in CONSTANT_OPS for name in o.outputs}
    constants -= set(block.inputs)
    views = {}
    for tensor in reversed(block.by_name.values()):
        shape = tensor.shape if tensor.ranked else None
        constant = tensor if tensor.name in constants else None
        views[tensor.name] = TensorView(tensor.name, shape, tensor.dtype, constant)
    return views


def as_json(value: Any) -> Any:
    """A value as strict JSON can hold it: bytes as numbers, and an infinity or NaN as text."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, bytes, memoryview)):
        return [as_json(item) for item in value]
    if isinstance(value, Tensor):
        return value.name
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
