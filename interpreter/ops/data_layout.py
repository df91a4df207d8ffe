"""Data layout operators and data nodes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ...schema.graph.blocks import DYNAMIC, TO_THE_END
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import exact
from ..arithmetic.windows import PAD_NOT_NEGATIVE, check_lengths
from ..op import Call, Kind, Op, declared_shapes
from ..rules import Faults, error_if
from .common import (
    AXIS_RANGE,
    SHAPES_AGREE,
    WHOLE_BLOCKS,
    check_axis,
    check_optional_scales,
    check_whole_blocks,
)

_MANY, _FEW_CHANNELS = 1 << 12, 4

EMPTY_LIST = error_if("empty_list", "A concatenation has inputs, and no shape among them is empty")
RESHAPE_SIZE = error_if("reshape_size", "A new shape holds as many elements as the input")
SLICE_RANGE = error_if("slice_range", "A slice is not empty and lies inside the input")
PERMUTATION = error_if("permutation", "perms names every axis once")


def _concatenated(node: Node) -> list[Shape]:
    """Old versions join rank 0 tensors as if they had one element."""
    return [node.shape(operand) or (1,) for operand in range(len(node.inputs))]


def _check_concat(node: Node) -> Faults:
    if not node.inputs:
        yield EMPTY_LIST("there is nothing to concatenate")
        return
    axis, rank = node.attrs["axis"], max(1, node.rank())
    if not 0 <= axis < rank:
        yield AXIS_RANGE(f"axis {axis} is not an axis of a rank {rank} input")
        return
    shapes = _concatenated(node)
    ranks = {node.rank(operand) for operand in range(len(shapes))}
    if len(ranks) > 1 or len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        listed = ", ".join(str(list(tensor.shape)) for tensor in node.inputs[:8])
        yield SHAPES_AGREE(f"the inputs may differ along axis {axis} only, but are {listed}")


def _concat_shapes(node: Node) -> list[Shape]:
    shapes, axis = _concatenated(node), node.attrs["axis"]
    return [(*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])]


def _concat(call: Call, *arrays: Array) -> Array:
    return np.concatenate([np.atleast_1d(array) for array in arrays], call.attrs["axis"])


def _check_pad(node: Node) -> Faults:
    padding = node.integers(1)
    yield from check_lengths(padding=(padding, 2 * node.rank()))
    if min(padding, default=0) < 0:
        yield PAD_NOT_NEGATIVE(f"padding {list(padding)} is below 0")


def _pad_shapes(node: Node) -> list[Shape]:
    padding = node.integers(1)
    return [tuple(map(sum, zip(padding[::2], node.shape(), padding[1::2], strict=True)))]


def _pad(call: Call, x: Array, padding: Array, fill: Array) -> Array:
    result = np.full(call.node.output.shape, fill[0], x.dtype)
    result[tuple(map(slice, padding[::2], padding[::2] + x.shape))] = x
    return result


def _stated_shape(node: Node) -> Shape:
    return node.integers(node.index_of("shape", "new_value_shape"))


def _new_shape(node: Node) -> Shape:
    """The stated shape, with one -1 filled in where the sizes allow."""
    stated = _stated_shape(node)
    if stated.count(DYNAMIC) != 1 or (known := -math.prod(stated)) <= 0:
        return stated
    return tuple(math.prod(node.shape()) // known if size == DYNAMIC else size for size in stated)


def _check_reshape(node: Node) -> Faults:
    shape, count = _new_shape(node), math.prod(node.shape())
    if min(shape, default=1) < 1 or math.prod(shape) != count:
        stated = list(_stated_shape(node))
        yield RESHAPE_SIZE(f"{stated} cannot hold the {count} elements of {list(node.shape())}")
    elif len(node.outputs) == 2:
        yield from check_whole_blocks(node.output.name, shape)


def _reshape_shapes(node: Node) -> list[Shape]:
    shape = _new_shape(node)
    return [shape, dtypes.scale_shape(shape)] if len(node.outputs) == 2 else [shape]


def _reshape(call: Call, *arrays: Array) -> tuple[Array, ...]:
    return tuple(x.reshape(out.shape) for x, out in zip(arrays, call.node.outputs, strict=False))


def check_slice(shape: Shape, start: Shape, size: Shape) -> Faults:
    if any(
        first < 0 or count <= 0 or first + count > extent
        for first, count, extent in zip(start, size, shape, strict=False)
    ):
        yield SLICE_RANGE(f"start {list(start)} and size {list(size)} do not fit {list(shape)}")


def _slice_size(node: Node) -> Shape:
    """The stated size, with -1 filled in on the axes where it means "to the end"."""
    start, size = node.integers(1), list(node.integers(2))
    open_axes = node.attrs.get(TO_THE_END, ())
    for axis, (first, extent) in enumerate(zip(start[: len(size)], node.shape(), strict=False)):
        if size[axis] == DYNAMIC and axis in open_axes:
            size[axis] = extent - first
    return tuple(size)


def _check_slice(node: Node) -> Faults:
    start, size = node.integers(1), node.integers(2)
    yield from check_lengths(start=(start, node.rank()), size=(size, node.rank()))
    yield from check_slice(node.shape(), start, _slice_size(node))
    if node.dtype.element and start and start[-1] % dtypes.BLOCK_SIZE:
        yield WHOLE_BLOCKS(f"start {list(start)} lies inside a block")


def slice_of(call: Call, x: Array, start: Array, size: Array) -> Array:
    pairs = zip(start.tolist(), call.node.output.shape, strict=True)
    return np.asarray(x[tuple(slice(first, first + count) for first, count in pairs)])


def _check_tile(node: Node) -> Faults:
    return check_lengths(multiples=(node.integers(1), node.rank()))


def _tile_shapes(node: Node) -> list[Shape]:
    return [tuple(a * b for a, b in zip(node.shape(), node.integers(1), strict=True))]


def _check_transpose(node: Node) -> Faults:
    perms, rank = list(node.attrs["perms"]), node.rank()
    if sorted(perms) != list(range(rank)):
        yield PERMUTATION(f"perms {perms} is not a permutation of {rank} axes")
    elif node.dtype.element and perms[-1] != rank - 1:
        yield WHOLE_BLOCKS(f"perms {perms} moves the axis that holds the blocks")


def _transpose_shapes(node: Node) -> list[Shape]:
    return [tuple(node.shape()[axis] for axis in node.attrs["perms"])]


def _transpose(call: Call, x: Array) -> Array:
    view = x.transpose(call.attrs["perms"])
    if view.size < _MANY or view.shape[-1] > _FEW_CHANNELS:
        return view.copy()
    result = np.empty(view.shape, view.dtype)
    for channel in range(view.shape[-1]):  # so that NumPy's inner loop is a long one
        result[..., channel] = view[..., channel]
    return result


_CONST = Op(
    lambda call: call.node.output.decode(),
    shapes=declared_shapes,
    kind=Kind.CONSTANT,
    accuracy=exact,
)
_moving = partial(Op, kind=Kind.DATA_LAYOUT, accuracy=exact)

OPS = {
    "CONCAT": _moving(_concat, (_check_concat,), _concat_shapes),
    "PAD": _moving(_pad, (_check_pad,), _pad_shapes),
    "RESHAPE": _moving(_reshape, (_check_reshape,), _reshape_shapes),
    "RESHAPE_BLOCK_SCALED": _moving(
        _reshape, (check_optional_scales, _check_reshape), _reshape_shapes
    ),
    "REVERSE": _moving(lambda call, x: np.flip(x, call.attrs["axis"]), (check_axis,)),
    "SLICE": _moving(slice_of, (_check_slice,), lambda node: [_slice_size(node)]),
    "TILE": _moving(lambda call, x, multiples: np.tile(x, multiples), (_check_tile,), _tile_shapes),
    "TRANSPOSE": _moving(_transpose, (_check_transpose,), _transpose_shapes),
    "CONST": _CONST,
    "CONST_SHAPE": _CONST,
    "IDENTITY": _moving(lambda call, x: x),
}
