"""Drawing the operators that only move data."""

from __future__ import annotations

import math

import numpy as np

from ....interpreter.op import Domain
from ....schema.numerics import dtypes
from ..draft import Blank, Draft, Drawn, UnfitError
from ..scope import Form
from ..values import draw_scalar
from .elementwise import unary

_HIGHEST_RANK = 6  # at level 8k


def reshaped(draft: Draft, x: Drawn, rank: int) -> Drawn:
    """The prime factors of the size are dealt out over the axes."""
    sizes, left = [1] * rank, x.array.size
    for factor in range(2, left + 1):
        while left % factor == 0:
            sizes[draft.dice.between(0, rank - 1)] *= factor
            left //= factor
    return draft.apply("RESHAPE", x, draft.shape(sizes))


def reshape(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, sizes = draft.dice, list(x.shape)
    style = dice.weighted({"any": 8, "merge": 4, "expand": 3, "squeeze": 3, "same": 1})
    at = dice.between(0, x.rank)
    if style == "any":
        return reshaped(draft, x, dice.between(0 if x.array.size == 1 else 1, 5))
    if style == "merge":
        sizes[at : at + 2] = [math.prod(sizes[at : at + 2])]
    elif style == "expand":
        sizes.insert(at, 1)
    elif style == "squeeze":
        sizes = [size for size in sizes if size > 1]
    if len(sizes) > _HIGHEST_RANK:
        raise UnfitError
    return draft.apply(form.op, x, draft.shape(sizes))


def transpose(draft: Draft, form: Form, x: Drawn) -> Drawn:
    perms = tuple(draft.dice.shuffled(range(x.rank)))
    if x.rank == 4 and draft.dice.chance(0.3):  # between NHWC and NCHW
        perms = draft.dice.pick([(0, 3, 1, 2), (0, 2, 3, 1)])
    return draft.apply(form.op, x, perms=perms)


def reverse(draft: Draft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x, axis=draft.dice.between(0, x.rank - 1))


def tile(draft: Draft, form: Form, x: Drawn) -> Drawn:
    multiples = [draft.dice.pick([1, 1, 1, 2, 2, 3]) for _ in x.shape]
    return draft.apply(form.op, x, draft.shape(multiples))


def slice_of(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    sizes = [dice.pick([size, dice.between(1, size)]) for size in x.shape]
    starts = [dice.between(0, size - kept) for size, kept in zip(x.shape, sizes, strict=True)]
    return draft.apply(form.op, x, draft.shape(starts), draft.shape(sizes))


def pad(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    padding = [dice.pick([0, 0, 0, 1, 1, 2, 3][: 10 - x.rank]) for _ in range(2 * x.rank)]
    if x.rank == 4 and dice.chance(0.6):  # height and width alone, which a window can absorb
        padding[:2] = padding[6:] = [0, 0]
    fill = 0 if dice.chance(0.4) else draw_scalar(dice, x.dtype)
    return draft.apply(form.op, x, draft.shape(padding), draft.parameter([fill], x.dtype))


def concat(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    axis = dice.between(0, x.rank - 1)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    fitting = [
        other
        for other in draft.pool
        if other.dtype is x.dtype and other.rank == x.rank and not other.is_unsigned
        if (other.shape[:axis], other.shape[axis + 1 :]) == (before, after)
    ]
    parts: list[Drawn | Blank] = [x]
    for _ in range(dice.pick([0, 1, 1, 1, 1, 2, 2, 3])):
        new = Blank((*before, dice.between(1, 3), *after), x.dtype, is_splat=dice.chance(0.15))
        parts.append(dice.pick(fitting) if fitting and dice.chance(0.5) else new)
    return draft.apply(form.op, *dice.shuffled(parts), axis=axis)


def gather(draft: Draft, form: Form, x: Drawn) -> Drawn:
    shape = (x.shape[0], draft.dice.between(1, 6))
    return draft.apply(form.op, x, Blank(shape, dtypes.INT32, is_splat=draft.dice.chance(0.05)))


def scatter(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, (batch, rows, channels) = draft.dice, x.shape
    if dice.chance(0.5):
        written = dice.between(1, rows)
        updates = Blank((batch, written, channels), x.dtype)
        return draft.apply(form.op, x, Blank((batch, written), dtypes.INT32), updates)
    target = Blank((batch, rows + dice.between(0, 3), channels), x.dtype)
    return draft.apply(form.op, target, Blank((batch, rows), dtypes.INT32), x)


def gather_by(draft: Draft, x: Drawn) -> Drawn:
    """`x` gives the indices, masked so that they are in range on any device."""
    if x.dtype is not dtypes.INT32 or "GATHER" not in draft.scope.forms:
        raise UnfitError
    dice = draft.dice
    rows, form = dice.pick([2, 4, 8]), dice.pick(draft.scope.forms["GATHER"])
    indices = draft.apply("BITWISE_AND", x, draft.leaf(np.full([1] * x.rank, rows - 1), x.dtype))
    indices = indices if x.rank == 2 else reshaped(draft, indices, 2)
    values = Blank((indices.shape[0], rows, dice.between(1, 3)), form.dtype, Domain())
    return draft.apply("GATHER", values, indices)


DRAWERS = {
    "CONCAT": concat,
    "GATHER": gather,
    "IDENTITY": unary,
    "PAD": pad,
    "RESHAPE": reshape,
    "REVERSE": reverse,
    "SCATTER": scatter,
    "SLICE": slice_of,
    "TILE": tile,
    "TRANSPOSE": transpose,
}
