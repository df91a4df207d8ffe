"""The memory that fast plans keep between runs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from ...schema.numerics.dtypes import Array


class Store:
    """Has the room that a run leaves below the memory limit. What does not fit runs plainly."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._shared: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def has_room(self, size: int) -> bool:
        return size <= self._room

    def charge(self, owner: object, size: int) -> None:
        """Count `size` bytes for as long as `owner` lives."""
        self._room -= size
        weakref.finalize(owner, self._refund, size).atexit = False

    def _refund(self, size: int) -> None:
        self._room += size

    def shared(self, key: Hashable, size: int, make: Callable[[], Array]) -> Array | None:
        """One array of `size` bytes for all the nodes and plans that give the same key."""
        array = self._shared.get(key)
        if array is None and self.has_room(size):
            array = self._shared[key] = make()
            self.charge(array, size)
        return array
