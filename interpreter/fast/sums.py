"""The exact sums of int8 convolutions and matrix products, tile by tile, on floats."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ..arithmetic import dot, windows
from ..arithmetic.patches import Transform, padder, patches, strider, window_axes
from ..arithmetic.products import FEW_SUMS
from ..arithmetic.windows import Axis, Window
from ..ops.convolution import transposed_window, window_of
from .context import Context
from .weights import Weights, exact_pieces, totals, weights_of

_GEMM_ELEMENTS = 1 << 19  # in one tile of windows or of sums
_DEPTHWISE_ELEMENTS = 1 << 16
_LONG_SUM = 256
_MOST_PHASES = 64


@dataclass(frozen=True)
class Tiled:
    """`sums(source(*operands)[tile])` holds that tile of the output's leading axes."""

    source: Callable[..., Array]
    sums: Transform = np.ascontiguousarray
    tiles: Sequence[Any] = ((),)


@dataclass(frozen=True)
class Linear:
    """In each channel the output is sums + `bias`, and lies within `spread` of `centre`.

    So do the partial sums that the specification checks, give or take `centre`.
    """

    tiled: Tiled
    bias: Array
    centre: Array
    spread: Array
    operands: int = 1


def _weighted(tiled: Tiled, weights: Weights, *, centred: bool = False) -> Linear:
    """Unless the sums are of a centred input, the zero point's share moves into the bias."""
    share = 0 if centred else weights.input_zp * totals(weights.matrix)
    return Linear(tiled, weights.bias - share, weights.bias, 255 * weights.magnitudes)


