"""Image operators."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import EXACT, Accuracy, for_floats
from ..arithmetic.integers import int64
from ..arithmetic.tiles import Box, at_once
from ..arithmetic.windows import EXACT_DIVISION
from ..op import Call, Kind, Op
from ..rules import MAX_SCALE, Faults, Measures, error_if
from .common import check_enum, real

RESIZE_SIZE = error_if("resize_size", "RESIZE works on images below 16384 in height and width")
RESIZE_SCALE = error_if("resize_scale", "A scale is above 1/16, with a numerator of 1 to 2048")
RESIZE_OFFSET = error_if("resize_offset", "An offset is from -1 to below 16 input pixels")
RESIZE_BORDER = error_if("resize_border", "A border is from -16 to below 1 input pixel")
RESIZE_MODE = error_if("resize_mode", "The types of RESIZE suit its mode")

_MAX_SIZE = 16384


class ResizedAxis(NamedTuple):
    size: int
    numerator: int
    denominator: int
    offset: int
    border: int

    @property
    def travel(self) -> int:
        return (self.size - 1) * self.numerator - self.offset + self.border

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.travel // self.denominator + 1

    def samples(self, outputs: slice) -> tuple[Array, Array, Array]:
        """The inputs before and after each output, and its distance from the first."""
        positions = (
            np.arange(outputs.start, outputs.stop, dtype=np.int64) * self.denominator + self.offset
        )
        before, distance = np.divmod(positions, self.numerator)
        return np.clip(before, 0, self.size - 1), np.clip(before + 1, 0, self.size - 1), distance


def axes_of(node: Node) -> list[ResizedAxis]:
    scale, offset, border = map(node.integers, (1, 2, 3))
    return list(map(ResizedAxis, node.shape()[1:3], scale[::2], scale[1::2], offset, border))


def _check_mode(node: Node) -> Faults:
    yield from check_enum(node, "mode", "NEAREST", "BILINEAR")
    source, result, mode = node.dtype, node.output.dtype, node.attrs["mode"]
    is_bilinear = mode == "BILINEAR"
    if (source.is_integer and is_bilinear == (source is result)) or (
        source.element and is_bilinear
    ):
        yield RESIZE_MODE(f"mode {mode} does not turn {source} into {result}")


def _check_geometry(node: Node) -> Faults:
    for name, axis in zip("yx", axes_of(node), strict=True):
        unit = axis.numerator
        if not (0 < unit <= 2048 and 0 < axis.denominator < 16 * unit):
            yield RESIZE_SCALE(
                f"scale {name} is {unit}/{axis.denominator}, but must be positive and above 1/16, "
                "with a numerator of at most 2048"
            )
            continue
        if not -unit <= axis.offset < 16 * unit:
            yield RESIZE_OFFSET(f"offset {name} is {axis.offset}, not {-unit} to {16 * unit - 1}")
        if not -16 * unit <= axis.border < unit:
            yield RESIZE_BORDER(f"border {name} is {axis.border}, not {-16 * unit} to {unit - 1}")
        if axis.travel % axis.denominator:
            yield EXACT_DIVISION(
                f"along {name} the samples span {axis.travel}, which the scale's denominator "
                f"{axis.denominator} does not divide"
            )
        if max(axis.size, axis.count) >= _MAX_SIZE:
            yield RESIZE_SIZE(f"along {name}, {axis.size} to {axis.count} is not below {_MAX_SIZE}")


def _shapes(node: Node) -> list[Shape]:
    return [(node.shape()[0], *(axis.count for axis in axes_of(node)), node.shape()[3])]


def _measure(node: Node) -> Measures:
    for axis in axes_of(node):
        yield MAX_SCALE, "the scale", axis.numerator // axis.denominator


def _resize(call: Call, box: Box, x: Array, *parameters: Array, bounds: bool) -> Array:
    is_bilinear, is_integer = call.attrs["mode"] == "BILINEAR", call.node.dtype.is_integer
    axes = dict(enumerate(call.once(axes_of, call.node), 1))
    samples = {number: axis.samples(box[number]) for number, axis in axes.items()}
    rows, columns = (slice(before[0], after[-1] + 1) for before, after, _ in samples.values())
    x = x[box[0], rows, columns, box[3]]

    def taken(values: Array, indices: Array, number: int) -> Array:
        chosen = values.take(indices - samples[number][0][0], number)
        if not is_bilinear:
            return np.asarray(chosen)
        return int64(chosen) if is_integer else real(call, 0, chosen)

    # The axis that grows least goes first, so that the step between is never the largest tensor.
    for number, axis in sorted(axes.items(), key=lambda item: item[1].count / item[1].size):
        before, after, distance = samples[number]
        if is_bilinear:
            unit = axis.numerator if is_integer else 1.0
            weight = distance if is_integer else distance / axis.numerator
            weight = weight.reshape(-1, *[1] * (3 - number))
            x = taken(x, before, number) * (unit - weight) + taken(x, after, number) * weight
        else:
            x = taken(x, np.where(2 * distance >= axis.numerator, after, before), number)
    return x


@for_floats
def _accuracy(node: Node) -> Accuracy:
    if node.attrs["mode"] != "BILINEAR":
        return EXACT
    return Accuracy("MAX_RELATIVE", {"scale": 0.006, "ulp_bound": 20.0})


OPS = {
    "RESIZE": Op(
        at_once(_resize),
        (_check_mode, _check_geometry),
        _shapes,
        kind=Kind.IMAGE,
        accuracy=_accuracy,
        measures=_measure,
        tile=_resize,
        is_monotonic=True,
    )
}
