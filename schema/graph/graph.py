"""A whole graph, built from the document of either reader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from ..errors import FormatError
from ..layouts.layout import NO_BYTES, Document, Layout, blocks_in
from ..numerics import dtypes
from ..spec.versions import Version
from ..written.blocks import Block, Filling, Operator, Tensor

if TYPE_CHECKING:
    from .views import OperatorView, TensorView


@dataclass(frozen=True, eq=False)
class Region:
    """Named blocks, of which control flow calls the first."""

    name: str
    blocks: tuple[Block, ...]


class Departure(NamedTuple):
    """Something outside the specification that leaves no trace in the graph, once it is read."""

    rule: str
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A loaded or built graph.

    `version`, `inputs`, `outputs`, `operators` and `tensors` are public.
    """

    regions: tuple[Region, ...]
    layout: Layout
    document: Document  # kept so that saving loses nothing
    departures: tuple[Departure, ...] = ()
    function: str | None = None  # of the MLIR that it was read from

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
    def operators(self) -> tuple[OperatorView, ...]:
        """Those of the main block, in running order."""
        from .views import operator_views

        return operator_views(self.main, self.stated_operators(self.main), self.layout.version)

    @property
    def tensors(self) -> Mapping[str, TensorView]:
        """Those of the main block, by name."""
        return MappingProxyType(self._tensors)

    @cached_property
    def _tensors(self) -> dict[str, TensorView]:
        from .views import tensor_views

        return tensor_views(self.main)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for region in self.regions for block in region.blocks)

    @cached_property
    def callable_blocks(self) -> Mapping[str, Block]:
        """Control flow names a region since 1.0, and a block before."""
        regions = {r.name: r.blocks[0] for r in reversed(self.regions) if r.blocks}
        return regions | {block.name: block for block in reversed(self.blocks)}

    @cached_property
    def written(self) -> Mapping[Block, Document]:
        """Each block as the file has it, before it was isolated from its caller."""
        return dict(zip(self.blocks, blocks_in(self.document), strict=True))

    def stated_operators(self, block: Block) -> tuple[Operator, ...]:
        """Without the constants that isolating the block repeated in it."""
        return block.operators[: len(self.written[block].get("operators", ()))]

    @cached_property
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
    graph = Graph(regions, layout, document)
    if layout.version >= Version.V1_0 and not layout.is_dialect:
        return graph
    from ..written.scopes import isolate

    try:
        changed = isolate(graph.main, graph.callable_blocks)
    except RecursionError:
        return graph  # validation refuses such nesting
    regions = tuple(Region(r.name, tuple(changed.get(b, b) for b in r.blocks)) for r in regions)
    return Graph(regions, layout, document)


def _block(block: Document, layout: Layout) -> Block:
    tensors = [_tensor(tensor, layout.version) for tensor in block.get("tensors", ())]
    tensors += [
        _tensor(shape | {"shape": (shape.get("rank", 0),), "type": "SHAPE"}, layout.version)
        for shape in block.get("shapes", ())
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
    data = tensor.get("data", NO_BYTES)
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
        tensor.get("scale_data", NO_BYTES),
        stored_as,
        tensor.get("filling", Filling.WHOLE),
    )
