"""Drawing elementwise operators, with the operands that compilers fold and simplify."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....interpreter.catalogue import operators_of
from ....interpreter.op import Domain, Kind
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import Shape
from ....schema.spec.signatures import SIGNATURES
from ..draft import Blank, Draft, Drawn, UnfitError
from ..scope import Form
from ..values import as_numbers, draw_numbers, draw_scalar, draw_size, from_numbers

# The second operand that leaves the first as it is.
IDENTITIES = {
    **dict.fromkeys(["ADD", "SUB", "BITWISE_OR", "BITWISE_XOR", "LOGICAL_OR", "LOGICAL_XOR"], 0),
    **dict.fromkeys(["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"], 0),
    **dict.fromkeys(["MUL", "INTDIV", "POW", "LOGICAL_AND"], 1),
    "BITWISE_AND": -1,
}


def nan_mode(draft: Draft, x: Drawn) -> dict[str, Any]:
    is_ignored = x.dtype.is_float and draft.dice.chance(0.35)
    return {"nan_mode": "IGNORE" if is_ignored else "PROPAGATE"}


def broadcast_shape(draft: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts with this one: either of the two may stretch."""
    dice = draft.dice
    style = dice.weighted({"same": 10, "one": 3, "channels": 2, "mixed": 5})
    if style == "same":
        return shape
    if style == "mixed":
        return tuple(
            dice.pick([1, size]) if size > 1 else dice.pick([1, 1, min(5, draw_size(dice))])
            for size in shape
        )
    ones = (1,) * len(shape)
    return ones if style == "one" else (*ones[1:], *shape[-1:])


def shared(draft: Draft, x: Drawn, dtype: dtypes.DType | None = None) -> Drawn | None:
    """Another tensor of the graph that broadcasts with `x`, if there is one."""
    others = [
        other
        for other in draft.pool
        if other is not x and other.dtype is (dtype or x.dtype) and not other.is_unsigned
        if other.rank == x.rank
        if all(a == b or 1 in (a, b) for a, b in zip(x.shape, other.shape, strict=True))
    ]
    return draft.dice.pick(others) if others else None


def splat(draft: Draft, x: Drawn, number: Any) -> Drawn:
    return draft.leaf(np.full(broadcast_shape(draft, x.shape), number), x.dtype)


def new_operand(draft: Draft, op: str, x: Drawn, domain: Domain | None = None) -> Drawn | Blank:
    dice = draft.dice
    if op in IDENTITIES and dice.chance(0.12):
        return splat(draft, x, IDENTITIES[op])
    shape = broadcast_shape(draft, x.shape)
    if dice.chance(0.6 if x.is_constant else 0.15):
        return Blank(shape, x.dtype, domain, constant_chance=1, is_splat=True)
    return Blank(shape, x.dtype, domain)


def operands(draft: Draft, op: str, x: Drawn, domain: Domain | None = None) -> list[Drawn | Blank]:
    """`x` and a partner, in either order."""
    dice = draft.dice
    other: Drawn | Blank | None = shared(draft, x) if dice.chance(0.4) else None
    if other is None:
        other = x if dice.chance(0.06) else new_operand(draft, op, x, domain)
    return [other, x] if dice.chance(0.35) else [x, other]


def unary(draft: Draft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x)


def binary(draft: Draft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, *operands(draft, form.op, x))


def additive(draft: Draft, form: Form, x: Drawn) -> Drawn:
    """An integer partner may take the result right up to overflow."""
    room = x.dtype.high - x.magnitude
    domain = Domain(-room, room) if x.dtype.is_integer else None
    return draft.apply(form.op, *operands(draft, form.op, x, domain))


def ordering(draft: Draft, form: Form, x: Drawn) -> Drawn:
    """Comparisons and extremes, whose partner must lie among the values of `x` to tell anything."""
    dice = draft.dice
    attributes = nan_mode(draft, x) if form.result is not dtypes.BOOL else {}
    if x.is_exact and dice.chance(0.5):  # with ties
        numbers = np.where(dice.mask(0.4, x.shape), x.numbers, dice.sample(x.numbers, x.shape))
        pair = dice.shuffled([x, draft.leaf(numbers, x.dtype, is_constant=dice.chance(0.5))])
        return draft.apply(form.op, *pair, **attributes)
    domain = None
    if x.variety > 1 and dice.chance(0.7):
        domain = Domain(x.finite[0].item(), x.finite[-1].item())
    return draft.apply(form.op, *operands(draft, form.op, x, domain), **attributes)


