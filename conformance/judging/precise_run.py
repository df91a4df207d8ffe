"""One precise run that finds how far the specification's own bounds reach into a graph.

A tensor is exact until an operator rounds it. That operator's bound is then carried through the
exact operators that follow. Past a second rounding the tensor is open, and needs an allowance.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of, specified_accuracy
from ...interpreter.op import Kind, no_terms
from ...interpreter.runtime.boundary import to_precise
from ...interpreter.runtime.executor import Event
from ...schema.graph.blocks import Operator, Tensor, all_parts, split_parts
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to, widen
from . import sums
from .bounds import Interval, Reference, allowed_values, flush_limit, flushed, has_values_below
from .claims import handed_on, label_of
from .replay import Replay
from .result import tiles

MOVING = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER)
_BYTES_FOR_AN_INTERVAL = 64  # measured, with its temporaries

Intervals: TypeAlias = Callable[[slice], Interval]  # for each tile of a flattened tensor
Evaluate: TypeAlias = Callable[[Mapping[int, Array]], Array]  # with these operands changed


def carried(
    replay: Replay, node: Node, event: Event, intervals: Mapping[int, Intervals]
) -> Interval:
    """For the flattened result of an operator that moves data or keeps order."""
    kind, precise = record_of(node).kind, event.outputs[0]
    is_elementwise = kind in (Kind.ELEMENTWISE, Kind.CONVERSION) and not node.parameters
    if is_elementwise and all(x.shape == precise.shape for x in event.inputs):
        return _in_tiles(replay, node, event, intervals)

    def evaluate(changed: Mapping[int, Array]) -> Array:
        operands = [changed.get(at, x).reshape(x.shape) for at, x in enumerate(event.inputs)]
        return replay.evaluate(node, operands)[0].reshape(-1)

    largest = max(precise.size, *(event.inputs[at].size for at in intervals))
    replay.check_room(_BYTES_FOR_AN_INTERVAL * largest)
    whole = {at: interval(slice(None)) for at, interval in intervals.items()}
    if kind in MOVING:
        return _moved(node, event.inputs, whole, evaluate)
    return _ordered(whole, evaluate, precise.reshape(-1))


def _in_tiles(
    replay: Replay, node: Node, event: Event, intervals: Mapping[int, Intervals]
) -> Interval:
    precise, operands = event.outputs[0].reshape(-1), [x.reshape(-1) for x in event.inputs]

    def evaluate(tile: slice, changed: Mapping[int, Array]) -> Array:
        return _elementwise(
            replay, node, [changed.get(at, x[tile]) for at, x in enumerate(operands)]
        )

    low, high = np.empty_like(precise), np.empty_like(precise)
    may_be_nan = np.empty(precise.size, bool)
    for tile in tiles(precise.size):
        parts = {at: interval(tile) for at, interval in intervals.items()}
        found = _ordered(parts, partial(evaluate, tile), precise[tile])
        low[tile], high[tile], may_be_nan[tile] = found.low, found.high, found.may_be_nan
    return Interval(low, high, may_be_nan, np.zeros(precise.size, np.int8))


def _elementwise(replay: Replay, node: Node, operands: Sequence[Array]) -> Array:
    """An elementwise operator, on operands of any one shape."""
    (result,), dtype = record_of(node).run(replay.engine.call(node), operands), node.output.dtype
    return to_precise(result, dtype) if dtype.is_float else result.astype(dtype.numpy, copy=False)


def _ordered(intervals: Mapping[int, Interval], evaluate: Evaluate, precise: Array) -> Interval:
    """The range of an operator that keeps order.

    It holds the precise result too, which a wider type gives where an operand overflows.
    """
    results = [*map(evaluate, _corners(intervals)), precise]
    interval = Interval.between(reduce(np.fmin, results), reduce(np.fmax, results))
    return replace(interval, may_be_nan=reduce(np.logical_or, map(np.isnan, results)))


def _with_nans(interval: Interval) -> Array:
    return np.where(interval.may_be_nan, np.nan, interval.low)


def _moved(
    node: Node, operands: Sequence[Array], intervals: Mapping[int, Interval], evaluate: Evaluate
) -> Interval:
    """Each part of the intervals goes where the elements go."""
    low = evaluate({at: each.low for at, each in intervals.items()})
    high = evaluate({at: each.high for at, each in intervals.items()})
    if not node.output.dtype.is_float:
        return Interval.between(low, high)
    nans = evaluate({at: _with_nans(each) for at, each in intervals.items()})
    signs = {at: np.zeros(x.shape) for at, x in enumerate(operands) if x.dtype.kind == "f"}
    signs |= {at: each.zero_sign.astype(np.float64) for at, each in intervals.items()}
    return Interval(low, high, np.isnan(nans), evaluate(signs).astype(np.int8))


def _corners(intervals: Mapping[int, Interval]) -> list[dict[int, Array]]:
    """The operands at which a monotonic operator is least and greatest."""
    ends = itertools.product(*((each.low, each.high) for each in intervals.values()))
    corners = [dict(zip(intervals, corner, strict=True)) for corner in ends]
    floats = {at: each for at, each in intervals.items() if each.low.dtype.kind == "f"}
    corners.append({at: np.clip(0.0, each.low, each.high) for at, each in floats.items()})
    if any(each.may_be_nan.any() for each in floats.values()):
        corners.append({at: _with_nans(each) for at, each in floats.items()})
    return corners


@dataclass(frozen=True)
class Bounded:
    """A tensor that the specification bounds: at most one operator on the way has rounded it."""

    interval: Intervals
    mode: str
    is_exact: bool  # it has lost nothing, so the next operator has its own bound too
    ordinary: Intervals | None = None  # behind a sum, where ordinary adding would put it
    casts: frozenset[str] = frozenset()  # as in `Open`


@dataclass(frozen=True)
class Open:
    """A tensor that has been rounded more than once, so that its allowance must be estimated."""

    has_jumps: bool = False  # a little more error on the way may change it by a lot
    has_indices: bool = False  # it follows from the index of a maximum or a minimum
    casts: frozenset[str] = frozenset()  # of rounded floats to integers, from which it follows
    limits: tuple[float, float] = (-np.inf, np.inf)  # which a CLAMP or an ABS keeps it within
    search: str | None = None  # the ARGMAX or ARGMIN whose result it is, element for element
    blocks: Accuracy | None = None  # the bound of the lone cast to blocks whose result it is


State: TypeAlias = "Bounded | Open | None"  # None for an exact tensor


@dataclass(frozen=True)
class Expected:
    """One array of the precise run. `scale` is the label of the scales for its blocks."""

    tensor: Tensor
    precise: Array
    state: State
    scale: str | None


def handed_on_precisely(
    event: Event, given: Mapping[str, Any], unsigned: Collection[str]
) -> list[Array]:
    """An event's outputs with the given tensors in their place, as precise mode holds them."""
    if not given:
        return list(event.outputs)
    pairs = zip(event.tensors, event.outputs, handed_on(event, given, unsigned), strict=True)
    return [ours if x is ours else to_precise(x, tensor.dtype) for tensor, ours, x in pairs]


