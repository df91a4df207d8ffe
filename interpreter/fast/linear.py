"""Sums of int8 values, fused with the scaling that follows them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import INT8, Array
from ..arithmetic import dot, windows
from ..arithmetic.integers import int64
from ..ops import pooling
from ..ops.rescale import Scaling
from ..runtime.plan import Step
from .context import Context
from .requantise import Requantiser
from .rescale import rescale_chain, safe_magnitudes
from .sums import PREPARERS, Linear

# Takes contiguous sums, and returns the outputs in their order, in the array given if there is one.
Finisher = Callable[..., Array]


def linear_step(node: Node, context: Context) -> Step | None:
    if node.op == "AVG_POOL2D" and node.dtype is INT8:
        return _global_average(node, context)
    prepare = PREPARERS.get(node.op)
    linear = prepare(node, context) if prepare and node.dtype is INT8 else None
    if linear is None or (np.abs(linear.centre) + linear.spread).max() > node.output.dtype.high:
        return None
    nodes, finish = _finisher(node, linear, context)
    source, sums, tiles = linear.tiled.source, linear.tiled.sums, linear.tiled.tiles
    output = nodes[-1].output

    def at_once(*operands: Array) -> Array:
        return finish(sums(source(*operands))).reshape(output.shape)

    def by_tile(*operands: Array) -> Array:
        whole, out = source(*operands), np.empty(node.output.shape, output.dtype.numpy)
        for tile in tiles:
            finish(sums(whole[tile]), out[tile])
        return out.reshape(output.shape)

    shortcut = at_once if len(tiles) == 1 else by_tile
    return Step(nodes, node.inputs[: linear.operands], [output], shortcut)


def _finisher(node: Node, linear: Linear, context: Context) -> tuple[list[Node], Finisher]:
    if chain := rescale_chain(context.sole_consumer(node, "RESCALE"), context):
        nodes, scaling = chain
        if (np.abs(linear.centre) + linear.spread <= safe_magnitudes(nodes[0], scaling)).all():
            ends = linear.centre - linear.spread, linear.centre + linear.spread
            return [node, *nodes], Requantiser(scaling, linear.bias, ends, nodes[0].output)
    bias = linear.bias.astype(np.int32)  # sums and bias may each wrap, but their total fits

    def add_bias(sums: Array, out: Array | None = None) -> Array:
        rows = sums.astype(np.int32).reshape(-1, len(bias))
        return np.asarray(np.add(rows, bias, rows if out is None else out.reshape(rows.shape)))

    return [node], add_bias


def _global_average(node: Node, context: Context) -> Step | None:
    """One window over the whole image is a product with a row of ones."""
    zero_points = context.values(node.inputs[1:])
    batch, height, width, channels = node.shape()
    count = height * width
    if not zero_points or 128 * count > dot.FP32_EXACT:
        return None
    if windows.counts(pooling.window_of(node)) != (1, 1):
        return None
    input_zp, output_zp = (int(zero_point[0]) for zero_point in zero_points)
    scaling = Scaling(
        *pooling.reciprocals(int64([count])), 0, output_zp, INT8.low, INT8.high, False
    )
    bias = np.full(channels, -input_zp * count)
    finish = Requantiser(scaling, bias, (bias - 128 * count, bias + 127 * count), node.output)
    ones, shape = np.ones(count, np.float32), node.output.shape

    def shortcut(x: Array) -> Array:
        return finish(ones @ x.astype(np.float32).reshape(batch, count, channels)).reshape(shape)

    return Step([node], node.inputs[:1], node.outputs, shortcut)
