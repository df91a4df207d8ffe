"""Noisy runs: precise runs in which every operator errs by as much as it is allowed to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of, specified_accuracy
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...schema.errors import TosaError
from ...schema.graph.blocks import join_parts, split_parts
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from . import bounds, constants
from .bounds import Reference, overflowed
from .claims import label_of, labelled_parts
from .precise_run import PreciseRun
from .replay import is_local
from .result import finite_sizes, tiles
from .sums import leaning_error

EXTREMES = (np.inf, -np.inf, np.nan, 1.0, -1.0, 0.0)  # the finite ones times the largest value


def custom_error(values: Array, dtype: DType) -> Array:
    """The error assumed of a CUSTOM. The specification has none, so it is a short calculation's."""
    sizes = finite_sizes(values)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0.0
    ulps = bounds.ulp(np.asarray(np.maximum(sizes, typical)), dtype)
    return np.asarray(constants.CUSTOM_ULPS * ulps)


class Drift(NamedTuple):
    """Errors that all lean one way, as those of a device that truncates, or on a flat image."""

    sign: int  # 1 for upwards or outwards, and -1 for the opposite
    is_outwards: bool  # the sign is relative to the value's own
    functions_only: bool = False  # correctly rounded operators and sums do not lean


_DRIFTS = [
    Drift(sign, is_outwards, functions_only)
    for functions_only in (False, True)
    for sign in (1, -1)
    for is_outwards in (False, True)
]


