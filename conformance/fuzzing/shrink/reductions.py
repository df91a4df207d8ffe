"""Simpler programs to try: with fewer operators, smaller tensors, or values nearer 0 and 1.

They may be illegal: whoever tries them finds out. None leads back to a larger one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ....interpreter.editing.builder import Builder
from ....schema.errors import TosaError
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import Array, Shape
from ..program import Data, Program, Statement, add_constant, add_step, declare_inputs
from ..values import as_numbers, from_numbers


def without(
    program: Program,
    gone: Collection[Statement],
    values: Mapping[str, Data],
    as_constants: bool = False,
) -> Program:
    """What the removed steps computed comes from outside, and what they alone read is an output."""
    kept = [step for step in program.steps if step not in gone]
    read = {name for step in kept for name in step.operands}
    constant = _constant_names(program)
    constants, inputs = dict(program.constants), dict(program.inputs)
    for name in (name for step in gone for name in step.outputs if name in read):
        is_constant = as_constants or name in constant or values[name].dtype is dtypes.SHAPE
        (constants if is_constant else inputs)[name] = values[name]
    exposed = {name for step in gone for name in step.operands} - read
    outputs = [
        name
        for step in kept
        for name in step.outputs
        if name in program.outputs or (name in exposed and values[name].dtype is not dtypes.SHAPE)
    ]
    return replace(
        program, steps=tuple(kept), outputs=tuple(outputs), constants=constants, inputs=inputs
    )


def _constant_names(program: Program) -> set[str]:
    constant = set(program.constants)
    for step in program.steps:
        if step.operands and constant.issuperset(step.operands):
            constant.update(step.outputs)
    return constant


def fewer_outputs(program: Program) -> Iterator[Program]:
    outputs = program.outputs
    for name in outputs if len(outputs) > 1 else ():
        yield replace(program, outputs=tuple(other for other in outputs if other != name))


def rewired(program: Program) -> Iterator[Program]:
    """Steps passed by, control flow opened up, and shorter lists of operands."""
    for step in reversed(program.steps):
        for block in step.blocks.values():
            if len(block.outputs) == len(step.outputs):
                yield _inlined(program, step, block)
        for operand in dict.fromkeys(step.operands):
            if len(step.outputs) == 1 and operand not in program.constants:
                yield _renamed(program.with_step(step), {step.outputs[0]: operand})
        if not step.blocks and len(step.operands) > 1 and step.has_list(program.version):
            for at in range(len(step.operands)):
                operands = step.operands[:at] + step.operands[at + 1 :]
                yield program.with_step(step, replace(step, operands=operands))
        for attribute, block in step.blocks.items():
            for smaller in (*_handing_back(block), *rewired(block)):
                yield program.with_step(
                    step, replace(step, blocks={**step.blocks, attribute: smaller})
                )


def _handing_back(block: Program) -> Iterator[Program]:
    """The block with one of its results replaced by an argument."""
    for at, name in enumerate(block.outputs):
        for argument in block.arguments if name not in block.arguments else ():
            yield replace(block, outputs=(*block.outputs[:at], argument, *block.outputs[at + 1 :]))


def _inlined(program: Program, step: Statement, block: Program) -> Program:
    """The block's steps, once, in place of the control flow that calls it."""
    own = [*block.constants, *(name for inner in block.steps for name in inner.outputs)]
    taken = {*program.leaves, *(name for outer in program.steps for name in outer.outputs)}
    names = {name: f"{step.outputs[0]}_{name}" if name in taken else name for name in own}
    names |= zip(reversed(block.arguments), reversed(step.operands), strict=False)
    body = _renamed(block, names)
    constants = {names[name]: data for name, data in block.constants.items()}
    opened = replace(
        program.with_step(step, *body.steps), constants={**program.constants, **constants}
    )
    return _renamed(opened, dict(zip(step.outputs, body.outputs, strict=True)))


