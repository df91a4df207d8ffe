"""What a graph allows each element of some of its tensors, and checking claims against that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...interpreter.runtime.executor import Event
from ...schema.errors import TosaError
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.written.parts import split_parts
from . import bounds
from .bounds import Interval, Reference
from .claims import Claim, as_numbers, label_of, tiles_of
from .indices import Search
from .mismatch import Examined, Finding, Margin, Tiles, errors_between, finite_sizes, scan, tiles
from .modes import Comparison, check_modes
from .noise import Draws, Noise, overflowed
from .replay import Replay
from .survey import Bounded, Expected, Open, Survey, hand_on

FACTOR = 1.8  # times the farthest that the noisy runs take an element
# After so many noisy runs, see if the allowance is enough yet. It only grows, so that is safe.
CHECKPOINTS = (4, 6, 8, 12, 16, 24, 32)
_RUNS_FOR_A_LARGE_SHARE = 8
NEGLIGIBLE = 1 / 64  # of the largest input, or of 1 if that is less


class Allowance:
    """For the tensors with these labels. Those in `given` stand in for ours, once they are judged.

    It keeps its runs, so judging several results costs no more than judging the worst.
    """

    def __init__(self, replay: Replay, labels: Collection[str], given: Mapping[str, Any]) -> None:
        self.replay, self.given = replay, given
        self.survey = Survey(replay, labels, given, flushes=False)
        self.noise = Noise(replay, self.survey.steps, len(self.survey.sums))
        self.runs = 0
        expected = self.survey.expected
        self._open = {
            label: each
            for label, each in expected.items()
            if isinstance(each.state, Open) and not self._is_cast_to_blocks(label)
        }
        self._precise = {label: each.precise for label, each in self._open.items()}
        self._farthest = {label: np.zeros(array.size) for label, array in self._precise.items()}
        self._searches = {
            each.state.search: Search(replay, self.survey.steps[each.state.search])
            for each in self._open.values()
            if isinstance(each.state, Open) and each.state.search
        }

    def check(self, claims: Mapping[str, Claim]) -> dict[str, Finding]:
        """Each claim holds a readable array with the shape of ours."""
        found = {}
        for label, claim in claims.items():
            expected = self.survey.expected.get(label)
            if expected is None or expected.precise.shape != claim.ours.shape:
                # Rounding alone changed how often a loop ran, so nothing can be said of it.
                found[label] = Finding(margin=Margin.of_nothing(label, claim.ours.size))
            elif label not in self._open and not isinstance(expected.state, Open):
                found[label] = self._check_bounded(label, claim, expected)
        rest = {label: claim for label, claim in claims.items() if label not in found}
        found |= self._check_blocks({n: c for n, c in rest.items() if n not in self._open})
        found |= self._check_open({n: c for n, c in rest.items() if n in self._open})
        return {label: found[label] for label in claims}

    def _numbers(self, label: str, array: Array) -> Array:
        tensor = self.survey.expected[label].tensor
        return as_numbers(tensor, array, tensor.name in self.replay.loaded.unsigned)

    @cached_property
    def _flushing(self) -> Survey:
        if not self.survey.may_flush:
            return self.survey
        return Survey(self.replay, self.survey.labels, self.given, flushes=True)

    def _check_bounded(self, label: str, claim: Claim, expected: Expected) -> Finding:
        theirs, precise = claim.theirs.reshape(-1), expected.precise.reshape(-1)
        state, dtype = expected.state, expected.tensor.dtype
        is_rounded = isinstance(state, Bounded) and not state.is_exact
        interval_at, flush_limit = self._intervals(label, expected), bounds.flush_limit(dtype)

        def examine(tile: slice) -> Examined:
            actual, centre = self._numbers(label, theirs[tile]), self._numbers(label, precise[tile])
            interval = interval_at(tile)
            wrong = ~interval.holds(actual, flush_limit)
            other = self._flushing.expected.get(label) if wrong.any() else None
            if other and other.precise.shape == claim.ours.shape:
                wrong &= ~self._intervals(label, other)(tile).holds(actual, flush_limit)
            found = Examined(wrong, centre, actual, lambda at: interval.missed(at, actual[at]))
            return _with_shares(found, interval, dtype) if is_rounded else found

        verdict = "differ"
        if isinstance(state, Bounded) and is_rounded:
            verdict = f"miss the {state.mode} bound"
        return scan(label, claim.ours.shape, examine, verdict)

    def _intervals(self, label: str, expected: Expected) -> Callable[[slice], Interval]:
        precise, state = expected.precise.reshape(-1), expected.state

        def interval_at(tile: slice) -> Interval:
            if isinstance(state, Bounded):
                found = state.interval(tile)
            else:
                found = Interval.between(precise[tile], precise[tile])
            low, high = (self._numbers(label, end) for end in (found.low, found.high))
            return replace(found, low=low, high=high)

        return interval_at

    def _is_cast_to_blocks(self, label: str) -> bool:
        """Whether it is the values or the scales of a lone cast, and both are to be judged."""
        expected = self.survey.expected
        state = expected[label].state
        if not isinstance(state, Open) or state.blocks is None:
            return False
        return expected[label].scale in expected or any(e.scale == label for e in expected.values())

    def _check_blocks(self, claims: Mapping[str, Claim]) -> dict[str, Finding]:
        comparisons, accuracies = {}, {}
        for label, claim in claims.items():
            expected = self.survey.expected[label]
            assert isinstance(expected.state, Open) and expected.state.blocks
            precise = expected.precise
            comparisons[label] = Comparison(
                label, claim.tensor.dtype, claim.theirs, precise, precise
            )
            accuracies[label] = expected.state.blocks._replace(scale=expected.scale)
        return check_modes(comparisons, accuracies)

    def _measured(self, label: str, arrays: Mapping[str, Array]) -> Tiles:
        """As numbers. Values in blocks count with their scales, which a device may choose."""
        expected, flat = self._open[label], arrays[label].reshape(-1)
        scale = expected.scale or ""
        scales = np.repeat(arrays[scale], dtypes.BLOCK_SIZE) if scale in arrays else None

        def numbers(tile: slice) -> Array:
            values = overflowed(self._numbers(label, flat[tile]), expected.tensor.dtype)
            return values if scales is None else values * self._numbers(scale, scales[tile])

        return numbers

    def _check_open(self, claims: Mapping[str, Claim]) -> dict[str, Finding]:
        if not claims:
            return {}
        theirs = {label: claim.theirs for label, claim in claims.items()}
        ours = {label: claim.ours for label, claim in claims.items()}

        def check(label: str) -> Finding:
            return self._check_one(
                label, self._measured(label, ours), self._measured(label, theirs)
            )

        found: dict[str, Finding] = {}
        unsettled = list(claims)
        for runs in CHECKPOINTS:
            if runs < self.runs:
                continue
            while self.runs < runs:
                self._add_run()
            while unsettled and _is_settled(finding := check(unsettled[-1]), runs):
                found[unsettled.pop()] = finding
            if not unsettled:
                break
        return found | {label: check(label) for label in unsettled}

    def _check_one(self, label: str, ours: Tiles, theirs: Tiles) -> Finding:
        expected, farthest = self._open[label], self._farthest[label]
        dtype = dtypes.FP32 if expected.scale in self._open else expected.tensor.dtype
        centres = self._measured(label, self._precise)
        largest = max(_largest(centres, farthest.size), self._negligible)
        assert isinstance(expected.state, Open)
        is_index = dtype.is_integer and expected.state.has_indices
        search = self._searches.get(expected.state.search or "")
        may_win = search.may_give(theirs(slice(None)), FACTOR) if search else None

        def examine(tile: slice) -> Examined:
            centre, actual = centres(tile), theirs(tile)
            allowed = FACTOR * np.maximum(farthest[tile], errors_between(centre, ours(tile)))
            if is_index:  # a near index is no better than a far one
                allowed = np.where(allowed > 0, np.inf, 0.0)
            found = examine_within(centre, actual, allowed, dtype, largest)
            if may_win is None:
                return found
            loses = ~may_win[tile] & (actual != ours(tile))
            return found._replace(wrong=found.wrong | loses, note=lambda at: "")

        return scan(label, expected.precise.shape, examine, "are outside the allowance")

    @cached_property
    def _negligible(self) -> float:
        """An allowance below this constrains even a result that cancels to nothing."""
        loaded = self.replay.loaded
        floats = [tensor for tensor in loaded.engine.inputs if tensor.dtype.is_float]
        inputs = [(tensor, loaded.inputs[tensor.name]) for tensor in floats]
        sizes = [_largest(tiles_of(tensor, array, False), array.size) for tensor, array in inputs]
        return NEGLIGIBLE * min(1.0, max(sizes, default=1.0))

    def _add_run(self) -> None:
        draws, unseen = Draws(self.runs), set(self._open)

        def watch(event: Event) -> list[Array]:
            for tensor in event.tensors:
                if search := self._searches.get(label_of(event.scope, tensor.name)):
                    search.widen(event)
            event = event._replace(outputs=self.noise.disturbed(event, draws))
            arrays = {
                label: array
                for pair in zip(event.tensors, event.outputs, strict=True)
                for part, array in split_parts(*pair)
                if (label := label_of(event.scope, part.name)) in self._open
                if array.shape == self._precise[label].shape
            }
            for label in arrays:
                self._widen(label, self._measured(label, arrays))
                unseen.discard(label)
            if not self.given:
                return list(event.outputs)
            return draws.flushed(event, hand_on(event, self.given, self.replay.loaded.unsigned))

        # Noise can keep a loop from ending, or make a shape illegal.
        with contextlib.suppress(TosaError):
            self.replay.run(watch, most_iterations=4 * self.survey.iterations + 64)
        for label in unseen:
            self._farthest[label].fill(np.inf)
        self.runs += 1

    def _widen(self, label: str, noisy: Tiles) -> None:
        centres, farthest = self._measured(label, self._precise), self._farthest[label]
        for tile in tiles(farthest.size):
            np.maximum(
                farthest[tile], errors_between(centres(tile), noisy(tile)), out=farthest[tile]
            )


def _largest(numbers: Tiles, size: int) -> float:
    return max(float(finite_sizes(numbers(tile)).max()) for tile in tiles(size))


def _is_settled(finding: Finding, runs: int) -> bool:
    """Whether it passes, and more runs would not change what is said of it by much."""
    margin = finding.margin
    if finding.mismatch or margin is None:
        return not finding.mismatch
    if margin.size / 2 < margin.unconstrained < margin.size:  # it may yet turn out unchecked
        return False
    return margin.used <= 0.5 or runs >= _RUNS_FOR_A_LARGE_SHARE


def examine_within(
    centre: Array, actual: Array, allowed: Array, dtype: DType, largest: float
) -> Examined:
    """An allowance past the `largest` value in the tensor says nothing of use about an element."""
    errors = errors_between(centre, actual)
    if dtype.is_float:
        interval = bounds.around(Reference(dtype, centre, centre), allowed, allowed)
        wrong = ~interval.holds(actual, bounds.flush_limit(dtype)) & (errors > allowed)
    else:
        allowed = np.floor(allowed)
        wrong = errors > allowed
    shares = np.where((errors > allowed) & ~wrong, 0.0, errors / allowed)
    unconstrained = allowed >= 1 if dtype is dtypes.BOOL else allowed > largest
    return Examined(
        wrong, centre, actual, lambda at: f" (±{allowed[at]:.3g})", shares, unconstrained
    )


def _with_shares(found: Examined, interval: Interval, dtype: DType) -> Examined:
    centre, actual = found.expected, found.actual
    room = errors_between(centre, np.where(actual > centre, interval.high, interval.low))
    shares = errors_between(centre, actual) / room
    shares = np.where((shares > 1) & ~found.wrong, 0.0, shares)  # flushed, or overflowed
    is_free = (interval.low <= dtype.low) & (interval.high >= dtype.high)
    return found._replace(shares=shares, unconstrained=is_free)