class Device:
    """The legal but careless device of one noisy run, chosen by the run's number.

    The first four have every habit between them. One with an `extreme` gives that wherever the
    specification allows any value. Its coins come from raw bits, which no NumPy release changes.
    """

    def __init__(self, number: int, extreme: float | None = None) -> None:
        self.extreme = extreme
        self.flushes = number % 2 == 1
        self.flushes_inputs = self.flushes and number % 8 != 5
        self.overflows = number % 4 in (0, 3)  # the others hold their values in a wider type
        self._drift = _DRIFTS[number // 8 * 2 + number % 2] if number % 8 in (2, 3) else None
        self._drifts_by_operator = number % 8 == 7
        self._bits = np.random.PCG64([0, number])

    def coins(self, shape: Shape) -> Array:
        """1 or -1 for each element."""
        size = int(np.prod(shape))
        words = self._bits.random_raw(size // 64 + 1).astype("<u8", copy=False)
        bits = np.unpackbits(words.view(np.uint8), count=size).view(np.int8)
        return np.asarray((2 * bits - 1).reshape(shape))

    def leaning(self, values: Array, is_function: bool = False) -> Array | None:
        """The signs of one operator's errors, if they lean one way."""
        drift = self._drift
        if self._drifts_by_operator:
            sign, outwards = self.coins((2,))
            drift = Drift(int(sign), outwards > 0)
        if drift is None or (drift.functions_only and not is_function):
            return None
        if drift.is_outwards:
            return np.asarray(drift.sign * (2 * np.asarray(values > 0).view(np.int8) - 1))
        return np.full(values.shape, drift.sign, np.int8)

    def signs(self, values: Array, is_function: bool = False) -> Array:
        """The signs of one operator's errors."""
        leaning = self.leaning(values, is_function)
        return self.coins(values.shape) if leaning is None else leaning

    def held(self, values: Array, dtype: DType) -> Array:
        """Unrounded values, flushed and overflowed as this device does."""
        values = overflowed(values, dtype) if self.overflows else values
        return bounds.flushed(values, dtype) if self.flushes else values


class _SumError(NamedTuple):
    size: Array
    is_free: Array | None  # where it can overflow on the way


class _AllSeenError(Exception):
    """Ends a run that has nothing more to show."""


class Noise:
    """Makes the noisy runs that go with a precise one.

    `freed` counts the elements that may take any value: a sum that can overflow on the way, and
    a function whose operand some run took across its pole. Only a device with an extreme uses that
    freedom, so that it widens no allowance of which the value is no part.
    """

    def __init__(self, precise: PreciseRun, reach: float = constants.REACH) -> None:
        self.precise, self.replay, self.reach = precise, precise.replay, reach
        self.freed = 0
        self.nears_pole = False  # magnified noise would cross one
        self._sum_errors: dict[tuple[str, Shape], list[_SumError]] = {}
        self._crossings: dict[str, Array] = {}

    def run(
        self,
        device: Device,
        labels: Collection[str],
        see: Callable[[Event, dict[str, Array]], None],
    ) -> set[str]:
        """Show each event that makes some of the labels, and return those that never came."""
        unseen = set(labels)

        def watch(event: Event) -> list[Array]:
            event = event._replace(outputs=self._disturbed(event, device))
            if labelled := {n: x for n, _, x in labelled_parts(event) if n in unseen}:
                see(event, labelled)
                unseen.difference_update(labelled)
            if not unseen:
                raise _AllSeenError
            handed = zip(event.tensors, event.outputs, self.precise.handed_on(event), strict=True)
            return [x if x is ours else device.held(x, t.dtype) for t, ours, x in handed]

        # Noise can keep a loop from ending, or make a shape illegal.
        with contextlib.suppress(TosaError, _AllSeenError):
            self.replay.run(watch, most_iterations=4 * self.precise.iterations + 64)
        return unseen

    def _disturbed(self, event: Event, device: Device) -> Sequence[Array]:
        results = event.outputs
        if event.node and event.inputs and event.outputs:
            results = self._erring(event.node, event, device)
        may_flush = not event.inputs and device.flushes_inputs and self.precise.may_flush
        if results is event.outputs and not may_flush:
            return results  # an exact operator has only moved values that are held already
        return [device.held(x, t.dtype) for t, x in zip(event.tensors, results, strict=True)]

    def _erring(self, node: Node, event: Event, device: Device) -> Sequence[Array]:
        label, op = label_of(event.scope, node.output.name), record_of(node)
        precise = self.precise.steps.get(label)
        if precise and [x.shape for x in event.inputs] == [x.shape for x in precise.inputs]:
            if op.has_pole:
                event = self._at_pole(label, node, event, precise, device)
            else:
                event = event._replace(outputs=[self._stepped(node, event, precise)])
        accuracy = specified_accuracy(node, lambda: event.inputs[0])
        if accuracy is None:
            return _custom(event, device) if op.kind is Kind.CUSTOM else event.outputs
        if not accuracy.rounds:
            return event.outputs
        if accuracy.scale:
            return _blocks(event, device)
        if accuracy.mode == "DOT_PRODUCT":
            key = label, event.outputs[0].shape
            if key not in self._sum_errors:
                self._sum_errors[key] = self._errors_of_sum(node, event, accuracy)
            results = zip(event.outputs, self._sum_errors[key], strict=True)
            return [_summed(x, error, node.output.dtype, device) for x, error in results]
        (reference,) = self.replay.references(node, event, accuracy)
        if accuracy.mode == "RESCALE_INEXACT":
            lowest, highest = reference.precise, reference.bounds
            return [np.where(device.signs(lowest) > 0, highest, lowest)]
        return [_rounded(reference, accuracy, device)]

    def _stepped(self, node: Node, event: Event, precise: Event) -> Array:
        """The result, or where the noise did not change it, that of magnified noise."""
        result, op = event.outputs[0], record_of(node)
        far = list(map(partial(_magnified, reach=self.reach), event.inputs, precise.inputs))
        if op.kind is Kind.ELEMENTWISE and not op.is_monotonic:  # an equality, which noise jumps
            (a, b), (precise_a, precise_b) = far, precise.inputs
            result = result | (((a > b) != (precise_a > precise_b)) & (precise_a != precise_b))
        return np.where(result == precise.outputs[0], self.replay.evaluate(node, far)[0], result)

    def _at_pole(
        self, label: str, node: Node, event: Event, precise: Event, device: Device
    ) -> Event:
        """An operand that some run takes across zero can also be zero, or the least beside it."""
        (operand,), dtype = event.inputs, node.dtype
        crossed = self._crossings.setdefault(label, np.zeros(operand.shape, bool))
        if device.extreme is None:
            (centre,) = precise.inputs
            crosses = _crosses_zero(operand, centre) & ~crossed
            far = _magnified(operand, centre, self.reach)
            self.nears_pole |= bool(_crosses_zero(far, centre).any())
            self.freed += int(crosses.sum())
            crossed |= crosses
        elif crossed.any() and abs(device.extreme) > 0:
            least = dtype.normal_min * 2.0**-dtype.fraction_bits
            operands = [np.where(crossed, least / device.extreme, operand)]
            return event._replace(inputs=operands, outputs=self.replay.evaluate(node, operands))
        return event

    def _errors_of_sum(self, node: Node, event: Event, accuracy: Accuracy) -> list[_SumError]:
        """A few times a sum's likely error, within the specification's variance bound.

        That bound alone would leave 16-bit networks unjudged.
        """
        local = self.replay.local_references(node, event, accuracy)
        stated = local if is_local(node) else self.replay.references(node, event, accuracy)
        dtype, root = node.output.dtype, record_of(node).terms(node) ** 0.5
        accumulator, sums = accuracy.accumulator or dtype, len(self.precise.sums)
        most, variance = bounds.dot_product_limits(accuracy.info)
        for_adding, for_rounding, spread = constants.ADDING_NOISE, constants.ROUNDING_NOISE, 1.0
        if sums <= constants.FEW_SUMS:
            for_adding = for_rounding = constants.BUDGET_OF_FEW / sums
            spread = constants.SPREAD_OF_FEW
        errors = []
        for whole, near in zip(stated, local, strict=True):
            adding = near.bounds * (root * 2.0 ** (-1 - accumulator.fraction_bits))
            rounding = bounds.dot_product_unit(near) / root + bounds.ulp(near.precise, dtype) / 2
            likely = for_adding * adding + for_rounding * np.maximum(rounding, dtype.normal_min)
            allowed = bounds.dot_product_unit(whole) * min(spread * variance**0.5, most)
            size = np.fmax(
                np.fmin(allowed, likely), leaning_error(self.replay, event, near, accumulator)
            )
            reach = replace(near, bounds=near.bounds + 2 * size)
            is_free = bounds.is_unlimited(reach, accuracy, abs_bound=0.0)
            if is_free.any():
                self.freed += int(is_free.sum())
                size = np.where(np.isfinite(size), size, 0.0)
            errors.append(_SumError(size, is_free if is_free.any() else None))
        return errors


def _summed(values: Array, error: _SumError, dtype: DType, device: Device) -> Array:
    signs, leaning = device.coins(values.shape), device.leaning(values)
    if leaning is not None:
        signs = (
            np.float32(1 - constants.SUM_DRIFT) * signs + np.float32(constants.SUM_DRIFT) * leaning
        )
    result = np.asarray(error.size * signs)
    result += values
    if error.is_free is None or device.extreme is None:
        return result
    return np.where(error.is_free, device.extreme * dtype.high, result)


def _moved(values: Array, signs: Array, inwards: Array, outwards: Array) -> Array:
    """Each value at one end or the other of its range."""
    if inwards is not outwards:
        outwards = np.where((signs > 0) == (values > 0), outwards, inwards)
    return np.asarray(values + outwards * signs)


def _rounded(reference: Reference, accuracy: Accuracy, device: Device) -> Array:
    flat, is_nearest = reference.flattened(), accuracy.info.get("ulp") == 0.5
    signs, result = device.signs(flat.precise, not is_nearest), np.empty(flat.precise.size)
    for tile in tiles(result.size):
        values = flat.precise[tile]
        inwards, outwards = bounds.error_bounds(flat[tile], accuracy)
        if (
            reference.dtype is dtypes.FP64
        ):  # the precise result is no better, so half an ulp is lost
            inwards = outwards = 2 * outwards
        elif is_nearest:  # what the type holds is exact
            in_ulps = values / (2 * outwards)
            signs[tile] *= in_ulps != np.rint(in_ulps)
        moved = _moved(values, signs[tile], inwards, outwards)
        result[tile] = (
            moved if np.isfinite(moved).all() else np.where(np.isfinite(moved), moved, values)
        )
    return result.reshape(reference.precise.shape)


def _magnified(values: Array, centre: Array, reach: float) -> Array:
    if values.dtype.kind == "f":
        far = centre + reach * (values - centre)
        return (
            np.asarray(far) if np.isfinite(far).all() else np.where(np.isfinite(far), far, values)
        )
    if values.dtype.kind not in "iu" or np.array_equal(values, centre):
        return values
    ends = np.iinfo(values.dtype)
    far = centre + np.rint(reach * (values.astype(np.float64) - centre))
    return np.asarray(np.clip(far, ends.min, ends.max).astype(values.dtype))


def _crosses_zero(values: Array, centre: Array) -> Array:
    return np.asarray(
        (np.sign(values) * np.sign(centre) <= 0) & (values != centre) & np.isfinite(values)
    )


def _custom(event: Event, device: Device) -> list[Array]:
    arrays = []
    for tensor, array in zip(event.tensors, event.outputs, strict=True):
        (part, values), *scales = split_parts(tensor, array)
        if part.dtype.is_float:
            error = custom_error(values, part.dtype)
            values = _moved(values, device.signs(values, is_function=True), error, error)
        arrays.append(join_parts(tensor, [values, *(scale for _, scale in scales)]))
    return arrays


def _blocks(event: Event, device: Device) -> list[Array]:
    """A cast to blocks. A scale may be twice ours, and its values are rounded or cut to suit it."""
    pairs = zip(event.tensors, event.outputs, strict=True)
    (part, values), (_, scales) = (pair for each in pairs for pair in split_parts(*each))
    is_doubled = (device.coins(scales.shape) > 0) & (scales < dtypes.FP8UE8M0.high)
    factors = np.where(is_doubled, 2.0, 1.0)
    values = values / np.repeat(factors, dtypes.BLOCK_SIZE, axis=-1)
    unit = bounds.ulp(values, part.dtype)
    values = _moved(values, device.signs(values), unit, unit / 2)
    arrays = [np.clip(values, part.dtype.low, part.dtype.high), scales * factors]
    return arrays if len(event.tensors) == 2 else [join_parts(event.tensors[0], arrays)]
