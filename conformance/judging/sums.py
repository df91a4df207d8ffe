"""The typical error of a float sum, beside that of ordinary adding in its declared types.

The specification's bound on one element hardly constrains a long sum, and its variance bound holds
only for its own data. So the errors of a whole tensor are held to what these very operands give.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of
from ...interpreter.runtime.executor import Event
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to, widen
from . import bounds, constants
from .bounds import Interval, Reference
from .replay import Replay
from .result import root_mean_square

_LANES = (1, 4, 8, 16, 64)  # partial sums that a device may keep side by side


def has_typical_error(node: Node, accuracy: Accuracy) -> bool:
    """Whether it is a sum that is added in its accumulator's type.

    A transform has other algorithms, and since 1.1 fp8 products may have a shorter accumulator.
    """
    if not record_of(node).addends or accuracy.mode != "DOT_PRODUCT":
        return False
    return bounds.dot_product_limits(accuracy.info)[1] <= 2 * accuracy.info["ksb"]


def ordinary_range(
    replay: Replay, event: Event, accuracy: Accuracy, *, is_measured: bool
) -> Callable[[slice], Interval]:
    """Where nearly all results of ordinary adding lie, for each tile of a sum.

    The formula takes the roundings as independent. They are not on a flat image, nor where small
    terms are lost, so a range that `is_measured` also holds what really adding the terms gives.
    """
    assert event.node
    node, (reference,) = event.node, replay.local_references(event.node, event, accuracy)
    accumulator = accuracy.accumulator or reference.dtype
    flat, limit = reference.flattened(), constants.TYPICAL_LIMIT
    if is_measured:
        limit *= max(1.0, _worst_of_adding(replay, event, reference, accumulator) / 2)

    def interval(tile: slice) -> Interval:
        part = flat[tile]
        error = limit * _deviation(node, part, accumulator)
        if record_of(node).terms(node) <= constants.SHORT_SUM:
            stated = math.sqrt(bounds.dot_product_limits(accuracy.info)[1])
            error = np.maximum(error, stated * bounds.dot_product_unit(part) + error / 2)
        is_free = bounds.may_overflow(part.bounds, part.dtype, 0.0) | ~np.isfinite(error)
        return bounds.freed(bounds.around(part, error, error), is_free)

    return interval


def leaning_error(replay: Replay, event: Event, reference: Reference, accumulator: DType) -> Any:
    """What really adding gives, where terms of one sign let all the roundings lean one way."""
    assert event.node
    growth = np.abs(reference.precise) * math.sqrt(record_of(event.node).terms(event.node))
    if (
        not record_of(event.node).addends
        or (growth > constants.ONE_SIGN * reference.bounds).mean() < 0.25
    ):
        return 0.0
    worst = _worst_of_adding(replay, event, reference, accumulator)
    return worst * _deviation(event.node, reference, accumulator)


def _deviation(node: Node, reference: Reference, accumulator: DType) -> Array:
    """The standard deviation of adding in order, and of rounding before and after the bias."""
    result, sizes, dtype = reference.precise, reference.bounds, reference.dtype
    terms = record_of(node).terms(node)
    partial_sums = np.hypot(result * math.sqrt(terms / 3), sizes / math.sqrt(2))
    adding = partial_sums * 2.0 ** (-2 - accumulator.fraction_bits)
    rounding = np.hypot(bounds.ulp(result, dtype), bounds.ulp(sizes / math.sqrt(terms), dtype))
    return np.asarray(np.maximum(np.hypot(adding, rounding / math.sqrt(8)), dtype.normal_min))


def _worst_of_adding(
    replay: Replay, event: Event, reference: Reference, accumulator: DType
) -> float:
    """The largest error, in standard deviations, of some sums from every row and channel."""
    assert event.node
    node, shape = event.node, reference.precise.shape
    count = min(int(np.clip(max(shape), *constants.SUMS_TRIED)), reference.precise.size)
    steps = np.arange(count)
    places = [
        (steps + axis * (steps // n)) * max(1, n // count) % n for axis, n in enumerate(shape)
    ]
    list_addends = record_of(node).addends
    assert list_addends
    addends = list_addends(replay.engine.call(node), *event.inputs)
    rows = [np.ravel(addends(index)) for index in zip(*places, strict=True)]
    terms = np.zeros((count, math.ceil(max(map(len, rows)) / _LANES[-1]) * _LANES[-1]))
    for row, values in zip(terms, rows, strict=True):
        row[: len(values)] = values
    sampled = Reference(
        reference.dtype, *(x[tuple(places)] for x in (reference.precise, reference.bounds))
    )
    errors = [
        np.abs(_added(ordered, lanes, accumulator) - sampled.precise)
        / _deviation(node, sampled, accumulator)
        for ordered in (terms, terms[:, ::-1])
        for lanes in _LANES
    ]
    return float(np.max(errors, initial=0.0, where=np.isfinite(errors)))


def _added(terms: Array, lanes: int, accumulator: DType) -> Array:
    """The sum of each row, rounded to the accumulator after every addition."""
    rounded = round_to(terms, accumulator).reshape(len(terms), -1, lanes)
    return widen(rounded.cumsum(1)[:, -1].cumsum(1)[:, -1], accumulator)


def atypical_part(errors: Array, room: Array) -> tuple[str, Array] | None:
    """The tensor or a slice of it, in words and as a mask, if its typical error is too large.

    `errors` are those beyond an element's `room`, and 0 for the others. Either many elements are
    beyond, or some are so far that the tensor is on average. The worst element never counts.
    """
    is_beyond, has_range = errors > 0, room > 0

    def excess(axes: Shape) -> Array:
        total = (is_beyond | has_range).sum(axes, keepdims=True)
        most = constants.TYPICAL_SHARE * total + 2 * np.sqrt(total)
        return np.asarray(is_beyond.sum(axes, keepdims=True) - most)

    every_axis = tuple(range(is_beyond.ndim))
    if (excess(every_axis) > 0).all():
        return "", is_beyond
    for axis in reversed(every_axis):
        found = excess(every_axis[:axis] + every_axis[axis + 1 :])
        if (found > 0).any():
            return f" at index {found.argmax()} of axis {axis}", is_beyond & (found > 0)
    if errors.size >= constants.FEWEST_SUMS:
        others = np.delete(errors, errors.argmax())
        if root_mean_square(others) > root_mean_square(room) > 0:
            return "", is_beyond
    return None
