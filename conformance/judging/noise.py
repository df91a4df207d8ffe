"""Precise runs in which every operator errs by as much as it is allowed to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...interpreter.accuracy import Accuracy, accumulator_of
from ...interpreter.catalogue import record_of, specified_accuracy
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...schema.ir.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to, widen
from ...schema.written.parts import join_parts, split_parts
from . import bounds
from .bounds import Reference
from .claims import label_of
from .mismatch import finite_sizes, tiles
from .replay import Replay

REACH = 3.0  # how much an operand's deviation is magnified, to find the steps that lie near it
# A sum's noise is at most so many times its likely error. A graph's sums share the budget, since
# one may well be at its worst but not all, and each keeps the least for its two kinds of error.
SUM_BUDGET = 36.0
LEAST_FOR_ADDING, LEAST_FOR_ROUNDING = 3.0, 6.0
# Nor is it more than the specification's standard deviation, times this if the sums are few.
FEW_SUMS, SPREAD_OF_FEW = 4, 1.5
SUM_DRIFT = 0.25  # the share of its noise by which a whole tensor of sums may err in one direction
CUSTOM_ULPS = 4.0

_SEED = 0
_AFTER_OVERFLOW = (np.inf, -np.inf, np.nan)


def overflowed(values: Array, dtype: DType) -> Array:
    """Unrounded values, with those past the type's range as the type would hold them."""
    if not dtype.is_float or not (is_past := np.abs(values) > dtype.high).any():
        return values
    return np.where(is_past, widen(round_to(values, dtype), dtype), values)


def custom_error(values: Array, dtype: DType) -> Array:
    """The specification says nothing of CUSTOM, so it is taken for a short float calculation."""
    sizes = finite_sizes(values)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0.0
    return np.asarray(CUSTOM_ULPS * bounds.ulp(np.asarray(np.maximum(sizes, typical)), dtype))


