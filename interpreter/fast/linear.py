"""Integer convolutions and matrix products, prepared once and fused with what follows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.dtypes import INT8, Array
from ...schema.nodes import Node
from ..arithmetic import dot, products, windows
from ..arithmetic.integers import int64
from ..ops.convolution import transposed_window, window_of
from ..plan import Step
from .context import Context
from .requantise import Requantiser, rescale_chain, safe_magnitudes

_GEMM_ELEMENTS = 1 << 19  # in one tile of windows or of sums
_DEPTHWISE_ELEMENTS = 1 << 16
_LONG_SUM = 1024
_MOST_PIECES = 16

# Exact sums as floats, tile by tile, each with its index in the output's leading axes.
Tiles = Iterator[tuple[Any, Array]]


@dataclass(frozen=True)
class _Prepared:
    """The output is `sums + bias`, and `reach` bounds its partial sums in each channel."""

    sums: Callable[..., Tiles]
    operands: int
    bias: Array
    reach: Array


def linear_step(node: Node, context: Context) -> Step | None:
    prepare = _PREPARERS.get(node.op)
    prepared = prepare(node, context) if prepare and node.dtype is INT8 else None
    if prepared is None or prepared.reach.max() > node.output.dtype.high:
        return None
    nodes, finish = _ending(node, prepared, context)
    output = nodes[-1].output
    channels = len(prepared.bias)

    def shortcut(*operands: Array) -> Array:
        out = np.empty(node.output.shape, output.dtype.numpy)
        for tile, sums in prepared.sums(*operands):
            finish(sums.reshape(-1, channels), out[tile].reshape(-1, channels))
        return out.reshape(output.shape)

    return Step(nodes, node.inputs[: prepared.operands], [output], shortcut)


def _ending(
    node: Node, prepared: _Prepared, context: Context
) -> tuple[list[Node], Callable[[Array, Array], None]]:
    if chain := rescale_chain(context.sole_consumer(node, "RESCALE"), context):
        nodes, scaling = chain
        if (prepared.reach <= safe_magnitudes(nodes[0], scaling)).all():
            return [node, *nodes], Requantiser(scaling, prepared.bias, nodes[0].output)
    bias = prepared.bias.astype(np.int32)  # sums and bias may each wrap, but their total fits

    def add_bias(sums: Array, out: Array) -> None:
        out[...] = sums
        out += bias

    return [node], add_bias


@dataclass(frozen=True)
class _Weights:
    """Centred weights as fp32 [output channel, term], and the zero point of the input."""

    matrix: Array
    magnitudes: Array  # the sum for each channel
    totals: Array
    bias: Array
    input_zp: int

    def prepared(self, sums: Callable[[Array], Tiles], *, centred: bool = False) -> _Prepared:
        """Unless `sums` centres its input, the zero point's share moves into the bias."""
        reach = 255 * self.magnitudes + np.abs(self.bias)
        return _Prepared(
            sums, 1, self.bias - (0 if centred else self.input_zp * self.totals), reach
        )


def _weights(node: Node, context: Context) -> _Weights | None:
    constants = context.values(node.inputs[1:])
    if constants is None:
        return None
    weight, bias, input_zp, weight_zp = constants
    is_depthwise = node.op == "DEPTHWISE_CONV2D"
    rows = (
        weight.reshape(-1, node.output.shape[-1]).T
        if is_depthwise
        else weight.reshape(len(weight), -1)
    )
    if weight_zp[0]:
        rows = dot.centred(rows, weight_zp)
    if 255 * rows.shape[1] > dot.FP32_EXACT:
        return None
    matrix = rows.astype(np.float32)
    totals = int64(matrix @ np.ones(rows.shape[1], np.float32))
    bias = np.broadcast_to(int64(bias), len(rows))
    return _Weights(matrix, _magnitudes(rows), totals, bias, int(input_zp[0]))


def _magnitudes(rows: Array) -> Array:
    sizes = np.abs(rows).view(f"u{rows.itemsize}")  # so that |-128| is 128
    return int64(sizes.sum(1, dtype=np.uint32))


