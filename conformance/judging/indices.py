"""Which indices ARGMAX and ARGMIN may give, when rounding has disturbed what they search."""

from __future__ import annotations

import numpy as np

from ...interpreter.runtime.executor import Event
from ...schema.numerics.dtypes import Array
from .mismatch import errors_between
from .noise import overflowed
from .replay import Replay


class Search:
    """One such operator in the precise run, and how far the noisy runs take its operand."""

    def __init__(self, replay: Replay, precise: Event) -> None:
        assert precise.node
        self.replay, self.node = replay, precise.node
        self._centre = self._operand(precise)
        self._farthest = np.zeros(self._centre.shape)

    def _operand(self, event: Event) -> Array:
        return overflowed(event.inputs[0].astype(np.float64), self.node.inputs[0].dtype)

    def widen(self, noisy: Event) -> None:
        operand = self._operand(noisy)
        if operand.shape != self._centre.shape:
            self._farthest.fill(np.inf)
        else:
            np.maximum(self._farthest, errors_between(self._centre, operand), out=self._farthest)

    def may_give(self, indices: Array, factor: float) -> Array:
        """Whether each wins when its element errs one way, and the rest of its row the other."""
        axis, centre = self.node.attrs["axis"], self._centre
        row_shape = (*centre.shape[:axis], 1, *centre.shape[axis + 1 :])
        positions: Array = np.indices(centre.shape, sparse=True)[axis]
        is_chosen = positions == indices.reshape(row_shape)
        is_unlimited = np.isinf(self._farthest)
        wins = np.asarray((is_chosen & is_unlimited).any(axis)).reshape(-1)
        favour = factor * np.where(is_chosen, self._farthest, -self._farthest)
        for error in (favour, -favour):
            with np.errstate(all="ignore"):
                operand = np.where(is_unlimited, error, centre + error)
            wins |= self.replay.evaluate(self.node, [operand])[0].reshape(-1) == indices
        return wins