class PreciseRun:
    """Runs once, and notes what is `expected` of each label.

    Tensors in `given` replace ours, and count as exact. A run that `flushes` is of a device that
    flushes every subnormal that it may, and one that `measures` really adds up some of each sum.
    """

    def __init__(
        self,
        replay: Replay,
        labels: Collection[str],
        given: Mapping[str, Any],
        *,
        flushes: bool = False,
        measures: bool = False,
    ) -> None:
        self.replay, self.labels, self.given = replay, labels, given
        self.flushes, self.measures = flushes, measures
        self.expected: dict[str, Expected] = {}
        self.steps: dict[str, Event] = {}  # operators with steps or a pole, whose operands may err
        self.sums: set[Operator] = set()
        self.quantizers: set[str] = set()  # the casts that lead to a sum of integers
        self.earlier_casts: set[str] = set()  # those that lead to another cast
        self.may_flush = False  # some value is subnormal, or may round to one
        self._states: dict[int, State] = {}  # by the array, which control flow hands on as it is
        self._variables: dict[str, State] = {}
        self._may_branch = False  # some condition could have gone the other way
        self.iterations = replay.run(self._watch)

    def handed_on(self, event: Event) -> list[Array]:
        return handed_on_precisely(event, self.given, self.replay.loaded.unsigned)

    def _watch(self, event: Event) -> list[Array]:
        states = self._states_after(event)
        if self.flushes:
            pairs = list(zip(event.tensors, event.outputs, states, strict=True))
            states = [_with_flushed_ends(state, t.dtype) for t, _, state in pairs]
            event = event._replace(outputs=[flushed(x, t.dtype) for t, x, _ in pairs])
        self._note(event, states)
        arrays = []
        for at, (tensor, array) in enumerate(
            zip(event.tensors, self.handed_on(event), strict=True)
        ):
            self.may_flush = self.may_flush or has_values_below(
                2 * flush_limit(tensor.dtype), array
            )
            if array is event.outputs[at]:
                arrays.append(self._marked(array, states[at]))
            else:
                arrays.append(flushed(array, tensor.dtype) if self.flushes else array)
        return arrays

    def _marked(self, array: Array, state: State) -> Array:
        """A view of the array. Its state lives as long as the run holds that view."""
        view = array.view()
        if state is not None:
            self._states[id(view)] = state
            weakref.finalize(view, self._states.pop, id(view))
            self._may_branch |= array.dtype == bool and array.size == 1
        return view

    def _note(self, event: Event, states: Sequence[State]) -> None:
        parts = all_parts(event.tensors)
        for tensor, whole, state in zip(event.tensors, event.outputs, states, strict=True):
            for part, array in split_parts(tensor, whole):
                if (label := label_of(event.scope, part.name)) in self.labels:
                    scale = _scale_of(part, parts, event)
                    self.expected[label] = Expected(part, array, state, scale)

    def _states_after(self, event: Event) -> Sequence[State]:
        node = event.node
        if node is None or not record_of(node).reads_values:
            return [None] * len(event.outputs)
        kind = record_of(node).kind
        before = [self._states.get(id(array)) for array in event.inputs]
        if kind is Kind.CONTROL_FLOW:
            return [self._past_branches(self._states.get(id(array))) for array in event.outputs]
        if kind is Kind.VARIABLE:
            name = node.attrs["variable"].variable
            if before:
                self._variables[name] = before[0]
            return [self._past_branches(self._variables.get(name)) for _ in node.outputs]
        return self._computed(node, event, before)

    def _past_branches(self, state: State) -> State:
        return _opened([state], jumps=True) if self._may_branch else state

    def _computed(self, node: Node, event: Event, before: Sequence[State]) -> Sequence[State]:
        op, count = record_of(node), len(event.outputs)
        is_exact = all(s is None or (isinstance(s, Bounded) and s.is_exact) for s in before)
        accuracy = specified_accuracy(node, lambda: event.inputs[0])
        if accuracy is None:  # CUSTOM
            whole = None if is_exact else _opened(before, jumps=True)
            return [_opened(before) if _is_real(t) else whole for t in event.tensors]
        if accuracy.mode == "DOT_PRODUCT":
            self.sums.add(node.written)
        if is_exact and (accuracy.mode != "EXACT" or accuracy.has_special_values):
            return self._specified(node, event, accuracy)
        if not any(before) or (is_exact and not (op.kind in MOVING and _can_carry(node, before))):
            return [None] * count
        label, opened = label_of(event.scope, node.output.name), _opened(before)
        if op.has_pole or (op.has_steps and not (accuracy.rounds and op.is_monotonic)):
            self.steps[label] = event
        if op.has_steps and (accuracy.has_special_values or not _is_real(node.output)):
            opened = replace(opened, has_jumps=True)  # to a whole number, a bool or an index
        if op.kind is Kind.CONVERSION and node.dtype.is_float and node.output.dtype.is_integer:
            self.earlier_casts |= opened.casts
            opened = replace(opened, casts=opened.casts | {label})
        if op.terms is not no_terms and node.dtype.is_integer:
            self.quantizers |= opened.casts
        if not accuracy.rounds and _can_carry(node, before):
            bounded = self._carried(node, event, before, is_exact)
            return [bounded and replace(bounded, casts=opened.casts)]
        if op.kind is Kind.REDUCTION and op.has_steps:
            return [replace(opened, has_indices=True, search=label)]
        first = before[0]
        if isinstance(first, Open) and first.search and self._only_reshapes(node, event):
            return [first]
        if not accuracy.rounds and node.dtype.is_float and node.output.dtype.is_float:
            opened = replace(
                opened, limits=self._limits(node, first if isinstance(first, Open) else opened)
            )
        return [opened] * count

    def _limits(self, node: Node, operand: Open) -> tuple[float, float]:
        """The least and the greatest result of an exact operator, whatever the rounding before."""
        op = record_of(node)
        if (
            op.is_monotonic
            and len(node.inputs) == 1
            and op.kind in (Kind.ELEMENTWISE, Kind.CONVERSION)
        ):
            ends = _elementwise(self.replay, node, [np.clip([-np.inf, 0, np.inf], *operand.limits)])
            return float(ends.min()), float(ends.max())
        only_moves = op.kind in MOVING and not any(t.dtype.is_float for t in node.inputs[1:])
        return operand.limits if only_moves else Open.limits

    def _only_reshapes(self, node: Node, event: Event) -> bool:
        first, *others = event.inputs
        if record_of(node).kind is not Kind.DATA_LAYOUT or first.size != event.outputs[0].size:
            return False
        positions = np.arange(first.size, dtype=first.dtype)
        (moved,) = self.replay.evaluate(node, [positions.reshape(first.shape), *others])
        return np.array_equal(moved.reshape(-1), positions)

    def _specified(self, node: Node, event: Event, accuracy: Accuracy) -> Sequence[State]:
        """The states after an operator whose operands are exact."""
        if accuracy.scale:
            return [Open(blocks=accuracy)] * len(event.outputs)
        ordinary = None
        if sums.has_typical_error(node, accuracy):
            ordinary = sums.ordinary_range(self.replay, event, accuracy, is_measured=self.measures)

        def bounded(reference: Reference) -> Bounded:
            flat = reference.flattened()

            def interval(tile: slice) -> Interval:
                return allowed_values(flat[tile], accuracy)

            return Bounded(interval, accuracy.mode, not accuracy.rounds, ordinary)

        return list(map(bounded, self.replay.references(node, event, accuracy)))

    def _carried(
        self, node: Node, event: Event, before: Sequence[State], is_exact: bool
    ) -> Bounded | None:
        """The state after an exact operator, which is exact again if it rounds all doubt away."""
        bounded = {at: state for at, state in enumerate(before) if isinstance(state, Bounded)}
        held = {
            at: _as_held(state.interval, event.inputs[at].reshape(-1), node.inputs[at].dtype)
            for at, state in bounded.items()
        }
        whole = carried(self.replay, node, event, held)
        if not node.output.dtype.is_float and np.array_equal(whole.low, whole.high):
            return None
        ordinary = None
        if any(state.ordinary for state in bounded.values()):
            ranges = {at: state.ordinary or state.interval for at, state in bounded.items()}
            ordinary = carried(self.replay, node, event, ranges).__getitem__
        mode = min(bounded.values(), key=lambda state: state.is_exact).mode
        return Bounded(whole.__getitem__, mode, is_exact, ordinary)


