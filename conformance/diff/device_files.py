"""Reading another implementation's tensors in its layout, and noticing when it has another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...interpreter.runtime.memory import check_work
from ...schema.disk.files import file_errors, naming, read_file
from ...schema.disk.text import decode_text
from ...schema.errors import InputError, plural
from ...schema.graph.blocks import Tensor
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import widen
from ...schema.numerics.packing import packed_size, unpack
from ..judging.claims import given_as_numbers
from ..tensors.device_layout import LARGEST_ALIGNMENT, MAP_RANKS, ORDERS, DeviceLayout
from ..tensors.files import RAW_SUFFIX, from_stored, read_stored
from ..tensors.hex_text import HEX_SUFFIXES, parse_hex

SUFFIXES = (".npy", RAW_SUFFIX, *HEX_SUFFIXES)

MAPS_SAMPLED = 8

_COMMON_ALIGNMENT = 16


@dataclass(frozen=True)
class Stored:
    """A file that stands for `tensor`, whose shape is that of this run."""

    tensor: Tensor
    suffix: str
    content: Array  # the array of an `.npy`, bare bytes, or the words of hex text
    unset: Array | None = None

    def outline(self) -> Stored:
        """Without its values, so that it takes no memory. It fits the same layouts."""
        zeros = np.broadcast_to(np.zeros((), self.content.dtype), self.content.shape)
        return replace(self, content=zeros, unset=None)

    def _holds(self, shape: Shape) -> bool:
        """A batch axis of 1 may be missing."""
        if self.suffix == RAW_SUFFIX:
            return packed_size(math.prod(shape), self.tensor.dtype) == self.content.size
        if self.suffix in HEX_SUFFIXES:
            return math.prod(shape) == self.content.size
        found = self._elements(shape).shape
        return shape in (found, (1, *found))

    def _elements(self, shape: Shape) -> Array:
        if self.suffix == RAW_SUFFIX:
            return unpack(self.content.data, self.tensor.dtype, shape)
        return from_stored(self.content, replace(self.tensor, shape=shape))

    def layout_within(self, layout: DeviceLayout) -> DeviceLayout | None:
        """The first that fits: a device may leave some tensors unpadded, or just as it got them."""
        forms = (layout, replace(layout, align=1), DeviceLayout())
        return next((form for form in forms if self._holds(form.shape_of(self.tensor.shape))), None)

    def departs_from(self, layout: DeviceLayout) -> bool:
        """Whether this is a feature map that does not have the layout's shape."""
        shape = self.tensor.shape
        return len(shape) in MAP_RANKS and not self._holds(layout.shape_of(shape))

    def read(self, layout: DeviceLayout) -> Array:
        """The tensor in TOSA's layout."""
        name, shape = self.tensor.name, self.tensor.shape
        form = self.layout_within(layout)
        if form is None:
            raise InputError(f"{name!r}: {self._misfit(layout)}")
        stored = self._elements(form.shape_of(shape)).reshape(form.shape_of(shape))
        if self.unset is not None:
            unset = form.restored(self.unset.reshape(stored.shape), shape)
            if unset.any():
                raise InputError(
                    f"{name!r}: {int(unset.sum()):,} of {unset.size:,} elements are x or z, so "
                    f"they were never set; the first is {np.argwhere(unset)[0].tolist()}"
                )
        return np.asarray(form.restored(stored, shape), order="C")

    def _misfit(self, layout: DeviceLayout) -> str:
        shape, dtype = self.tensor.shape, self.tensor.dtype
        shape = layout.shape_of(shape) if len(shape) in MAP_RANKS else shape
        count, size = math.prod(shape), self.content.size
        if self.suffix == RAW_SUFFIX:
            needed = packed_size(count, dtype)
            return (
                f"the file has {plural(size, 'byte')}, but {dtype} {list(shape)} takes {needed:,}"
            )
        if self.suffix in HEX_SUFFIXES:
            return f"the file has {plural(size, 'word')}, but {list(shape)} takes {count:,}"
        return f"expected the shape {list(shape)}, actual {list(self.content.shape)}"


def open_stored(path: Path, tensor: Tensor, limits: Limits) -> Stored:
    suffix = path.suffix.lower()
    with file_errors("read", path):  # text is held as bytes and as a string
        check_work(f"reading {path}", path.stat().st_size * (1 + (suffix in HEX_SUFFIXES)), limits)
    if suffix == RAW_SUFFIX:
        return Stored(tensor, suffix, np.frombuffer(read_file(path), np.uint8))
    if suffix in HEX_SUFFIXES:
        data = read_file(path)
        with naming(path):
            return Stored(tensor, suffix, *parse_hex(decode_text(data), tensor.dtype))
    return Stored(tensor, suffix, read_stored(path))


def better_layout(
    stored: Sequence[Stored], maps: Sequence[tuple[Stored, Array]], current: DeviceLayout
) -> DeviceLayout | None:
    """A layout that explains the `stored` files where `current` does not.

    Sizes decide the padding. Bare bytes fit either order of axes, so there the values decide:
    those of `maps`, a few of the files with our tensor for each.
    """
    misfits = [file for file in stored if file.layout_within(current) is None]
    alignments = [current.align, *_alignments(misfits)]
    scores = {
        layout: _fit(stored, layout)
        for align in alignments
        for layout in (DeviceLayout(order, align) for order in (current.order, *ORDERS))
    }
    best = max(scores, key=scores.__getitem__)
    still_unfit = len(stored) - scores[best][0]
    if 2 * still_unfit > len(misfits):
        return None
    other = replace(best, order=next(order for order in ORDERS if order != best.order))
    if scores[other] == scores[best] and _is_closer(maps, other, best):
        best = other
    return None if best == current else best


def _alignments(misfits: Sequence[Stored]) -> list[int]:
    """Those that the files' sizes allow, the usual ones first."""
    counts = {file.content.size for file in misfits[:MAPS_SAMPLED]}
    counts |= {2 * count for count in counts}  # a byte may hold two elements
    possible = [n for n in range(1, LARGEST_ALIGNMENT + 1) if any(c % n == 0 for c in counts)]
    return sorted(possible, key=lambda n: (n.bit_count(), abs(math.log2(n / _COMMON_ALIGNMENT))))


def _fit(stored: Sequence[Stored], layout: DeviceLayout) -> tuple[int, int]:
    readable = sum(file.layout_within(layout) is not None for file in stored)
    return readable, sum(not file.departs_from(layout) for file in stored)


def _is_closer(
    maps: Sequence[tuple[Stored, Array]], one: DeviceLayout, other: DeviceLayout
) -> bool:
    """Whether more of the feature maps lie far nearer to ours in one layout."""
    distances = [(_distance(*pair, one), _distance(*pair, other)) for pair in maps]
    return sum(2 * a < b for a, b in distances) > sum(2 * b < a for a, b in distances)


def _distance(file: Stored, ours: Array, layout: DeviceLayout) -> float:
    dtype = file.tensor.dtype
    try:
        theirs = given_as_numbers(file.tensor, file.read(layout), unsigned=False)
    except InputError:
        return math.inf
    with np.errstate(all="ignore"):
        errors = np.abs(theirs - (widen(ours, dtype) if dtype.is_float else ours.astype(float)))
        return float(errors[np.isfinite(errors)].sum())
