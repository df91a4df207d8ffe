"""Running a TABLE again on other inputs, to tell its own fault from that of its operand."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Call
from ...interpreter.runtime.executor import Execution
from ...schema.numerics.dtypes import Array
from .fitting import Fit
from .likeness import Likeness, Probe, correlation_of
from .pairing import Pair

_TRIED_GAINS = (2, 4, 8, 16, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
_REPAIRED = 6.0  # decibels


@dataclass(frozen=True)
class TableTrial:
    engine: Engine
    probe: Probe
    table: Pair
    operand: Pair
    operand_fit: Fit

    @property
    def _zero_point(self) -> int:
        """TOSA's int16 has none, whatever the noise makes of the fit."""
        return round(self.operand_fit.zero_point) if self.operand.vertex.dtype.bits == 8 else 0

    def repairing_gain(self) -> float | None:
        """What the operand should be multiplied by, if some power of two helps greatly."""
        x, zero = self.probe.ours_picked(self.operand.vertex), self._zero_point
        best = max(_TRIED_GAINS, key=lambda gain: self._decibels((x - zero) * gain + zero))
        return best if self._repairs((x - zero) * best + zero) else None

    def is_sound(self) -> bool:
        """Whether it does well on its operand's twin, which has none of the earlier noise."""
        twin = self.probe.theirs_picked(self.operand.twin, self.operand.likeness.axes)
        scale = float(self.operand_fit.scale[0])
        return bool(scale) and self._repairs(twin / scale + self._zero_point)

    def _repairs(self, levels: Array) -> bool:
        return self._decibels(levels) > self.table.likeness.decibels + _REPAIRED

    def _decibels(self, levels: Array) -> float:
        node, dtype = self.table.vertex.node, self.operand.vertex.dtype
        assert node is not None
        entries = self.engine.validation.main.constant(node.inputs[1])
        if entries is None:
            return 0.0
        x = np.rint(np.nan_to_num(levels).clip(dtype.low, dtype.high)).astype(dtype.numpy)
        run = Execution(self.engine.level, self.engine.limits, keep_going=True)
        (y,) = record_of(node).run(Call(node, run), [x, entries])
        twin = self.probe.theirs_picked(self.table.twin, self.table.likeness.axes)
        return Likeness(correlation_of(y, twin) or 0.0).decibels