class Draws:
    """The choices of one run. They come from raw bits, which no release of NumPy changes."""

    def __init__(self, run: int) -> None:
        self.run = run
        self.flushes = run % 2 == 1
        # A device that truncates, or any device on a flat image, errs the same way everywhere.
        self.drifts = run % 8 in (2, 7)
        self._bits = np.random.PCG64([_SEED, run])

    def flushed(self, event: Event, arrays: Sequence[Array]) -> list[Array]:
        if not self.flushes:
            return list(arrays)
        return [bounds.flushed(x, t.dtype) for t, x in zip(event.tensors, arrays, strict=True)]

    def coins(self, shape: Shape) -> Array:
        size = int(np.prod(shape))
        words = self._bits.random_raw(size // 64 + 1).astype("<u8", copy=False)
        return np.unpackbits(words.view(np.uint8), count=size).view(bool).reshape(shape)

    def upwards(self, values: Array) -> Array:
        """Which elements err upwards."""
        if not self.drifts:
            return self.coins(values.shape)
        is_up, follows_sign = self.coins((2,))
        return np.asarray((values > 0) == is_up if follows_sign else np.full(values.shape, is_up))

    def moved(self, values: Array, inwards: Array, outwards: Array) -> Array:
        return _moved(values, self.upwards(values), inwards, outwards)


def _moved(values: Array, is_up: Array, inwards: Array, outwards: Array) -> Array:
    """Each value at one end or the other of its range."""
    error = outwards if inwards is outwards else np.where(is_up == (values > 0), outwards, inwards)
    return np.asarray(values + np.where(is_up, error, -error))


@dataclass(frozen=True)
class _SumError:
    size: Array
    is_unlimited: Array | None


class Noise:
    """`steps` holds the precise run's events for the operators whose steps are probed."""

    def __init__(self, replay: Replay, steps: Mapping[str, Event], sums: int) -> None:
        self.replay, self.steps = replay, steps
        self._cap = SUM_BUDGET / max(sums, 1)
        self._spread = SPREAD_OF_FEW if sums <= FEW_SUMS else 1.0
        self._sums: dict[tuple[str, Shape], list[_SumError]] = {}

    def disturbed(self, event: Event, draws: Draws) -> list[Array]:
        """The event's outputs as some legal device might give them."""
        results = event.outputs
        if event.node and event.inputs and event.outputs:
            results = self._erring(event.node, event, draws)
        if results is not event.outputs:
            results = [overflowed(x, t.dtype) for t, x in zip(event.tensors, results, strict=True)]
        return draws.flushed(event, results)

    def _erring(self, node: Node, event: Event, draws: Draws) -> Sequence[Array]:
        label = label_of(event.scope, node.output.name)
        if label in self.steps:
            event = event._replace(outputs=[self._stepped(node, event, self.steps[label])])
        accuracy = specified_accuracy(node, lambda: event.inputs[0])
        if accuracy is None:
            return _custom(event, draws) if record_of(node).kind is Kind.CUSTOM else event.outputs
        if not accuracy.rounds:
            return event.outputs
        if accuracy.scale:
            return _blocks(event, draws)
        if accuracy.mode == "DOT_PRODUCT":
            key = label, event.outputs[0].shape
            if key not in self._sums:
                self._sums[key] = self._sum_errors(node, event, accuracy)
            return [_sum(*pair, draws) for pair in zip(event.outputs, self._sums[key], strict=True)]
        (reference,) = self.replay.references(node, event, accuracy)
        if accuracy.mode == "RESCALE_INEXACT":
            lowest, highest = reference.precise, reference.bounds
            return [np.where(draws.upwards(lowest), highest, lowest)]
        return [_rounded(reference, accuracy, draws)]

    def _stepped(self, node: Node, event: Event, precise: Event) -> Array:
        """Where the noise did not change the result, try it REACH times as large."""
        result, pairs = event.outputs[0], list(zip(event.inputs, precise.inputs, strict=True))
        if any(x.shape != centre.shape for x, centre in pairs):
            return result
        far = [_magnified(*pair) for pair in pairs]
        op = record_of(node)
        if op.kind is Kind.ELEMENTWISE and not op.is_monotonic:
            result = self._at_point(node, result, far, precise.inputs)
        return np.where(result == precise.outputs[0], self.replay.evaluate(node, far)[0], result)

    def _at_point(
        self, node: Node, result: Array, far: Sequence[Array], precise: Sequence[Array]
    ) -> Array:
        """Noise jumps over a step that is a single point: an equality, or a pole at zero."""
        zero = np.zeros_like(far[0])
        point, precise_point = (x[1] if len(x) > 1 else zero for x in (far, precise))
        crosses = (far[0] > point) != (precise[0] > precise_point)
        (at_point,) = self.replay.evaluate(node, [np.broadcast_to(point, result.shape), *far[1:]])
        return np.where(crosses & (precise[0] != precise_point), at_point, result)

    def _sum_errors(self, node: Node, event: Event, accuracy: Accuracy) -> list[_SumError]:
        """The specification's variance bound, which alone would leave 16-bit networks unjudged."""
        stated = local = self.replay.references(node, event, accuracy)
        if record_of(node).kind in (Kind.CONVOLUTION, Kind.FOURIER) and not node.attrs.get(
            "local_bound"
        ):
            nearby = replace(node, attrs={**node.attrs, "local_bound": True})
            local = self.replay.references(nearby, event, accuracy)
        dtype, root = node.output.dtype, record_of(node).terms(node) ** 0.5
        accumulator = accumulator_of(node, bf16_in_fp32=True)
        most, variance = bounds.dot_product_limits(accuracy.info)
        errors = []
        for whole, near in zip(stated, local, strict=True):
            adding = near.bounds * root * 2.0 ** (-1 - accumulator.fraction_bits)
            rounding = bounds.dot_product_unit(near) / root + bounds.ulp(near.precise, dtype) / 2
            likely = max(self._cap, LEAST_FOR_ADDING) * adding
            likely += max(self._cap, LEAST_FOR_ROUNDING) * np.maximum(rounding, dtype.normal_min)
            allowed = bounds.dot_product_unit(whole) * min(self._spread * variance**0.5, most)
            size = np.fmin(allowed, likely)
            reach = replace(near, bounds=near.bounds + 2 * size)
            is_unlimited = bounds.is_unlimited(reach, accuracy, abs_bound=0.0)
            errors.append(_SumError(size, is_unlimited if is_unlimited.any() else None))
        return errors


def _sum(values: Array, error: _SumError, draws: Draws) -> Array:
    size = error.size * SUM_DRIFT if draws.drifts else error.size
    result = draws.moved(values, size, size)
    if error.is_unlimited is None:
        return result
    return np.where(error.is_unlimited, _AFTER_OVERFLOW[draws.run % 3], result)


def _rounded(reference: Reference, accuracy: Accuracy, draws: Draws) -> Array:
    flat = reference.flattened()
    is_up, result = draws.upwards(flat.precise), np.empty(flat.precise.size)
    for tile in tiles(result.size):
        result[tile] = _rounded_tile(flat[tile], accuracy, is_up[tile])
    return result.reshape(reference.precise.shape)


def _rounded_tile(reference: Reference, accuracy: Accuracy, is_up: Array) -> Array:
    values = reference.precise
    inwards, outwards = bounds.error_bounds(reference, accuracy)
    errs = np.isfinite(values) & np.isfinite(outwards)
    if reference.dtype is dtypes.FP64:  # the precise result is no better, and half an ulp is lost
        inwards = outwards = 2 * outwards
    elif accuracy.info.get("ulp") == 0.5:  # correctly rounded, so what the type holds is exact
        in_ulps = values / (2 * outwards)
        errs &= in_ulps != np.rint(in_ulps)
    return np.where(errs, _moved(values, is_up, inwards, outwards), values)


def _magnified(values: Array, centre: Array) -> Array:
    if values.dtype.kind == "f":
        far = centre + REACH * (values - centre)
        return np.where(np.isfinite(far), far, values)
    if values.dtype.kind not in "iu" or np.array_equal(values, centre):
        return values
    ends = np.iinfo(values.dtype)
    far = centre + np.rint(REACH * (values.astype(np.float64) - centre))
    return np.asarray(np.clip(far, ends.min, ends.max).astype(values.dtype))


def _custom(event: Event, draws: Draws) -> list[Array]:
    arrays = []
    for tensor, array in zip(event.tensors, event.outputs, strict=True):
        (part, values), *scales = split_parts(tensor, array)
        if part.dtype.is_float:
            error = custom_error(values, part.dtype)
            values = draws.moved(values, error, error)
        arrays.append(join_parts(tensor, [values, *(scale for _, scale in scales)]))
    return arrays


def _blocks(event: Event, draws: Draws) -> list[Array]:
    """A block's scale may be twice ours, and its values are rounded or cut off to suit it."""
    pairs = zip(event.tensors, event.outputs, strict=True)
    (part, values), (_, scales) = (pair for each in pairs for pair in split_parts(*each))
    factors = np.where(draws.coins(scales.shape) & (scales < dtypes.FP8UE8M0.high), 2.0, 1.0)
    values = values / np.repeat(factors, dtypes.BLOCK_SIZE, axis=-1)
    unit = bounds.ulp(values, part.dtype)
    values = np.clip(draws.moved(values, unit, unit / 2), part.dtype.low, part.dtype.high)
    arrays = [values, scales * factors]
    return arrays if len(event.tensors) == 2 else [join_parts(event.tensors[0], arrays)]
