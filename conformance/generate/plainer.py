"""Programs with plainer attributes and values. Each moves towards 0 or 1, so none leads back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from .program import Data, Program
from .smaller import refitted
from .values import as_numbers, from_numbers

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
    power = math.copysign(2.0 ** (math.frexp(number)[1] - 1), number)
    return [1, math.copysign(1, number), power]


def _with(flat: Array, where: Array | int, number: float) -> Array:
    changed = flat.copy()
    changed[where] = number
    return changed
