"""Layout operators, reductions and RESIZE as jobs, so that a whole network can be one call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import BOOL, INT8, INT16, INT32, Array, Shape
from ...ops import image
from ...runtime.plan import Step
from ..codegen.compiler import compiled
from ..codegen.processors import Processor
from ..codegen.program import NativeProgram
from ..codegen.tensor_kernels import (
    COPY_AXES,
    REDUCTIONS,
    copy_kernel,
    reduce_kernel,
    resize_kernel,
)
from ..context import Context

_LARGEST = 1 << 29  # elements, so that offsets fit int32
_WIDEST_UNIT = 64  # bytes
_SECONDS_A_PIECE, _SECONDS_AN_ELEMENT = 0.6e-9, 0.2e-9


class View(NamedTuple):
    """Some elements of the array in a slot, as NumPy would index them, in bytes."""

    slot: int
    start: int
    shape: Shape
    steps: Shape
    item: int


def view_of(
    slot: int, shape: Shape, dtype: np.dtype, pick: Callable[[Array], Array] = lambda x: x
) -> View:
    """What `pick` selects of an array. NumPy works that out, on memory that is never touched."""
    whole = np.empty(shape, dtype)
    part = pick(whole)
    assert np.may_share_memory(part, whole)
    start = part.ctypes.data - whole.ctypes.data
    return View(slot, start, part.shape, part.strides, part.itemsize)


def add_copy(program: NativeProgram, source: View, output: View) -> bool:
    """Copy one view to another of its shape. False if that takes too many axes."""
    axes: list[tuple[int, int, int]] = [(source.item, 1, 1)]  # a size and two steps, inner first
    for size, *steps in reversed(list(zip(output.shape, source.steps, output.steps, strict=True))):
        inner, *inner_steps = axes[-1]
        if steps == [inner * step for step in inner_steps]:
            axes[-1] = size * inner, *inner_steps  # type: ignore[assignment]
        elif size > 1:
            axes.append((size, steps[0], steps[1]))
    (run, _, _), *axes = axes
    if len(axes) > COPY_AXES:
        return False
    if len(axes) > 1 and axes[0][0] < min(axes[1][0], 4):  # the innermost loop should be long
        axes[:2] = axes[1], axes[0]
    axes += [(1, 0, 0)] * (COPY_AXES - len(axes))
    fields = {"run": run}
    for side, view, at in (("source", source, 1), ("output", output, 2)):
        spans = [(axis[0] - 1) * axis[at] for axis in axes]
        low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
        fields[side] = program.prove(view.slot, view.start + low, view.start + high + run)
        fields[f"{side}_start"] = view.start
        fields |= {f"{side}_step{n}": axis[at] for n, axis in enumerate(reversed(axes))}
    sizes = [size for size, _, _ in reversed(axes)]
    fields |= {f"size{n}": size for n, size in enumerate(sizes)}
    unit = min(_WIDEST_UNIT, 1 << run.bit_length() - 1)
    seconds = math.prod(sizes) * run / unit * _SECONDS_A_PIECE
    kernel = compiled(program.target, copy_kernel, unit)
    program.add_split(kernel, math.prod(sizes[:-2]), seconds, fields)
    return True


def with_tensor_jobs(target: Processor, steps: Sequence[Step], context: Context) -> list[Step]:
    return [
        step if step.shortcut else _step(target, step.nodes[0], context) or step for step in steps
    ]


def _step(target: Processor, node: Node, context: Context) -> Step | None:
    write = _WRITERS.get(node.op)
    if write is None or node in context.block.late or node.dtype not in (BOOL, INT8, INT16, INT32):
        return None
    if (
        node.attrs.get("stretches")
        or context.values([node.inputs[at] for at in node.parameters]) is None
    ):
        return None
    places = {"CONCAT": slice(None), "PAD": slice(0, 3, 2)}.get(node.op, slice(1))
    inputs = node.inputs[places]
    if not all(tensor.shape and 0 < tensor.size < _LARGEST for tensor in (*inputs, node.output)):
        return None
    *operands, made = ((tensor.shape, tensor.dtype.numpy) for tensor in (*inputs, node.output))
    program = NativeProgram(target, context.store, operands, [made])
    return Step([node], inputs, node.outputs, program.finished()) if write(program, node) else None


def _layout(program: NativeProgram, node: Node) -> bool:
    program.pays_alone = False
    return all(add_copy(program, *pair) for pair in _copies(node))


def _copies(node: Node) -> Iterator[tuple[View, View]]:
    """From the operands, which have the first slots, to the result."""
    shape, result, dtype = node.shape(), node.output.shape, node.dtype.numpy

    def box(starts: Sequence[int], sizes: Shape) -> Callable[[Array], Array]:
        return lambda x: x[tuple(slice(a, a + n) for a, n in zip(starts, sizes, strict=True))]

    if node.op == "CONCAT":
        starts, axis = [0] * len(result), node.attrs["axis"]
        for slot, tensor in enumerate(node.inputs):
            place = view_of(len(node.inputs), result, dtype, box(starts, tensor.shape))
            yield view_of(slot, tensor.shape, dtype), place
            starts[axis] += tensor.shape[axis]
    elif node.op == "PAD":
        fill = view_of(1, (1,), dtype, lambda x: np.broadcast_to(x, result))
        yield fill, view_of(2, result, dtype)
        yield view_of(0, shape, dtype), view_of(2, result, dtype, box(node.integers(1)[::2], shape))
    elif node.op == "TILE":  # each axis becomes two: the copy, and the place in it
        pairs = tuple(n for pair in zip(node.integers(1), shape, strict=True) for n in pair)
        once = tuple(n for size in shape for n in (1, size))
        yield view_of(0, once, dtype, lambda x: np.broadcast_to(x, pairs)), view_of(1, pairs, dtype)
    else:
        picks: dict[str, Callable[[Array], Array]] = {
            "REVERSE": lambda x: np.flip(x, node.attrs["axis"]),
            "SLICE": lambda x: box(node.integers(1), result)(x),
            "TRANSPOSE": lambda x: x.transpose(node.attrs["perms"]),
        }
        yield view_of(0, shape, dtype, picks[node.op]), view_of(1, result, dtype)


def _bits(node: Node) -> tuple[int, int]:
    return 8 * node.dtype.numpy.itemsize, 8 * node.output.dtype.numpy.itemsize


def _reduction(program: NativeProgram, node: Node) -> bool:
    if node.op in ("ARGMAX", "REDUCE_SUM") and node.output.dtype.bits < INT32.bits:
        return False
    shape, axis = node.shape(), node.attrs["axis"]
    items, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    fields = {
        "source": program.prove(0, 0, items * length * inner * node.dtype.numpy.itemsize),
        "output": program.prove(1, 0, items * inner * node.output.dtype.numpy.itemsize),
        "length": length,
        "inner": inner,
    }
    kernel = compiled(program.target, reduce_kernel, node.op, *_bits(node), inner == 1)
    program.add_split(kernel, items, node.inputs[0].size * _SECONDS_AN_ELEMENT, fields)
    return True


def _resize(program: NativeProgram, node: Node) -> bool:
    """No sum overflows, since the weights of a pixel add up to 2048 * 2048 at most."""
    (batch, height, width, channels), (down, across) = node.shape(), image.axes_of(node)
    if node.dtype not in (INT8, INT16):
        return False

    def table(axis: image.ResizedAxis, step: int) -> Array:
        before, after, distance = axis.samples(slice(0, axis.count))
        unit = axis.numerator
        if node.attrs["mode"] == "NEAREST":
            unit, distance = 1, 2 * distance >= unit
        return np.stack([before * step, after * step, unit - distance, distance], 1)

    images = np.arange(batch)[:, None, None] * np.array([1, 1, 0, 0]) * height * width * channels
    rows, columns = (images + table(down, width * channels)).reshape(-1, 4), table(across, channels)
    first, last = (end(rows[:, :2]) + end(columns[:, :2]) for end in (np.min, np.max))
    item, written = node.dtype.numpy.itemsize, len(rows) * len(columns) * channels
    fields = {
        "source": program.prove(0, first * item, (last + channels) * item),
        "output": program.prove(1, 0, written * node.output.dtype.numpy.itemsize),
        "rows": program.keep(rows.astype(np.int32)),
        "columns": program.keep(columns.astype(np.int32)),
        "width": len(columns),
        "channels": channels,
    }
    kernel = compiled(program.target, resize_kernel, *_bits(node))
    program.add_split(kernel, len(rows), 2 * written * _SECONDS_AN_ELEMENT, fields)
    return True


_WRITERS: dict[str, Callable[[NativeProgram, Node], bool]] = {
    **dict.fromkeys(["CONCAT", "PAD", "REVERSE", "SLICE", "TILE", "TRANSPOSE"], _layout),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "RESIZE": _resize,
}
