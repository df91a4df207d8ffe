"""Bias, RESCALE and CLAMP in a few passes over a tile that stays in cache.

The scaling is one multiply and one add in fp64, which is exact wherever it matters. With shift s,
every quantity is a multiple of 2**-s, so it is exact while its magnitude is below 2**(53 - s).
A channel is accepted if that covers all values that end inside the output range, or if none comes
close enough to a step of the output for the error to matter. Further out, rounding is monotonic and
the clamp gives the same end. Other channels are done in int64.
"""

from __future__ import annotations

import numpy as np

from ...schema.numerics.dtypes import INT16, Array
from ...schema.written.blocks import Tensor
from ..arithmetic import integers
from ..ops.rescale import Scaling

_TILE = 1 << 17  # elements
_WIDEST_SHIFT = 54  # at which every step of an 8-bit output still fits int64
_LONG_ROW = 1 << 13  # NumPy buffers shorter rows when it broadcasts, so they are joined


class Requantiser:
    """Turns sums into the output.

    In each channel, a sum plus `bias` lies between `ends`, where no REQUIRE of the scaling fires.
    """

    def __init__(
        self, scaling: Scaling, bias: Array, ends: tuple[Array, Array], output: Tensor
    ) -> None:
        channels, bits = len(bias), output.dtype.bits
        multiplier, shift = (x + np.zeros_like(bias) for x in (scaling.multiplier, scaling.shift))
        reached = integers.scale(np.array(ends), multiplier, shift, scaling.double_round)
        reached += scaling.output_zp
        least, most = integers.clipped(reached, scaling.low, scaling.high)
        varies = least != most  # trained networks have dead channels, with extreme scales
        factor = np.ldexp(multiplier * varies, -shift.astype(np.int32))
        nudge = np.where(varies & (shift > 31) & scaling.double_round, np.exp2(30.0 - shift), 0.0)
        # Lifting by a whole period keeps the low bits, and makes truncation round down.
        lift = 1 << bits if scaling.low < 0 else 0
        start = np.where(varies, scaling.output_zp, least) + (0.5 + lift)
        # Below the zero point the direction of the nudge matters, unless all that is clamped away.
        by_sign = nudge.any() and scaling.low < scaling.output_zp
        vectors = (
            [factor, start, bias, nudge] if by_sign else [factor, bias * factor + start + nudge]
        )
        reach = np.abs(bias * factor) + (2 << bits) + 2
        (doubtful,) = np.nonzero(varies & (reach >= _exact_below(multiplier, shift, nudge)))
        if len(doubtful) and bits == 8:
            parameters = (x[doubtful] for x in (multiplier, shift, reach))
            doubtful = doubtful[_comes_near_a_step(scaling, *parameters)]
        self.inexact = doubtful
        self.exact_parameters = [x[self.inexact] for x in (bias, multiplier, shift)]
        is_short = integers.magnitude(reached * varies) + (2 << bits) < INT16.high
        self.narrow = np.dtype(np.int16 if is_short else np.int32)  # the shorter clamps faster
        self.low, self.high = (np.array(x + lift, self.narrow) for x in (scaling.low, scaling.high))
        self.scaling, self.channels, self.dtype = scaling, channels, output.dtype.numpy
        self.row = min(-(-_LONG_ROW // channels) * channels, output.size)
        self.vectors = list(np.tile(vectors, self.row // channels))

    def __call__(self, sums: Array, out: Array | None = None) -> Array:
        """The outputs as a flat array, which is a view of the contiguous `out` if that is given."""
        sums, row = sums.ravel(), self.row
        if out is None and len(sums) == row:
            out = self._scaled(sums, *self.vectors).astype(self.dtype)
        else:
            out = np.empty(len(sums), self.dtype) if out is None else out.reshape(-1)
            whole, step = len(sums) // row * row, max(1, _TILE // row) * row
            for first in range(0, whole, step):
                tile = slice(first, min(whole, first + step))
                out[tile] = self._scaled(sums[tile].reshape(-1, row), *self.vectors).ravel()
            if rest := len(sums) - whole:
                out[whole:] = self._scaled(sums[whole:], *(x[:rest] for x in self.vectors))
        if len(self.inexact):
            self._redo_inexact(sums.reshape(-1, self.channels), out.reshape(-1, self.channels))
        return out

    def _scaled(self, sums: Array, factor: Array, offset: Array, *by_sign: Array) -> Array:
        wide = sums.astype(np.float64)
        if by_sign:
            bias, nudge = by_sign
            wide += bias
            offset = np.copysign(nudge, wide) + offset
        wide *= factor
        wide += offset
        narrow = wide.astype(self.narrow)
        return narrow.clip(self.low, self.high, narrow)

    def _redo_inexact(self, sums: Array, out: Array) -> None:
        (bias, multiplier, shift), scaling = self.exact_parameters, self.scaling
        values = integers.int64(sums[:, self.inexact]) + bias
        scaled = integers.scale(values, multiplier, shift, scaling.double_round) + scaling.output_zp
        out[:, self.inexact] = integers.clipped(scaled, scaling.low, scaling.high)


def _exact_below(multiplier: Array, shift: Array, nudge: Array) -> Array:
    """The magnitude below which fp64 holds every multiple of the finest step that occurs."""
    spare_bits = integers.bit_length(multiplier & -multiplier) - 1
    finest = np.maximum(shift - np.where(multiplier > 0, np.minimum(spare_bits, 30), shift), 1)
    return np.asarray(np.exp2(53.0 - np.maximum(finest, np.where(nudge > 0, shift - 30, 0))))


def _comes_near_a_step(scaling: Scaling, multiplier: Array, shift: Array, reach: Array) -> Array:
    """Whether any integer scales to within fp64's error of a point where the output steps."""
    halves = 2 * (np.arange(scaling.low, scaling.high + 1)[:, None] - scaling.output_zp) - 1
    steps = halves << (np.minimum(shift, _WIDEST_SHIFT) - 1)
    if scaling.double_round:
        steps -= np.sign(halves) * np.where(shift > 31, 1 << 30, 0)
    remainders = steps % multiplier
    distance = np.minimum(remainders, multiplier - remainders).min(0)
    error = 8 * reach * np.exp2(shift - 53.0)  # more than five roundings make
    return np.asarray((distance <= error) | (shift > _WIDEST_SHIFT))
