"""Random shapes and tensors to test with: plain ones, and those at the edges of a type.

NumPy does not promise its distributions from one release to the next, and functions such as `log`
differ between processors. So everything here is exact arithmetic on the bits of Python's generator.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from ...interpreter.op import Domain
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to, widen
from ..cases.random_inputs import lowest

Item = TypeVar("Item")


class Rng:
    """Random numbers that are the same on every machine."""

    def __init__(self, *seeds: int) -> None:
        self._source = random.Random("/".join(map(str, seeds)))

    def chance(self, probability: float) -> bool:
        return self._source.random() < probability

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + self._source.getrandbits(96) % (high - low + 1)

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.between(0, len(items) - 1)]

    def weighted(self, weights: Mapping[Item, int]) -> Item:
        left = self.between(1, sum(weights.values()))
        for item, weight in weights.items():
            left -= weight
            if left <= 0:
                return item
        raise AssertionError("no weight is positive")

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        return sorted(items, key=lambda item: self._source.random())

    def integers(self, low: int, high: int, shape: Shape) -> Array:
        """As int64, with both ends included."""
        count = math.prod(shape)
        data = self._source.getrandbits(64 * count).to_bytes(8 * count, "little")
        words = np.frombuffer(data, "<u8") % np.uint64(min(high - low + 1, (1 << 64) - 1))
        return np.reshape(words.astype(np.int64) + np.int64(low), shape)

    def mask(self, probability: float, shape: Shape) -> Array:
        return np.asarray(self.integers(0, 1023, shape) < probability * 1024)

    def sample(self, items: Array, shape: Shape) -> Array:
        return np.asarray(items.reshape(-1)[self.integers(0, items.size - 1, shape)])


_RANKS = {0: 4, 1: 8, 2: 12, 3: 12, 4: 22, 5: 3, 6: 1}  # with their weights
# The long ones leave a remainder after a vector of any width.
_SIZES = {1: 40, 2: 36, 3: 36, 4: 32, 5: 18, 6: 12, 7: 10, 8: 12, 9: 3, 16: 3, 17: 3, 33: 2, 65: 1}
_MOST_ELEMENTS = 320
_MAGNITUDES = {4: 2, 7: 3, 10: 5, 12: 3, 15: 4, 20: 2, 24: 1, 30: 1, 63: 2}  # of wide integers


def draw_size(rng: Rng) -> int:
    return rng.weighted(_SIZES)


def draw_shape(rng: Rng, least_rank: int = 0, most_rank: float = math.inf) -> Shape:
    rank = rng.weighted({r: weight for r, weight in _RANKS.items() if least_rank <= r <= most_rank})
    shape = [draw_size(rng) for _ in range(rank)]
    if rank >= 4 and rng.chance(0.6):
        shape[0] = 1
    while math.prod(shape) > _MOST_ELEMENTS:
        axis = rng.between(0, rank - 1)
        shape[axis] = (shape[axis] + 1) // 2
    return tuple(shape)


def as_numbers(array: Array, dtype: DType) -> Array:
    """As fp64 or as int64."""
    return widen(array, dtype) if dtype.is_float else array.astype(np.int64)


def from_numbers(numbers: Array, dtype: DType) -> Array:
    if dtype.is_float:
        return round_to(np.asarray(numbers, np.float64), dtype)
    return np.asarray(numbers).astype(dtype.numpy)


def draw_numbers(rng: Rng, shape: Shape, dtype: DType, domain: Domain | None = None) -> Array:
    """For `from_numbers`. Without a domain, floats may be NaN."""
    if dtype is dtypes.BOOL:
        return rng.mask(rng.pick([0.5, 0.5, 0.5, 0.3, 0.7]), shape).astype(np.int64)
    if dtype.is_float:
        return _floats(rng, shape, dtype, domain)
    return _integers(rng, shape, dtype, (domain or Domain()) & Domain(lowest(dtype), dtype.high))


def draw_scalar(rng: Rng, dtype: DType, domain: Domain | None = None) -> Array:
    """One number, which is an edge of its type half of the time."""
    edges = edges_inside(dtype, domain)
    if edges.size and rng.chance(0.5):
        return rng.sample(edges, ())
    return draw_numbers(rng, (), dtype, domain)


def with_edges(
    rng: Rng, numbers: Array, dtype: DType, domain: Domain | None, share: float = 0.2
) -> Array:
    """Some of the numbers replaced by edges of the type."""
    edges = edges_inside(dtype, domain)
    if not edges.size or (domain and domain.distinct):
        return numbers
    return np.where(rng.mask(share, numbers.shape), rng.sample(edges, numbers.shape), numbers)


def edges_inside(dtype: DType, domain: Domain | None) -> Array:
    edges = _edges(dtype)
    if domain is None:
        return edges
    if dtype.is_integer:
        ends = [int(end) for end in (domain.low, domain.high) if dtype.low < end < dtype.high]
        edges = np.concatenate([edges, np.array(ends * 3, np.int64)])
    inside = (edges >= domain.low) & (edges <= domain.high)
    return edges[inside & (edges != 0) if domain.nonzero else inside]


@cache
def _edges(dtype: DType) -> Array:
    """Repeated ones are drawn more often."""
    if not dtype.is_float:
        low, high = lowest(dtype), dtype.high
        narrower = [n for bits in (7, 8, 15, 16, 31) for n in (2**bits - 1, 2**bits, -(2**bits))]
        found = [*[low, high, 0, -1] * 3, low + 1, high - 1, 1, 2, *narrower, -129, -32769]
        return np.array([n for n in found if low <= n <= high], np.int64)
    ties = [0.5, 1.5, 2.5, 127.5, 128.5, 32767.5, 1 + 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11]
    limits = [448.0, 57344.0, 65504.0, 65520.0, 2.0**31, dtype.high, dtype.normal_min]
    positive = [0.0, 0.0, 1.0, *[math.inf] * 3, *ties, *(n for n in limits if n <= dtype.high)]
    numbers = np.array([*positive, *(-n for n in positive), *[math.nan] * 8])
    rounded = as_numbers(from_numbers(numbers, dtype), dtype)
    return np.where(np.isnan(rounded), math.nan, rounded)


def _integers(rng: Rng, shape: Shape, dtype: DType, domain: Domain) -> Array:
    low, high = int(domain.low), int(domain.high)
    if domain.distinct:
        rows = [rng.shuffled(range(low, high + 1))[: shape[-1]] for _ in np.ndindex(shape[:-1])]
        return np.array(rows, np.int64).reshape(shape)
    if dtype.bits > 16 or rng.chance(0.15):
        reach = 1 << rng.weighted(_MAGNITUDES)
        if low < reach // 2 and high > -reach // 2:
            low, high = max(low, -reach), min(high, reach - 1)
    numbers = rng.integers(low, high, shape)
    if rng.chance(0.35):
        near = Domain(low, high) if rng.chance(0.5) else Domain()
        numbers = with_edges(rng, numbers, dtype, domain & near)
    return np.where(numbers == 0, high or low, numbers) if domain.nonzero else numbers


def _floats(rng: Rng, shape: Shape, dtype: DType, domain: Domain | None) -> Array:
    style = rng.weighted({"bell": 10, "grid": 6, "positive": 3, "large": 2, "wide": 1})
    if style == "grid":  # sums and products of these are exact, and some are ties for rounding
        numbers = rng.integers(-32, 32, shape) / 8
    else:
        numbers = rng.integers(-(1 << 26), 1 << 26, (3, *shape)).sum(0) / (1 << 26)
    if style == "positive":
        numbers = np.abs(numbers) + 0.125
    elif style == "large":
        numbers = numbers * rng.pick([8, 64, 128])
    elif style == "wide":
        most = math.frexp(dtype.high)[1] - 3
        numbers = np.ldexp(numbers, rng.integers(-4, most, shape).astype(np.int32))
    if domain is not None:
        numbers = _squeezed(np.asarray(numbers), domain)
    if rng.chance(0.25):
        numbers = with_edges(rng, np.asarray(numbers), dtype, domain)
    return np.asarray(numbers)


def _squeezed(numbers: Array, domain: Domain) -> Array:
    """Floats moved into the domain by a power of two and a shift, so that they stay varied."""
    if domain.low >= 0:
        numbers = np.abs(numbers) + (0.125 if domain.nonzero else 0.0)
    if domain.low <= numbers.min() and numbers.max() <= domain.high:
        return numbers
    unit = np.ldexp(numbers, -math.frexp(np.abs(numbers).max())[1])  # between -1 and 1
    low, high = max(domain.low, -(2.0**20)), min(domain.high, 2.0**20)
    return np.asarray(np.clip((low + high) / 2 + unit * (high - low) / 2, domain.low, domain.high))
