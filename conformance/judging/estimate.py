"""The estimated allowance of tensors that the specification does not bound, from noisy runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...interpreter.runtime.executor import Event
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from . import bounds, constants
from .bounds import Reference, overflowed
from .claims import Claim
from .noise import EXTREMES, Device, Noise
from .precise_run import Expected, Open, PreciseRun
from .replay import Replay
from .result import (
    Examined,
    Judgement,
    Margin,
    Mismatch,
    Tiles,
    errors_between,
    finite_sizes,
    largest_size,
    length,
    scan,
    tiles,
)

_SPECIAL_VALUES = (np.isnan, np.isposinf, np.isneginf)


def examine_within(centre: Array, actual: Array, allowed: Array, dtype: DType) -> Examined:
    """One tile, whose elements are each `allowed` some error."""
    if dtype.is_float:
        wrong = errors_between(centre, actual) > allowed
        if wrong.any():  # it may have been flushed, or have overflowed
            interval = bounds.around(Reference(dtype, centre, centre), allowed, allowed)
            wrong &= ~interval.holds(actual, bounds.flush_limit(dtype))
    else:
        allowed = np.floor(allowed)
        wrong = errors_between(centre, actual) > allowed
    shown = overflowed(centre, dtype)
    return Examined(wrong, shown, actual, lambda at: f" (±{allowed[at]:.3g})", allowed)


class _Errors(NamedTuple):
    largest: float = math.inf  # of one element
    typical: float = math.inf  # the root mean square over a tensor


class Spread:
    """Where the noisy runs take the elements of one tensor.

    A finite value counts by its distance from the precise one. An infinity or a NaN allows only
    itself, and the runs with an extreme allow only what lies between them.
    """

    def __init__(self, centre: Tiles, size: int, dtype: DType) -> None:
        self.centre, self.size, self.dtype = centre, size, dtype
        self.farthest = np.zeros(size)  # for each element
        self.longest = 0.0  # of the whole tensor's errors in one run
        self.specials: dict[Callable[[Array], Array], Array] = {}  # where each was met
        self.extremes: tuple[Array, Array] | None = None

    def held(self, tile: slice) -> Array:
        """The precise values, with infinities where the type cannot hold them."""
        return overflowed(self.centre(tile), self.dtype)

    def add_run(self, noisy: Tiles) -> None:
        lengths = []
        for tile in tiles(self.size):
            centre, values = self.centre(tile), noisy(tile)
            errors = errors_between(centre, values)
            if not np.isfinite(errors).all():
                errors[self._note_specials(tile, centre, values)] = 0.0
            np.maximum(self.farthest[tile], errors, out=self.farthest[tile])
            lengths.append(length(finite_sizes(errors) * (np.abs(centre) <= self.dtype.high)))
        self.longest = max(self.longest, math.hypot(*lengths))

    def add_extremes(self, one: Array, other: Array) -> None:
        """Two runs with one extreme, whose difference shows the rounding on its way."""
        if self.extremes is None:
            self.extremes = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        (low, high), centre = self.extremes, self.centre(slice(None))
        rounding = constants.FACTOR * finite_sizes(errors_between(one, other))
        for values in (one, other):
            is_special = self._note_specials(slice(None), centre, values)
            is_far = ~is_special & (
                errors_between(centre, values) > constants.FACTOR * self.farthest
            )
            np.fmin(low, np.fmin(values - rounding, centre), out=low, where=is_far)
            np.fmax(high, np.fmax(values + rounding, centre), out=high, where=is_far)

    def _note_specials(self, tile: slice, centre: Array, values: Array) -> Array:
        is_special = ~np.isfinite(values)
        for test in _SPECIAL_VALUES:
            if (is_news := test(values) & ~test(centre)).any():
                self.specials.setdefault(test, np.zeros(self.size, bool))[tile] |= is_news
        return np.asarray(is_special)

    def gross_errors(self) -> _Errors:
        """Errors that more runs will not come to allow, unless they meet a jump or a pole."""
        sizes = (finite_sizes(self.held(tile)) for tile in tiles(self.size))
        root, factor = math.sqrt(self.size), constants.GROSS * constants.FACTOR
        least = constants.LEAST_GROSS * math.hypot(*map(length, sizes)) / root
        return _Errors(
            max(factor * self.farthest.max(), least), max(factor * self.longest / root, least)
        )

    def allowed(self, tile: slice, actual: Array) -> Array:
        """The error that each element may have, on the side where it actually lies."""
        allowed = constants.FACTOR * self.farthest[tile]
        if self.extremes is None:
            return allowed
        centre, (low, high) = self.centre(tile), self.extremes
        return np.fmax(allowed, np.where(actual < centre, centre - low[tile], high[tile] - centre))

    def has_met(self, tile: slice, actual: Array) -> Array:
        """Which elements are an infinity or a NaN that some run gave there too."""
        met = np.zeros(actual.shape, bool)
        for test, places in self.specials.items():
            met |= test(actual) & places[tile]
        return met


class Search:
    """An ARGMAX or ARGMIN of the precise run, and how far the noisy runs take its operand."""

    def __init__(self, replay: Replay, precise: Event) -> None:
        assert precise.node
        self.replay, self.node = replay, precise.node
        self._centre = self._operand(precise)
        self._farthest = np.zeros(self._centre.shape)

    def _operand(self, event: Event) -> Array:
        return overflowed(event.inputs[0].astype(np.float64), self.node.inputs[0].dtype)

    def add_run(self, noisy: Event) -> None:
        operand = self._operand(noisy)
        if operand.shape != self._centre.shape:
            self._farthest.fill(np.inf)
        else:
            np.maximum(self._farthest, errors_between(self._centre, operand), out=self._farthest)

    def may_give(self, indices: Array) -> Array:
        """Whether each wins when its element errs one way, and the rest of its row the other."""
        axis, centre = self.node.attrs["axis"], self._centre
        row_shape = (*centre.shape[:axis], 1, *centre.shape[axis + 1 :])
        positions: Array = np.indices(centre.shape, sparse=True)[axis]
        is_chosen = positions == indices.reshape(row_shape)
        is_unlimited = np.isinf(self._farthest)
        wins = np.asarray((is_chosen & is_unlimited).any(axis)).reshape(-1)
        favour = constants.FACTOR * np.where(is_chosen, self._farthest, -self._farthest)
        for error in (favour, -favour):
            operand = np.where(is_unlimited, error, centre + error)
            wins |= self.replay.evaluate(self.node, [operand])[0].reshape(-1) == indices
        return wins


class Estimate:
    """Judges the `opened` tensors of a precise run, with as few noisy runs as decide.

    The allowance only grows, so a pass is final, and a gross failure is judged by the first runs
    alone. So results get the same verdicts in any order, though they share the runs.
    """

    def __init__(self, precise: PreciseRun, opened: Mapping[str, Expected]) -> None:
        self.replay, self.opened, self.noise = precise.replay, opened, Noise(precise)
        self.runs = self._extremes_tried = 0
        arrays = {label: each.precise for label, each in opened.items()}
        self._spreads = {
            label: Spread(self._numbers(label, arrays), each.precise.size, self._dtype(label))
            for label, each in opened.items()
        }
        searches = {self._state(label).search for label in opened}
        self._searches = {n: Search(self.replay, precise.steps[n]) for n in searches if n}
        self._gross: dict[str, _Errors] = {}

    def check(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        """tosapy's own result counts as one of the runs."""
        ours = {label: claim.ours for label, claim in claims.items()}
        theirs = {label: claim.theirs for label, claim in claims.items()}
        for label in claims:
            self._spreads[label].add_run(self._numbers(label, ours))
        found: dict[str, Judgement] = {}
        unsettled = list(claims)
        for runs in constants.CHECKPOINTS:
            if unsettled and runs >= self.runs:
                self._run_until(runs)
            while unsettled and runs == self.runs:
                label = unsettled[-1]
                found[label] = self._check(
                    label, *(self._numbers(label, x) for x in (ours, theirs))
                )
                if not self._is_final(label, found[label]):
                    break
                unsettled.pop()
        return found

    def is_sharp(self, label: str, magnitude: float) -> bool:
        """Whether a result of the wrong scale would be a gross failure."""
        return self._gross_errors(label).typical < magnitude * (constants.WRONG_SCALE - 1)

    def _state(self, label: str) -> Open:
        state = self.opened[label].state
        assert isinstance(state, Open)
        return state

    def _dtype(self, label: str) -> DType:
        expected = self.opened[label]
        return dtypes.FP32 if expected.scale in self.opened else expected.tensor.dtype

    def _numbers(self, label: str, arrays: Mapping[str, Array]) -> Tiles:
        """One of the arrays as numbers. Values in blocks are multiplied by their scales."""
        expected = self.opened[label]
        values = self.replay.numbers(expected.tensor, arrays[label])
        if expected.scale is None or expected.scale not in arrays:
            return values
        repeated = np.repeat(arrays[expected.scale], dtypes.BLOCK_SIZE)
        scales = self.replay.numbers(self.opened[expected.scale].tensor, repeated)
        return lambda tile: values(tile) * scales(tile)

    def _check(self, label: str, ours: Tiles, theirs: Tiles) -> Judgement:
        spread, state, dtype = self._spreads[label], self._state(label), self._dtype(label)
        largest = max(self.replay.junk, largest_size(spread.held, spread.size))
        search, gross = self._searches.get(state.search or ""), self._gross_errors(label)
        may_win = search.may_give(theirs(slice(None))) if search else None

        def examine(tile: slice) -> Examined:
            actual = theirs(tile)
            allowed = np.minimum(spread.allowed(tile, actual), gross.largest)
            if dtype.is_integer and state.has_indices:  # a near index is no better than a far one
                allowed = np.where(allowed > 0, np.inf, 0.0)
            found = examine_within(spread.centre(tile), actual, allowed, dtype)
            is_free = allowed >= 1 if dtype is dtypes.BOOL else allowed > largest / 2
            wrong = found.wrong & ~spread.has_met(tile, actual)
            if dtype.is_float:  # a zero may be a flushed limit
                wrong |= ((actual < state.limits[0]) | (actual > state.limits[1])) & (actual != 0)
            if may_win is not None:
                wrong |= ~may_win[tile] & (actual != ours(tile))
                found = found._replace(note=lambda at: "")
            return found._replace(wrong=wrong, unconstrained=is_free & np.isfinite(found.expected))

        shape = self.opened[label].precise.shape
        found = scan(label, shape, examine, "are outside the allowance")
        if state.has_jumps or spread.extremes or not found.margin:
            return found
        count = max(spread.size - found.margin.unconstrained, 1)
        limit = constants.FACTOR * spread.longest / math.sqrt(count)
        return _with_overall_limit(found, found.margin, min(limit, gross.typical))

    def _gross_errors(self, label: str) -> _Errors:
        is_steady = not (self._state(label).has_jumps or self.noise.freed or self.noise.nears_pole)
        return self._gross[label] if is_steady else _Errors()

    def _is_final(self, label: str, finding: Judgement) -> bool:
        mismatch, margin, gross = finding.mismatch, finding.margin, self._gross_errors(label)
        if mismatch is None or margin is None or self.runs == constants.CHECKPOINTS[-1]:
            return True
        return mismatch.largest_error > gross.largest or margin.error > gross.typical

    def _run_until(self, runs: int) -> None:
        while self.runs < runs:
            self.replay.show_progress(self.runs, constants.CHECKPOINTS[-1])
            self._run(Device(self.runs), lambda label, noisy: self._spreads[label].add_run(noisy))
            self.runs += 1
        self._gross = self._gross or {n: each.gross_errors() for n, each in self._spreads.items()}
        if self.noise.freed > self._extremes_tried:
            self._extremes_tried = self.noise.freed
            for extreme in EXTREMES:
                one: dict[str, Tiles] = {}
                other: dict[str, Tiles] = {}
                self._run(Device(2, extreme), one.__setitem__)
                self._run(Device(10, extreme), other.__setitem__)
                for label in one.keys() & other.keys():
                    self._spreads[label].add_extremes(
                        one[label](slice(None)), other[label](slice(None))
                    )

    def _run(self, device: Device, see: Callable[[str, Tiles], None]) -> None:
        unseen = set(self.opened)

        def watch(event: Event, arrays: dict[str, Array]) -> None:
            for label in arrays.keys() & self._searches.keys():
                self._searches[label].add_run(event)
            fitting = {
                n: x
                for n, x in arrays.items()
                if n in unseen and x.shape == self.opened[n].precise.shape
            }
            for label in fitting:
                see(label, self._numbers(label, fitting))
            unseen.difference_update(fitting)

        self.noise.run(device, {*self.opened, *self._searches}, watch)
        for label in unseen:  # rounding alone changed how often a loop ran
            self._spreads[label].farthest.fill(np.inf)


def _with_overall_limit(found: Judgement, margin: Margin, limit: float) -> Judgement:
    """A tensor fails too if its typical error is past the limit, though each element is allowed."""
    margin = replace(margin, caught=min(margin.caught, limit))
    if found.mismatch or margin.error <= margin.caught:
        return found._replace(margin=margin)
    message = (
        f"{margin.tensor!r} is off by {margin.amount(margin.error)} over the whole tensor, where "
        f"rounding explains {margin.amount(margin.caught)}"
    )
    return Judgement(Mismatch(margin.tensor, message), None, margin)
