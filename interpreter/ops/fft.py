"""Tensor operators: the two-dimensional Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ...schema.spec.versions import Version
from ..accuracy import Accuracy, dot_product
from ..arithmetic import dot
from ..op import Call, Kind, Op
from ..rules import MAX_KERNEL, Faults, Measures, error_if
from .common import SHAPES_AGREE, real

POWER_OF_TWO = error_if("power_of_two", "The height and width of a transform are powers of two")


def _check(node: Node) -> Faults:
    shape, other = node.shape(), node.shape(len(node.inputs) - 1)
    if any(size & (size - 1) for size in shape[1:]):
        yield POWER_OF_TWO(f"the height and width {list(shape[1:])} must be powers of two")
    if shape != other:
        yield SHAPES_AGREE(f"the real part is {list(shape)}, the imaginary part {list(other)}")


def _shapes(node: Node) -> list[Shape]:
    batch, height, width = node.shape()
    return [(batch, height, width if node.op == "FFT2D" else width // 2 + 1)] * 2


def _measure(node: Node) -> Measures:
    yield MAX_KERNEL, "the transform's size", max(node.shape()[1:])


def _transform(call: Call, *parts: Array) -> tuple[Array, Array]:
    parts = tuple(real(call, operand, part) for operand, part in enumerate(parts))
    special = np.logical_or.reduce([~np.isfinite(part) for part in parts])
    finite = [np.where(special, 0.0, part) for part in parts]
    if call.node.op == "RFFT2D":
        spectrum = np.fft.rfft2(finite[0])
    elif call.attrs["inverse"]:
        spectrum = np.fft.ifft2(finite[0] + 1j * finite[1], norm="forward")
    else:
        spectrum = np.fft.fft2(finite[0] + 1j * finite[1])
    result = spectrum.real.copy(), spectrum.imag.copy()
    _add_directly(call, parts, special, result, magnitudes=False)
    return result


def _add_directly(
    call: Call, parts: tuple[Array, ...], chosen: Array, sums: tuple[Array, Array], magnitudes: bool
) -> None:
    """Add the terms of the chosen inputs by the defining formula.

    A fast transform would mix infinities into NaN where the formula keeps them.
    """
    height, width = parts[0].shape[1:]
    rows, columns = np.ogrid[:height, : sums[0].shape[2]]
    sign = -1.0 if call.attrs.get("inverse") else 1.0
    settled = np.zeros(len(chosen), bool)
    for batch, y, x in np.argwhere(chosen):
        if settled[batch]:
            continue
        turns_y, turns_x = y * rows % height, x * columns % width
        angle = sign * 2 * np.pi * (turns_y / height + turns_x / width)
        cos, sin = np.cos(angle), np.sin(angle)
        across = -sin
        if magnitudes:
            cos, sin = (dot.floored(wave, call.node.dtype) for wave in (cos, sin))
            across = sin
        value = parts[0][batch, y, x]
        if len(parts) == 2:
            sums[0][batch] += value * cos + parts[1][batch, y, x] * sin
            sums[1][batch] += value * across + parts[1][batch, y, x] * cos
        else:
            on_axis = (2 * turns_y % height == 0) & (2 * turns_x % width == 0)
            sums[0][batch] += value * cos
            sums[1][batch] += np.where(on_axis & (not magnitudes), 0.0, value * across)
        settled[batch] = np.isnan(sums[0][batch]).all() and np.isnan(sums[1][batch]).all()


def _bounds(call: Call, *parts: Array) -> tuple[Array, Array]:
    """Sums of |input| x |cos| and |sin|, regrouped by the angle that each input meets."""
    parts = tuple(dot.input_magnitudes(call, real(call, i, part)) for i, part in enumerate(parts))
    special = np.logical_or.reduce([~np.isfinite(part) for part in parts])
    _, height, width = parts[0].shape
    turn = max(height, width)
    angles = 2 * np.pi * np.arange(turn) / turn
    rows, columns = np.ogrid[:height, : call.node.output.shape[2]]
    # |cos| and |sin| are periodic on the grid, so each is a sum of harmonics, and each harmonic of
    # the bound is a sample of the plain transform.
    harmonics = [np.fft.fft(np.abs(wave(angles))).real / turn for wave in (np.cos, np.sin)]
    spectra = [np.fft.fft2(np.where(special, 0.0, part)).real for part in parts]
    sums = np.zeros((2, *call.node.output.shape))
    for order in range(0, turn, 2 if turn > 1 else 1):
        for part, spectrum in enumerate(spectra):
            sample = spectrum[:, order * rows % height, order * columns % width]
            sums[0] += harmonics[part][order] * sample
            sums[1] += harmonics[1 - part][order] * sample
    result = np.abs(sums[0]), np.abs(sums[1])
    if len(parts) == 1:
        result[1][:, (2 * rows % height == 0) & (2 * columns % width == 0)] = 0.0
    least = call.node.dtype.normal_min * sum(spectrum[:, :1, :1] for spectrum in spectra)
    result = np.maximum(result[0], least), np.maximum(result[1], least)  # weights are floored too
    _add_directly(call, parts, special, result, magnitudes=True)
    return result


def _terms(node: Node) -> int:
    return math.prod(node.shape()[1:]) * len(node.inputs)


def _accuracy(node: Node) -> Accuracy | None:
    """A sine or cosine near zero is no more accurate than one near 1, so it counts as a quarter.

    Since 1.0, RFFT2D leaves out the sines that are exactly zero.
    """

    def raise_bounds(bounds: Sequence[Array]) -> list[Array]:
        sizes = np.maximum(*(np.where(np.isfinite(bound), bound, 0.0) for bound in bounds))
        raised = [np.maximum(bound, sizes.max((1, 2), keepdims=True) / 4) for bound in bounds]
        if node.op == "RFFT2D" and node.version >= Version.V1_0:
            _, height, width = node.shape()
            on_axis = np.s_[:, :: max(height // 2, 1), :: max(width // 2, 1)]
            raised[1][on_axis] = bounds[1][on_axis]
        return raised

    accuracy = dot_product(_terms)(node)
    return accuracy and accuracy._replace(raise_bounds=raise_bounds)


_TRANSFORM = Op(
    _transform,
    (_check,),
    _shapes,
    kind=Kind.FOURIER,
    accuracy=_accuracy,
    measures=_measure,
    bounds=_bounds,
    terms=_terms,
)

OPS = {"FFT2D": _TRANSFORM, "RFFT2D": _TRANSFORM}
