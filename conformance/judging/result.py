"""What the judge finds of a test and of each tensor, which it compares a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...interpreter.rules import MAX_RANK
from ...schema.errors import Violation
from ...schema.numerics.dtypes import Array, Shape
from ..verdicts import PASSED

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
    """How close a rounded tensor came to the precise one, and what error would have been caught.

    `magnitude` is the root mean square of the precise values, `error` that of the errors, and
    `caught` about the least error that fails. `used` is the largest share that an element takes of
    its own allowance, and `mean_used` the average. None of these counts the `unconstrained`
    elements, of which nothing useful is asked. `doubt` says why a pass would prove nothing.
    """

    tensor: str
    size: int
    used: float = 0.0
    mean_used: float = 0.0
    unconstrained: int = 0
    magnitude: float = 0.0
    error: float = 0.0
    caught: float = 0.0
    doubt: str = ""

    def __str__(self) -> str:
        if self.unconstrained == self.size and not self.doubt:
            return f"{self.tensor!r}: the specification allows any result here"
        if self.unconstrained == self.size:
            return f"{self.tensor!r}: {self.doubt}"
        text = f"{self.tensor!r} is exact, and any error would have been caught"
        if self.caught:
            error, caught = map(self.amount, (self.error, self.caught))
            found = f"is off by {error}" if self.error else "is exact"
            spread = " in more than one element" if self.error > self.caught else ""
            power = f"an error of about {caught}{spread} would have been caught"
            text = f"{self.tensor!r} {found}; {power}"
        if self.unconstrained:
            text += f", except in {self.unconstrained:,} of {self.size:,} elements"
        return f"{text}; {self.doubt}" if self.doubt else text

    def amount(self, error: float) -> str:
        """An error in words: as a share of the tensor's size, unless that cancels to nothing."""
        if self.magnitude * 100 <= self.caught or not math.isfinite(self.magnitude):
            return f"{error:.2g}"
        share = float(f"{error / self.magnitude:.2g}")
        is_small = self.caught < self.magnitude / 10_000
        return f"{share:.1e} of its size" if is_small else f"{100 * share:,g}% of its size"


class Judgement(NamedTuple):
    """The judgement of one tensor. `wrong` marks the elements at fault, if single ones are."""

    mismatch: Mismatch | None = None
    wrong: Array | None = None
    margin: Margin | None = None


@dataclass(frozen=True)
class Tolerance:
    """A user's tolerance.

    |actual - expected| <= atol + rtol * |expected|. If only one is given, the other is 0.
    """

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
    allowed: Array | None = None  # the error that each element may have, if it is rounded
    unconstrained: Array | None = None


Tiles: TypeAlias = Callable[[slice], Array]  # the numbers of a flattened tensor


def tiles(size: int) -> Iterator[slice]:
    return (slice(start, start + _TILE) for start in range(0, size, _TILE))


def finite_sizes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(np.asarray(values, np.float64)), 0.0)


def largest_size(numbers: Tiles, size: int) -> float:
    return max((float(finite_sizes(numbers(tile)).max()) for tile in tiles(size)), default=0.0)


