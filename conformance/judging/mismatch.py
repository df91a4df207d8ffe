"""Comparing two tensors, exactly or within a tolerance, and saying how they differ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape

_EXAMPLES = 5

# Far above the rounding that a whole network gathers, and far below a wrong pad or a lost bias.
DEFAULT_TOLERANCE = {
    dtypes.FP32: 2.0**-16,
    dtypes.FP16: 2.0**-7,
    dtypes.BF16: 2.0**-5,
    dtypes.FP8E4M3: 2.0**-3,
    dtypes.FP8E5M2: 2.0**-2,
}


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
class Tolerance:
    """|actual - expected| <= atol + rtol * |expected|. If only one is given, the other is 0."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def allowed(self, expected: Array, dtype: DType, *, per_element: bool) -> Array:
        """Sums cancel, so their error follows the largest value. Otherwise it follows each one."""
        sizes = np.where(np.isfinite(expected), np.abs(expected), 0.0)
        if self.is_given:
            return np.asarray((self.atol or 0.0) + (self.rtol or 0.0) * sizes)
        fraction = DEFAULT_TOLERANCE.get(dtype, 0.0)
        flushed = dtype.normal_min if dtype.bits >= 16 else 0.0
        scale = sizes if per_element else np.full(sizes.shape, sizes.max(initial=0.0))
        return np.asarray(np.maximum(fraction * scale, flushed))


def errors_between(expected: Array, actual: Array) -> Array:
    """|actual - expected| as fp64: 0 for equal infinities or two NaNs, inf for one NaN."""
    if expected.dtype.kind != "f":
        a, b = (np.asarray(x, np.int64) for x in (expected, actual))
        spread = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return np.asarray(spread, np.float64)
    with np.errstate(all="ignore"):
        error = np.abs(actual - expected)
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_same, 0.0, np.where(np.isnan(error), np.inf, error))


def number(value: Any) -> str:
    value = np.asarray(value).item()
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def describe(
    name: str,
    wrong: Array,
    expected: Array,
    actual: Array,
    verdict: str = "differ",
    note: Callable[[Shape], str] = lambda index: "",
) -> Mismatch | None:
    """A report on the elements where `wrong` is set, if there are any."""
    wrong = np.asarray(wrong)
    if not wrong.any():
        return None

    def index_of(position: Any) -> Shape:
        return tuple(map(int, np.unravel_index(position, wrong.shape)))

    positions = np.flatnonzero(wrong)
    errors = errors_between(expected.reshape(-1)[positions], actual.reshape(-1)[positions])
    first = [index_of(position) for position in positions[:_EXAMPLES]]
    lines = [
        f"{name!r}: {len(positions):,} of {wrong.size:,} elements {verdict}; the largest error is "
        f"{number(errors.max())} at {list(index_of(positions[errors.argmax()]))}",
        *(
            f"  {list(at)}: expected {number(expected[at])}, actual {number(actual[at])}{note(at)}"
            for at in first
        ),
    ]
    examples = tuple((at, expected[at].item(), actual[at].item()) for at in first)
    return Mismatch(name, "\n".join(lines), len(positions), float(errors.max()), examples)


def compare(
    name: str, expected: Array, actual: Array, allowed: Array | None = None
) -> Mismatch | None:
    """Integers exactly, or fp64 values to within `allowed`."""
    if expected.shape != actual.shape:
        found = f"expected the shape {list(expected.shape)}, actual {list(actual.shape)}"
        return Mismatch(name, f"{name!r}: {found}")
    if allowed is None:
        return describe(name, expected != actual, expected, actual)
    wrong = errors_between(expected, actual) > allowed
    verdict = "are outside the tolerance"
    return describe(name, wrong, expected, actual, verdict, lambda at: f" (±{allowed[at]:.3g})")
