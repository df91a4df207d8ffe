"""What a graph allows some of its tensors, by the specification's bounds or by an estimate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from . import bounds, constants, sums
from .bounds import Interval
from .claims import Claim, as_numbers
from .estimate import Estimate
from .modes import Comparison, check_modes
from .precise_run import Bounded, Expected, Intervals, Open, PreciseRun
from .replay import Replay
from .result import (
    Examined,
    Judgement,
    Margin,
    Mismatch,
    errors_between,
    finite_sizes,
    root_mean_square,
    scan,
    tiles,
)

NOTHING_CONSTRAINED = "rounding could explain any result"


class Allowance:
    """Checks claims about the tensors with these labels. Those in `given` stand in for ours.

    It keeps its runs, so judging several results costs no more than judging the worst.
    """

    def __init__(self, replay: Replay, labels: Collection[str], given: Mapping[str, Any]) -> None:
        self.replay = replay
        self.precise = PreciseRun(replay, labels, given)
        self._other_runs = {(False, False): self.precise}
        self._opened = {
            label: each
            for label, each in self.precise.expected.items()
            if isinstance(each.state, Open) and not self._is_cast_to_blocks(label)
        }

    def check(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        """Each claim holds a readable array with the shape of ours.

        A tensor that passes has a doubt in its margin if a plainly wrong one would pass too.
        """
        with np.errstate(all="ignore"):
            found = self._checked(claims)
            for label, finding in found.items():
                margin = None if finding.mismatch else finding.margin
                if margin and not margin.doubt and (doubt := self._doubt(claims, label, margin)):
                    found[label] = Judgement(margin=replace(margin, doubt=doubt))
        return found

    @cached_property
    def _estimate(self) -> Estimate:
        return Estimate(self.precise, self._opened)

    def _checked(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        found = {}
        for label, claim in claims.items():
            expected, size = self.precise.expected.get(label), claim.ours.size
            if expected is None or expected.precise.shape != claim.ours.shape:
                # Rounding alone changed how often a loop ran.
                margin = Margin(label, size, unconstrained=size, doubt=NOTHING_CONSTRAINED)
                found[label] = Judgement(margin=margin)
            elif not isinstance(expected.state, Open):
                found[label] = self._check_bounded(label, claim, expected)
        rest = {label: claim for label, claim in claims.items() if label not in found}
        found |= self._check_blocks({n: c for n, c in rest.items() if n not in self._opened})
        if opened := {n: c for n, c in rest.items() if n in self._opened}:
            found |= self._estimate.check(opened)
        return {label: found[label] for label in claims}

    def _numbers(self, expected: Expected, array: Array) -> Array:
        tensor = expected.tensor
        return as_numbers(tensor, array, tensor.name in self.replay.loaded.unsigned)

    def _variant(self, label: str, *, flushes: bool, measures: bool = False) -> Expected:
        """What another kind of precise run expects. It is made only if the first finds fault."""
        key, first = (flushes and self.precise.may_flush, measures), self.precise
        if key not in self._other_runs:
            self._other_runs[key] = PreciseRun(
                self.replay, first.labels, first.given, flushes=key[0], measures=measures
            )
        expected, other = first.expected[label], self._other_runs[key].expected.get(label)
        return other if other and other.precise.shape == expected.precise.shape else expected

    def _intervals(self, expected: Expected, *, ordinary: bool = False) -> Intervals:
        precise, state = expected.precise.reshape(-1), expected.state

        def interval_at(tile: slice) -> Interval:
            found = Interval.between(precise[tile], precise[tile])
            if isinstance(state, Bounded):
                found = ((ordinary and state.ordinary) or state.interval)(tile)
            low, high = (self._numbers(expected, end) for end in (found.low, found.high))
            return replace(found, low=low, high=high)

        return interval_at

    def _check_bounded(self, label: str, claim: Claim, expected: Expected) -> Judgement:
        theirs, precise = (
            self.replay.numbers(expected.tensor, x) for x in (claim.theirs, expected.precise)
        )
        state, dtype = expected.state, expected.tensor.dtype
        rounded = state if isinstance(state, Bounded) and not state.is_exact else None
        interval_at, flush_limit = self._intervals(expected), bounds.flush_limit(dtype)

        def examine(tile: slice) -> Examined:
            actual, centre, interval = theirs(tile), precise(tile), interval_at(tile)
            wrong = ~interval.holds(actual, flush_limit)
            if wrong.any():
                flushing = self._intervals(self._variant(label, flushes=True))
                wrong &= ~flushing(tile).holds(actual, flush_limit)
            found = Examined(wrong, centre, actual, lambda at: interval.missed(at, actual[at]))
            if not rounded:
                return found
            is_free = (interval.low <= dtype.low) & (interval.high >= dtype.high)
            return found._replace(allowed=interval.room(centre, actual), unconstrained=is_free)

        verdict = f"miss the {rounded.mode} bound" if rounded else "differ"
        found = scan(label, claim.ours.shape, examine, verdict)
        if rounded and rounded.ordinary and found.margin and not found.mismatch:
            return self._check_typical(label, claim.theirs, found.margin)
        return found

    def _check_typical(self, label: str, theirs: Array, margin: Margin) -> Judgement:
        """Whether a sum within its bound errs no more than ordinary adding does."""
        expected = self.precise.expected[label]
        errors, room = self._errors(theirs, [expected])
        plainly_wrong = constants.LOOSE_SUM * margin.magnitude

        def is_far_off() -> bool:
            return margin.error > plainly_wrong and bool(errors.any())

        if is_far_off() or sums.atypical_part(errors, room):
            measured = [self._variant(label, flushes=f, measures=True) for f in (False, True)]
            errors, room = self._errors(theirs, measured)
        caught = root_mean_square(room) if errors.size >= constants.FEWEST_SUMS else plainly_wrong
        margin = replace(margin, caught=min(margin.caught, max(caught, root_mean_square(room))))
        if not (part := sums.atypical_part(errors, room)):
            doubt = "its bound allows that, and too few sums are off for a typical error"
            return Judgement(margin=replace(margin, doubt=doubt) if is_far_off() else margin)
        where, wrong = part
        errors = errors[wrong]
        message = (
            f"{label!r}: the typical error of its sums{where} is several times what ordinary "
            f"adding in their declared types gives: {errors.size:,} elements are off by "
            f"about {np.median(errors):.2g}, where such adding errs by about "
            f"{np.median(room[wrong]) / constants.TYPICAL_LIMIT:.2g}"
        )
        return Judgement(Mismatch(label, message, errors.size, float(errors.max())), wrong, margin)

    def _errors(self, theirs: Array, runs: list[Expected]) -> tuple[Array, Array]:
        """The error of each element that is beyond its ordinary range, and that range's reach."""
        first, ranges = runs[0], [self._intervals(each, ordinary=True) for each in runs]
        actual, centre = (self.replay.numbers(first.tensor, x) for x in (theirs, first.precise))
        errors, room = np.empty(theirs.size), np.empty(theirs.size)
        for tile in tiles(theirs.size):
            interval = reduce(Interval.joined, (each(tile) for each in ranges))
            holds = interval.holds(actual(tile), bounds.flush_limit(first.tensor.dtype))
            errors[tile] = np.where(holds, 0.0, errors_between(centre(tile), actual(tile)))
            room[tile] = finite_sizes(interval.room(centre(tile), actual(tile)))
        return errors.reshape(theirs.shape), room.reshape(theirs.shape)

    def _is_cast_to_blocks(self, label: str) -> bool:
        """Whether it is the values or the scales of a lone cast, and both are to be judged."""
        expected = self.precise.expected
        state = expected[label].state
        if not isinstance(state, Open) or state.blocks is None:
            return False
        return expected[label].scale in expected or any(e.scale == label for e in expected.values())

    def _check_blocks(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        comparisons, accuracies = {}, {}
        for label, claim in claims.items():
            expected = self.precise.expected[label]
            assert isinstance(expected.state, Open) and expected.state.blocks
            precise = expected.precise
            comparisons[label] = Comparison(
                label, claim.tensor.dtype, claim.theirs, precise, precise
            )
            accuracies[label] = expected.state.blocks._replace(scale=expected.scale)
        return check_modes(comparisons, accuracies)

    def _doubt(self, claims: Mapping[str, Claim], label: str, margin: Margin) -> str:
        """Why an estimate proves nothing, if some plainly wrong result would pass as well."""
        claim, expected = claims[label], self.precise.expected[label]
        state, dtype = expected.state, expected.tensor.dtype
        if not isinstance(state, Open) or dtype is dtypes.FP8UE8M0:  # scales go with their values
            return ""
        if margin.unconstrained == margin.size:
            return NOTHING_CONSTRAINED
        has_no_scale = dtype is dtypes.BOOL or (state.has_indices and dtype.is_integer)
        if has_no_scale or self._estimate.is_sharp(label, margin.magnitude):
            return ""
        scales = {name: each for name, each in claims.items() if name == expected.scale}
        for name, wrong in self._plainly_wrong(claim, expected):
            if not self._checked(scales | {label: claim._replace(theirs=wrong)})[label].mismatch:
                return f"{name} would have passed too"
        return ""

    def _plainly_wrong(self, claim: Claim, expected: Expected) -> Iterator[tuple[str, Array]]:
        """Results that are far worse than tosapy's own, each with its name."""
        dtype = expected.tensor.dtype
        precise, ours = (
            self._numbers(expected, x).reshape(-1) for x in (expected.precise, claim.ours)
        )
        own = root_mean_square(finite_sizes(errors_between(precise, ours)))
        least = constants.PLAINLY_WRONG * (max(own, 0.5) if dtype.is_integer else own)
        results = {
            "zeros": np.zeros(ours.size),
            "a result half as large again": precise * constants.WRONG_SCALE,
        }
        if root_mean_square(np.nan_to_num(precise)) <= 2 * least:  # it cancels
            results = {"junk": precise + max(self.replay.junk, 2 * least)}
        if dtype.has_nan:
            results["NaN"] = np.full(ours.size, np.nan)
        for name, values in results.items():
            stored = _stored(values, dtype)
            if errors_between(ours, self._numbers(expected, stored)).any():
                yield name, stored.reshape(claim.ours.shape)


def _stored(values: Array, dtype: DType) -> Array:
    return round_to(values, dtype) if dtype.is_float else np.rint(values).astype(np.int64)
