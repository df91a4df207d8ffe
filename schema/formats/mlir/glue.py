"""Operations of other dialects that have one meaning in TOSA, as the operators for that."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...graph.blocks import DYNAMIC, Tensor
from ...numerics.dtypes import INT64, SHAPE, Shape
from .blocks import BlockDraft
from .translation import Translation


def _as_it_is(step: Translation, block: BlockDraft) -> None:
    """The operator takes the operation's operands and attributes."""


def _source(step: Translation) -> Tensor:
    if not step.inputs or len(step.outputs) != 1:
        raise step.error("needs an operand and one result")
    return step.inputs[0]


def _tensor_cast(step: Translation, block: BlockDraft) -> None:
    source = _source(step)
    block.shared.cast_from[step.outputs[0]] = source


def _conversion_cast(step: Translation, block: BlockDraft) -> None:
    if [t.describe() for t in step.inputs] != [t.describe() for t in step.outputs[:1]]:
        source, result = (
            ", ".join(t.describe() for t in side) for side in (step.inputs, step.outputs)
        )
        raise step.unsupported(f"from {source} to {result} has no meaning in TOSA")


def _torch_cast(step: Translation, block: BlockDraft) -> None:
    """Some releases hold PyTorch's uint8 in a signless tensor."""
    source, result = _source(step).dtype, step.outputs[0].dtype
    if (
        source is not result
        and source.is_integer
        and result.is_integer
        and source.bits == result.bits
    ):
        step.op = "CAST"


def _concat(step: Translation, block: BlockDraft) -> None:
    step.stated = {"axis": step.take("dim")}


def _reshape(step: Translation, block: BlockDraft) -> None:
    source, result = _source(step), step.outputs[0]
    groups = step.take("reassociation")
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise step.error("needs lists of axes, such as [[0, 1], [2]]")
    axes = [[step.integer("reassociation", n) for n in g] for g in groups if isinstance(g, list)]
    is_collapse = step.operation.name == "tensor.collapse_shape"
    few, many = (result.shape, source.shape) if is_collapse else (source.shape, result.shape)
    is_whole = [axis for group in axes for axis in group] == list(range(len(many))) or not few
    parts = [[many[axis] for axis in group] for group in axes] if is_whole and few else []
    sizes = tuple(DYNAMIC if DYNAMIC in part else math.prod(part) for part in parts)
    if sizes != few or not (source.ranked and result.ranked):
        raise step.error(f"cannot turn {source.describe()} into {result.describe()} by {axes}")
    if result.shape.count(DYNAMIC) > 1:
        raise step.unsupported("takes a RESHAPE with more than one dynamic size")
    _end_with_reshape(step, block, source, result.shape)


def _end_with_reshape(step: Translation, block: BlockDraft, source: Tensor, shape: Shape) -> None:
    sizes = block.constant(step, "shape", np.array(shape, np.int64), SHAPE)
    step.op, step.inputs, step.stated = "RESHAPE", [source, sizes], {}


def _extract_slice(step: Translation, block: BlockDraft) -> None:
    """A SLICE of all that it spans, thinned along each strided axis, without the axes it drops."""
    source, result = _source(step), step.outputs[0]
    operands = iter(step.inputs[1:])

    def numbers(role: str) -> Shape:
        found = []
        for stated in step.integers(f"static_{role}", INT64):
            number = (
                block.shared.host.get(next(operands, source)) if stated == INT64.low else stated
            )
            if not isinstance(number, int):
                raise step.unsupported(f"computes its {role} at run time, and TOSA needs constants")
            if not (0 if role == "offsets" else 1) <= number < 1 << 31:
                raise step.unsupported(f"has {number} among its {role}, which a SLICE cannot")
            found.append(number)
        if len(found) != len(source.shape) or not found:
            raise step.error(f"has {len(found)} {role} for {source.describe()}")
        return tuple(found)

    offsets, sizes, strides = map(numbers, ("offsets", "sizes", "strides"))
    shape = _without_dropped_axes(sizes, result.shape)
    if shape is None or not result.ranked:
        raise step.error(f"takes the sizes {list(sizes)}, but gives {result.describe()}")
    spans = tuple((size - 1) * stride + 1 for size, stride in zip(sizes, strides, strict=True))
    taken = block.slice(step, source, offsets, spans)
    for axis, stride in enumerate(strides):
        if spans[axis] > sizes[axis]:
            taken = _thinned(step, block, taken, axis, stride)
    _end_with_reshape(step, block, taken, shape)


def _without_dropped_axes(sizes: Shape, declared: Shape) -> Shape | None:
    """The sizes that stay, if leaving out some that are 1 gives the declared shape."""
    kept: list[int] = []
    for at, size in enumerate(sizes):
        wanted = declared[len(kept)] if len(kept) < len(declared) else None
        can_drop = size == 1 and len(sizes) - at > len(declared) - len(kept)
        if wanted == size or (wanted == DYNAMIC and not can_drop):
            kept.append(size)
        elif not can_drop:
            return None
    return tuple(kept) if len(kept) == len(declared) else None


def _thinned(step: Translation, block: BlockDraft, x: Tensor, axis: int, stride: int) -> Tensor:
    """The first of every `stride` elements along an axis that ends on such a first one."""
    before, count, after = x.shape[:axis], x.shape[axis] // stride, x.shape[axis + 1 :]
    origin = (0,) * len(x.shape)
    runs = block.slice(step, x, origin, (*before, count * stride, *after))
    runs = block.reshape(step, runs, (*before, count, stride, *after))
    firsts = block.slice(step, runs, (0, *origin), (*before, count, 1, *after))
    firsts = block.reshape(step, firsts, (*before, count, *after))
    end = (*origin[:axis], count * stride, *origin[axis + 1 :])
    last = block.slice(step, x, end, (*before, 1, *after))
    joined = Tensor("concat", (*before, count + 1, *after), x.dtype)
    return block.implied(step, "CONCAT", [firsts, last], joined, axis=axis)


# The operator that each stands for, and what brings its operands and attributes to that one's.
GLUE: dict[str, tuple[str, Callable[[Translation, BlockDraft], None]]] = {
    "arith.constant": ("CONST", _as_it_is),
    "util.unfoldable_constant": ("CONST", _as_it_is),
    "util.optimization_barrier": ("IDENTITY", _as_it_is),
    "tensor.cast": ("IDENTITY", _tensor_cast),
    "builtin.unrealized_conversion_cast": ("IDENTITY", _conversion_cast),
    "torch_c.to_builtin_tensor": ("IDENTITY", _torch_cast),
    "torch_c.from_builtin_tensor": ("IDENTITY", _torch_cast),
    "tensor.concat": ("CONCAT", _concat),
    "tensor.collapse_shape": ("RESHAPE", _reshape),
    "tensor.expand_shape": ("RESHAPE", _reshape),
    "tensor.extract_slice": ("SLICE", _extract_slice),
}