def _exact_pieces(weights: _Weights) -> list[slice] | None:
    """Ranges of terms, each of whose sums stays exact in fp32 for any int8 input."""
    terms = weights.matrix.shape[1]
    least = max(1, -(-128 * int(weights.magnitudes.max()) // dot.FP32_EXACT))
    for count in range(least, _MOST_PIECES + 1):
        step = -(-terms // count)
        pieces = [slice(start, start + step) for start in range(0, terms, step)]
        sums = (np.abs(weights.matrix[:, piece]).sum(1).max() for piece in pieces)
        if count == 1 or 128 * int(max(sums)) <= dot.FP32_EXACT:
            return pieces
    return None


def _convolution(node: Node, context: Context) -> _Prepared | None:
    window, weights = window_of(node), _weights(node, context)
    pieces = weights and windows.padding_is_modest(window) and _exact_pieces(weights)
    if not weights or not pieces:
        return None
    channels, terms = weights.matrix.shape
    parts = [weights.matrix[:, piece] for piece in pieces]
    tiles = list(
        windows.tiles(node.output.shape[:-1], max(256, _GEMM_ELEMENTS // max(terms, channels)))
    )

    # BLAS is quicker with the long side first, once the products outweigh turning the result.
    weights_first = terms >= _LONG_SUM and node.output.size // channels < 8 * channels
    is_pointwise = windows.is_pointwise(window)

    def multiply(rows: Array, matrix: Array) -> Array:
        return np.asarray((matrix @ rows.T).T.copy() if weights_first else rows @ matrix.T)

    def sums(x: Array) -> Tiles:
        view = (
            x
            if is_pointwise
            else windows.sliding(windows.padded(x, window, weights.input_zp), window)
        )
        for tile in tiles:
            rows = np.ascontiguousarray(view[tile]).reshape(-1, terms).astype(np.float32)
            total = multiply(rows[:, pieces[0]], parts[0])
            for piece, matrix in zip(pieces[1:], parts[1:], strict=True):
                total = np.add(total, multiply(rows[:, piece], matrix), dtype=np.float64)
            yield tile, total

    return weights.prepared(sums)


def _depthwise(node: Node, context: Context) -> _Prepared | None:
    """A whole output row is one run for each tap, which makes NumPy's inner loop long."""
    window, weights = window_of(node), _weights(node, context)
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
    tiles = list(windows.tiles(node.output.shape[:2], max(1, _DEPTHWISE_ELEMENTS // row)))
    # Rows are padded in height and made contiguous for each tap across; windows then slide down.
    only_across = (windows.Axis(down.padded, 1, 1, 1, 0, 0), across)

    def sums(x: Array) -> Tiles:
        x = np.repeat(x, multiplier, axis=-1) if multiplier > 1 else x
        whole = windows.padded(x, window, weights.input_zp)
        if across.stride == 1:
            whole = whole.astype(np.float32)
            tap_step = across.dilation * channels * 4
        else:
            by_tap = windows.sliding(whole, only_across)[:, :, :, 0].swapaxes(2, 3)
            whole, tap_step = np.ascontiguousarray(by_tap).astype(np.float32), row * 4
        image, line = whole.strides[:2]
        shape = (len(x), down.count, down.kernel, across.kernel, row)
        steps = (image, line * down.stride, line * down.dilation, tap_step, 4)
        view = np.ndarray(
            shape, np.float32, whole, 0, [s * (n > 1) for s, n in zip(steps, shape, strict=True)]
        )
        for tile in tiles:
            yield tile, np.einsum("...yxc,yxc->...c", view[tile], kernel)

    return weights.prepared(sums)


def _transposed(node: Node, context: Context) -> _Prepared | None:
    weights = _weights(node, context)
    if not weights:
        return None
    exact = dot.exact_type(255 * int(weights.magnitudes.max()))
    weight = weights.matrix.reshape(node.shape(1)).astype(exact, copy=False)
    weight = np.moveaxis(
        np.ascontiguousarray(np.moveaxis(weight, 0, 2)), 2, 0
    )  # each tap in one piece
    product = products.transposed_convolution(transposed_window(node))

    def sums(x: Array) -> Tiles:
        yield (), product.apply(np.subtract(x, weights.input_zp, dtype=exact), weight)

    return weights.prepared(sums, centred=True)


def _matmul(node: Node, context: Context) -> _Prepared | None:
    zero_points = context.values(node.inputs[2:])
    if zero_points is None:
        return None
    a_zp, b_zp = (int(zero_point[0]) for zero_point in zero_points)
    reach = max(127 - a_zp, a_zp + 128) * max(127 - b_zp, b_zp + 128) * node.shape()[-1]
    exact, columns = dot.exact_type(reach), node.output.shape[-1]

    def sums(a: Array, b: Array) -> Tiles:
        a, b = np.subtract(a, a_zp, dtype=exact), np.subtract(b, b_zp, dtype=exact)
        yield (), np.ascontiguousarray(a @ (b if node.op == "MATMUL" else b.swapaxes(-1, -2)))

    return _Prepared(sums, 2, np.zeros(columns, np.int64), np.full(columns, reach))


_PREPARERS = {
    "CONV2D": _convolution,
    "CONV3D": _convolution,
    "FULLY_CONNECTED": _convolution,
    "DEPTHWISE_CONV2D": _depthwise,
    "TRANSPOSE_CONV2D": _transposed,
    "MATMUL": _matmul,
    "MATMUL_T": _matmul,
}
