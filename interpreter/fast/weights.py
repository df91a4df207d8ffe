"""Constant int8 weights, prepared for exact sums in fp32."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array
from ..arithmetic import dot
from ..arithmetic.integers import int64
from .context import Context

_MOST_PIECES = 16


@dataclass(frozen=True)
class Weights:
    """Centred weights as fp32 [output channel, term], and the zero point of the input."""

    matrix: Array
    magnitudes: Array  # the sum for each channel
    bias: Array
    input_zp: int


def weights_of(node: Node, context: Context) -> Weights | None:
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
    sizes = np.abs(rows).view(f"u{rows.itemsize}")  # so that |-128| is 128
    magnitudes = int64(sizes.sum(1, dtype=np.uint32))
    bias = np.broadcast_to(int64(bias), len(rows))
    return Weights(context.fp32_copy(rows), magnitudes, bias, int(input_zp[0]))


def totals(matrix: Array) -> Array:
    return int64(matrix @ np.ones(matrix.shape[1], np.float32))


def exact_pieces(matrix: Array, magnitude: int) -> list[slice] | None:
    """Ranges of terms, each of whose sums stays exact in fp32 for any int8 input.

    `magnitude` bounds the sum of magnitudes in each row.
    """
    terms = matrix.shape[1]
    for count in range(max(1, -(-128 * magnitude // dot.FP32_EXACT)), _MOST_PIECES + 1):
        step = -(-terms // count)
        pieces = [slice(start, start + step) for start in range(0, terms, step)]
        sums = (np.abs(matrix[:, piece]).sum(1).max() for piece in pieces)
        if count == 1 or 128 * int(max(sums)) <= dot.FP32_EXACT:
            return pieces
    return None
