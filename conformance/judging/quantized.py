"""Integer networks behind a float quantize, which stay exact once its roundings are chosen.

An allowance would blur every later integer by what the worst choice does to it. So the choices
are tried instead, and a result is judged against the one that comes nearest.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...interpreter.runtime.executor import Event
from ...schema.errors import plural
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from . import constants
from .allowance import Allowance
from .claims import Claim, label_of, labelled_parts
from .noise import Device, Noise
from .precise_run import PreciseRun, handed_on_precisely
from .result import Judgement, Margin, errors_between

Choice: TypeAlias = Mapping[str, Array]  # the results of the quantizing casts, by label


def _separate(dtype: DType) -> DType:
    return dtype


def _wider(dtype: DType) -> DType:
    return dtypes.FP32 if dtype.bits < 32 else dtypes.FP64


def _unrounded(dtype: DType) -> DType:
    return dtypes.FP64


# What real devices round to: the result of each float operator, and the operand of the cast.
_ORDINARY = [
    (_separate, _separate),
    (_unrounded, _separate),
    (_wider, _wider),
    (_unrounded, _unrounded),
]


class _Outcome(NamedTuple):
    choice: Choice
    claims: dict[str, Claim]  # whose `ours` follow from the choice


class Quantized:
    """Checks claims as `loose` would, but for each way in which its quantizers may round."""

    def __init__(self, loose: Allowance) -> None:
        self.loose, self.replay = loose, loose.replay
        self.casts = loose.precise.quantizers

    def check(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        """A quantized tensor that is among the claims is its own choice."""
        given = {
            **self.loose.precise.given,
            **{n: claims[n].theirs for n in self.casts & claims.keys()},
        }
        if self.casts <= claims.keys():
            return self._judged(claims, [self._outcome(claims, given)], given)
        ordinary = (self._outcome(claims, given, *rounding) for rounding in _ORDINARY)
        found = self._judged(claims, ordinary, given)
        if not any(finding.mismatch for finding in found.values()):
            return found
        doubts = _Doubts(
            self.loose.precise, given, self._outcome(claims, given, _separate, _separate).choice
        )
        if doubts.choices <= constants.MOST_CHOICES:
            outcomes = (
                self._outcome(claims, {**given, **choice}) for choice in doubts.each_choice()
            )
            found = self._judged(claims, outcomes, given)
            if doubts.is_complete or not any(finding.mismatch for finding in found.values()):
                return found
        failed = {label: claims[label] for label, finding in found.items() if finding.mismatch}
        return found | self._undecided(failed, doubts)

    def _outcome(
        self,
        claims: Mapping[str, Claim],
        given: Mapping[str, Any],
        each: Callable[[DType], DType] = _separate,
        last: Callable[[DType], DType] = _separate,
    ) -> _Outcome:
        """Run as a device that rounds `each` result, and the `last` before a cast, as told."""
        outcome = _Outcome({}, dict(claims))
        choice: dict[str, Array] = {}

        def watch(event: Event) -> list[Array]:
            outputs, node = event.outputs, event.node
            if node and node.outputs and label_of(event.scope, node.output.name) in self.casts:
                outputs = self.replay.evaluate(node, [_rounded(event.inputs[0], node.dtype, last)])
            elif event.inputs:
                outputs = [
                    _rounded(x, t.dtype, each) for t, x in zip(event.tensors, outputs, strict=True)
                ]
            event = event._replace(outputs=outputs)
            for label, part, array in labelled_parts(event):
                if label in claims and array.shape == claims[label].ours.shape:
                    ours = round_to(array, part.dtype) if part.dtype.is_float else array
                    outcome.claims[label] = claims[label]._replace(ours=ours)
            event = event._replace(
                outputs=handed_on_precisely(event, given, self.replay.loaded.unsigned)
            )
            choice.update(
                (label, x) for label, _, x in labelled_parts(event) if label in self.casts
            )
            return list(event.outputs)

        self.replay.run(watch)
        return outcome._replace(choice=choice)

    def _judged(
        self, claims: Mapping[str, Claim], outcomes: Iterable[_Outcome], given: Mapping[str, Any]
    ) -> dict[str, Judgement]:
        """The findings if the quantizers rounded as in the outcome that is nearest the claims."""
        nearest, least = None, math.inf
        for outcome in outcomes:
            distance = sum(map(self._distance, outcome.claims.values()))
            if nearest is None or distance < least:
                nearest, least = outcome, distance
            if not distance:
                break
        assert nearest
        return Allowance(self.replay, claims, {**nearest.choice, **given}).check(nearest.claims)

    def _distance(self, claim: Claim) -> float:
        ours, theirs = (
            self.replay.numbers(claim.tensor, x)(slice(None)) for x in (claim.ours, claim.theirs)
        )
        errors = errors_between(ours, theirs)
        return float(errors.sum(where=np.isfinite(errors)) + np.isinf(errors).sum())

    def _undecided(self, claims: Mapping[str, Claim], doubts: _Doubts) -> dict[str, Judgement]:
        """A result that no choice tried explains fails only if no other could either."""
        doubt = (
            f"no ordinary way to quantize gives it, and with {plural(doubts.count, 'rounding')} in "
            f"doubt not all can be tried; dump the quantized input {doubts.first!r} too, and give "
            "both to `tosapy diff`"
        )
        found = self.loose.check(claims)
        for label, claim in claims.items():
            margin = found[label].margin
            # The runs are few among the choices, so a single element of theirs decides nothing.
            if not found[label].mismatch or (margin and margin.error <= margin.caught):
                size = claim.ours.size
                found[label] = Judgement(
                    margin=Margin(label, size, unconstrained=size, doubt=doubt)
                )
        return found


def _rounded(values: Array, dtype: DType, to: Callable[[DType], DType]) -> Array:
    return widen(round_to(values, to(dtype)), to(dtype)) if dtype.is_float else values


class _Doubts:
    """The quantized elements that noise can round otherwise than in the `usual` choice."""

    def __init__(self, loose: PreciseRun, given: Mapping[str, Any], usual: Choice) -> None:
        self.replay, self.usual = loose.replay, {n: x for n, x in usual.items() if n not in given}
        self._low, self._high = ({n: x.copy() for n, x in self.usual.items()} for _ in range(2))
        noise = Noise(PreciseRun(self.replay, (), {**usual, **given}), reach=constants.FACTOR)
        is_steady = True
        for number in range(constants.DOUBT_RUNS):
            is_steady &= not noise.run(Device(number), self.usual, self._widen)
        places = {
            label: np.flatnonzero(self._low[label] != self._high[label]) for label in self.usual
        }
        doubtful = {label: found for label, found in places.items() if len(found)}
        self.count, self.first = sum(map(len, doubtful.values())), next(iter(doubtful or places))
        # Another choice changes what a later cast rounds, so that one is left to round as usual.
        earlier = {label: doubtful[label] for label in doubtful if label in loose.earlier_casts}
        self._places = earlier or doubtful
        self.is_complete = is_steady and not noise.freed and not earlier

    def _widen(self, event: Event, arrays: Mapping[str, Array]) -> None:
        for label, array in arrays.items():
            np.minimum(self._low[label], array, out=self._low[label])
            np.maximum(self._high[label], array, out=self._high[label])

    @cached_property
    def _values(self) -> list[range]:
        """For each doubt. Past the limit, there is no need to list them all."""
        ends = (
            (int(self._low[label].flat[at]), int(self._high[label].flat[at]))
            for label, places in self._places.items()
            for at in places[: constants.MOST_CHOICES]
        )
        return [range(low, high + 1) for low, high in ends]

    @property
    def choices(self) -> int:
        return math.prod(values.stop - values.start for values in self._values)

    def each_choice(self) -> Iterator[Choice]:
        for done, values in enumerate(itertools.product(*self._values)):
            self.replay.show_progress(done, self.choices)
            choice, remaining = {n: self.usual[n].copy() for n in self._places}, iter(values)
            for label, places in self._places.items():
                choice[label].flat[places] = list(itertools.islice(remaining, len(places)))
            yield choice