def _as_held(intervals: Intervals, precise: Array, dtype: DType) -> Intervals:
    """Without ends that the type cannot hold, so that an exact sum meets a threshold exactly."""

    def inwards(end: Array, centre: Array) -> Array:
        held = widen(round_to(end + (centre - end) / 1024, dtype), dtype)
        return np.where((held - end) * (centre - held) >= 0, held, end)

    def interval(tile: slice) -> Interval:
        found, centre = intervals(tile), precise[tile]
        return replace(found, low=inwards(found.low, centre), high=inwards(found.high, centre))

    return interval if dtype.is_float else intervals


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.is_float or tensor.dtype.element is not None


def _opened(states: Sequence[State], *, jumps: bool = False) -> Open:
    """The state of a tensor that follows from these, by an operator that has no bound on them."""
    opens = [state for state in states if isinstance(state, Open)]
    casts = frozenset[str]().union(*(state.casts for state in states if state))
    has_jumps = jumps or bool(casts) or any(state.has_jumps for state in opens)
    return Open(has_jumps, any(state.has_indices for state in opens), casts)


def _scale_of(part: Tensor, parts: Sequence[Tensor], event: Event) -> str | None:
    """Scales follow their values, both as parts of a tensor and as outputs of an operator."""
    names = [each.name for each in parts]
    following = parts[names.index(part.name) + 1 :][:1]
    if not following or following[0].dtype is not dtypes.FP8UE8M0 or not part.dtype.is_float:
        return None
    is_whole_tensor = any(tensor.name == following[0].name for tensor in event.tensors)
    if is_whole_tensor and (event.node is None or record_of(event.node).has_effects):
        return None
    return label_of(event.scope, following[0].name)


def _with_flushed_ends(state: State, dtype: DType) -> State:
    if not isinstance(state, Bounded) or not dtype.is_float:
        return state

    def flushing(intervals: Intervals) -> Intervals:
        def interval(tile: slice) -> Interval:
            found = intervals(tile)
            return replace(found, low=flushed(found.low, dtype), high=flushed(found.high, dtype))

        return interval

    ordinary = state.ordinary and flushing(state.ordinary)
    return replace(state, interval=flushing(state.interval), ordinary=ordinary)


def _can_carry(node: Node, before: Sequence[State]) -> bool:
    """Whether the ends of the operands' intervals give those of the result.

    They do not for an index or a condition, nor for an integer that a cast may wrap.
    """
    op = record_of(node)
    if len(node.outputs) != 1 or node.output.dtype.element:
        return False
    if not (op.kind in MOVING or op.is_monotonic):
        return False
    keeps_integers = op.kind is not Kind.SCATTER_GATHER
    return all(
        isinstance(state, Bounded)
        and (tensor.dtype.is_float or (keeps_integers and tensor.dtype is node.output.dtype))
        for tensor, state in zip(node.inputs, before, strict=True)
        if state is not None
    )
