"""Whether one graph may replace another: every result that it allows, the other must allow too."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Domain
from ...interpreter.runtime.executor import Event, Watcher
from ...schema.errors import (
    IllegalGraphError,
    InputError,
    LimitError,
    TosaError,
    UnpredictableError,
    plural,
    quoted,
)
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node, NotYetKnownError
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from ..cases.loaded import open_test
from ..cases.random_inputs import input_domains
from ..cases.sizes import Shapes, SizeSearch, shapes_text
from ..judging.claims import Claim
from ..judging.judge import Judge
from ..judging.result import Result, compare_tiles
from ..options import Progress, RunOptions
from ..verdicts import FAILED, PASSED, UNCHECKED, WRONG
from .exhaustive import MOST_BITS, Suspect, try_every_value
from .inputs import InputSource

Arrays = dict[str, Array]

_IDENTICAL = "the results have the same bits"
_CALLS = 3  # in a row, of a graph with variables
_SIZE_CHOICES = 5
_FEW_ITERATIONS = 2000  # a loop that is longer on one input is taken for endless there
_CARELESS_RUNS = 8
_SUMS_ADDED = 2048  # of one result, in order


@dataclass(frozen=True)
class Effort:
    """How hard to look for a difference: in drawn inputs, in all of few bits, and in sizes."""

    runs: int = 60
    bits: int = MOST_BITS
    size_tries: int | None = None


class Refinement:
    """Compares the `second` graph with the `first`. Both are legal.

    With a range to stay `within`, their ports may have types of different widths. Ports that are
    `in_order` are never matched by name, as MLIR renames its values.
    """

    def __init__(
        self,
        first: Engine,
        second: Engine,
        options: RunOptions,
        *,
        sizes: Sequence[int] = (),
        within: Domain | None = None,
        in_order: bool = False,
    ) -> None:
        self.first, self.second, self.options = first, second, options
        self.sizes, self.within = sizes, within
        if not first.outputs and not first.validation.variables:
            raise InputError("the first graph has no outputs to compare")
        inputs = _matched(first.inputs, second.inputs, in_order, may_lack=True)
        if inputs is None:
            listed = [quoted(t.name for t in each.inputs) or "none" for each in (first, second)]
            raise InputError("the first graph has the inputs {}, but the second {}".format(*listed))
        self.inputs, self.outputs = inputs, _matched(first.outputs, second.outputs, in_order) or []
        for ours, theirs in inputs:
            if not self._may_stand_for(ours.dtype, theirs.dtype) or not ours.may_match(theirs):
                raise InputError(self._difference("input", ours, theirs))
        narrow = {a.name: b.dtype for a, b in inputs if b.dtype.bits < a.dtype.bits}
        self.source = InputSource([first, second], within, narrow)
        self._state: Arrays = {}  # the first graph's variables

    def check(
        self,
        effort: Effort,
        seed: int = 0,
        own: Arrays | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """The first difference, or what the agreement rests on. `own` inputs are tried first."""
        if problem := self._port_problem():
            inputs = own or self.source.drawn(seed, 0, self._choices(effort, own)[0])
            return Result(FAILED, problem, cause=WRONG, inputs=inputs)
        limits = self.first.limits
        with np.errstate(all="ignore"):
            if limits.iterations > _FEW_ITERATIONS and len(self.first.validation.blocks) > 1:
                with contextlib.suppress(LimitError):  # no input ended so soon
                    return self._search(
                        effort, seed, own, progress, replace(limits, iterations=_FEW_ITERATIONS)
                    )
            return self._search(effort, seed, own, progress, limits)

    def _search(
        self,
        effort: Effort,
        seed: int,
        own: Arrays | None,
        progress: Progress | None,
        limits: Limits,
    ) -> Result:
        bounded = self.first.in_mode(self.first.settings)
        bounded.limits = limits
        choices = self._choices(effort, own)
        calls = _CALLS if self.first.validation.variables else 1
        runs = max(
            effort.runs if self.first.inputs else 1,
            calls * (own is not None or not self.first.inputs),
        )
        verdicts: list[Result] = []
        skipped: list[TosaError] = []
        for run in range(runs):
            if run % calls == 0:
                self._restart()
            is_own = own is not None and run < calls
            shapes = choices[run // calls % len(choices)]
            inputs = own if own is not None and is_own else self.source.drawn(seed, run, shapes)
            try:
                result = self._judged(bounded, inputs, is_careless=run < _CARELESS_RUNS)
            except (UnpredictableError, LimitError) as error:
                if isinstance(error, LimitError) and error.limit != "iterations":
                    raise
                skipped.append(error)
                continue
            if result.verdict == FAILED:
                where = f"input {run + 1}" + (
                    f", call {run % calls + 1} in a row" if run % calls else ""
                )
                return self._failure(result, where)
            verdicts.append(result)
            if progress:
                progress(run + 1, runs)
        if not verdicts:
            raise skipped[0]
        proof = self._proved(effort, verdicts[0].inputs)
        return _agreement(verdicts, skipped, choices) if proof is None else proof

    def _choices(self, effort: Effort, own: Arrays | None) -> list[Shapes]:
        """The shapes to try. Those that only the second graph fixes are as it has them."""
        fixed = {a.name: b.shape for a, b in self.inputs if b.is_static and not a.is_static}
        search = SizeSearch(self.first, fixed, self.sizes)
        count = min(effort.runs, max(_SIZE_CHOICES, len(self.sizes)))
        try:
            return [fixed | shapes for shapes in search.choices(count, effort.size_tries)]
        except InputError:
            if own is None:
                raise
            return [{t.name: own[t.name].shape for t in self.first.inputs if not t.is_static}]

    def _failure(self, result: Result, where: str) -> Result:
        dynamic = {
            t.name: result.inputs[t.name].shape for t in self.first.inputs if not t.is_static
        }
        where += f", with {shapes_text(dynamic)}" if dynamic else ""
        return replace(result, reason=f"the graphs differ on {where}: {result.reason}", cause=WRONG)

    def _proved(self, effort: Effort, base: Mapping[str, Array]) -> Result | None:
        """The verdict of trying every value, unless that is too much, or leaves it to rounding."""
        first = self.first.validation
        required = input_domains(first) if self.within else {}
        domains = {
            t.name: self.within and self.source.domain(t, required) for t in self.first.inputs
        }
        same_types = all(a.dtype.bits == b.dtype.bits for a, b in [*self.inputs, *self.outputs])
        if not (effort.bits and self.first.inputs and same_types):
            return None
        engines = self.first, self.second
        outcome = try_every_value(engines, self.inputs, self.outputs, domains, effort.bits)
        if outcome is None:
            return None
        for suspect in outcome.suspects:
            with contextlib.suppress(UnpredictableError):
                result = self._judged(self.first, _planted(base, suspect), is_careless=False)
                if result.verdict == FAILED:
                    return self._failure(result, "an input that was found by trying every value")
        if outcome.suspects or self._is_looser:
            return None
        inputs = "all inputs" + (" in the range" if self.within else "")
        inputs += " on which the first is predictable" if outcome.unpredictable else ""
        return Result(
            PASSED, f"the graphs are equal on {inputs}: {outcome.cases:,} cases were tried"
        )

    def _restart(self) -> None:
        self.first.reset()
        self.second.reset()
        self._state = self.first.variables()

    def _judged(self, first: Engine, inputs: Arrays, *, is_careless: bool) -> Result:
        """The verdict on one call. What stops the first graph is raised."""
        before, theirs_before = self._state, self.second.variables()
        expected, after = _call(first, before, inputs)
        self._state, given = after, {b.name: _as(b, inputs[a.name]) for a, b in self.inputs}
        try:
            computed, theirs_after = _call(self.second, theirs_before, given)
        except (UnpredictableError, IllegalGraphError, InputError, LimitError) as error:
            return Result(FAILED, _only_the_second(error), inputs=inputs, variables=before)
        result = self._verdict(inputs, before, expected, computed, given)
        failure = (
            result
            if result.verdict == FAILED
            else self._state_failure(inputs, before, after, theirs_after)
        )
        if failure is None and is_careless and self._is_looser:
            failure = self._careless_failure(inputs, before, expected, theirs_before, given)
        # The next call starts from one state, so that rounding does not add up over the calls.
        shared = {name: after[name] for name in self._shared_variables(after, theirs_after)}
        self.second.set_variables(theirs_after | shared)
        return replace(result if failure is None else failure, inputs=inputs, variables=before)

    def _verdict(
        self, inputs: Arrays, state: Arrays, expected: Arrays, computed: Arrays, given: Arrays
    ) -> Result:
        outputs = self.outputs
        results = {a.name: _as(a, computed[b.name]) for a, b in outputs}
        if all(_are_same(array, expected[name]) for name, array in results.items()):
            return Result(PASSED, _IDENTICAL, results)
        if self.options.atol == 0 and not self.options.rtol:  # integers get no allowance either
            for name, ours in expected.items():
                if ours.dtype.kind in "biu" and ours.shape == results[name].shape:
                    a, b = (x.reshape(-1).__getitem__ for x in (ours, results[name]))
                    if mismatch := compare_tiles(name, ours.shape, a, b).mismatch:
                        return Result(FAILED, str(mismatch), results, [mismatch])
        is_narrowed = any(a.dtype.is_float and b.dtype.bits < a.dtype.bits for a, b in outputs)
        if is_narrowed and self.options.rtol is None and self.options.atol is None:
            # The narrower types set the accuracy, and any device may work in wider ones.
            wider = {b.name: _as(b, expected[a.name]) for a, b in outputs}
            return replace(self._judge(self.second, given, {}).verdict(wider), outputs=results)
        return replace(self._judge(self.first, inputs, state).verdict(results), outputs=results)

    def _judge(self, engine: Engine, inputs: Arrays, state: Arrays) -> Judge:
        loaded = open_test(engine.graph, self.options, inputs)
        loaded.engine, loaded.variables = engine.in_mode(engine.settings), state
        return Judge(loaded)

    def _shared_variables(self, ours: Arrays, theirs: Arrays) -> list[str]:
        pairs = ((name, ours[name], theirs[name]) for name in ours if name in theirs)
        return [name for name, a, b in pairs if (a.shape, a.dtype) == (b.shape, b.dtype)]

    def _state_failure(
        self, inputs: Arrays, before: Arrays, ours: Arrays, theirs: Arrays
    ) -> Result | None:
        """A failure if a variable of both graphs is left with another value."""
        main, judge = self.first.validation.main, self._judge(self.first, inputs, before)
        writes = {
            n.attrs["variable"].name: n.inputs[0]
            for n in main.nodes
            if "variable" in n.attrs and n.inputs
        }
        for name in self._shared_variables(ours, theirs):
            if _are_same(ours[name], theirs[name]):
                continue
            source = writes.get(name)
            if source and len(self.first.validation.blocks) == 1:
                claims = {source.name: Claim(source, ours[name], theirs[name])}
                if mismatch := judge.tensors(claims)[source.name].mismatch:
                    return Result(FAILED, f"the variable {name!r} is left wrong, as {mismatch}")
            elif judge.is_exact:
                return Result(FAILED, f"the variable {name!r} is left with other values")
        return None

    @cached_property
    def _is_looser(self) -> bool:
        """Whether the second graph allows a device some licence that the first does not."""
        first, second = (
            Counter(filter(None, map(_licence, e.validation.nodes)))
            for e in (self.first, self.second)
        )
        return bool(second - first)

    def _careless_failure(
        self, inputs: Arrays, state: Arrays, expected: Arrays, theirs: Arrays, given: Arrays
    ) -> Result | None:
        """A failure if the least accurate ordinary device of the second graph fails the first."""
        for is_high in (False, True):
            with contextlib.suppress(TosaError):
                computed, _ = _call(self.second, theirs, given, _careless(self.second, is_high))
                result = self._verdict(inputs, state, expected, computed, given)
                if result.verdict == FAILED:
                    own, _ = _call(self.first, state, inputs, _careless(self.first, is_high))
                    if self._judge(self.first, inputs, state).verdict(own).verdict != FAILED:
                        looser = (
                            "the second allows a device to be less accurate than the first does"
                        )
                        return replace(result, reason=f"{looser}: {result.reason}")
        return None

    def _may_stand_for(self, ours: DType, theirs: DType) -> bool:
        """Since 1.0, an unsigned integer is written as the signed one of its width."""
        if ours.is_integer and theirs.is_integer:
            return ours.bits == theirs.bits or self.within is not None
        return ours is theirs or (ours.is_float and theirs.is_float and self.within is not None)

    def _port_problem(self) -> str:
        if len(self.first.outputs) != len(self.second.outputs):
            counts = plural(len(self.first.outputs), "output"), len(self.second.outputs)
            return "the first has {}, but the second {}".format(*counts)
        unlike = (
            pair for pair in self.outputs if not self._may_stand_for(pair[0].dtype, pair[1].dtype)
        )
        return next((self._difference("output", *pair) for pair in unlike), "")

    def _difference(self, role: str, ours: Tensor, theirs: Tensor) -> str:
        is_narrowed = (
            ours.dtype.is_float == theirs.dtype.is_float and theirs.dtype.bits < ours.dtype.bits
        )
        return (
            f"the {role} {ours.name!r} of the first graph is {ours.describe()}, "
            f"but {theirs.name!r} of the second is {theirs.describe()}"
        ) + ("; if a pass narrows types, give --range or --finite" if is_narrowed else "")


def _call(
    engine: Engine, state: Arrays, inputs: Arrays, watcher: Watcher | None = None
) -> tuple[Arrays, Arrays]:
    """The outputs of one run from this state, and the state after it."""
    engine.reset()
    engine.set_variables(state)
    return engine.run(inputs, watcher=watcher).outputs, engine.variables()


def _only_the_second(error: TosaError) -> str:
    if isinstance(error, (UnpredictableError, IllegalGraphError)):
        return f"only the second has an {error}"
    return f"only the second stops: {error}"


def _licence(node: Node) -> tuple[object, ...] | None:
    """What lets a device be less accurate than tosapy: INEXACT_ROUND, or a sum's accumulator."""
    record = record_of(node)
    with contextlib.suppress(NotYetKnownError):
        accuracy = record.accuracy(node) if node.outputs else None
        if accuracy and accuracy.mode == "RESCALE_INEXACT":
            return (accuracy.mode,)
        if accuracy and record.addends and accuracy.accumulator and accuracy.accumulator.bits < 32:
            return accuracy.accumulator, record.terms(node)
    return None


