"""Adding one operator to a draft: which one, and on what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from ...schema.numerics.dtypes import DType
from .draft import Blank, Draft, Drawn, UnfitError
from .drawers import conversion, elementwise, layout, tensor
from .scope import Form
from .values import draw_shape

Drawer: TypeAlias = Callable[[Draft, Form, Drawn], Drawn]

DRAWERS: Mapping[str, Drawer] = {
    **conversion.DRAWERS,
    **elementwise.DRAWERS,
    **layout.DRAWERS,
    **tensor.DRAWERS,
}

# Against 4 for the others. Most operators that move data suit every type, and would crowd out the
# rest. Those with many parameters, or that seldom suit their input, come more often.
_WEIGHTS = {
    **dict.fromkeys(["IDENTITY", "TILE", "REVERSE"], 2),
    **dict.fromkeys(["CONCAT", "PAD", "SLICE", "RESHAPE", "TRANSPOSE", "GATHER", "SCATTER"], 3),
    **dict.fromkeys(["ADD", "SUB", "MUL", "CONV2D", "CLAMP", "AVG_POOL2D", "MATMUL", "POW"], 7),
    **dict.fromkeys(["MAX_POOL2D", "RESIZE", "ARGMAX", "EXP", "LOG", "RSQRT", "RECIPROCAL"], 6),
    **dict.fromkeys(["FFT2D", "RFFT2D"], 16),
    **dict.fromkeys(["CAST", "RESCALE"], 11),
}


def pick_operator(draft: Draft, ops: Iterable[str]) -> str:
    weights = {op: _WEIGHTS.get(op, 4) for op in ops}
    if not weights:
        raise UnfitError
    return draft.dice.weighted(weights)


def pick_form(draft: Draft, op: str, dtype: DType) -> Form:
    forms = draft.scope.forms_on(op, dtype)
    if not forms:
        raise UnfitError
    return draft.dice.pick(forms)


def new_source(draft: Draft, form: Form) -> Drawn:
    """An input or a constant for the operator to work on."""
    dice = draft.dice
    shape = draw_shape(dice, form.main.min_rank, form.main.max_rank)
    if "EXT-FFT" in form.extensions:
        shape = (shape[0], *(1 << (size.bit_length() - 1) for size in shape[1:]))
    if dice.chance(0.15):
        return draft.filled(Blank(shape, form.dtype, constant_chance=1, is_splat=dice.chance(0.5)))
    x = draft.filled(Blank(shape, form.dtype, constant_chance=0))
    if form.op == "RESCALE" and form.dtype.bits <= 16 and dice.chance(0.25):
        return replace(x, is_unsigned=True)
    draft.pool.append(x)
    return x


def of_rank(draft: Draft, form: Form, x: Drawn) -> Drawn:
    """`x`, reshaped if the operator does not take its rank."""
    return x if form.takes_rank(x.rank) else layout.reshaped(draft, x, form.main.min_rank)


def then(draft: Draft, op: str, x: Drawn) -> Drawn:
    """The operator after `x`, in any of its forms."""
    form = pick_form(draft, op, x.dtype)
    return DRAWERS[op](draft, form, of_rank(draft, form, x))
