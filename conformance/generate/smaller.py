"""Programs with smaller tensors. An input is cropped, and then the rest is made to fit it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ...interpreter.graphs.builder import Builder
from ...schema.errors import TosaError
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Shape
from .program import Data, Program, Step, add_constant, add_step, declare_inputs

Place: TypeAlias = tuple[str, int]  # a tensor and one of its axes

# For each operand, a letter for each axis. Axes with one letter have one size.
_SHARED_AXES = {
    "CONV2D": "...C O..C O",
    "TRANSPOSE_CONV2D": "...C O..C O",
    "CONV3D": "....C O...C O",
    "DEPTHWISE_CONV2D": "...C ..C.",
    "MATMUL": "N.C NC.",
    "GATHER": "N.. N.",
    "SCATTER": "N.C NW NWC",
    "FFT2D": "NHW NHW",
}


def axis_groups(program: Program) -> list[frozenset[Place]]:
    """Axes to crop together: all of one size, those in one position too, and each by itself."""
    groups: dict[object, set[Place]] = {}
    leaves = program.data_leaves()
    for name, data in sorted(leaves.items(), key=lambda item: -item[1].array.size):
        for axis, size in enumerate(data.array.shape):
            for key in (size, (size, axis, data.array.ndim), (name, axis)) if size > 1 else ():
                groups.setdefault(key, set()).add((name, axis))
    return sorted(dict.fromkeys(map(frozenset, groups.values())), key=len, reverse=True)


def size_of(program: Program, group: Collection[Place]) -> int:
    """0 if the axes have come to differ in size."""
    leaves = program.leaves
    sizes = {leaves[name].array.shape[axis] if name in leaves else 0 for name, axis in group}
    return sizes.pop() if len(sizes) == 1 else 0


def cropped(program: Program, group: Collection[Place], start: int, length: int) -> Program | None:
    """None if the operators cannot be fitted to it."""
    leaves = program.leaves
    for name, axis in group:
        leaves[name] = _crop(leaves[name], axis, start, length)
    return refitted(program.with_leaves(leaves), start)


def _crop(data: Data, axis: int, start: int, length: int) -> Data:
    start = min(start, data.array.shape[axis] - length)
    return Data(data.array.take(range(start, start + length), axis), data.dtype)


def refitted(program: Program, start: int = 0) -> Program | None:
    """Constants and inputs are cropped from `start`, to agree with the operands beside them."""
    try:
        for _ in range(4 * len(program.steps) + 4):
            changed = _first_misfit(program, start)
            if not changed:
                return program
            program = program.with_leaves(changed)
    except TosaError:
        pass
    return None


def _first_misfit(program: Program, start: int) -> Mapping[str, Data]:
    builder, leaves = Builder(program.version.label), program.leaves
    values = dict(zip(program.inputs, declare_inputs(program, builder), strict=True))
    values |= {name: add_constant(builder, name, data) for name, data in program.constants.items()}
    for step in program.steps:
        operands = [values[name] for name in step.operands]
        shapes = [value.shape or () for value in operands]
        for at, axis, size in _wanted_sizes(program, step, shapes):
            name = step.operands[at]
            if name in leaves and shapes[at][axis] > size:
                return {name: _crop(leaves[name], axis, start, size)}
        if changed := _fitted_parameters(step, shapes, leaves):
            return changed
        results = add_step(builder, step, operands, program.version)
        values.update(zip(step.outputs, results, strict=True))
    return {}


def _wanted_sizes(
    program: Program, step: Step, shapes: Sequence[Shape]
) -> Iterator[tuple[int, int, int]]:
    """An operand, one of its axes, and the size that the other operands leave it."""
    places = zip(step.signature(program.version).inputs, shapes, strict=False)
    if not all(place.min_rank <= len(shape) <= place.max_rank for place, shape in places):
        return  # the builder will refuse it
    for tied in _tied_axes(program, step, shapes):
        size = min(shapes[at][axis] for at, axis in tied)
        yield from ((at, axis, size) for at, axis in tied)
    if step.op == "DEPTHWISE_CONV2D":
        yield 2, 0, math.prod(shapes[1][2:])
    elif step.op == "SCATTER":
        yield 1, 1, shapes[0][1]


def _tied_axes(
    program: Program, step: Step, shapes: Sequence[Shape]
) -> list[list[tuple[int, int]]]:
    if step.attributes.get("per_channel") and shapes[0]:
        return [[(0, -1), (1, 0), (2, 0)]]
    tied: dict[object, list[tuple[int, int]]] = {}
    if step.op in _SHARED_AXES:
        for at, letters in enumerate(_SHARED_AXES[step.op].split()):
            for axis, letter in enumerate(letters):
                if letter != "." and shapes[at] != (1,):  # one bias may serve every channel
                    tied.setdefault(letter, []).append((at, axis))
    elif not step.blocks:
        is_joined = step.has_list(program.version)  # and otherwise they broadcast
        for at in step.data_places(program.version):
            for axis, size in enumerate(shapes[at]):
                if axis != step.attributes["axis"] if is_joined else size > 1:
                    tied.setdefault(axis, []).append((at, axis))
    return list(tied.values())


def _fitted_parameters(
    step: Step, shapes: Sequence[Shape], leaves: Mapping[str, Data]
) -> dict[str, Data]:
    parameters = [leaves[name].array for name in step.operands[1:] if name in leaves]
    if not parameters or step.operands[1] not in leaves:
        return {}
    if step.op == "RESHAPE":
        fitted = [np.array(_reshaped(parameters[0].tolist(), math.prod(shapes[0])))]
    elif step.op == "SLICE" and len(parameters) == 2 and len(parameters[0]) == len(shapes[0]):
        size = np.minimum(parameters[1], shapes[0])
        fitted = [np.minimum(parameters[0], shapes[0] - size), size]
    elif step.op in ("GATHER", "SCATTER") and len(shapes[0]) == 3:
        fitted = [parameters[0] % shapes[0][1]]
    else:
        return {}
    return {
        name: Data(new.astype(old.dtype), leaves[name].dtype)
        for name, old, new in zip(step.operands[1:], parameters, fitted, strict=False)
        if not np.array_equal(old, new)
    }


def _reshaped(sizes: Sequence[int], count: int) -> list[int]:
    """A shape of `count` elements that keeps as much of `sizes` as it can, from the last axis."""
    fitted = []
    for size in reversed(sizes):
        fitted.append(math.gcd(size, count))
        count //= fitted[-1]
    fitted.reverse()
    if fitted:
        fitted[max(range(len(sizes)), key=lambda at: abs(sizes[at]) / fitted[at])] *= count
    return fitted


def lower_ranks(program: Program) -> Iterator[Program | None]:
    """Without an axis that has size 1 in all inputs and constants of some rank."""
    leaves = program.data_leaves()
    for rank in sorted({data.array.ndim for data in leaves.values()}, reverse=True):
        alike = {name: data for name, data in leaves.items() if data.array.ndim == rank}
        for axis in range(rank):
            if all(data.array.shape[axis] == 1 for data in alike.values()):
                squeezed = {n: Data(d.array.squeeze(axis), d.dtype) for n, d in alike.items()}
                yield refitted(_renumbered(program.with_leaves(squeezed), rank, axis))


def _renumbered(program: Program, rank: int, axis: int) -> Program:
    """Attributes and shape operands, after an axis has gone."""
    steps, shapes = [], {}
    for step in program.steps:
        attributes = dict(step.attributes)
        if attributes.get("axis", 0) > axis:
            attributes["axis"] -= 1
        if len(perms := attributes.get("perms", ())) == rank:
            attributes["perms"] = tuple(n - 1 if n > axis else n for n in perms if n != axis)
        steps.append(replace(step, attributes=attributes))
        for name in step.operands if step.op != "RESHAPE" else ():
            data = program.constants.get(name)
            if data and data.dtype is dtypes.SHAPE and data.array.size in (rank, 2 * rank):
                kept = np.delete(data.array.reshape(rank, -1), axis, 0)
                shapes[name] = Data(kept.reshape(-1), data.dtype)
    return replace(program.with_leaves(shapes), steps=tuple(steps))