def _careless(engine: Engine, is_high: bool) -> Watcher:
    """A device that adds in order in the accumulator's type, and rounds inexactly to one side."""
    precise = engine.in_mode(engine.settings._replace(precise=True))

    def watch(event: Event) -> list[Array] | None:
        node = event.node
        if node is None or not (licence := _licence(node)):
            return None
        addends, accumulator = record_of(node).addends, licence[0]
        if addends is None or not isinstance(accumulator, DType):
            return list(precise.evaluate(node, event.inputs, bounds=is_high))
        operands = [
            widen(x, t.dtype) if t.dtype.is_float else x
            for t, x in zip(node.inputs, event.inputs, strict=True)
        ]
        terms, result = (
            addends(precise.call(node), *operands),
            widen(event.outputs[0], node.output.dtype).copy(),
        )
        for index in itertools.islice(np.ndindex(result.shape), _SUMS_ADDED):
            result[index] = round_to(np.append(0.0, terms(index)), accumulator).cumsum()[-1]
        return [round_to(result, node.output.dtype)]

    return watch


def _planted(inputs: Mapping[str, Array], suspect: Suspect) -> Arrays:
    """The inputs, with the suspect's values where they meet its constants."""
    planted = {name: array.copy() for name, array in inputs.items()}
    for name, array in planted.items():
        index = (0,) * array.ndim + suspect.place
        at = zip(index[len(index) - array.ndim :], array.shape, strict=True)
        array[tuple(min(place, size - 1) for place, size in at)] = suspect.values[name]
    return planted


