"""Chance that falls the same way on every machine.

NumPy does not promise its distributions from one release to the next, and functions such as `log`
differ between processors. So everything here is exact arithmetic on the bits of Python's generator.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ...schema.numerics.dtypes import Array, Shape

Item = TypeVar("Item")


class Dice:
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
