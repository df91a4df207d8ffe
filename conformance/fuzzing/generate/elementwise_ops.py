"""Random elementwise operators and conversions, with the operands that compilers simplify."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....interpreter.catalogue import operators_of
from ....interpreter.op import Domain, Kind
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import DType, Shape, as_unsigned
from ....schema.spec.signatures import SIGNATURES
from ..values import as_numbers, draw_numbers, draw_scalar, draw_size, from_numbers
from .draft import Blank, Drawn, ProgramDraft, UnfitError
from .scope import Form

# The second operand that leaves the first as it is.
IDENTITIES = {
    **dict.fromkeys(["ADD", "SUB", "BITWISE_OR", "BITWISE_XOR", "LOGICAL_OR", "LOGICAL_XOR"], 0),
    **dict.fromkeys(["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"], 0),
    **dict.fromkeys(["MUL", "INTDIV", "POW", "LOGICAL_AND"], 1),
    "BITWISE_AND": -1,
}


def nan_mode(draft: ProgramDraft, x: Drawn) -> dict[str, Any]:
    is_ignored = x.dtype.is_float and draft.rng.chance(0.35)
    return {"nan_mode": "IGNORE" if is_ignored else "PROPAGATE"}


def broadcast_shape(draft: ProgramDraft, shape: Shape) -> Shape:
    """A shape that broadcasts with this one: either of the two may stretch."""
    rng = draft.rng
    style = rng.weighted({"same": 10, "one": 3, "channels": 2, "mixed": 5})
    if style == "same":
        return shape
    if style == "mixed":
        return tuple(
            rng.pick([1, size]) if size > 1 else rng.pick([1, 1, min(5, draw_size(rng))])
            for size in shape
        )
    ones = (1,) * len(shape)
    return ones if style == "one" else (*ones[1:], *shape[-1:])


def shared(draft: ProgramDraft, x: Drawn, dtype: dtypes.DType | None = None) -> Drawn | None:
    """Another tensor of the graph that broadcasts with `x`, if there is one."""
    others = [
        other
        for other in draft.pool
        if other is not x and other.dtype is (dtype or x.dtype) and not other.is_unsigned
        if other.rank == x.rank
        if all(a == b or 1 in (a, b) for a, b in zip(x.shape, other.shape, strict=True))
    ]
    return draft.rng.pick(others) if others else None


def splat(draft: ProgramDraft, x: Drawn, number: Any) -> Drawn:
    return draft.leaf(np.full(broadcast_shape(draft, x.shape), number), x.dtype)


def new_operand(
    draft: ProgramDraft, op: str, x: Drawn, domain: Domain | None = None
) -> Drawn | Blank:
    rng = draft.rng
    if op in IDENTITIES and rng.chance(0.12):
        return splat(draft, x, IDENTITIES[op])
    shape = broadcast_shape(draft, x.shape)
    if rng.chance(0.6 if x.is_constant else 0.15):
        return Blank(shape, x.dtype, domain, constant_chance=1, is_splat=True)
    return Blank(shape, x.dtype, domain)


def operands(
    draft: ProgramDraft, op: str, x: Drawn, domain: Domain | None = None
) -> list[Drawn | Blank]:
    """`x` and a partner, in either order."""
    rng = draft.rng
    other: Drawn | Blank | None = shared(draft, x) if rng.chance(0.4) else None
    if other is None:
        other = x if rng.chance(0.06) else new_operand(draft, op, x, domain)
    return [other, x] if rng.chance(0.35) else [x, other]


def unary(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x)


def binary(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, *operands(draft, form.op, x))


def additive(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    """An integer partner may take the result right up to overflow."""
    room = x.dtype.high - x.magnitude
    domain = Domain(-room, room) if x.dtype.is_integer else None
    return draft.apply(form.op, *operands(draft, form.op, x, domain))


def ordering(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    """Comparisons and extremes, whose partner must lie among the values of `x` to tell anything."""
    rng = draft.rng
    attributes = nan_mode(draft, x) if form.result is not dtypes.BOOL else {}
    if x.is_exact and rng.chance(0.5):  # with ties
        numbers = np.where(rng.mask(0.4, x.shape), x.numbers, rng.sample(x.numbers, x.shape))
        pair = rng.shuffled([x, draft.leaf(numbers, x.dtype, is_constant=rng.chance(0.5))])
        return draft.apply(form.op, *pair, **attributes)
    domain = None
    if x.variety > 1 and rng.chance(0.7):
        domain = Domain(x.finite[0].item(), x.finite[-1].item())
    return draft.apply(form.op, *operands(draft, form.op, x, domain), **attributes)


def multiply(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, shift, domain = draft.rng, 0, None
    if x.dtype is dtypes.INT32:
        shift = rng.pick([0, 0, 0, 1, rng.between(1, 8), rng.between(1, 31), 31, 32])
        if shift or rng.chance(0.8):  # without a shift, the product may wrap
            reach = (x.dtype.high << shift) // (int(x.magnitude) + 1)
            domain = Domain(-reach, reach)
    shifts = draft.parameter([shift], dtypes.INT8) if shift else draft.leaf([0], dtypes.INT8)
    return draft.apply(form.op, *operands(draft, form.op, x, domain), shifts)


def shift(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, most = draft.rng, x.dtype.bits - 1
    attributes: dict[str, Any] = (
        {"round": rng.chance(0.5)} if form.op == "ARITHMETIC_RIGHT_SHIFT" else {}
    )
    if rng.chance(0.15):  # `x` gives the amounts
        amounts = draft.apply("BITWISE_AND", x, splat(draft, x, most))
        return draft.apply(form.op, Blank(amounts.shape, x.dtype), amounts, **attributes)
    useful = Domain(0, int(x.magnitude).bit_length() * 2 // 3) if rng.chance(0.6) else None
    return draft.apply(form.op, x, new_operand(draft, form.op, x, useful), **attributes)


def divide(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    if x.is_exact and x.numbers.all() and draft.rng.chance(0.25):
        return draft.apply(form.op, Blank(broadcast_shape(draft, x.shape), x.dtype), x)
    reach = max(2, int(x.magnitude) >> draft.rng.pick([1, 4, 8]))
    return draft.apply(form.op, x, new_operand(draft, form.op, x, Domain(-reach, reach)))


def power(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    """A rounded base stays clear of zero, so that no correct device finds it negative."""
    if not x.is_finite or x.magnitude > 1024:
        raise UnfitError
    if x.finite[0] < (0 if x.is_exact else 1 / 16):
        base = Blank(broadcast_shape(draft, x.shape), x.dtype, Domain(0.25, 4))
        return draft.apply(form.op, base, x)
    if draft.rng.chance(0.4):  # those that become a product, a root or a reciprocal
        return draft.apply(form.op, x, splat(draft, x, draft.rng.pick([2, 3, 0.5, -0.5, -1])))
    return draft.apply(form.op, x, new_operand(draft, form.op, x, Domain(-3, 3)))


def select(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    condition: Drawn | Blank | None = shared(draft, x, dtypes.BOOL) if rng.chance(0.8) else None
    if condition is None:
        shape = tuple(rng.pick([1, size, size, size]) for size in x.shape)
        condition = Blank(shape, dtypes.BOOL, constant_chance=0.3, is_splat=rng.chance(0.1))
    pair = operands(draft, form.op, x)
    try:
        np.broadcast_shapes(condition.shape, *(operand.shape for operand in pair))
    except ValueError:
        raise UnfitError from None
    return draft.apply(form.op, condition, *pair)


def negate(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    if draft.rng.chance(0.4):
        return draft.apply(form.op, x, draft.leaf([0], x.dtype), draft.leaf([0], x.dtype))
    return draft.apply(form.op, x, draft.zero_point(x.dtype), draft.zero_point(x.dtype))


def clamp(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, dtype, ordered = draft.rng, x.dtype, x.finite.tolist() or [0]
    lowest, highest = dtype.low, dtype.high
    if dtype.is_float and rng.chance(0.5):
        lowest, highest = -math.inf, math.inf
    margin = len(ordered) // 3
    low, high = ordered[rng.between(0, margin)], ordered[-1 - rng.between(0, margin)]
    if low == high:
        ends = [draw_scalar(rng, dtype, Domain(dtype.low, dtype.high)) for _ in range(2)]
        low, high = sorted(as_numbers(from_numbers(np.array(ends), dtype), dtype).tolist())
    usual = [(0, highest), (0, 6), (lowest, highest), (low, highest), (lowest, high)]
    low, high = rng.pick(usual) if rng.chance(0.5) else (low, high)
    return draft.apply(form.op, x, min_val=low, max_val=high, **nan_mode(draft, x))


def table(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, length = draft.rng, 256 if x.dtype is dtypes.INT8 else 513
    if rng.chance(0.4):  # rising from end to end, as an activation function does
        entries = np.sort(rng.integers(x.dtype.low, x.dtype.high, (length,)))
    else:
        domain = None if length == 256 else Domain(-(1 << 14), (1 << 14) - 1)
        entries = draw_numbers(rng, (length,), x.dtype, domain)
    return draft.apply(form.op, x, draft.parameter(entries, x.dtype))


def _with_operands(count: int) -> list[str]:
    elementwise = operators_of(Kind.ELEMENTWISE)
    return [name for name in elementwise if len(SIGNATURES[name][-1].inputs) == count]


def cast(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x, dtype=form.result)


def _zero_point(draft: ProgramDraft, dtype: DType, unsigned: bool) -> tuple[Drawn, int]:
    """The operand, and the number that it stands for."""
    if unsigned and dtype is dtypes.INT16:
        operand = draft.leaf([draft.rng.pick([0, dtype.low])], dtype)
    else:
        operand = draft.zero_point(dtype)
    number = int(operand.array[0])
    return operand, number % (1 << dtype.bits) if unsigned else number


def _scale(
    draft: ProgramDraft, reach: int, wanted_bits: int, multiplier_bits: int
) -> tuple[int, int]:
    """A multiplier and a shift that take values up to `reach` to about `wanted_bits` bits."""
    rng, half = draft.rng, 1 << (multiplier_bits - 1)
    typical = rng.between(half, 2 * half - 1)
    # A power of two makes ties, which tell the ways of rounding apart.
    multiplier = rng.pick([*[typical] * 5, half, half, 2 * half - 1, rng.between(1, half >> 6)])
    shift = (reach * multiplier).bit_length() - wanted_bits
    least = reach.bit_length() + 1 if multiplier_bits == 31 else 2
    return multiplier, min(62, max(shift, least, 2))


def rescale_to(
    draft: ProgramDraft,
    x: Drawn,
    result: DType,
    *,
    bits: int | None = None,
    per_channel: bool = False,
    output_unsigned: bool = False,
    is_plain: bool = True,
) -> Drawn:
    """`bits` is about the width of the results. A plain RESCALE is one that a converter emits."""
    rng = draft.rng
    scale32 = x.dtype is not dtypes.INT48 and (is_plain or rng.chance(0.7))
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
        bits = rng.between(8, 24) if result.bits > 16 else result.bits - rng.pick([0, 1, 1, 2])
    scales = [
        _scale(draft, reach, bits, 31 if scale32 else 15)
        for _ in range(x.shape[-1] if per_channel else 1)
    ]
    if not is_plain and rng.chance(0.12):  # a scale of 1, which leaves the zero points to work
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
        rounding_mode=rng.pick(modes),
        per_channel=per_channel,
        input_unsigned=x.is_unsigned,
        output_unsigned=output_unsigned,
    )


def rescale(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    is_narrow = max(x.dtype.bits, form.result.bits) <= 16
    if x.is_unsigned and not is_narrow:
        raise UnfitError
    return rescale_to(
        draft,
        x,
        form.result,
        per_channel=x.rank > 0 and rng.chance(0.35),
        output_unsigned=is_narrow and not x.is_unsigned and rng.chance(0.2),
        is_plain=False,
    )


# An operator is drawn by its number of operands, unless a later row knows better.
GENERATORS = {
    **dict.fromkeys(_with_operands(1), unary),
    **dict.fromkeys(_with_operands(2), binary),
    **dict.fromkeys(["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"], shift),
    **dict.fromkeys(["EQUAL", "GREATER", "GREATER_EQUAL", "MAXIMUM", "MINIMUM"], ordering),
    **dict.fromkeys(["ADD", "SUB"], additive),
    "CAST": cast,
    "RESCALE": rescale,
    "CLAMP": clamp,
    "INTDIV": divide,
    "MUL": multiply,
    "NEGATE": negate,
    "POW": power,
    "SELECT": select,
    "TABLE": table,
}