def _product(window: Window, shape: Shape, matrix: Array, weights: Weights) -> Tiled | None:
    """A convolution by `matrix`, which holds some or all of `weights`."""
    pieces = exact_pieces(matrix, int(weights.magnitudes.max()))
    if not pieces or not windows.padding_is_modest(window):
        return None
    (channels, terms), positions = matrix.shape, (shape[0], *windows.counts(window))
    reader = patches(window, shape, np.float32, weights.input_zp)
    rows_of, columns = reader.rows, matrix.T
    # BLAS is quicker with the long side first, once the products outweigh turning the result.
    weights_first = terms >= _LONG_SUM and math.prod(positions) < 8 * channels

    def multiply(rows: Array, piece: slice) -> Array:
        if weights_first:
            return np.asarray((matrix[:, piece] @ rows[:, piece].T).T.copy())
        return np.asarray(rows[:, piece] @ columns[piece])

    def in_pieces(tile: Array) -> Array:
        rows = rows_of(tile)
        total = multiply(rows, pieces[0])
        for piece in pieces[1:]:
            total = np.add(total, multiply(rows, piece), dtype=np.float64)
        return total

    tiles = list(windows.tiles(positions, max(256, _GEMM_ELEMENTS // max(terms, channels))))
    if math.prod(positions) * channels <= FEW_SUMS and len(tiles) == len(pieces) == 1:
        return Tiled(reader.view, lambda tile: rows_of(tile).dot(columns))
    return Tiled(reader.view, in_pieces, tiles)


def _convolution(node: Node, context: Context) -> Linear | None:
    weights = weights_of(node, context)
    tiled = weights and _product(window_of(node), node.shape(), weights.matrix, weights)
    return _weighted(tiled, weights) if weights and tiled else None


def _depthwise(node: Node, context: Context) -> Linear | None:
    """A whole output row is one run for each tap, which makes NumPy's inner loop long."""
    window, weights = window_of(node), weights_of(node, context)
    if not weights or not windows.padding_is_modest(window):
        return None
    down, across = window
    channels, multiplier = node.output.shape[-1], node.shape(1)[3]
    row = across.count * channels
    if (
        128 * weights.magnitudes.max() > dot.FP32_EXACT
        or row * weights.matrix.shape[1] > _GEMM_ELEMENTS
    ):
        return None
    kernel = np.tile(weights.matrix.T.reshape(down.kernel, across.kernel, channels), across.count)
    shape = (*node.shape()[:3], channels)
    lines, line, tap = _lines(window, shape, weights.input_zp)
    slide = strider(
        (shape[0], down.count, down.kernel, across.kernel, row),
        (line * down.padded, line * down.stride, line * down.dilation, tap, 1),
        np.float32,
    )
    tiled = Tiled(
        lambda x: slide(lines(np.repeat(x, multiplier, axis=-1) if multiplier > 1 else x)),
        lambda tile: np.einsum("...yxc,yxc->...c", tile, kernel),
        list(windows.tiles(node.output.shape[:2], max(1, _DEPTHWISE_ELEMENTS // row))),
    )
    return _weighted(tiled, weights)


def _lines(window: Window, shape: Shape, fill: int) -> tuple[Transform, int, int]:
    """Makes padded fp32 lines, in which each tap across reads one run. Also their two steps."""
    (down, across), channels = window, shape[-1]
    pad = padder(window, shape, np.int8, fill)
    if across.stride == 1:
        return (
            lambda x: pad(x).astype(np.float32),
            across.padded * channels,
            across.dilation * channels,
        )
    sizes, steps = window_axes((Axis(down.padded, 1, 1, 1, 0, 0), across), shape)
    order = (0, 1, 4, 2, 5)  # batch, line, tap, position, channel
    by_tap = strider(tuple(sizes[at] for at in order), tuple(steps[at] for at in order), np.int8, 3)
    return (
        lambda x: by_tap(pad(x)).copy().view(np.int8).astype(np.float32),
        across.kernel * across.count * channels,
        across.count * channels,
    )


def _phases(axis: Axis) -> Iterator[tuple[slice, slice, slice, Axis]]:
    """Outputs a stride apart are a plain convolution, by the kernel's taps a stride apart.

    Each phase is its outputs, its taps, the input that it reads, and its window.
    """
    for phase in range(min(axis.stride, axis.kernel)):
        taps, start = len(range(phase, axis.kernel, axis.stride)), phase - axis.before
        first = max(0, -(start // axis.stride))
        stop = min(axis.count + taps - 1, -((start - axis.size) // axis.stride))
        low, high = max(0, first - taps + 1), min(axis.count, stop)
        if first < stop:
            yield (
                slice(
                    start + first * axis.stride, start + (stop - 1) * axis.stride + 1, axis.stride
                ),
                slice(phase + (taps - 1) * axis.stride, None, -axis.stride),
                slice(low, high),
                Axis(high - low, taps, 1, 1, low - (first - taps + 1), stop - high),
            )


def _transposed(node: Node, context: Context) -> Linear | None:
    window, weights = transposed_window(node), weights_of(node, context)
    if not weights or math.prod(min(axis.stride, axis.kernel) for axis in window) > _MOST_PHASES:
        return None
    weight, (batch, *_, channels) = weights.matrix.reshape(node.shape(1)), node.shape()
    phases = []
    for pair in itertools.product(*(list(_phases(axis)) for axis in window)):
        outputs, taps, inputs, axes = zip(*pair, strict=True)
        matrix = np.ascontiguousarray(weight[:, taps[0], taps[1]]).reshape(len(weight), -1)
        tiled = _product(axes, (batch, *(axis.size for axis in axes), channels), matrix, weights)
        if tiled is None:
            return None
        share = (weights.input_zp * totals(matrix)).astype(np.int32)
        phases.append(((slice(None), *outputs), (slice(None), *inputs), tiled, share))

    def all_sums(x: Array) -> Array:
        result = np.zeros(node.output.shape, np.int32)
        for outputs, inputs, tiled, share in phases:
            source = tiled.source(x[inputs])
            for tile in tiled.tiles:
                sums, target = tiled.sums(source[tile]).astype(np.int32), result[outputs][tile]
                np.subtract(sums.reshape(target.shape), share, out=target)
        return result

    return _weighted(Tiled(all_sums), weights, centred=True)


def _matmul(node: Node, context: Context) -> Linear | None:
    zero_points = context.values(node.inputs[2:])
    if zero_points is None:
        return None
    a_zp, b_zp = (int(zero_point[0]) for zero_point in zero_points)
    spread = max(127 - a_zp, a_zp + 128) * max(127 - b_zp, b_zp + 128) * node.shape()[-1]
    exact, zeros = dot.exact_type(spread), np.zeros(node.output.shape[-1], np.int64)

    def all_sums(a: Array, b: Array) -> Array:
        a, b = np.subtract(a, a_zp, dtype=exact), np.subtract(b, b_zp, dtype=exact)
        return np.asarray(a @ (b if node.op == "MATMUL" else b.swapaxes(-1, -2)))

    return Linear(Tiled(all_sums), zeros, zeros, zeros + spread, operands=2)


PREPARERS = {
    "CONV2D": _convolution,
    "CONV3D": _convolution,
    "FULLY_CONNECTED": _convolution,
    "DEPTHWISE_CONV2D": _depthwise,
    "TRANSPOSE_CONV2D": _transposed,
    "MATMUL": _matmul,
    "MATMUL_T": _matmul,
}
