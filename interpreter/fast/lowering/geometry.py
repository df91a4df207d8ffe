"""Which inputs and weights each output of a layer sums, whatever kind of convolution it is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ....schema.numerics.dtypes import Array, Shape
from ...arithmetic.windows import Axis, Window

_MOST_PHASES = 256
_MOST_FOLDED = 8  # positions


class Phase(NamedTuple):
    """Along one axis: some outputs, where their windows start, and the taps that they use."""

    outputs: Array
    starts: Array
    taps: slice  # of the kernel
    offsets: Array  # of those taps, from the start of a window


class SumLayer(NamedTuple):
    """Sums over the windows of an input. Weights are [channel, *kernel, input channel]."""

    shape: Shape
    window: Window  # its padding makes the frame
    phases: list[list[Phase]]  # for each axis
    weights: Array
    origin: Hashable  # equal only for layers with the same weights and phases
    input_zp: int
    weight_zp: int = 0
    is_depthwise: bool = False
    is_maximum: bool = False  # of the products, and not their sum
    fold: int = 1  # how many neighbouring positions count as one, with all their channels
    pick: Callable[[Array], Array] | None = None  # a view of the operand, if that is not the input

    @property
    def frame(self) -> Shape:
        return self.shape[0], *(axis.padded for axis in self.window), self.shape[-1]

    @property
    def result(self) -> Shape:
        counts = [sum(len(phase.outputs) for phase in phases) for phases in self.phases]
        return self.shape[0], *counts, len(self.weights)


class Sums(NamedTuple):
    """The outputs that share their weights and taps. A transposed convolution has several."""

    rows: Array  # where each position's window starts in the frame, in elements
    places: Array  # and where its channels start in the output
    runs: Array  # where each run of neighbouring inputs starts in a window
    run: int  # the length of one


def ceiling(count: int, unit: int) -> int:
    return -(-count // unit)


def grid(axes: Iterable[Array]) -> Array:
    """Every sum of one offset from each axis, in order."""
    total = np.zeros(1, np.int32)
    for offsets in axes:
        total = np.add.outer(total, offsets.astype(np.int32)).ravel()
    return total


def sliding(window: Window) -> list[list[Phase]]:
    def phase(axis: Axis) -> Phase:
        outputs, offsets = np.arange(axis.count), np.arange(axis.kernel) * axis.dilation
        return Phase(outputs, outputs * axis.stride, slice(None), offsets)

    return [[phase(axis)] for axis in window]


def by_overlap(window: Window) -> list[dict[int, Phase]]:
    """For each axis, the outputs by how many inputs their windows cover."""
    found = []
    for axis, (whole,) in zip(window, sliding(window), strict=True):
        first = whole.starts - axis.before
        counts = np.minimum(first + axis.kernel, axis.size) - np.maximum(first, 0)
        found.append(
            {
                count: whole._replace(outputs=whole.outputs[alike], starts=whole.starts[alike])
                for count in set(counts.tolist())
                for alike in [counts == count]
            }
        )
    return found


def transposed(slid: Window) -> tuple[Window, list[list[Phase]]] | None:
    """The frame and the phases of the transpose of a convolution, unless they are out of scale."""
    if math.prod(min(axis.stride, axis.kernel + 1) for axis in slid) > _MOST_PHASES:
        return None
    axes = [_transposed(axis) for axis in slid]
    modest = 4 * math.prod(max(axis.size, axis.count + axis.kernel) for axis in slid)
    if math.prod(axis.padded for axis, _ in axes) > modest:
        return None
    return tuple(axis for axis, _ in axes), [phases for _, phases in axes]


def _transposed(axis: Axis) -> tuple[Axis, list[Phase]]:
    """Outputs a stride apart are a plain convolution, by the kernel's taps a stride apart."""
    latest, remainders = np.divmod(np.arange(axis.size) + axis.before, axis.stride)
    remainders = np.minimum(remainders, axis.kernel)  # outputs that no tap reaches go together
    before = max(0, ceiling(axis.kernel, axis.stride) - 1 - int(latest[0]))
    after = max(0, int(latest[-1]) + 1 - axis.count)
    phases = []
    for first in np.flatnonzero(np.bincount(remainders)).tolist():
        (outputs,) = np.nonzero(remainders == first)
        count = len(range(first, axis.kernel, axis.stride))
        taps = slice(first + (count - 1) * axis.stride, None, -axis.stride) if count else slice(0)
        phases.append(Phase(outputs, latest[outputs] + before - count + 1, taps, np.arange(count)))
    return Axis(axis.count, 1, 1, 1, before, after), phases


