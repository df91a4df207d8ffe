"""Bias, RESCALE and CLAMP in a few passes over a tile that stays in cache.

The scaling is one multiply and one add in fp64, which is exact wherever it matters. With shift s,
every quantity is a multiple of 2**-s, so it is exact while its magnitude is below 2**(53 - s).
A channel is accepted if that covers all values that end inside the output range. Further out,
rounding is monotonic and the clamp gives the same end. Other channels are done in int64.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema.blocks import Tensor
from ...schema.dtypes import INT32, Array
from ...schema.nodes import Node
from ..arithmetic import integers
from ..ops.rescale import Scaling, scaling_of
from ..plan import Step
from .context import Context

_TILE = 1 << 15  # elements; its fp64 copy fits the second-level cache
_LONG_ROW = 1 << 13  # NumPy buffers shorter rows when it broadcasts, so they are joined


def rescale_chain(node: Node | None, context: Context) -> tuple[list[Node], Scaling] | None:
    """A RESCALE with valid constant parameters, and any CLAMP after it, as one scaling."""
    if node is None or node.op != "RESCALE" or node.dtype.bits < 32 or node.output.dtype.bits > 16:
        return None
    parameters = context.values(node.inputs[1:])
    if parameters is None:
        return None
    scaling = scaling_of(node, *parameters)
    if scaling.multiplier.min() < 0 or scaling.shift.min() < 2 or scaling.shift.max() > 62:
        return None
    reshape = context.sole_consumer(node, "RESHAPE")  # as follows a fully connected layer
    clamp = context.sole_consumer(reshape or node, "CLAMP")
    if clamp is None or node.attrs["output_unsigned"]:
        return [node], scaling
    low, high = max(scaling.low, clamp.attrs["min_val"]), min(scaling.high, clamp.attrs["max_val"])
    return [node, *filter(None, [reshape]), clamp], replace(scaling, low=low, high=high)


def safe_magnitudes(node: Node, scaling: Scaling) -> Array:
    """For each channel, the input magnitude up to which no REQUIRE of the RESCALE can fire."""
    multiplier, shift = np.maximum(scaling.multiplier, 1), scaling.shift
    limit = np.exp2(shift + 30.0) / multiplier  # the result, and its zero point, then fit int32
    if node.attrs["scale32"]:
        limit = np.minimum(limit, np.exp2(shift - 1.0) - 1)
    return np.asarray(np.minimum(limit, 2.0**47))


class Requantiser:
    """Turns sums, of magnitudes that `safe_magnitudes` allows once biased, into the output."""

    def __init__(self, scaling: Scaling, bias: Array, output: Tensor) -> None:
        channels, out_bits = len(bias), output.dtype.bits
        multiplier, shift = (
            np.broadcast_to(x, channels) for x in (scaling.multiplier, scaling.shift)
        )
        factor = np.ldexp(multiplier.astype(np.float64), -shift.astype(np.int32))
        nudge = np.where((shift > 31) & scaling.double_round, np.exp2(30.0 - shift), 0.0)
        # Lifting by a whole period keeps the low bits, and makes truncation round down.
        lift = 1 << out_bits if scaling.low < 0 else 0
        start = 0.5 + scaling.output_zp + lift
        # Below the zero point the direction of the nudge matters, unless all that is clamped away.
        self.by_sign = bool(nudge.any()) and scaling.low < scaling.output_zp
        offset = np.full(channels, start) if self.by_sign else bias * factor + start + nudge
        reach = np.abs(bias * factor) + (2 << out_bits) + 2
        spare_bits = integers.bit_length(multiplier & -multiplier) - 1
        finest = np.maximum(shift - np.where(multiplier > 0, np.minimum(spare_bits, 30), shift), 1)
        finest = np.maximum(finest, np.where(nudge > 0, shift - 30, 0))
        (self.inexact,) = np.nonzero(reach >= np.exp2(53.0 - finest))
        self.exact_parameters = [x[self.inexact] for x in (bias, multiplier, shift)]
        self.scaling = scaling
        self.low, self.high = np.int32(scaling.low + lift), np.int32(scaling.high + lift)
        self.joined = min(-(-_LONG_ROW // channels), output.size // channels)
        self.tile_rows = max(1, _TILE // (channels * self.joined)) * self.joined
        vectors = [factor, offset, bias, nudge] if self.by_sign else [factor, offset]
        self.vectors = list(np.tile(vectors, self.joined))

    def __call__(self, sums: Array, out: Array) -> None:
        """Both are [rows, channels], and `out` is contiguous."""
        rows, channels = sums.shape
        whole = rows - rows % self.joined
        for first in range(0, whole, self.tile_rows):
            tile = slice(first, min(whole, first + self.tile_rows))
            self._tile(sums[tile], out[tile], self.vectors)
        if whole < rows:
            length = (rows - whole) * channels
            self._tile(sums[whole:], out[whole:], [vector[:length] for vector in self.vectors])
        if len(self.inexact):
            bias, multiplier, shift = self.exact_parameters
            scaling, values = self.scaling, integers.int64(sums[:, self.inexact]) + bias
            scaled = integers.scale(values, multiplier, shift, scaling.double_round)
            out[:, self.inexact] = np.clip(scaled + scaling.output_zp, scaling.low, scaling.high)

    def _tile(self, sums: Array, out: Array, vectors: list[Array]) -> None:
        factor, offset = vectors[:2]
        wide = sums.reshape(-1, len(factor)).astype(np.float64)
        if self.by_sign:
            bias, nudge = vectors[2:]
            wide += bias
            offset = np.copysign(nudge, wide) + offset
        wide *= factor
        wide += offset
        narrow = wide.astype(np.int32)
        narrow.clip(self.low, self.high, out=narrow)
        out.reshape(wide.shape)[...] = narrow


def rescale_step(node: Node, context: Context) -> Step | None:
    """A RESCALE on its own, whose input range is only known at run time."""
    if node.op != "RESCALE" or node.dtype is not INT32:
        return None
    chain = rescale_chain(node, context)
    if chain is None:
        return None
    scaling = scaling_of(node, *(context.constants[tensor] for tensor in node.inputs[1:]))
    channels, safe = scaling.multiplier.size, safe_magnitudes(node, scaling).min()
    requantise = Requantiser(scaling, np.zeros(channels, np.int64), node.output)

    def shortcut(x: Array) -> Array | None:
        if safe < -INT32.low and integers.magnitude(x) > safe:
            return None
        out = np.empty(x.shape, node.output.dtype.numpy)
        requantise(np.ascontiguousarray(x).reshape(-1, channels), out.reshape(-1, channels))
        return out

    return Step([node], node.inputs[:1], node.outputs, shortcut)
