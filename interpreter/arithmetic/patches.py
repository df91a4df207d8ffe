"""Copying a tensor's windows into matrices, with the index arithmetic done once."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...schema.numerics.dtypes import Array, Shape
from .windows import Window, counts

Transform = Callable[[Array], Array]

_LONGEST_RUN = 1024  # bytes


class Patches(NamedTuple):
    """`view` is indexed [batch, *position]. `rows` copies a tile of it, one row to a window."""

    view: Transform
    rows: Transform


def patches(window: Window, shape: Shape, dtype: Any) -> Patches:
    terms = shape[-1] * math.prod(axis.kernel for axis in window)
    if all(axis.kernel == 1 and axis.padded == axis.size for axis in window):
        index = (slice(None), *(slice(None, None, axis.stride) for axis in window))
        return Patches(
            itemgetter(index), lambda tile: np.ascontiguousarray(tile, dtype).reshape(-1, terms)
        )
    pad = padder(window, shape, dtype)
    slide = strider(*window_axes(window, shape), dtype, 1 + len(window))
    return Patches(lambda x: slide(pad(x)), lambda tile: tile.copy().view(dtype).reshape(-1, terms))


def padder(window: Window, shape: Shape, dtype: Any) -> Transform:
    """Makes a contiguous tensor of `dtype`, with the window's padding around its input."""
    sizes = (shape[0], *(axis.padded for axis in window), shape[-1])
    if sizes == shape:
        return lambda x: np.ascontiguousarray(x, dtype)
    inside = (slice(None), *(slice(axis.before, axis.before + axis.size) for axis in window))

    def pad(x: Array) -> Array:
        whole = np.empty(sizes, dtype)
        whole.fill(0)
        whole[inside] = x
        return whole

    return pad


def window_axes(window: Window, shape: Shape) -> tuple[Shape, Shape]:
    """Sizes and steps, in elements, of [batch, *position, *offset, channel] in a padded tensor."""
    padded = [*(axis.padded for axis in window), shape[-1]]
    image, *lines = (math.prod(padded[first:]) for first in range(len(padded)))
    sizes = (shape[0], *counts(window), *(axis.kernel for axis in window), shape[-1])
    positions = (axis.stride * line for axis, line in zip(window, lines, strict=True))
    offsets = (axis.dilation * line for axis, line in zip(window, lines, strict=True))
    return sizes, (image, *positions, *offsets, 1)


def strider(sizes: Shape, steps: Shape, dtype: Any, kept: int | None = None) -> Transform:
    """Makes a strided view of a contiguous tensor.

    Past the first `kept` axes, a short contiguous run becomes one opaque element, which NumPy
    copies about twice as fast.
    """
    item, run, rank = np.dtype(dtype).itemsize, 1, len(sizes)
    while kept is not None and rank > kept and steps[rank - 1] == run:
        if run * sizes[rank - 1] * item > _LONGEST_RUN:
            break
        rank -= 1
        run *= sizes[rank]
    # An axis of extent 1 is never stepped along, and its step may be too large for NumPy.
    strides = tuple(step * item if size > 1 else 0 for size, step in zip(sizes, steps, strict=True))
    unit = np.dtype(f"V{run * item}" if run > 1 else dtype)
    sizes, strides = sizes[:rank], strides[:rank]
    return lambda whole: np.ndarray(sizes, unit, whole, 0, strides)
