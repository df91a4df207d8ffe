"""One precise run that finds how far the specification's own bounds reach into a graph.

A tensor is exact until an operator rounds it. That operator's bound is then carried through the
exact operators that follow. Past a second rounding the tensor is open, and needs an allowance.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of, specified_accuracy
from ...interpreter.op import Kind
from ...interpreter.runtime.boundary import to_precise
from ...interpreter.runtime.executor import Event
from ...schema.ir.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.written.blocks import Operator, Tensor
from ...schema.written.parts import all_parts, split_parts
from .bounds import Interval, Reference, allowed_values, flush_limit, flushed, has_values_below
from .carrying import MOVING, carried
from .claims import handed_on, label_of
from .replay import Replay


@dataclass(frozen=True)
class Bounded:
    """`interval` gives the values allowed in a tile of the flattened tensor.

    One that `is_exact` has lost nothing, so the next operator has its own bound too.
    """

    interval: Callable[[slice], Interval]
    mode: str
    is_exact: bool


@dataclass(frozen=True)
class Open:
    """`blocks` is the accuracy of a cast to blocks from exact values, which makes just this one."""

    has_indices: bool = False  # it follows from the index of a maximum or a minimum
    blocks: Accuracy | None = None
    search: str | None = None  # the step that found these very indices, in this order


State: TypeAlias = "Bounded | Open | None"  # None for an exact tensor


@dataclass(frozen=True)
class Expected:
    """One array of the precise run. `scale` is the label of the scales for its blocks."""

    tensor: Tensor
    precise: Array
    state: State
    scale: str | None


def hand_on(event: Event, theirs: Mapping[str, Any], unsigned: Collection[str]) -> list[Array]:
    """The outputs with the other side's tensors in their place, as precise mode holds them."""
    if not theirs:
        return list(event.outputs)
    given = handed_on(event, theirs, unsigned)
    return [
        ours if array is ours else to_precise(array, tensor.dtype)
        for tensor, ours, array in zip(event.tensors, event.outputs, given, strict=True)
    ]


class Survey:
    """Notes what is `expected` of each label. Tensors in `given` replace ours, and count as exact.

    One that `flushes` is of a device that flushes every subnormal that it may.
    """

    def __init__(
        self, replay: Replay, labels: Collection[str], given: Mapping[str, Any], *, flushes: bool
    ) -> None:
        self.replay, self.labels, self.given, self.flushes = replay, labels, given, flushes
        self.expected: dict[str, Expected] = {}
        self.steps: dict[str, Event] = {}  # the operators with steps whose operands may err
        self.sums: set[Operator] = set()
        self.may_flush = False  # some value is subnormal, or may round to one
        self._states: dict[int, State] = {}  # by the array, which control flow hands on as it is
        self._variables: dict[str, State] = {}
        self._may_branch = False  # some condition could have gone the other way
        self.iterations = replay.run(self._watch)

    def _watch(self, event: Event) -> list[Array]:
        states = self._states_after(event)
        if self.flushes:
            pairs = list(zip(event.tensors, event.outputs, states, strict=True))
            states = [_with_flushed_ends(state, t.dtype) for t, _, state in pairs]
            event = event._replace(outputs=[flushed(x, t.dtype) for t, x, _ in pairs])
        self._note(event, states)
        arrays = []
        handed = hand_on(event, self.given, self.replay.loaded.unsigned)
        for at, (tensor, array) in enumerate(zip(event.tensors, handed, strict=True)):
            self.may_flush = self.may_flush or has_values_below(
                2 * flush_limit(tensor.dtype), array
            )
            if array is event.outputs[at]:
                arrays.append(self._marked(array, states[at]))
            else:
                arrays.append(flushed(array, tensor.dtype) if self.flushes else array)
        return arrays

    def _marked(self, array: Array, state: State) -> Array:
        """The state lives as long as the run holds this view of the array."""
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
        node, count = event.node, len(event.outputs)
        if node is None or not record_of(node).reads_values:
            return [None] * count
        kind = record_of(node).kind
        before = [self._states.get(id(array)) for array in event.inputs]
        if kind is Kind.VARIABLE:
            return self._through_variable(node, before)
        if kind is Kind.CONTROL_FLOW:
            passed = [self._states.get(id(array)) for array in event.outputs]
            return [_opened([state]) for state in passed] if self._may_branch else passed
        is_exact = all(s is None or (isinstance(s, Bounded) and s.is_exact) for s in before)
        accuracy = specified_accuracy(node, lambda: event.inputs[0])
        if accuracy is None:  # CUSTOM
            return [
                None if is_exact and not _is_real(t) else _opened(before) for t in event.tensors
            ]
        if accuracy.mode == "DOT_PRODUCT":
            self.sums.add(node.written)
        if is_exact and (accuracy.mode != "EXACT" or accuracy.has_special_values):
            return self._specified(node, event, accuracy)
        if not any(before) or (is_exact and not (kind in MOVING and _can_carry(node, before))):
            return [None] * count
        op = record_of(node)
        label = label_of(event.scope, node.output.name)
        if op.has_steps and not (accuracy.rounds and op.is_monotonic):
            self.steps[label] = event
        if not accuracy.rounds and _can_carry(node, before):
            return [self._carried(node, event, before, is_exact)]
        if kind is Kind.REDUCTION and op.has_steps:
            return [Open(has_indices=True, search=label)]
        first = before[0]
        if isinstance(first, Open) and first.search and self._only_reshapes(node, event):
            return [first]
        return [_opened(before)] * count

    def _only_reshapes(self, node: Node, event: Event) -> bool:
        first, *others = event.inputs
        if record_of(node).kind is not Kind.DATA_LAYOUT or first.size != event.outputs[0].size:
            return False
        positions = np.arange(first.size, dtype=first.dtype)
        (moved,) = self.replay.evaluate(node, [positions.reshape(first.shape), *others])
        return np.array_equal(moved.reshape(-1), positions)

    def _through_variable(self, node: Node, before: Sequence[State]) -> Sequence[State]:
        name = node.attrs["variable"].variable
        if before:
            self._variables[name] = before[0]
        state = self._variables.get(name)
        return [_opened([state]) if self._may_branch else state for _ in node.outputs]

    def _specified(self, node: Node, event: Event, accuracy: Accuracy) -> Sequence[State]:
        if accuracy.scale:
            return [Open(blocks=accuracy)] * len(event.outputs)

        def bounded(reference: Reference) -> Bounded:
            flat = reference.flattened()
            return Bounded(
                lambda tile: allowed_values(flat[tile], accuracy),
                accuracy.mode,
                not accuracy.rounds,
            )

        return list(map(bounded, self.replay.references(node, event, accuracy)))

    def _carried(self, node: Node, event: Event, before: Sequence[State], is_exact: bool) -> State:
        bounded = {at: state for at, state in enumerate(before) if isinstance(state, Bounded)}
        intervals = {at: state.interval for at, state in bounded.items()}
        result = carried(self.replay, node, event, intervals)
        if not node.output.dtype.is_float and np.array_equal(result.low, result.high):
            return None
        mode = min(bounded.values(), key=lambda state: state.is_exact).mode
        return Bounded(lambda tile: result.each(lambda array: array[tile]), mode, is_exact)


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.is_float or tensor.dtype.element is not None


def _opened(states: Sequence[State]) -> Open:
    return Open(any(isinstance(state, Open) and state.has_indices for state in states))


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
    unflushed = state.interval

    def interval(tile: slice) -> Interval:
        found = unflushed(tile)
        return replace(found, low=flushed(found.low, dtype), high=flushed(found.high, dtype))

    return replace(state, interval=interval)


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