def length(values: Array) -> float:
    """The root of the sum of the squares of flat values, which may be too large to square."""
    largest = float(np.abs(values).max(initial=0.0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest


def root_mean_square(values: Array) -> float:
    return length(values.reshape(-1)) / math.sqrt(max(values.size, 1))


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


def wrong_shape(name: str, expected: Shape, actual: Shape) -> Judgement:
    found = f"expected the shape {list(expected)}, actual {list(actual)}"
    return Judgement(Mismatch(name, f"{name!r}: {found}"))


def scan(name: str, shape: Shape, examine: Callable[[slice], Examined], verdict: str) -> Judgement:
    """Examine every tile, and report on the elements that are wrong."""

    def index_of(position: int) -> Shape:
        return tuple(map(int, np.unravel_index(position, shape)))

    size = math.prod(shape)
    wrong = np.zeros(size, bool)  # its pages cost nothing until they are written
    count, largest, worst = 0, -1.0, 0
    margins: list[Margin] = []
    lines: list[str] = []
    examples: list[tuple[Shape, float, float]] = []
    for tile in tiles(size):
        with np.errstate(all="ignore"):
            found = examine(tile)
            if found.allowed is not None:
                margins.append(_margin_of(name, found, found.allowed))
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
    margin = _joined(margins) if margins else None
    if not count:
        return Judgement(margin=margin)
    headline = (
        f"{name!r}: {count:,} of {size:,} elements {verdict}; the largest error is "
        f"{number(largest)} at {list(index_of(worst))}"
    )
    mismatch = Mismatch(name, "\n".join([headline, *lines]), count, largest, tuple(examples))
    return Judgement(mismatch, wrong.reshape(shape), margin)


def _margin_of(name: str, found: Examined, allowed: Array) -> Margin:
    """The margin of one tile. An infinity, a NaN or a flushed value that is allowed is no error."""
    errors, free = errors_between(found.expected, found.actual), found.unconstrained
    counts = np.isfinite(allowed) if free is None else ~free & np.isfinite(allowed)
    errors = np.where(counts & (found.wrong | (errors <= allowed)), errors, 0.0)
    allowed, sizes = allowed * counts, finite_sizes(found.expected) * counts
    shares, unconstrained = finite_sizes(errors / allowed), 0 if free is None else int(free.sum())
    count = max(counts.size - unconstrained, 1)
    magnitude, error, caught = (
        length(x) / count**0.5 for x in (sizes, errors, finite_sizes(allowed))
    )
    used, mean_used = float(shares.max()), float(shares.sum()) / count
    return Margin(name, counts.size, used, mean_used, unconstrained, magnitude, error, caught)


def _joined(margins: Sequence[Margin]) -> Margin:
    counts = np.array([margin.size - margin.unconstrained for margin in margins])
    weights = counts / max(counts.sum(), 1)
    parts = np.array([[margin.magnitude, margin.error, margin.caught] for margin in margins])
    magnitude, error, caught = (length(column * np.sqrt(weights)) for column in parts.T)
    return Margin(
        margins[0].tensor,
        sum(margin.size for margin in margins),
        max(margin.used for margin in margins),
        float(weights @ [margin.mean_used for margin in margins]),
        sum(margin.unconstrained for margin in margins),
        magnitude,
        error,
        caught,
    )


def compare_tiles(
    name: str,
    shape: Shape,
    expected: Tiles,
    actual: Tiles,
    allowed: Callable[[Array], Array] | None = None,
) -> Judgement:
    """For equality, or to within what is `allowed` around the expected values."""

    def examine(tile: slice) -> Examined:
        wanted, found = expected(tile), actual(tile)
        if allowed is None:
            return Examined(wanted != found, wanted, found)
        limits = allowed(wanted)
        wrong = errors_between(wanted, found) > limits
        return Examined(wrong, wanted, found, lambda at: f" (±{limits[at]:.3g})")

    return scan(name, shape, examine, "are outside the tolerance" if allowed else "differ")


@dataclass(frozen=True)
class Timing:
    """One step of a run: a node, or several that were fused."""

    operators: str
    label: str
    seconds: float


@dataclass(frozen=True)
class Result:
    """The verdict on one test.

    `verdict` is "passed", "failed" or "unchecked". A result is true only if it passed.
    """

    verdict: str
    reason: str = ""
    outputs: Mapping[str, Array] = field(default_factory=dict, repr=False)
    mismatches: Sequence[Mismatch] = ()
    timings: Sequence[Timing] = field(default=(), repr=False)
    cause: str | None = None
    inputs: Mapping[str, Array] = field(default_factory=dict, repr=False)  # as they were used
    margins: Sequence[Margin] = field(default=(), repr=False)
    variables: Mapping[str, Array] = field(default_factory=dict, repr=False)  # before that run

    @property
    def passed(self) -> bool:
        return self.verdict == PASSED

    def __bool__(self) -> bool:
        return self.passed


def rank_errors(past_level: Sequence[Violation]) -> list[Violation]:
    """Arm's suites and model count a rank past the level as an error, not as unpredictable."""
    return [violation for violation in past_level if violation.rule == MAX_RANK.name]