def _renamed(program: Program, names: Mapping[str, str]) -> Program:
    def renamed(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    steps = [
        replace(step, operands=renamed(step.operands), outputs=renamed(step.outputs))
        for step in program.steps
    ]
    return replace(program, steps=tuple(steps), outputs=renamed(program.outputs))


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
    program: Program, step: Statement, shapes: Sequence[Shape]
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
    program: Program, step: Statement, shapes: Sequence[Shape]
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
    step: Statement, shapes: Sequence[Shape], leaves: Mapping[str, Data]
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


def fewer_dynamic_axes(program: Program) -> Iterator[Program]:
    axes = program.dynamic_axes
    for kept in dict.fromkeys(
        [(), *(tuple(n for n in axes if n != axis) for axis in axes)] if axes else []
    ):
        yield replace(program, dynamic_axes=kept)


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


_PLAIN_ENTRIES = {"pad": 0, "out_pad": 0, "stride": 1, "dilation": 1, "kernel": 1}
_PLAIN_OPERANDS = {"padding": 0, "start": 0, "size": 1, "multiples": 1, "offset": 0, "border": 0}
_PLAIN_MODES = {
    **dict.fromkeys(["round", "local_bound", "inverse"], False),
    "nan_mode": "PROPAGATE",
    "rounding_mode": "SINGLE_ROUND",
}
_PIECES = 8  # of a tensor that are tried alone, and the most elements that are tried one by one


def plainer_attributes(program: Program) -> Iterator[Program | None]:
    for step in program.steps:
        changes: list[dict[str, object]] = []
        for name, value in step.attributes.items():
            if name in _PLAIN_ENTRIES:
                changes += [{name: new} for new in _nearer(value, _PLAIN_ENTRIES[name])]
            elif _PLAIN_MODES.get(name, value) != value:
                changes.append({name: _PLAIN_MODES[name]})
        for change in changes:
            changed = replace(step, attributes={**step.attributes, **change})
            yield refitted(program.with_step(step, changed))
        if step.attributes.get("per_channel"):
            shared = replace(step, attributes={**step.attributes, "per_channel": False})
            first = {
                name: Data(data.array[:1], data.dtype)
                for name in step.operands[1:]
                if (data := program.leaves.get(name))
            }
            yield program.with_step(step, shared).with_leaves(first)
        for place, name in zip(step.signature(program.version).inputs, step.operands, strict=False):
            if place.name in _PLAIN_OPERANDS and (data := program.constants.get(name)):
                for entries in _nearer(data.array.tolist(), _PLAIN_OPERANDS[place.name]):
                    new = Data(np.array(entries, data.array.dtype), data.dtype)
                    yield refitted(program.with_leaves({name: new}))


def _nearer(entries: Sequence[int], plain: int) -> Iterator[tuple[int, ...]]:
    if any(entry != plain for entry in entries):
        yield (plain,) * len(entries)
    for at, entry in enumerate(entries):
        halfway = plain + int((entry - plain) / 2)
        for new in dict.fromkeys([plain, halfway]) if entry != plain else ():
            yield (*entries[:at], new, *entries[at + 1 :])


def has_values(data: Data) -> bool:
    return data.dtype is not dtypes.SHAPE and not data.dtype.element


def plainer_values(program: Program, name: str) -> Iterator[Program]:
    """For one input or constant: all zeros or ones, then zeros in parts, then rounder numbers."""
    data = program.leaves[name]
    flat = as_numbers(data.array, data.dtype).reshape(-1)
    for numbers in _plainer_numbers(flat):
        array = from_numbers(numbers, data.dtype).reshape(data.array.shape)
        if array.tobytes() != data.array.tobytes():
            yield program.with_leaves({name: Data(array, data.dtype)})


def _plainer_numbers(flat: Array) -> Iterator[Array]:
    yield np.zeros_like(flat)
    if not np.isin(flat, (0, 1)).all():
        yield np.ones_like(flat)
    others = np.flatnonzero(flat)
    for count in (2, 4, _PIECES) if len(others) > 1 else ():
        for piece in np.array_split(others, min(count, len(others))):
            yield _with(flat, piece, 0)
    if flat.dtype.kind == "f":
        yield np.trunc(flat)
    for at in others.tolist() if len(others) <= _PIECES else ():
        for number in _rounder(flat[at].item()):
            yield _with(flat, at, number)


def _rounder(number: float) -> list[float]:
    if number == 1:
        return []
    if number == -1 or not math.isfinite(number):
        return [1]
    # As a float, a large int64 would round up to the next power of two.
    bits = number.bit_length() if isinstance(number, int) else math.frexp(number)[1]
    return [1, math.copysign(1, number), math.copysign(2.0 ** (bits - 1), number)]


def _with(flat: Array, where: Array | int, number: float) -> Array:
    changed = flat.copy()
    changed[where] = number
    return changed
