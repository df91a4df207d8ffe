"""Putting a graph together from tensors and operators, in any layout. It checks no rule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..numerics import dtypes
from ..numerics.dtypes import Array, DType, Shape
from ..numerics.floats import widen
from ..numerics.packing import pack
from ..spec.layout import Document, Layout, stamp_of
from ..spec.versions import Version
from .blocks import Block, Filling, Operator, Tensor
from .graph import Graph, build_graph
from .lower import lower


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_numbers: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self.taken:
            number = self._last_numbers[hint] = self._last_numbers.get(hint, 1) + 1
            name = f"{hint}_{number}"
        self.taken.add(name)
        return name


class BlockBuilder:
    """Collects the tensors and operators of one block."""

    def __init__(self, layout: Layout, name: str, reserved: Iterable[str] = ()) -> None:
        self.layout = layout
        self.name = name
        self.names = Names(reserved)
        self.operators: list[Operator] = []
        self.tensors: dict[str, Tensor] = {}

    def declare(self, tensor: Tensor, value: Array | None = None) -> str:
        """Whatever data the tensor came with is left behind."""
        bare = Tensor(tensor.name, tensor.shape, tensor.dtype, tensor.ranked, tensor.variable)
        self.names.taken.add(tensor.name)
        self.tensors[tensor.name] = bare if value is None else self._holding(bare, value)
        return tensor.name

    def _holding(self, tensor: Tensor, value: Array) -> Tensor:
        dtype = tensor.dtype
        if dtype.element:
            value, scales = dtypes.split_blocks(value)
            tensor = replace(tensor, scale_data=memoryview(pack(scales, dtypes.FP8UE8M0)))
        elif dtype is dtypes.BF16 and self.layout.version < Version.V1_0_PRE:
            value, dtype = widen(value, dtype), dtypes.FP32
            tensor = replace(tensor, stored_as=dtype)
        return replace(tensor, data=memoryview(pack(value, dtype.element or dtype)))

    def temporary(self, hint: str, shape: Shape, dtype: DType) -> str:
        return self.declare(Tensor(self.names.fresh(hint), shape, dtype))

    def define(self, tensor: Tensor, value: Array) -> str:
        """Declare a tensor, with the operator that makes it a constant."""
        is_shape = tensor.dtype is dtypes.SHAPE and self.layout.version >= Version.V0_90
        op = "CONST_SHAPE" if is_shape else "CONST"
        table = self.layout.attribute_of.get(op, "NONE")
        self.operators.append(Operator(op, {}, (), (self.declare(tensor, value),), table))
        return tensor.name

    def constant(self, hint: str, value: Any, dtype: DType) -> str:
        array = np.asarray(value).astype(dtype.numpy)
        return self.define(Tensor(self.names.fresh(hint), array.shape, dtype), array)

    def add(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attrs: Mapping[str, Any] | None = None,
        location: str = "",
    ) -> None:
        """An operator of 1.0 or later, with its attributes in the internal form."""
        dtype = self.tensors[inputs[0]].dtype if inputs else dtypes.UNKNOWN
        self.operators.append(lower(op, attrs or {}, inputs, outputs, dtype, location))

    def finish(self, inputs: Sequence[str], outputs: Sequence[str]) -> Block:
        tensors = tuple(self.tensors.values())
        return Block(self.name, tuple(self.operators), tensors, tuple(inputs), tuple(outputs))


def graph_of(blocks: Sequence[Block], layout: Layout) -> Graph:
    """Since 1.0 each block has its own region. Before, they all share one."""
    written = [_block_document(block, layout) for block in blocks]
    groups = [[block] for block in written] if layout.version >= Version.V1_0 else [written]
    regions = [{"name": group[0]["name"], "blocks": group} for group in groups]
    return build_graph({"version": stamp_of(layout.version), "regions": regions}, layout)


def with_constants(graph: Graph, values: Mapping[str, Array]) -> Graph:
    """The graph with these lazy constants holding their data, and so not among its inputs."""
    main, holder = graph.written[graph.main], BlockBuilder(graph.layout, "")
    for tensor in graph.main.declared(tuple(values)):
        holder.declare(tensor, values[tensor.name])
    filled = main | {
        "inputs": [name for name in main["inputs"] if name not in values],
        "tensors": [
            _tensor_document(holder.tensors[t["name"]]) if t.get("name") in values else t
            for t in main.get("tensors", ())
        ],
    }
    return _with_main(graph, filled)


def with_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph with these tensors of its main block as outputs, after its own."""
    main = graph.written[graph.main]
    return _with_main(graph, main | {"outputs": [*main.get("outputs", ()), *names]})


def _with_main(graph: Graph, block: Document) -> Graph:
    main = graph.written[graph.main]
    regions = [
        region | {"blocks": [block if b is main else b for b in region.get("blocks", ())]}
        for region in graph.document["regions"]
    ]
    return build_graph(graph.document | {"regions": regions}, graph.layout)


def _block_document(block: Block, layout: Layout) -> Document:
    document: Document = {
        "name": block.name,
        "operators": [_operator_document(operator, layout) for operator in block.operators],
        "tensors": [],
        "inputs": list(block.inputs),
        "outputs": list(block.outputs),
    }
    if layout.version >= Version.V1_0:
        document["shapes"] = []
    for tensor in block.tensors:
        if tensor.dtype is dtypes.SHAPE and layout.version >= Version.V1_0:
            shape = {"name": tensor.name, "rank": tensor.size, "data": tensor.data}
            document["shapes"].append(shape | _filling(tensor))
        else:
            document["tensors"].append(_tensor_document(tensor))
    return document


def _operator_document(operator: Operator, layout: Layout) -> Document:
    document: Document = {
        "op": operator.op,
        "inputs": list(operator.inputs),
        "outputs": list(operator.outputs),
    }
    if operator.attribute_table != "NONE":
        document["attribute_type"] = operator.attribute_table
        document["attribute"] = dict(operator.attributes)
    if operator.location and (layout.is_dialect or "location" in layout.tables["TosaOperator"]):
        document["location"] = {"text": operator.location}
    return document


def _tensor_document(tensor: Tensor) -> Document:
    dtype = tensor.dtype.element or tensor.dtype
    document: Document = {"name": tensor.name, "shape": tensor.shape, "type": dtype.name}
    if not tensor.ranked:
        document["is_unranked"] = True
    if tensor.variable is not None:
        document |= {"variable": True, "variable_name": tensor.variable}
    if tensor.dtype.element:
        document |= {"scale_type": "FP8UE8M0", "block_shape": "BLOCK_SHAPE_32"}
    if len(tensor.scale_data):
        document["scale_data"] = tensor.scale_data
    if len(tensor.data):
        document["data"] = tensor.data
    return document | _filling(tensor)


def _filling(tensor: Tensor) -> Document:
    """Only a graph that was read from MLIR has this field, which no file stores."""
    return {} if tensor.filling is Filling.WHOLE else {"filling": tensor.filling}
