"""Naming the layer where accuracy is first lost, and the likely reason.

A fitted scale hides a RESCALE that is too strong or too weak, unless it saturates. The loss then
shows at the next operator that relies on the scale: a sum, a table or a bias. So the blame moves
back from there to the RESCALE.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Call, Kind
from ...interpreter.runtime.executor import Execution
from ...schema.numerics.dtypes import Array
from .measuring import CEILING, Fit
from .network import Network, Vertex
from .pairing import Likeness, Probe, Twins, correlation_of

_AMPLE = 40.0  # decibels; a fall from higher up starts here, which is about what 8 bits give
_POOR = 25.0
_SHARP = 10.0
NOTICEABLE = 3.0
_FEWEST_TO_RECOVER = 256  # elements; a few scores or averages can look right by chance


@dataclass(frozen=True)
class Fall:
    """In decibels: of the worst operand, of the tensor, and the best that the loss later allows."""

    before: float
    after: float
    recovered: float

    @property
    def is_sharp(self) -> bool:
        start = min(self.before, _AMPLE)
        is_lasting = start - self.recovered >= _SHARP - NOTICEABLE
        return self.after < _POOR and start - self.after >= _SHARP and is_lasting

    @property
    def is_noticeable(self) -> bool:
        """Enough to blame a tensor whose range is plainly wrong: its noise has doubled."""
        return self.before - self.recovered >= NOTICEABLE


def falls_of(
    network: Network, fits: Mapping[Vertex, Fit], sizes: Mapping[Vertex, int]
) -> dict[Vertex, Fall]:
    """A loss is made good if every way from it to an output meets a better tensor.

    So the mean in a normalisation, noisy only because it is near zero, is no loss.
    """
    before: dict[Vertex, float] = {}
    for vertex in network.vertices:
        levels = (fits[x].sqnr_db if x in fits else before[x] for x in vertex.operands)
        before[vertex] = min(levels, default=CEILING)
    best_on_the_way: dict[Vertex, float] = {}
    falls = {}
    for vertex in reversed(network.vertices):
        ways = [best_on_the_way[reader] for reader in network.readers[vertex]]
        later = 0.0 if vertex in network.outputs else min(ways, default=0.0)
        best_on_the_way[vertex] = later
        if vertex in fits:
            own = fits[vertex].sqnr_db
            falls[vertex] = Fall(before[vertex], own, max(own, later))
            if sizes[vertex] >= _FEWEST_TO_RECOVER:
                best_on_the_way[vertex] = max(own, later)
    return dict(reversed(falls.items()))


_TRIED_GAINS = (2, 4, 8, 16, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
_REPAIRED = 6.0  # decibels


@dataclass(frozen=True)
class TableTrial:
    engine: Engine
    probe: Probe
    table: Twins
    operand: Twins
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


SATURATION, FEW_LEVELS, WRONG_SCALE, OTHER = "saturation", "too few levels", "wrong scale", "other"

_FEW = 40  # levels: an eighth of int8, and a little
_SAMPLES_THAT_FILL = 8
_OVERSHOOT = 1.5  # times the range of the type
_SCALES_DIFFER = 1.5
_USUAL_FILL = 0.6  # of a calibrated range, by ordinary data
_TABLE_STEP = 128  # of an int16 input, from one entry to the next
_MAGNIFIED = 20.0  # decibels
_NEED_ONE_SCALE = ("ADD", "SUB", "MAXIMUM", "MINIMUM", "CONCAT")
_KEEP_THE_SCALE = (*_NEED_ONE_SCALE, "CLAMP", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM")


@dataclass(frozen=True)
class Cause:
    vertex: Vertex
    kind: str
    reason: str
    is_plain: bool = False  # from the tensor's range, so even a mild fall is worth naming


@dataclass(frozen=True)
class Suspect:
    cause: Cause
    shows_at: Vertex
    fall: Fall


@dataclass(frozen=True)
class Diagnosis:
    engine: Engine
    network: Network
    probe: Probe
    pairs: Mapping[Vertex, Twins]
    fits: Mapping[Vertex, Fit]

    def first_loss(self) -> Suspect | None:
        sizes = {vertex: self.probe.ours[0][vertex.name].size for vertex in self.fits}
        falls = falls_of(self.network, self.fits, sizes)
        for vertex, fall in falls.items():
            if self.pairs[vertex].firm and fall.is_noticeable:
                for cause in self._causes(vertex, fall):
                    if fall.is_sharp or cause.is_plain:
                        return Suspect(cause, vertex, fall)
        # Nothing follows an output to show that it is too weak, but a data set should fill it.
        if len(self.probe.ours) >= _SAMPLES_THAT_FILL:
            for output in self.network.outputs:
                if output in falls and output.op == "RESCALE" and self.fits[output].levels <= _FEW:
                    return Suspect(next(self._starved(output)), output, falls[output])
        return None

    def _causes(self, vertex: Vertex, fall: Fall) -> Iterator[Cause]:
        """The likeliest first."""
        if vertex.op == "RESCALE" or vertex.node is None:
            yield from self._saturation(vertex)
            yield from self._rounding(vertex)
        if self._is_a_known_table(vertex):
            yield from self._table(vertex)
        if vertex.op in _NEED_ONE_SCALE:
            yield from self._unequal_scales(vertex)
        if fall.is_sharp and not self._only_magnifies(vertex, fall):
            for operand in vertex.operands:
                yield from self._starved(operand)
            yield from self._saturation(vertex)
            yield from self._rounding(vertex)
            yield from self._uneven_channels(vertex)
            yield Cause(vertex, OTHER, self._last_resort(vertex))

    def _scales_after(self, rescale: Vertex) -> Array:
        """What a level stands for, from the operand: saturation spoils the tensor's own fit.

        There is one scale, or one for each channel, or none if that is unknown.
        """
        operand = self.fits.get(rescale.operands[0]) if rescale.operands else None
        if operand is None or rescale.gain is None or not rescale.gain.any():
            return np.zeros(0)
        scales = operand.scale / np.where(rescale.gain > 0, rescale.gain, np.inf)
        known = scales[scales > 0]
        return np.where(scales > 0, scales, np.median(known)) if known.size else known

    def _fill(self, vertex: Vertex, scale: float) -> float:
        """How much of its type's range the twin's values need, at this scale."""
        low, high = self.fits[vertex].twin_range
        return max((high - low) / scale, 1.0) / (1 << vertex.dtype.bits)

    def _saturation(self, vertex: Vertex) -> Iterator[Cause]:
        fit, scales = self.fits[vertex], self._scales_after(vertex)
        fill = self._fill(vertex, float(np.median(scales))) if scales.size else 0.0
        is_clipped = fill > _OVERSHOOT or fit.clipping_share > 0.5 or fit.saturated > 0.25
        if not fit.saturated or not is_clipped:
            return
        reason = f"{100 * fit.saturated:.3g}% of {vertex.name!r} lies at the ends of {vertex.dtype}"
        if fill > 1:
            reason += f", and its twin needs {fill:.1f} times that range"
        odd = next(filter(self._has_an_odd_gain, self._rescales_before(vertex)), None)
        is_plain = fill > _OVERSHOOT and vertex.op == "RESCALE"
        if odd and odd is not vertex:
            yield Cause(odd, SATURATION, f"it is too strong: {reason}", is_plain)
        else:
            yield Cause(vertex, SATURATION, reason, is_plain)

    def _rounding(self, vertex: Vertex) -> Iterator[Cause]:
        fit = self.fits[vertex]
        if not vertex.dtype.is_integer:
            return
        if fit.levels <= _FEW and vertex.dtype.bits >= 8:
            yield Cause(vertex, FEW_LEVELS, self._levels_text(vertex), vertex.op == "RESCALE")
        elif fit.rounding_share > 0.5:
            low, high = fit.twin_range
            reason = f"its range is set by a few large values ({low:.3g} to {high:.3g})"
            yield Cause(vertex, FEW_LEVELS, f"{reason}, so most get very few levels")

    def _uneven_channels(self, rescale: Vertex) -> Iterator[Cause]:
        if (scales := self._scales_after(rescale)).size > 1:
            excess = np.median(scales) / scales
            channel = int(np.abs(np.log(excess)).argmax())
            if max(excess[channel], 1 / excess[channel]) > _SCALES_DIFFER:
                found = f"channel {channel} comes out {_how_far_off(excess[channel])}"
                yield Cause(rescale, WRONG_SCALE, f"{found}; check its multiplier")

    def _levels_text(self, vertex: Vertex) -> str:
        used, all_levels = self.fits[vertex].levels, 1 << vertex.dtype.bits
        return (
            f"{vertex.name!r} spans only {used:,.0f} of the {all_levels:,} levels of {vertex.dtype}"
        )

    def _starved(self, operand: Vertex) -> Iterator[Cause]:
        for rescale in reversed(list(self._rescales_before(operand))):
            if rescale in self.fits and self.fits[rescale].levels <= _FEW:
                yield Cause(rescale, FEW_LEVELS, f"it is too weak: {self._levels_text(rescale)}")

    def _rescales_before(self, vertex: Vertex) -> Iterator[Vertex]:
        """The RESCALEs whose gains set this tensor's scale, nearest first, back to a narrow one."""
        start = vertex
        while vertex.operands:
            first, *others = vertex.operands
            if vertex.op == "RESCALE":
                yield vertex
                if vertex.dtype.bits <= 8 and vertex is not start:
                    return
            elif not (
                vertex.only_moves or vertex.op in _KEEP_THE_SCALE or vertex.kind is Kind.POOLING
            ):
                return
            if any(first not in (other, *other.operands) for other in others):
                return
            vertex = first

    def _has_an_odd_gain(self, rescale: Vertex) -> bool:
        """Exporters widen by 1, or by one power of two throughout. This one does neither."""
        gain = _widening_power(rescale)
        if gain is None or gain == 1:
            return False
        uses = Counter(map(_widening_power, self.network.vertices))
        del uses[None]
        return uses[gain] == 1 and (max(uses.values()) > 1 or 1 / 16 <= gain <= 16)

    def _wrong_gain(
        self, operand: Vertex, excess: float, effect: str, is_plain: bool
    ) -> Iterator[Cause]:
        """Blames one of the RESCALEs before an operand that is `excess` times too large."""
        rescales = list(self._rescales_before(operand))
        if excess < 1:
            yield from self._starved(operand)
        if rescales:
            culprit = next(filter(self._has_an_odd_gain, rescales), rescales[0])
            yield Cause(
                culprit, WRONG_SCALE, f"it is {_how_far_off(excess)}, so {effect}", is_plain
            )

    def _unequal_scales(self, vertex: Vertex) -> Iterator[Cause]:
        scales = {
            operand: float(np.median(self.fits[operand].scale))
            for operand in vertex.operands
            if operand in self.fits and self.fits[operand].scale.all()
        }
        if len(scales) < 2 or max(scales.values()) < _SCALES_DIFFER * min(scales.values()):
            return
        effect = f"the operands of {vertex.op} {vertex.name!r} have different scales"
        right = min(scales, key=lambda operand: self._oddness(vertex, operand, scales[operand]))
        wrong = max(scales, key=lambda operand: abs(math.log(scales[operand] / scales[right])))
        yield from self._wrong_gain(wrong, scales[right] / scales[wrong], effect, is_plain=True)
        yield Cause(vertex, WRONG_SCALE, effect, is_plain=True)

    def _oddness(self, total: Vertex, operand: Vertex, scale: float) -> float:
        """Were this operand's scale the one intended, the sum would fill the next narrow range."""
        for reader in self.network.readers[total]:
            if (
                reader.is_narrow
                and reader in self.fits
                and reader.gain is not None
                and reader.gain.all()
            ):
                fill = self._fill(reader, scale / float(np.median(reader.gain)))
                return abs(math.log(fill / _USUAL_FILL)) + (1.0 if fill > _OVERSHOOT else 0.0)
        return float(any(map(self._has_an_odd_gain, self._rescales_before(operand))))

    def _table(self, table: Vertex) -> Iterator[Cause]:
        operand = table.operands[0]
        if operand.dtype.bits == 16 and self.fits[operand].levels < 2 * _TABLE_STEP:
            reason = (
                f"its input {self._levels_text(operand)}, and its entries are {_TABLE_STEP} apart"
            )
            yield Cause(table, FEW_LEVELS, reason)
        elif gain := self._trial(table).repairing_gain():
            effect = f"TABLE {table.name!r} reads the wrong entries"
            yield from self._wrong_gain(operand, 1 / gain, effect, is_plain=False)

    def _trial(self, table: Vertex) -> TableTrial:
        operand = table.operands[0]
        return TableTrial(
            self.engine, self.probe, self.pairs[table], self.pairs[operand], self.fits[operand]
        )

    def _is_a_known_table(self, vertex: Vertex) -> bool:
        has_one_known_operand = len(vertex.operands) == 1 and vertex.operands[0] in self.fits
        return vertex.op == "TABLE" and has_one_known_operand

    def _only_magnifies(self, vertex: Vertex, fall: Fall) -> bool:
        """An exponential costs any noisy input some decibels, which is no fault of its own."""
        is_mild = fall.before - fall.after < _MAGNIFIED
        return is_mild and self._is_a_known_table(vertex) and self._trial(vertex).is_sound()

    def _last_resort(self, vertex: Vertex) -> str:
        if vertex.node is None:
            return "the inputs differ by more than rounding; are they the same samples?"
        if vertex.kind is Kind.CONVOLUTION:
            weights = vertex.node.inputs[1].dtype
            return (
                f"its {weights} weights have too few levels, or they or its bias are not the twin's"
            )
        if vertex.op == "RESCALE":
            return "its range suits its values; check its zero points and multipliers"
        return "its range suits its values; it magnifies noise, or its constants are not the twin's"


def _how_far_off(excess: float) -> str:
    if excess > 1:
        return f"about {excess:.2g} times too strong"
    return f"about {1 / excess:.2g} times too weak"


def _widening_power(vertex: Vertex) -> float | None:
    """The gain of a RESCALE from a narrow type to a wide one, if that is a power of two."""
    if vertex.gain is None or vertex.gain.size > 1 or vertex.is_narrow or not vertex.operands:
        return None
    gain = float(vertex.gain[0])
    return gain if vertex.operands[0].is_narrow and math.frexp(gain)[0] == 0.5 else None
