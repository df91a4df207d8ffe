"""Comparing two tensors a tile at a time, and saying how they differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...schema.numerics.dtypes import Array, Shape

_EXAMPLES = 5
_TILE = 1 << 16  # elements, so that the fp64 temporaries stay in the cache


@dataclass(frozen=True)
class Mismatch:
    """How one tensor is wrong. `examples` holds (index, expected, actual) for the first few."""

    tensor: str
    message: str
    count: int = 0
    largest_error: float = 0.0
    examples: tuple[tuple[Shape, float, float], ...] = field(default=())

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Margin:
    """How a tensor stands to its allowance.

    `used` is the largest share that an element takes of its own allowance, and `mean_used` the
    average. Both are upper limits, since the noisy runs stop once the allowance is enough.
    `unconstrained` counts the elements of which the allowance asks nothing of use.
    """

    tensor: str
    size: int
    used: float
    mean_used: float
    unconstrained: int

    @classmethod
    def of_nothing(cls, tensor: str, size: int) -> Margin:
        return cls(tensor, size, used=0.0, mean_used=0.0, unconstrained=size)

    def __str__(self) -> str:
        if self.unconstrained == self.size:
            elements = f"any of {self.size:,} elements" if self.size > 1 else "its one element"
            return f"{self.tensor!r}: the allowance cannot constrain {elements}"
        text = f"{self.tensor!r} uses none of its allowance"
        if self.used:
            worst, mean = (math.ceil(100 * share) for share in (self.used, self.mean_used))
            text = (
                f"{self.tensor!r} uses at most {worst:,}% of its allowance ({mean:,}% on average)"
            )
        if self.unconstrained:
            text += f", which cannot constrain {self.unconstrained:,} of {self.size:,} elements"
        return text


class Finding(NamedTuple):
    """The judgement of one tensor. `wrong` marks the elements at fault, if single ones are."""

    mismatch: Mismatch | None = None
    wrong: Array | None = None
    margin: Margin | None = None


@dataclass(frozen=True)
class Tolerance:
    """|actual - expected| <= atol + rtol * |expected|. If only one is given, the other is 0."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def around(self, expected: Array) -> Array:
        sizes = finite_sizes(expected)
        return np.asarray((self.atol or 0.0) + np.where(sizes > 0, (self.rtol or 0.0) * sizes, 0.0))


class Examined(NamedTuple):
    """One flat tile, judged. `note` explains the element at a position in it."""

    wrong: Array
    expected: Array
    actual: Array
    note: Callable[[int], str] = lambda position: ""
    shares: Array | None = None  # of its allowance, for each element
    unconstrained: Array | None = None


Tiles: TypeAlias = Callable[[slice], Array]  # the numbers of a flattened tensor


def tiles(size: int) -> Iterator[slice]:
    return (slice(start, start + _TILE) for start in range(0, size, _TILE))


def finite_sizes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(np.asarray(values, np.float64)), 0.0)


def errors_between(expected: Array, actual: Array) -> Array:
    """|actual - expected| as fp64: 0 for equal infinities or two NaNs, inf for one NaN."""
    if expected.dtype.kind != "f":
        a, b = (np.asarray(x, np.int64) for x in (expected, actual))
        spread = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return np.asarray(spread, np.float64)
    with np.errstate(all="ignore"):
        error = np.asarray(np.abs(actual - expected))
    if not np.isnan(error).any():
        return error
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_same, 0.0, np.where(np.isnan(error), np.inf, error))


def number(value: Any) -> str:
    value = np.asarray(value).item()
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def wrong_shape(name: str, expected: Shape, actual: Shape) -> Finding:
    found = f"expected the shape {list(expected)}, actual {list(actual)}"
    return Finding(Mismatch(name, f"{name!r}: {found}"))


def scan(name: str, shape: Shape, examine: Callable[[slice], Examined], verdict: str) -> Finding:
    """Examine every tile, and report on the elements that are wrong."""

    def index_of(position: int) -> Shape:
        return tuple(map(int, np.unravel_index(position, shape)))

    size = math.prod(shape)
    wrong = np.zeros(size, bool)  # its pages cost nothing until they are written
    count, largest, worst, unconstrained = 0, -1.0, 0, 0
    used: list[float] = []
    total_used = 0.0
    lines: list[str] = []
    examples: list[tuple[Shape, float, float]] = []
    for tile in tiles(size):
        with np.errstate(all="ignore"):
            found = examine(tile)
        if found.shares is not None and found.unconstrained is not None:
            counts = np.isfinite(found.shares) & ~found.unconstrained
            used.append(float(found.shares.max(initial=0.0, where=counts)))
            total_used += float(found.shares.sum(where=counts))
            unconstrained += int(found.unconstrained.sum())
        positions = np.flatnonzero(found.wrong)
        if not positions.size:
            continue
        wrong[tile] = found.wrong
        count += positions.size
        errors = errors_between(found.expected[positions], found.actual[positions])
        if errors.max() > largest:
            largest, worst = float(errors.max()), tile.start + positions[errors.argmax()]
        for at in positions[: _EXAMPLES - len(examples)]:
            index, expected, actual = (
                index_of(tile.start + at),
                found.expected[at],
                found.actual[at],
            )
            examples.append((index, expected.item(), actual.item()))
            values = f"expected {number(expected)}, actual {number(actual)}"
            lines.append(f"  {list(index)}: {values}{found.note(at)}")
    mean_used = total_used / max(size - unconstrained, 1)
    margin = Margin(name, size, max(used), mean_used, unconstrained) if used else None
    if not count:
        return Finding(margin=margin)
    headline = (
        f"{name!r}: {count:,} of {size:,} elements {verdict}; the largest error is "
        f"{number(largest)} at {list(index_of(worst))}"
    )
    mismatch = Mismatch(name, "\n".join([headline, *lines]), count, largest, tuple(examples))
    return Finding(mismatch, wrong.reshape(shape), margin)


def compare_tiles(
    name: str,
    shape: Shape,
    expected: Tiles,
    actual: Tiles,
    allowed: Callable[[Array], Array] | None = None,
) -> Finding:
    """For equality, or to within what is `allowed` around the expected values."""

    def examine(tile: slice) -> Examined:
        wanted, found = expected(tile), actual(tile)
        if allowed is None:
            return Examined(wanted != found, wanted, found)
        limits = allowed(wanted)
        wrong = errors_between(wanted, found) > limits
        return Examined(wrong, wanted, found, lambda at: f" (±{limits[at]:.3g})")

    return scan(name, shape, examine, "are outside the tolerance" if allowed else "differ")
