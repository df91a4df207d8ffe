"""RESCALE on a register: the numbers that it takes, and its code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import INT16, INT32, Array
from ...arithmetic.integers import extent
from ...ops.rescale import Scaling, scaling_of
from ..context import Context
from .ir import Code, Register

# From the multipliers, shifts and safe bits of the lanes, to what scales a register.
Scaler: TypeAlias = Callable[[Code, Register, Register, Register], Callable[[Register], Register]]


def valid_scaling(node: Node, context: Context) -> Scaling | None:
    """The parameters of a RESCALE, if they are constant and break no REQUIRE themselves."""
    parameters = context.values(node.inputs[1:])
    if parameters is None:
        return None
    scaling = scaling_of(node, *parameters)
    (least, largest), (shortest, longest) = extent(scaling.multiplier), extent(scaling.shift)
    if least < 0 or shortest < 2 or longest > 62:
        return None
    # Old files hold these as attributes, which can be any number.
    if largest > (INT32 if node.attrs["scale32"] else INT16).high:
        return None
    return scaling if max(abs(scaling.input_zp), abs(scaling.output_zp)) < 1 << 16 else None


def safe_bits(node: Node, scaling: Scaling) -> Array:
    """No REQUIRE fires on a value from -2**bits to 2**bits - 1: it scales to 31 bits at most."""
    spare = -1 if node.attrs["scale32"] else 15
    return np.asarray(np.minimum(scaling.shift + spare, INT32.bits - 1))


def scaling_fields(scaling: Scaling) -> dict[str, int]:
    return {
        "double_round": scaling.double_round,
        "output_zp": scaling.output_zp,
        "low": scaling.low,
        "high": scaling.high,
    }


def halves(value: Register) -> tuple[Register, Register]:
    """The even and the odd int32 lanes, each in the low half of an int64. x86 multiplies those."""
    pairs = value.viewed(64)
    return pairs, pairs.logical_right(32)


def signed(half: Register) -> Register:
    return (half << 32) >> 32


def joined(even: Register, odd: Register) -> Register:
    lanes = 2 * even.type.lanes
    order = [lane + lanes if lane % 2 else lane for lane in range(lanes)]
    return even.viewed(32).picked(order, (odd << 32).viewed(32))


def any_scaler(
    code: Code, multiplier: Register, shift: Register, bits: Register
) -> Callable[[Register], Register]:
    """apply_scale_32, the output zero point and the clamp. It requires the values to be safe.

    AVX2 cannot shift int64 with its sign. So 2**63 is added first, and what remains of it after
    the shift is taken off with the zero point.
    """
    one = shift.like(1)
    half_range = one << bits
    past_range = (half_range.like(0) - half_range) << 1
    remains = (shift > 31).select(one << ((one.like(63) - shift) & 31), 0)
    offset = shift.like(code["output_zp"]) - remains
    low, high = shift.like(code["low"]), shift.like(code["high"])
    parts = []
    for factor, amount in zip(halves(multiplier), halves(shift), strict=True):
        amount &= 63
        nudge = (amount > 31).select(amount.like(code["double_round"] << 30), 0)
        rounding = (amount.like(1) << (amount - 1)) + nudge + -(1 << 63)
        parts.append((factor, rounding, nudge << 1, amount))

    def scale(value: Register) -> Register:
        code.require_zero((value + half_range) & past_range)
        results = []
        for half, (factor, rounding, sign_bit, amount) in zip(halves(value), parts, strict=True):
            # The sign bit of a negative value is 2**31, which turns the nudge of 2**30 downwards.
            total = signed(half) * signed(factor) + rounding - (half & sign_bit)
            results.append(total.logical_right(amount))
        return (joined(*results) + offset).at_least(low).at_most(high)

    return scale


def _long_scaler(
    code: Code, multiplier: Register, shift: Register, bits: Register, *, nudge: int, signs: bool
) -> Callable[[Register], Register]:
    """The usual case, in half the instructions. A shift of 32 or more is safe for any value, and
    leaves only the high half of the product. With `signs`, a negative value is nudged downwards.
    """
    roundings = [(amount.like(1) << ((amount & 63) - 1)) + nudge for amount in halves(shift)]
    parts, rest = list(zip(halves(multiplier), roundings, strict=True)), shift - 32
    lanes = shift.type.lanes
    high_halves = [lane + lanes if lane % 2 else lane + 1 for lane in range(lanes)]

    def scale(value: Register) -> Register:
        totals = []
        for half, (factor, rounding) in zip(halves(value), parts, strict=True):
            total = signed(half) * signed(factor) + rounding
            totals.append((total - (half & 2 * nudge) if signs else total).viewed(32))
        even, odd = totals
        result = (even.picked(high_halves, odd) >> rest) + code["output_zp"]
        return result.at_least(code["low"]).at_most(code["high"])

    return scale


_SINGLE_ROUND = partial(_long_scaler, nudge=0, signs=False)
_DOUBLE_ROUND, _BEFORE_RELU = (partial(_long_scaler, nudge=1 << 30, signs=x) for x in (True, False))


def scaler_for(scaling: Scaling) -> Scaler:
    """For int32 values."""
    if extent(scaling.shift)[0] < 32:
        return any_scaler
    if not scaling.double_round:
        return _SINGLE_ROUND
    # However it is nudged, a negative value gives at most the zero point.
    return _BEFORE_RELU if scaling.low >= scaling.output_zp else _DOUBLE_ROUND


def wide_scaler(
    code: Code, multiplier: Register, shift: Register, bits: Register
) -> Callable[[Register], Register]:
    """The same with apply_scale_16, for int48 values in int64 lanes."""
    rounding = shift.like(1) << (shift - 1)

    def scale(value: Register) -> Register:
        result = (value * multiplier + rounding) >> shift
        code.require_zero((result + (1 << 30)) >> 31)
        return (result + code["output_zp"]).at_least(code["low"]).at_most(code["high"])

    return scale