def multiply(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, shift, domain = draft.dice, 0, None
    if x.dtype is dtypes.INT32:
        shift = dice.pick([0, 0, 0, 1, dice.between(1, 8), dice.between(1, 31), 31, 32])
        if shift or dice.chance(0.8):  # without a shift, the product may wrap
            reach = (x.dtype.high << shift) // (int(x.magnitude) + 1)
            domain = Domain(-reach, reach)
    shifts = draft.parameter([shift], dtypes.INT8) if shift else draft.leaf([0], dtypes.INT8)
    return draft.apply(form.op, *operands(draft, form.op, x, domain), shifts)


def shift(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, most = draft.dice, x.dtype.bits - 1
    attributes: dict[str, Any] = (
        {"round": dice.chance(0.5)} if form.op == "ARITHMETIC_RIGHT_SHIFT" else {}
    )
    if dice.chance(0.15):  # `x` gives the amounts
        amounts = draft.apply("BITWISE_AND", x, splat(draft, x, most))
        return draft.apply(form.op, Blank(amounts.shape, x.dtype), amounts, **attributes)
    useful = Domain(0, int(x.magnitude).bit_length() * 2 // 3) if dice.chance(0.6) else None
    return draft.apply(form.op, x, new_operand(draft, form.op, x, useful), **attributes)


def divide(draft: Draft, form: Form, x: Drawn) -> Drawn:
    if x.is_exact and x.numbers.all() and draft.dice.chance(0.25):
        return draft.apply(form.op, Blank(broadcast_shape(draft, x.shape), x.dtype), x)
    reach = max(2, int(x.magnitude) >> draft.dice.pick([1, 4, 8]))
    return draft.apply(form.op, x, new_operand(draft, form.op, x, Domain(-reach, reach)))


def power(draft: Draft, form: Form, x: Drawn) -> Drawn:
    """A rounded base stays clear of zero, so that no correct device finds it negative."""
    if not x.is_finite or x.magnitude > 1024:
        raise UnfitError
    if x.finite[0] < (0 if x.is_exact else 1 / 16):
        base = Blank(broadcast_shape(draft, x.shape), x.dtype, Domain(0.25, 4))
        return draft.apply(form.op, base, x)
    if draft.dice.chance(0.4):  # those that become a product, a root or a reciprocal
        return draft.apply(form.op, x, splat(draft, x, draft.dice.pick([2, 3, 0.5, -0.5, -1])))
    return draft.apply(form.op, x, new_operand(draft, form.op, x, Domain(-3, 3)))


def select(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    condition: Drawn | Blank | None = shared(draft, x, dtypes.BOOL) if dice.chance(0.8) else None
    if condition is None:
        shape = tuple(dice.pick([1, size, size, size]) for size in x.shape)
        condition = Blank(shape, dtypes.BOOL, constant_chance=0.3, is_splat=dice.chance(0.1))
    pair = operands(draft, form.op, x)
    try:
        np.broadcast_shapes(condition.shape, *(operand.shape for operand in pair))
    except ValueError:
        raise UnfitError from None
    return draft.apply(form.op, condition, *pair)


def negate(draft: Draft, form: Form, x: Drawn) -> Drawn:
    if draft.dice.chance(0.4):
        return draft.apply(form.op, x, draft.leaf([0], x.dtype), draft.leaf([0], x.dtype))
    return draft.apply(form.op, x, draft.zero_point(x.dtype), draft.zero_point(x.dtype))


def clamp(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, dtype, ordered = draft.dice, x.dtype, x.finite.tolist() or [0]
    lowest, highest = dtype.low, dtype.high
    if dtype.is_float and dice.chance(0.5):
        lowest, highest = -math.inf, math.inf
    margin = len(ordered) // 3
    low, high = ordered[dice.between(0, margin)], ordered[-1 - dice.between(0, margin)]
    if low == high:
        ends = [draw_scalar(dice, dtype, Domain(dtype.low, dtype.high)) for _ in range(2)]
        low, high = sorted(as_numbers(from_numbers(np.array(ends), dtype), dtype).tolist())
    usual = [(0, highest), (0, 6), (lowest, highest), (low, highest), (lowest, high)]
    low, high = dice.pick(usual) if dice.chance(0.5) else (low, high)
    return draft.apply(form.op, x, min_val=low, max_val=high, **nan_mode(draft, x))


def table(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, length = draft.dice, 256 if x.dtype is dtypes.INT8 else 513
    if dice.chance(0.4):  # rising from end to end, as an activation function does
        entries = np.sort(dice.integers(x.dtype.low, x.dtype.high, (length,)))
    else:
        domain = None if length == 256 else Domain(-(1 << 14), (1 << 14) - 1)
        entries = draw_numbers(dice, (length,), x.dtype, domain)
    return draft.apply(form.op, x, draft.parameter(entries, x.dtype))


def _with_operands(count: int) -> list[str]:
    elementwise = operators_of(Kind.ELEMENTWISE)
    return [name for name in elementwise if len(SIGNATURES[name][-1].inputs) == count]


# An operator is drawn by its number of operands, unless a later row knows better.
DRAWERS = {
    **dict.fromkeys(_with_operands(1), unary),
    **dict.fromkeys(_with_operands(2), binary),
    **dict.fromkeys(["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"], shift),
    **dict.fromkeys(["EQUAL", "GREATER", "GREATER_EQUAL", "MAXIMUM", "MINIMUM"], ordering),
    **dict.fromkeys(["ADD", "SUB"], additive),
    "CLAMP": clamp,
    "INTDIV": divide,
    "MUL": multiply,
    "NEGATE": negate,
    "POW": power,
    "SELECT": select,
    "TABLE": table,
}
