"""Sliding windows over the spatial axes of channel-last tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...schema.numerics.dtypes import Array, Shape
from ..rules import MAX_KERNEL, MAX_STRIDE, Faults, Measures, error_if

VECTOR_LENGTH = error_if("vector_length", "A vector has one entry for each axis or side")
KERNEL_POSITIVE = error_if("kernel_positive", "Every kernel size is at least 1")
STRIDE_POSITIVE = error_if("stride_positive", "Every stride is at least 1")
DILATION_POSITIVE = error_if("dilation_positive", "Every dilation is at least 1")
PAD_NOT_NEGATIVE = error_if("pad_not_negative", "No padding is negative")
EXACT_DIVISION = error_if("exact_division", "The stride divides the distance that a window travels")

Slices = tuple[slice, ...]


class Axis(NamedTuple):
    """A window along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def travel(self) -> int:
        return self.padded - 1 - (self.kernel - 1) * self.dilation

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many positions the window takes."""
        return self.travel // self.stride + 1

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each kernel offset that meets the input: it, the window positions, and what they read."""
        lowest = max(0, -((self.count - 1) * self.stride - self.before) // self.dilation)
        highest = min(self.kernel - 1, (self.before + self.size - 1) // self.dilation)
        candidates: Iterable[int] = range(lowest, highest + 1)
        if self.count * self.size < highest - lowest:  # a huge kernel that is nearly all padding
            starts = np.arange(self.count, dtype=np.int64)[:, None] * self.stride - self.before
            met = np.unique((np.arange(self.size) - starts) // self.dilation)
            candidates = met[(met >= lowest) & (met <= highest)].tolist()
        for tap in candidates:
            offset = tap * self.dilation - self.before
            first = max(0, -(offset // self.stride))
            last = min(self.count - 1, (self.size - 1 - offset) // self.stride)
            if first <= last:
                start, stop = offset + first * self.stride, offset + last * self.stride + 1
                yield tap, slice(first, last + 1), slice(start, stop, self.stride)

    def part(self, positions: slice) -> tuple[slice, Axis]:
        """The inputs that some positions of the window read, and the axis that those make."""
        start = positions.start * self.stride - self.before
        stop = (positions.stop - 1) * self.stride - self.before + self.padded - self.travel
        first, last = max(start, 0), min(stop, self.size)
        axis = self._replace(size=last - first, before=first - start, after=stop - last)
        return slice(first, last), axis

    def reads(self, position: int) -> tuple[Array, Array]:
        """The kernel offsets of one window that meet the input, and where they meet it."""
        sources = position * self.stride - self.before + np.arange(self.kernel) * self.dilation
        (inside,) = np.nonzero((sources >= 0) & (sources < self.size))
        return inside, sources[inside]


Window = tuple[Axis, ...]


def make_window(sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape, pad: Shape) -> Window:
    return tuple(map(Axis, sizes, kernel, stride, dilation, pad[::2], pad[1::2]))


def counts(window: Window) -> Shape:
    return tuple(axis.count for axis in window)


def check_lengths(**vectors: tuple[Sequence[int], int]) -> Faults:
    for name, (vector, length) in vectors.items():
        if len(vector) != length:
            yield VECTOR_LENGTH(f"{name} {list(vector)} should have {length} entries")


def check_steps(rank: int, **vectors: Shape) -> Faults:
    """Lengths and signs of whichever of kernel, stride, dilation and pad are given."""
    rules = {"kernel": KERNEL_POSITIVE, "stride": STRIDE_POSITIVE, "dilation": DILATION_POSITIVE}
    for name, vector in vectors.items():
        length, least = (2 * rank, 0) if name == "pad" else (rank, 1)
        yield from check_lengths(**{name: (vector, length)})
        if min(vector, default=least) < least:
            yield rules.get(name, PAD_NOT_NEGATIVE)(f"{name} {list(vector)} is below {least}")


def check_travel(window: Window) -> Faults:
    for number, axis in enumerate(window, 1):
        if spare := axis.travel % axis.stride:
            yield EXACT_DIVISION(
                f"along axis {number} the window travels {axis.travel}, which stride {axis.stride} "
                f"does not divide; drop {spare} from the padding or the input at its end"
            )


def measure_window(window: Window) -> Measures:
    for axis in window:
        yield MAX_KERNEL, "the kernel extent", axis.kernel * axis.dilation
        yield MAX_KERNEL, "the padding", max(axis.before, axis.after)
        yield MAX_STRIDE, "the stride", axis.stride


def taps(window: Window) -> Iterator[tuple[Shape, Slices, Slices]]:
    """`Axis.taps` over all axes, with slices that cover the batch axis too."""
    for combination in itertools.product(*(list(axis.taps()) for axis in window)):
        offsets, positions, sources = zip(*combination, strict=True)
        yield offsets, (slice(None), *positions), (slice(None), *sources)


def padding_is_modest(window: Window) -> bool:
    """Whether a padded copy costs no more than the windows do. Pads may be 8192 wide."""
    padded = math.prod(axis.padded for axis in window)
    return padded <= 4 * math.prod(max(axis.size, axis.count * axis.kernel) for axis in window)
