"""Cutting a tensor into boxes, so that temporaries stay small and in cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

from ...schema.numerics.dtypes import Shape
from ..op import Call, Kernel

Box: TypeAlias = tuple[slice, ...]  # with a start and a stop on every axis


def _whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def at_once(tile: Kernel, *, bounds: bool = False) -> Kernel:
    """The kernel that asks an operator's `tile` for the whole result."""

    def kernel(call: Call, *arrays: Any) -> Any:
        return tile(call, _whole(call.node.output.shape), *arrays, bounds=bounds)

    return kernel


def boxes(shape: Shape, most: int) -> Iterator[Box]:
    """Consecutive runs of about `most` elements or fewer."""
    axis, inner = len(shape) - 1, 1
    while axis > 0 and inner * shape[axis] <= most:
        inner *= shape[axis]
        axis -= 1
    size, rest = shape[axis], _whole(shape[axis + 1 :])
    pieces = -(-size // max(1, most // inner))
    step = -(-size // pieces)
    for outer in itertools.product(*map(range, shape[:axis])):
        leading = [slice(index, index + 1) for index in outer]
        for start in range(0, size, step):
            yield (*leading, slice(start, min(size, start + step)), *rest)
