"""Drawing CAST, and a RESCALE that spreads its input over the range of its output."""

from __future__ import annotations

import numpy as np

from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import DType, as_unsigned
from ..draft import Draft, Drawn, UnfitError
from ..scope import Form


def cast(draft: Draft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x, dtype=form.result)


def _zero_point(draft: Draft, dtype: DType, unsigned: bool) -> tuple[Drawn, int]:
    """The operand, and the number that it stands for."""
    if unsigned and dtype is dtypes.INT16:
        operand = draft.leaf([draft.dice.pick([0, dtype.low])], dtype)
    else:
        operand = draft.zero_point(dtype)
    number = int(operand.array[0])
    return operand, number % (1 << dtype.bits) if unsigned else number


def _scale(draft: Draft, reach: int, wanted_bits: int, multiplier_bits: int) -> tuple[int, int]:
    """A multiplier and a shift that take values up to `reach` to about `wanted_bits` bits."""
    dice, half = draft.dice, 1 << (multiplier_bits - 1)
    typical = dice.between(half, 2 * half - 1)
    # A power of two makes ties, which tell the ways of rounding apart.
    multiplier = dice.pick([*[typical] * 5, half, half, 2 * half - 1, dice.between(1, half >> 6)])
    shift = (reach * multiplier).bit_length() - wanted_bits
    least = reach.bit_length() + 1 if multiplier_bits == 31 else 2
    return multiplier, min(62, max(shift, least, 2))


def rescale_to(
    draft: Draft,
    x: Drawn,
    result: DType,
    *,
    bits: int | None = None,
    per_channel: bool = False,
    output_unsigned: bool = False,
    is_plain: bool = True,
) -> Drawn:
    """`bits` is about the width of the results. A plain RESCALE is one that a converter emits."""
    dice = draft.dice
    scale32 = x.dtype is not dtypes.INT48 and (is_plain or dice.chance(0.7))
    modes = ["SINGLE_ROUND"]
    if scale32 and draft.offers("DOUBLEROUND"):
        modes += ["DOUBLE_ROUND"] * 3
    if not is_plain and draft.offers("INEXACTROUND"):
        modes += ["INEXACT_ROUND"] * 2
    input_zp, centre = _zero_point(draft, x.dtype, x.is_unsigned)
    output_zp, _ = _zero_point(draft, result, output_unsigned)
    numbers = as_unsigned(x.array).astype(np.int64) if x.is_unsigned else x.numbers
    # A value that came through floats may be a little larger on another device.
    reach = (int(np.abs(numbers - centre).max()) + 1) * (1 if x.is_exact else 2)
    if bits is None:
        bits = dice.between(8, 24) if result.bits > 16 else result.bits - dice.pick([0, 1, 1, 2])
    scales = [
        _scale(draft, reach, bits, 31 if scale32 else 15)
        for _ in range(x.shape[-1] if per_channel else 1)
    ]
    if not is_plain and dice.chance(0.12):  # a scale of 1, which leaves the zero points to work
        scales = [(1 << 30, 30) if scale32 else (1 << 14, 14)] * len(scales)
    multipliers, shifts = zip(*scales, strict=True)
    return draft.apply(
        "RESCALE",
        x,
        draft.parameter(multipliers, dtypes.INT32 if scale32 else dtypes.INT16),
        draft.parameter(shifts, dtypes.INT8),
        input_zp,
        output_zp,
        dtype=result,
        scale32=scale32,
        rounding_mode=dice.pick(modes),
        per_channel=per_channel,
        input_unsigned=x.is_unsigned,
        output_unsigned=output_unsigned,
    )


def rescale(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    is_narrow = max(x.dtype.bits, form.result.bits) <= 16
    if x.is_unsigned and not is_narrow:
        raise UnfitError
    return rescale_to(
        draft,
        x,
        form.result,
        per_channel=x.rank > 0 and dice.chance(0.35),
        output_unsigned=is_narrow and not x.is_unsigned and dice.chance(0.2),
        is_plain=False,
    )


DRAWERS = {"CAST": cast, "RESCALE": rescale}
