"""The jobs of one step, the arrays that they use, and the call that runs them."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any

import numpy as np

from ....schema.numerics.dtypes import Array, Shape
from ..store import Store
from .compiler import Kernel
from .ir import DATA_OFFSET
from .targets import Target
from .threads import JOB_WORDS, crew_of

_CACHE_LINE = 64
_NBYTES = attrgetter("nbytes")


def has_known_layout() -> bool:
    """Kernels read the address of the data from an array object: asking NumPy takes too long."""
    array = np.zeros(1)
    return ctypes.c_uint64.from_address(id(array) + DATA_OFFSET).value == array.ctypes.data


def aligned_zeros(shape: Shape, dtype: Any) -> Array:
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def job(kernel: Kernel, tasks: int, fields: Mapping[str, int]) -> list[int]:
    words = [kernel.address, tasks, *(fields[name] for name in kernel.fields)]
    return words + [0] * (JOB_WORDS - len(words))


class Program:
    """Kernels know arrays by their slots: the operands, then those `made` in each call, then those
    that are kept. The first that is made is the result.
    """

    def __init__(
        self,
        target: Target,
        store: Store,
        operands: Sequence[tuple[Shape, np.dtype[Any]]],
        made: Sequence[tuple[Shape, np.dtype[Any]]],
    ) -> None:
        self.target = target
        self.seconds = 0.0  # roughly, on one thread
        self._operands, self._made = operands, made
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in (*operands, *made)]
        self._store, self._own_bytes = store, 0
        self._kept: list[Array] = []
        self._jobs: list[list[int]] = []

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

    def finished(self) -> Callable[..., Array | None]:
        """A function of the operands. It returns None where a REQUIRE may have failed."""
        jobs, kept, made = np.array(self._jobs, np.int64), self._kept, self._made
        run = crew_of(self.target).runner(jobs.ctypes.data, len(jobs), self.seconds)
        kept_slots = struct.pack(f"{len(kept)}Q", *map(id, kept))
        result = len(self._operands)
        pack, sizes = struct.Struct(f"{result + len(made)}Q").pack, self._sizes[:result]

        def call(*operands: Array, _alive: object = (jobs, kept)) -> Array | None:
            if list(map(_NBYTES, operands)) != sizes:  # on which the proofs rest
                return None
            arrays = [*map(np.ascontiguousarray, operands), *starmap(np.empty, made)]
            return None if run(pack(*map(id, arrays)) + kept_slots) else arrays[result]

        self._store.charge(call, self._own_bytes + jobs.nbytes)
        return call
