"""Each layer's own error: how far the two graphs part when both get the same, right operands.

A layer is all operators from earlier paired tensors to one more.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...interpreter.op import Kind
from ...schema.errors import InputError
from ...schema.numerics.dtypes import Array
from .measuring import decibels, power
from .network import Vertex, changeable
from .pairing import Pairs, Probe, Twins, places

Factors = Mapping[Vertex, float]

FLAWED = 30.0  # decibels of a layer by itself: what 5 or 6 bits give
TABLE_STEP = 128  # of an int16 input, from one entry to the next
_MASK = -1e4  # an attention mask's stand-in for minus infinity, which no integer holds to scale


@dataclass(frozen=True, eq=False)
class OwnError:
    """Arrays have the quantized tensor's shape, with the samples along a new first axis."""

    pair: Twins
    maker: Vertex  # the last operator that changes values
    operands: Sequence[Vertex]
    scale: Array  # a value q stands for `scale * (q - zero)`
    zero: float
    made: Array  # by the quantized graph
    exact: Array  # by the float graph, from the same operands
    ideal: Array  # the twin, as well as the tensor's type can hold it

    def real(self, values: Array) -> Array:
        return np.asarray((values - np.float64(self.zero)) * self.scale)

    @cached_property
    def sqnr_db(self) -> float:
        return decibels(power(self.real(self.made) - self.exact), power(self.exact))

    @cached_property
    def is_at_odds(self) -> bool:
        """Whether it has a large error that rounding to its own levels does not explain."""
        steps = (self.real(self.made) - self.exact) / self.scale
        return self.sqnr_db < FLAWED and power(steps) > steps.size / 4


class Isolation:
    """The `layers` that lead to an output, with the gains of some RESCALEs times their `factors`.

    The last layer makes the output, or the scores behind an ARGMAX.
    """

    def __init__(self, probe: Probe, pairs: Pairs, output: Vertex, factors: Factors) -> None:
        self.probe, self.factors, (self.ours, self.theirs) = probe, factors, probe.networks
        self.layers: dict[Vertex, OwnError] = {}
        if not (paired := [pairs[x] for x in self.ours.behind(output) if x in pairs]):
            raise InputError(f"no tensor behind the output {output.name!r} has a twin")
        self.end = paired[-1]
        for pair in paired:
            twin = probe.theirs_picked(pair.twin, None)
            has_mask = not np.isfinite(twin).all() or twin.min() <= min(_MASK, -100 * twin.max())
            is_plain = pair.twin.dtype.is_float and not pair.vertex.dtype.element and not has_mask
            if (pair.firm and is_plain) or pair is self.end:
                self.layers[pair.vertex] = self.layer(pair, self.layers, factors)

    def after(self, maker: Vertex) -> list[OwnError]:
        """The layers of that operator, and those that follow from them."""
        found: dict[Vertex, OwnError] = {}
        for vertex, layer in self.layers.items():
            if layer.maker is maker or any(operand in found for operand in layer.operands):
                found[vertex] = layer
        return list(found.values())

    def as_written(self, layer: OwnError) -> OwnError:
        """With the gain that the graph has, at the scale that its readers expect."""
        if layer.maker not in self.factors:
            return layer
        return replace(layer, made=self.layer(layer.pair, self.layers, {}).made)

    def layer(self, pair: Twins, earlier: Mapping[Vertex, OwnError], factors: Factors) -> OwnError:
        vertex, reached = pair.vertex, self.ours.behind(pair.vertex, earlier)
        ideals = {x: earlier[x].ideal for x in reached[:-1] if x in earlier}
        steps, twins = (
            [x for x in reached if x not in ideals],
            {earlier[x].pair.twin for x in ideals},
        )
        twin_steps = [x for x in self.theirs.behind(pair.twin, twins) if x not in twins]

        def run(given: Mapping[Vertex, Array]) -> tuple[Array, Array, Array]:
            """The result, that before a RESCALE rounds and clips it, and the float graph's."""
            runs, twin_runs = changeable(self.probe.ours), changeable(self.probe.theirs)
            for x, samples in given.items():
                earlier[x].pair.set_twin(twin_runs, earlier[x].real(x.numbers(samples)))
                for n, values in enumerate(runs):
                    values[x.name] = samples[n, ...]
            for step in steps:
                self.ours.update(step, runs, factors.get(step))
            for step in twin_steps:
                self.theirs.update(step, twin_runs)
            made = unrounded = vertex.numbers(np.stack([values[vertex.name] for values in runs]))
            if vertex.gain is not None:
                unrounded = np.stack([vertex.unrounded(x, factors.get(vertex, 1.0)) for x in runs])
            return made, unrounded, pair.stacked(twin_runs).reshape(made.shape)

        made, _, exact = fitted = run(ideals)
        if vertex.interpolates and vertex.operands[0] in ideals:  # it is right only at its entries
            ((x, ideal),) = ideals.items()
            entries = np.sign(ideal) * np.ceil(np.abs(ideal / TABLE_STEP)).clip(0, 255)
            fitted = run({x: x.holding(entries * TABLE_STEP)})
        scale, zero = _scale_and_zero(vertex, *fitted[1:], self.probe.gains.get(vertex))
        ideal = vertex.holding(pair.stacked(self.probe.theirs).reshape(made.shape) / scale + zero)
        maker = ([x for x in steps if x.kind is Kind.CONVERSION or not x.only_moves] or steps)[-1]
        return OwnError(pair, maker, list(ideals), scale, zero, made, exact, ideal)


def _scale_and_zero(vertex: Vertex, q: Array, f: Array, gains: Array | None) -> tuple[Array, float]:
    """From the spreads of both sides. Least squares would shrink the scale at every noisy layer."""
    if gains is not None:  # sums keep the next RESCALE's proportions, unless they plainly differ
        gains = np.maximum(gains, 2.0**-62)
        q, f = (q * gains).reshape(-1, gains.size), f.reshape(-1, gains.size)
        own = f.std(0) / q.std(0)
        is_clear = ((q - q.mean(0)) * f).mean(0) > 0.95 * np.maximum(f.std(0) * q.std(0), 1e-30)
        usual = np.median(own[is_clear]) if is_clear.any() else _ratio(f, q)
        return gains * np.where(is_clear & (np.abs(np.log2(own / usual)) > 0.5), own, usual), 0.0
    both = np.stack([x.reshape(-1)[places(x.size, 1024)] for x in (q, f)], dtype=np.float64)
    both = both[:, np.isfinite(both).all(0)]
    # Values that pile up at an end are clipped, by the type or by a ReLU.
    ends = [side == end for side in both for end in (side.min(initial=np.inf), side.max(initial=0))]
    for x, y in (both[:, ~np.any([end * (end.sum() > 1) for end in ends], 0)], both):
        if x.size and np.ptp(x) and np.ptp(y):
            scale, plain = y.std() / x.std(), _ratio(y, x)
            zero = float(x.mean() - y.mean() / scale)
            # Only narrow types have a zero point. In others, an offset must explain the error.
            is_offset = 100 * power((x - zero) * scale - y) < power(x * plain - y)
            return (scale, zero) if is_offset or vertex.dtype.bits == 8 else (plain, 0.0)
    return _ratio(f, q), 0.0


def _ratio(f: Array, q: Array) -> Array:
    return np.asarray(np.sqrt(power(f) / (power(q) or np.inf)) or 1.0)
