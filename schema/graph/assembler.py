"""Putting a graph together, in any layout."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..layouts.layout import Document, Layout
from ..layouts.stamps import stamp_of
from ..numerics import dtypes
from ..numerics.dtypes import Array, DType, Shape
from ..numerics.floats import widen
from ..numerics.packing import pack
from ..spec.versions import Version
from ..written.blocks import Tensor
from .graph import Graph, build_graph


class BlockBuilder:
    def __init__(self, layout: Layout, name: str, reserved: Iterable[str] = ()) -> None:
        self.layout = layout
        self.name = name
        self.names = set(reserved)
        self.operators: list[Document] = []
        self.tensors: dict[str, Document] = {}
        self.shapes: dict[str, Document] = {}

    def fresh(self, hint: str) -> str:
        name, number = hint, 1
        while name in self.names:
            number += 1
            name = f"{hint}_{number}"
        self.names.add(name)
        return name

    def declare(self, tensor: Tensor, value: Array | None = None) -> str:
        self.names.add(tensor.name)
        dtype = tensor.dtype
        entry: Document = {"name": tensor.name}
        if dtype is dtypes.SHAPE and self.layout.version >= Version.V1_0:
            self.shapes[tensor.name] = entry
            entry["rank"] = tensor.size
        else:
            self.tensors[tensor.name] = entry
            entry |= {"shape": tensor.shape, "type": (dtype.element or dtype).name}
        if not tensor.ranked:
            entry["is_unranked"] = True
        if tensor.variable is not None:
            entry |= {"variable": True, "variable_name": tensor.variable}
        if dtype.element:
            entry |= {"scale_type": "FP8UE8M0", "block_shape": "BLOCK_SHAPE_32"}
        if value is not None and dtype.element:
            value, scales = dtypes.split_blocks(value)
            entry["scale_data"] = memoryview(pack(scales, dtypes.FP8UE8M0))
        if value is not None and dtype is dtypes.BF16 and self.layout.version < Version.V1_0_PRE:
            value, dtype = widen(value, dtype), dtypes.FP32
        if value is not None:
            entry["data"] = memoryview(pack(value, dtype.element or dtype))
        return tensor.name

    def temporary(self, hint: str, shape: Shape, dtype: DType) -> str:
        return self.declare(Tensor(self.fresh(hint), shape, dtype))

    def define(self, tensor: Tensor, value: Array) -> str:
        """Declare a tensor, with the operator that makes it a constant."""
        is_shape = tensor.dtype is dtypes.SHAPE and self.layout.version >= Version.V0_90
        self.add("CONST_SHAPE" if is_shape else "CONST", [], [self.declare(tensor, value)])
        return tensor.name

    def constant(self, hint: str, value: Any, dtype: DType) -> str:
        array = np.asarray(value).astype(dtype.numpy)
        return self.define(Tensor(self.fresh(hint), array.shape, dtype), array)

    def add(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Attributes that the operator's table lacks are left out."""
        operator: Document = {"op": op, "inputs": list(inputs), "outputs": list(outputs)}
        if table := self.layout.attribute_of.get(op):
            known = self.layout.tables[table]
            stated = {name: value for name, value in (attributes or {}).items() if name in known}
            operator |= {"attribute_type": table, "attribute": stated}
        self.operators.append(operator)

    def finish(self, inputs: Sequence[str], outputs: Sequence[str]) -> Document:
        block = {
            "name": self.name,
            "operators": self.operators,
            "tensors": list(self.tensors.values()),
            "inputs": list(inputs),
            "outputs": list(outputs),
        }
        has_shapes = self.layout.version >= Version.V1_0
        return block | ({"shapes": list(self.shapes.values())} if has_shapes else {})


def graph_of(blocks: Sequence[Document], layout: Layout) -> Graph:
    """Since 1.0 each block has its own region. Before, they all share one."""
    groups = [[block] for block in blocks] if layout.version >= Version.V1_0 else [list(blocks)]
    regions = [{"name": group[0].get("name", ""), "blocks": group} for group in groups]
    return build_graph({"version": stamp_of(layout.version), "regions": regions}, layout)
