"""What the fast plans of a process share: their settings, their lock, and their memory."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable

from ...schema.numerics.dtypes import Array

PLAN_VARIABLE, TARGET_VARIABLE = "TOSAPY_PLAN", "TOSAPY_NATIVE"

# Held while planning or compiling. Both import modules and call LLVM, under locks that a forked
# child would inherit held for ever, so a fork waits until they are done.
PLANNING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=PLANNING.acquire, after_in_parent=PLANNING.release, after_in_child=PLANNING.release
    )


def setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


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
