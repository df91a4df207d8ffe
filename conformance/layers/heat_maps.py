"""Where in a tensor the wrong elements lie, on grids that a page can draw."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...schema.numerics.dtypes import Array

_MOST_CHANNELS = 4096
_LONGEST_SIDE = 64


@dataclass(frozen=True)
class Axis:
    """One cell stands for `step` indices along axis `number` of the tensor."""

    number: int
    size: int
    step: int


@dataclass(frozen=True)
class HeatMap:
    """For each cell, the count of wrong elements and the largest error among them."""

    axes: tuple[Axis, ...]
    counts: Array
    errors: Array


def heat_maps(wrong: Array, errors: Array) -> list[HeatMap]:
    """A map by channel, and one by position unless it would say no more."""
    if wrong.ndim == 0:
        return []
    errors, last = np.where(wrong, errors, 0.0), wrong.ndim - 1
    maps = [_over(wrong, errors, (last,), _MOST_CHANNELS)]
    rows = last - 2 if wrong.ndim > 3 else last - 1
    if wrong.size > wrong.shape[-1]:
        maps.append(_over(wrong, errors, (rows, rows + 1), _LONGEST_SIDE))
    return maps


def _over(wrong: Array, errors: Array, kept: tuple[int, ...], most_cells: int) -> HeatMap:
    others = tuple(number for number in range(wrong.ndim) if number not in kept)
    counts, errors = wrong.sum(others), errors.max(others)
    axes = tuple(Axis(n, wrong.shape[n], -(-wrong.shape[n] // most_cells)) for n in kept)
    for place, axis in enumerate(axes):
        starts = np.arange(0, axis.size, axis.step)
        counts = np.add.reduceat(counts, starts, place)
        errors = np.maximum.reduceat(errors, starts, place)
    return HeatMap(axes, counts, errors)