def folded(layer: SumLayer, lanes: int) -> SumLayer:
    """A layer with too few channels to fill a register takes several positions at once."""
    channels, width = len(layer.weights), 2 * lanes if layer.is_depthwise else lanes
    has_edges = layer.is_depthwise and any(len(phases) > 1 for phases in layer.phases)
    if not layer.window or 2 * channels > width or has_edges:
        return layer
    for fold in range(min(_MOST_FOLDED, width // channels), 1, -1):
        if layer.result[-2] % fold == 0 and (merged := _merged(layer, fold)):
            weights, starts, offsets = merged
            phase = Phase(np.arange(len(starts)), starts, slice(None), offsets)
            return layer._replace(phases=[*layer.phases[:-1], [phase]], weights=weights, fold=fold)
    return layer


def _merged(layer: SumLayer, fold: int) -> tuple[Array, Array, Array] | None:
    """The weights, starts and offsets for groups of positions, if all groups are alike."""
    phases, weights = layer.phases[-1], layer.weights
    numbers, starts = np.empty((2, layer.result[-2]), np.int64)
    for number, phase in enumerate(phases):
        numbers[phase.outputs], starts[phase.outputs] = number, phase.starts
    numbers, starts = numbers.reshape(-1, fold), starts.reshape(-1, fold)
    first = starts.min(1)
    shifts = starts - first[:, None]
    if (numbers != numbers[0]).any() or (shifts != shifts[0]).any():
        return None
    if layer.is_depthwise:  # the inputs of neighbouring positions must be neighbours
        is_one_run = shifts[0].tolist() == list(range(fold))
        return (np.concatenate([weights] * fold), first, phases[0].offsets) if is_one_run else None
    members = [phases[number] for number in numbers[0]]
    if not all(len(phase.offsets) for phase in members):
        return None
    reads = [shift + phase.offsets for shift, phase in zip(shifts[0], members, strict=True)]
    span = max(int(offsets[-1]) for offsets in reads) + 1
    if span > sum(map(len, reads)):
        return None
    merged = np.full((fold, *weights.shape[:-2], span, weights.shape[-1]), layer.weight_zp, np.int8)
    for part, offsets, phase in zip(merged, reads, members, strict=True):
        part[..., offsets, :] = weights[..., phase.taps, :]
    return merged.reshape(-1, *merged.shape[2:]), first, np.arange(span)


def all_sums(layer: SumLayer) -> Iterator[tuple[Sums, Array]]:
    """Each combination of phases with its weights, as [channel, run, input]."""
    (image, *lines), (outer, *inner) = _steps(layer.frame), _steps(layer.result)
    batch = np.arange(layer.shape[0])
    for phases in itertools.product(*layer.phases):
        weights = layer.weights[(slice(None), *(phase.taps for phase in phases))]
        rows = [phase.starts * step for phase, step in zip(phases, lines, strict=True)]
        places = [phase.outputs * step for phase, step in zip(phases, inner, strict=True)]
        runs = [phase.offsets * step for phase, step in zip(phases, lines, strict=True)]
        run = weights.shape[-1]
        if runs and not layer.is_depthwise and (np.diff(phases[-1].offsets) == 1).all():
            run *= len(runs.pop())  # the taps along the last axis are neighbours
        sums = Sums(grid([batch * image, *rows]), grid([batch * outer, *places]), grid(runs), run)
        yield sums, weights.reshape(len(weights), len(sums.runs), run)


def _steps(shape: Shape) -> list[int]:
    """In elements, along each axis but the last."""
    return [math.prod(shape[axis:]) for axis in range(1, len(shape))]
