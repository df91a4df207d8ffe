"""The jobs of one step, the arrays that they use, and the call that runs them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ....schema.numerics.dtypes import Array, Shape
from ..store import Store
from .compiler import Kernel
from .ir import DATA_OFFSET, ITEMS_OFFSET
from .processors import Processor
from .threads import JOB_WORDS, thread_pool

_CACHE_LINE = 64
_TASK_SECONDS = 4e-6
_NBYTES = attrgetter("nbytes")


def has_known_layout() -> bool:
    """Kernels read addresses from a tuple of array objects: asking NumPy takes too long."""
    arrays, word = (np.zeros(1),), ctypes.c_uint64.from_address
    if word(id(arrays) + ITEMS_OFFSET).value != id(arrays[0]):
        return False
    return word(id(arrays[0]) + DATA_OFFSET).value == arrays[0].ctypes.data


def aligned_zeros(shape: Shape, dtype: Any) -> Array:
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def job(kernel: Kernel, tasks: int, fields: Mapping[str, int]) -> list[int]:
    words = [kernel.address, tasks, 0, *(fields[name] for name in kernel.fields)]
    return words + [0] * (JOB_WORDS - len(words))


class NativeProgram:
    """The jobs of one step, and the call that runs them.

    Kernels know arrays by their slots: the operands, then those `made` in each call, then those
    that are kept. The first that is made is the result.

    A program either has jobs that were added to it, or those of others that it includes.
    """

    def __init__(
        self,
        target: Processor,
        store: Store,
        operands: Sequence[tuple[Shape, np.dtype[Any]]],
        made: Sequence[tuple[Shape, np.dtype[Any]]],
    ) -> None:
        self.target, self.made = target, made
        self.seconds = 0.0  # roughly, on one thread
        self.pays_alone = True  # or else only between other programs, since NumPy is as quick
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in (*operands, *made)]
        self._operand_sizes = self._sizes[: len(operands)]
        self._store, self._own_bytes = store, 0
        self._kept: list[Array] = []
        self._jobs: list[list[int]] = []
        self._included_slots: list[int] = []

    def keep(self, array: Array, *, is_shared: bool = False) -> int:
        self._own_bytes += 0 if is_shared else array.nbytes
        self._kept.append(np.ascontiguousarray(array))
        self._sizes.append(array.nbytes)
        return len(self._sizes) - 1

    def prove(self, slot: int, start: int, stop: int) -> int:
        """Stop here, and not in the kernel, unless an array has these bytes. Returns the slot."""
        if not 0 <= start <= stop <= self._sizes[slot]:
            raise AssertionError(f"bytes {start} to {stop} of an array of {self._sizes[slot]}")
        return slot

    def add(self, kernel: Kernel, tasks: int, fields: Mapping[str, int]) -> None:
        self._jobs.append(job(kernel, tasks, fields))

    def add_split(
        self, kernel: Kernel, items: int, seconds: float, fields: Mapping[str, int]
    ) -> None:
        """A job of `items` that take about `seconds` together, in tasks that are worth sharing."""
        task_items = math.ceil(items * _TASK_SECONDS / max(seconds, _TASK_SECONDS / 2))
        fields = {**fields, "items": items, "task_items": task_items}
        self.add(kernel, math.ceil(items / task_items), fields)
        self.seconds += seconds

    def include(self, other: NativeProgram, slots: Sequence[int]) -> None:
        """Run `other` next, with these slots for its operands and for the arrays that it makes."""
        first = len(self._included_slots)
        slots = [*slots, *(self.keep(array, is_shared=True) for array in other._kept)]
        for slot, size in zip(slots, other._sizes, strict=True):
            self._included_slots.append(self.prove(slot, 0, size))
        self._jobs += [[kernel, tasks, first, *fields] for kernel, tasks, _, *fields in other._jobs]
        self._own_bytes += other._own_bytes
        self.seconds += other.seconds

    def finished(self) -> NativeProgram:
        self._words = jobs = np.array(self._jobs, np.int64)
        self._run = thread_pool(self.target).runner(jobs.ctypes.data, len(jobs), self.seconds)
        self._arranged = itemgetter(*self._included_slots) if self._included_slots else tuple
        self._store.charge(self, self._own_bytes + 2 * jobs.nbytes)
        return self

    def __call__(self, *operands: Array) -> Array | None:
        """None where a REQUIRE may have failed."""
        if list(map(_NBYTES, operands)) != self._operand_sizes:  # on which the proofs rest
            return None
        arrays = (*map(np.ascontiguousarray, operands), *starmap(np.empty, self.made), *self._kept)
        return None if self._run(self._arranged(arrays)) else arrays[len(operands)]
