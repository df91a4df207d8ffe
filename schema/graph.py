"""A graph as its file states it. Nothing here says that it is legal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from . import dtypes
from .dtypes import Array, DType, Shape
from .errors import FormatError
from .floats import round_to, widen
from .layout import Document, Layout
from .packing import packed_size, unpack
from .versions import Version

DYNAMIC = -1


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    ranked: bool = True
    variable: str | None = None  # the name under which its value persists
    data: memoryview = field(default=memoryview(b""), repr=False)
    scale_data: memoryview = field(default=memoryview(b""), repr=False)
    stored_as: DType | None = field(default=None, repr=False)  # where old files differ from dtype

    @property
    def is_static(self) -> bool:
        return self.ranked and DYNAMIC not in self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def accepts(self, shape: Shape) -> bool:
        """Whether `shape` is the declared one, with dynamic dimensions filled in."""
        if shape == self.shape or not self.ranked:
            return True
        return len(shape) == len(self.shape) and all(
            declared in (actual, DYNAMIC)
            for declared, actual in zip(self.shape, shape, strict=True)
        )

    def may_match(self, other: Tensor) -> bool:
        """Whether some shape suits both declarations."""
        if not (self.ranked and other.ranked):
            return True
        pairs = zip(self.shape, other.shape, strict=False)
        return len(self.shape) == len(other.shape) and all(
            a == b or DYNAMIC in (a, b) for a, b in pairs
        )

    def describe(self) -> str:
        return f"{self.dtype} {list(self.shape) if self.ranked else '[*]'}"

    def missing_bytes(self) -> int:
        missing = max(0, packed_size(self.size, self.stored_as or self.dtype) - len(self.data))
        if self.dtype.element:
            missing += max(0, self.size // dtypes.BLOCK_SIZE - len(self.scale_data))
        return missing

    def decode(self) -> Array:
        """The constant's value. Call it only on a validated tensor."""
        if self.dtype.element:
            scales = unpack(self.scale_data, dtypes.FP8UE8M0, dtypes.scale_shape(self.shape))
            return dtypes.join_blocks(unpack(self.data, self.dtype.element, self.shape), scales)
        values = unpack(self.data, self.stored_as or self.dtype, self.shape)
        if self.stored_as and self.dtype.is_float:
            return round_to(widen(values, self.stored_as), self.dtype)
        return values


@dataclass(frozen=True, eq=False)
class Operator:
    op: str
    attributes: Mapping[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attribute_table: str = field(default="NONE", repr=False)
    location: str = field(default="", repr=False)


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    operators: tuple[Operator, ...]
    tensors: tuple[Tensor, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def by_name(self) -> Mapping[str, Tensor]:
        return {tensor.name: tensor for tensor in reversed(self.tensors)}

    def declared(self, names: tuple[str, ...]) -> tuple[Tensor, ...]:
        """The tensors with these names. One that is not declared has no type and no rank."""
        known = self.by_name
        return tuple(known.get(n) or Tensor(n, (), dtypes.UNKNOWN, ranked=False) for n in names)


@dataclass(frozen=True, eq=False)
class Region:
    name: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """What `load` returns. `version`, `inputs` and `outputs` are public."""

    regions: tuple[Region, ...]
    layout: Layout
    document: Document  # kept so that saving loses nothing

    @property
    def version(self) -> str:
        return self.layout.version.label

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.main.declared(self.main.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.main.declared(self.main.outputs)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for region in self.regions for block in region.blocks)

    @cached_property
    def callable_blocks(self) -> Mapping[str, Block]:
        """Control flow names a region since 1.0, and a block before."""
        regions = {r.name: r.blocks[0] for r in reversed(self.regions) if r.blocks}
        return regions | {block.name: block for block in reversed(self.blocks)}

    @property
    def main(self) -> Block:
        return self.callable_blocks.get("main") or self.blocks[0]

    def __repr__(self) -> str:
        return (
            f"<TOSA {self.version} graph of {sum(len(b.operators) for b in self.blocks)} operators>"
        )


def build_graph(document: Document, layout: Layout) -> Graph:
    regions = tuple(
        Region(region.get("name", ""), tuple(_block(b, layout) for b in region.get("blocks", ())))
        for region in document.get("regions", ())
    )
    if not any(region.blocks for region in regions):
        raise FormatError("the graph has no blocks, so there is nothing to run")
    return Graph(regions, layout, document)


def _block(block: Document, layout: Layout) -> Block:
    tensors = [_tensor(tensor, layout.version) for tensor in block.get("tensors", ())]
    tensors += [
        Tensor(s.get("name", ""), (s.get("rank", 0),), dtypes.SHAPE, data=s.get("data", b""))
        for s in block.get("shapes", ())
    ]
    return Block(
        block.get("name", ""),
        tuple(_operator(operator, layout) for operator in block.get("operators", ())),
        tuple(tensors),
        tuple(block.get("inputs", ())),
        tuple(block.get("outputs", ())),
    )


def _operator(operator: Document, layout: Layout) -> Operator:
    table = operator.get("attribute_type", "NONE")
    own_table = layout.attribute_of.get(operator["op"], "NONE")
    stated = operator.get("attribute", {}) if table == own_table else {}
    return Operator(
        operator["op"],
        layout.with_defaults(own_table, stated),
        tuple(operator.get("inputs", ())),
        tuple(operator.get("outputs", ())),
        table,
        operator.get("location", {}).get("text", ""),
    )


def _tensor(tensor: Document, version: Version) -> Tensor:
    name, shape = tensor.get("name", ""), tuple(tensor.get("shape", ()))
    data = tensor.get("data", memoryview(b""))
    dtype = dtypes.DTYPES[tensor.get("type", "UNKNOWN")]
    scaling = tensor.get("scale_type", "UNKNOWN"), tensor.get("block_shape", "UNKNOWN")
    if scaling != ("UNKNOWN", "UNKNOWN"):
        supported = scaling == ("FP8UE8M0", "BLOCK_SHAPE_32")
        dtype = dtypes.BLOCK_SCALED.get(dtype, dtypes.UNKNOWN) if supported else dtypes.UNKNOWN
    stored_as = None
    if dtype is dtypes.BF16 and version < Version.V1_0_PRE:
        stored_as = dtypes.FP32
    elif (
        dtype is dtypes.SHAPE and version == Version.V0_80 and len(data) < 8 * max(shape, default=1)
    ):
        stored_as = dtypes.INT48
    return Tensor(
        name,
        shape,
        dtype,
        not tensor.get("is_unranked", False),
        (tensor.get("variable_name") or name) if tensor.get("variable") else None,
        data,
        tensor.get("scale_data", memoryview(b"")),
        stored_as,
    )
