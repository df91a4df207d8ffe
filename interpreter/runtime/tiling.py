"""Running a large node a tile at a time, so that its wide temporaries stay small."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to
from ..arithmetic.tiles import Box, boxes
from ..op import Call, Kind
from ..ops import OPS

TILE = 1 << 16  # elements
_FEW = 4  # tiles, which cost more to join than they save


def is_tiled(node: Node) -> bool:
    if len(node.outputs) != 1 or node.outputs[0].size <= _FEW * TILE:
        return False
    record = OPS[node.op]
    if record.kind in (Kind.ELEMENTWISE, Kind.CONVERSION):
        return not (node.dtype.element or node.output.dtype.element)
    return record.tile is not None


def in_tiles(
    call: Call, arrays: Sequence[Array], convert: Callable[[Array], Array], *, bounds: bool
) -> Array:
    """The converted result. The indices in a violation would be a tile's, so `call` must raise."""
    node, record = call.node, OPS[call.node.op]
    shape, parameters = node.output.shape, node.parameters
    most = max(TILE, shape[-1]) if node.attrs.get("per_channel") else TILE

    def compute(box: Box) -> Array:
        if record.tile:
            return convert(record.tile(call, box, *arrays, bounds=bounds))
        operands = [x if at in parameters else _read(x, box) for at, x in enumerate(arrays)]
        return convert(record.run(call, operands, bounds=bounds)[0])

    return _joined(compute, shape, most)


def rounded(values: Array, dtype: DType) -> Array:
    """Rounding to a narrow float takes several times the memory of the values."""
    if values.size <= _FEW * TILE:
        return round_to(values, dtype)
    return _joined(lambda box: round_to(values[box], dtype), values.shape, TILE)


def _joined(compute: Callable[[Box], Array], shape: Shape, most: int) -> Array:
    result = None
    for box in boxes(shape, most):
        tile = compute(box)
        if result is None:
            result = np.empty(shape, tile.dtype)
        result[box] = tile
    assert result is not None
    return result


def _read(operand: Array, box: Box) -> Array:
    """What an elementwise operator reads of an operand, which may be broadcast."""
    pairs = zip(operand.shape, box[len(box) - operand.ndim :], strict=True)
    return np.asarray(operand[tuple(slice(None) if size == 1 else part for size, part in pairs)])
