"""From the intervals of an exact operator's operands to those of its result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array
from .bounds import Interval
from .mismatch import tiles
from .replay import Replay

MOVING = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER)
_BYTES_FOR_AN_INTERVAL = 64  # measured, with its temporaries

Intervals: TypeAlias = Mapping[int, Callable[[slice], Interval]]  # by the place of the operand
Evaluate: TypeAlias = Callable[[Mapping[int, Array]], Array]  # with these operands changed


def carried(replay: Replay, node: Node, event: Event, intervals: Intervals) -> Interval:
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


def _in_tiles(replay: Replay, node: Node, event: Event, intervals: Intervals) -> Interval:
    precise, operands = event.outputs[0].reshape(-1), [x.reshape(-1) for x in event.inputs]

    def evaluate(tile: slice, changed: Mapping[int, Array]) -> Array:
        return replay.evaluate_tile(
            node, [changed.get(at, x[tile]) for at, x in enumerate(operands)]
        )

    low, high = np.empty_like(precise), np.empty_like(precise)
    may_be_nan = np.empty(precise.size, bool)
    for tile in tiles(precise.size):
        parts = {at: interval(tile) for at, interval in intervals.items()}
        found = _ordered(parts, partial(evaluate, tile), precise[tile])
        low[tile], high[tile], may_be_nan[tile] = found.low, found.high, found.may_be_nan
    return Interval(low, high, may_be_nan, np.zeros(precise.size, np.int8))


def _ordered(intervals: Mapping[int, Interval], evaluate: Evaluate, precise: Array) -> Interval:
    """The precise result is past the corners where an operand overflows, but a wider type not."""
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