def _agreement(
    verdicts: Sequence[Result], skipped: Sequence[TosaError], choices: Sequence[Shapes]
) -> Result:
    passed = sum(result.verdict == PASSED for result in verdicts)
    if not passed:
        return Result(UNCHECKED, f"no input could tell the graphs apart: {verdicts[0].reason}")
    reason = f"the graphs agree on {plural(passed, 'input')}"
    if rounded := sum(r.verdict == PASSED and r.reason != _IDENTICAL for r in verdicts):
        reason += f", but on {rounded:,} of them only to within rounding"
    endless = sum(isinstance(error, LimitError) for error in skipped)
    for count, text in (
        (len(skipped) - endless, "the first is unpredictable on {:,} more"),
        (endless, "the first does not end soon on {:,} more"),
        (len(verdicts) - passed, "on {:,} more, rounding could explain any result"),
    ):
        reason += f"; {text.format(count)}" if count else ""
    for name in choices[0]:
        tried = dict.fromkeys(str(list(shapes[name])) for shapes in choices)
        reason += f"\n{name!r} was {', '.join(tried)}"
    return Result(PASSED, reason)


def _matched(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], in_order: bool, may_lack: bool = False
) -> list[tuple[Tensor, Tensor]] | None:
    """By name if the names agree, and otherwise in order. A pass may drop an unused input."""
    by_name = {tensor.name: tensor for tensor in ours}
    names = {tensor.name for tensor in theirs}
    if (names == by_name.keys() and not in_order) or (may_lack and names < by_name.keys()):
        return [(by_name[tensor.name], tensor) for tensor in theirs]
    return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else None


def _as(tensor: Tensor, array: Array) -> Array:
    return array.astype(tensor.dtype.numpy, copy=False)


def _are_same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
