"""How well two tensors correlate on the first few samples, whatever the order of their axes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schema.numerics.dtypes import Array, Shape
from ..datasets.statistics import numbers_of
from .network import Vertex

Values = Mapping[str, Array]  # every tensor of one run

_FEWEST_VALUES = 4  # a scale and a zero point fit any two values, and nearly any three
_ELEMENTS_COMPARED = 4096
_HIGHEST_RANK_PERMUTED = 5
_IDENTICAL = 1 - 1e-10  # a correlation


@dataclass(frozen=True)
class Likeness:
    """`axes` reorders the twin, once its axes of length 1 are gone. None leaves it as it is."""

    correlation: float
    axes: Shape | None = None

    @property
    def decibels(self) -> float:
        """Of signal over noise, which tells 0.999 from 0.99999 better than their difference."""
        return -10 * math.log10(max(1 - max(self.correlation, 0) ** 2, 1e-12))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def arranged(array: Array, axes: Shape | None) -> Array:
    """A twin's elements, flat, in the order of the quantized tensor's."""
    return (array if axes is None else array.squeeze().transpose(axes)).reshape(-1)


def _other_orders(ours: Shape, theirs: Shape) -> Iterator[Shape]:
    if sorted(ours) == sorted(theirs) and len(ours) <= _HIGHEST_RANK_PERMUTED:
        for axes in itertools.islice(itertools.permutations(range(len(ours))), 1, None):
            if tuple(theirs[axis] for axis in axes) == ours:
                yield axes


class Probe:
    """Both graphs' tensors on the same samples, which all have the same shapes."""

    def __init__(
        self, ours: Sequence[Values], theirs: Sequence[Values], gains: Mapping[Vertex, Array]
    ) -> None:
        self.ours, self.theirs, self.gains = ours, theirs, gains
        self._picked: dict[tuple[Vertex, Shape | None], Array] = {}

    def shapes(self, vertex: Vertex, twin: Vertex) -> tuple[Shape, Shape]:
        return self.ours[0][vertex.name].shape, self.theirs[0][twin.name].shape

    def can_fit(self, vertex: Vertex) -> bool:
        values = self.ours[0][vertex.name].size * len(self.ours)
        return vertex.is_number and values >= _FEWEST_VALUES

    def likeness(self, vertex: Vertex, twin: Vertex) -> Likeness | None:
        """None if they cannot be twins, or if the twin is one value throughout."""
        ours, theirs = map(squeezed, self.shapes(vertex, twin))
        if math.prod(ours) != math.prod(theirs) or not twin.is_number or not math.prod(ours):
            return None
        x = self.ours_picked(vertex)
        best = None
        for axes in (None, *_other_orders(ours, theirs)):
            correlation = correlation_of(x, self.theirs_picked(twin, axes))
            if correlation is None:
                return None
            found = Likeness(correlation, axes)
            is_misshapen = best is not None and best.axes is None and ours != theirs
            if best is None or found.decibels > best.decibels + (0 if is_misshapen else 3):
                best = found
        return best

    def copies(self, twins: Sequence[Vertex]) -> dict[Vertex, list[Vertex]]:
        """For each float tensor, those that hold its values up to a scale and an offset.

        No correlation tells such copies apart, and exporters add and remove them freely.
        """
        copies = {twin: [twin] for twin in twins}
        by_size: dict[int, dict[Vertex, Array]] = defaultdict(dict)
        for twin in twins:
            size = self.theirs[0][twin.name].size
            if twin.is_number and size * len(self.theirs) >= _FEWEST_VALUES:
                values = np.nan_to_num(self._pick(twin, self.theirs, None), posinf=0, neginf=0)
                if values.min() < values.max():
                    by_size[size][twin] = (values - values.mean()) / values.std()
        for group in by_size.values():
            rows = np.stack(list(group.values()))
            for twin, correlations in zip(group, rows @ rows.T / rows.shape[1], strict=True):
                copies[twin] = list(itertools.compress(group, correlations > _IDENTICAL))
        return copies

    def ours_picked(self, vertex: Vertex) -> Array:
        return self._pick(vertex, self.ours, None)

    def theirs_picked(self, twin: Vertex, axes: Shape | None) -> Array:
        """Tensors of one size give the elements at the same places."""
        return self._pick(twin, self.theirs, axes)

    def _pick(self, vertex: Vertex, runs: Sequence[Values], axes: Shape | None) -> Array:
        if (vertex, axes) not in self._picked:
            size, count = runs[0][vertex.name].size, _ELEMENTS_COMPARED // len(runs)
            at = np.arange(size) if size <= count else np.random.default_rng(0).choice(size, count)
            picked = np.stack([arranged(run[vertex.name], axes)[at] for run in runs])
            values = numbers_of(picked, vertex.dtype, vertex.unsigned).astype(np.float64)
            if (gain := self.gains.get(vertex)) is not None:
                values *= gain[at % len(gain)]
            self._picked[vertex, axes] = values.reshape(-1)
        return self._picked[vertex, axes]


def correlation_of(x: Array, y: Array) -> float | None:
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if not y.size or y.min() == y.max():
        return None
    return 0.0 if x.min() == x.max() else float(np.corrcoef(x, y)[0, 1])
