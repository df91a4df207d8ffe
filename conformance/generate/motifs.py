"""Neighbours that compilers fold, fuse and cancel, and so get wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...interpreter.op import Domain
from ...schema.numerics import dtypes
from .draft import Blank, Draft, Drawn, UnfitError
from .drawers import elementwise, layout
from .drawers.conversion import rescale_to
from .moves import DRAWERS, then

Motif: TypeAlias = Callable[[Draft, Drawn], Drawn]

_WINDOWS = "CONV2D DEPTHWISE_CONV2D AVG_POOL2D MAX_POOL2D"
_SUCCESSORS = {
    op: successors.split()
    for ops, successors in {
        "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D MATMUL": "RESCALE RESCALE CLAMP ADD MUL",
        "AVG_POOL2D MAX_POOL2D": "CLAMP RESCALE RESHAPE CONV2D",
        "RESCALE": f"CLAMP CLAMP CLAMP TABLE ADD PAD {_WINDOWS}",
        "CLAMP": f"CAST RESCALE MAXIMUM MINIMUM {_WINDOWS}",
        "MAXIMUM MINIMUM": "MAXIMUM MINIMUM CLAMP",
        "PAD": f"SLICE {_WINDOWS} {_WINDOWS}",
        "TRANSPOSE": "RESHAPE MATMUL CONV2D ADD MUL REDUCE_SUM REDUCE_MAX SLICE CONCAT PAD REVERSE",
        "RESHAPE": "TRANSPOSE TRANSPOSE MATMUL ADD SLICE",
        "CONCAT TILE REVERSE": "SLICE SLICE TRANSPOSE RESHAPE",
        "SLICE": "CONCAT PAD REVERSE",
        "MUL": "ADD SUB RESCALE CAST ARITHMETIC_RIGHT_SHIFT REDUCE_SUM",
        "ADD SUB": "MUL ADD SUB CLAMP RESCALE",
        "NEGATE": "ABS ADD SUB MAXIMUM",
        "ABS": "NEGATE RSQRT LOG POW",
        "RECIPROCAL RSQRT SIGMOID": "MUL RECIPROCAL",
        "EXP": "REDUCE_SUM POW RSQRT",
        "FLOOR CEIL": "CAST FLOOR CEIL",
        "EQUAL GREATER GREATER_EQUAL": "LOGICAL_NOT LOGICAL_AND CAST",
        "RESIZE TABLE": "RESCALE CONV2D",
        "SCATTER": "GATHER",
        "RFFT2D": "FFT2D",
    }.items()
    for op in ops.split()
}
_OPPOSITES = {
    **{op: op for op in ("BITWISE_NOT", "LOGICAL_NOT", "RECIPROCAL", "NEGATE", "REVERSE")},
    **{op: op for op in ("BITWISE_XOR", "LOGICAL_XOR")},
    "EXP": "LOG",
    "LOG": "EXP",
    "ADD": "SUB",
    "SUB": "ADD",
    **dict.fromkeys(["LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"], "LOGICAL_LEFT_SHIFT"),
    "LOGICAL_LEFT_SHIFT": "LOGICAL_RIGHT_SHIFT",
}
# An operator, and the second operand that makes the first irrelevant. None is `x` itself.
_ABSORBING = (
    *(("MUL", 0), ("MUL", 0), ("MUL", 0), ("SUB", None), ("BITWISE_XOR", None), ("BITWISE_AND", 0)),
    *(("EQUAL", None), ("GREATER", None), ("GREATER_EQUAL", None), ("LOGICAL_AND", 0)),
)


def repeated(draft: Draft, x: Drawn) -> Drawn:
    if x.op is None or x.op not in DRAWERS:
        raise UnfitError
    return then(draft, x.op, x)


def usual_successor(draft: Draft, x: Drawn) -> Drawn:
    ops = [op for op in _SUCCESSORS.get(x.op or "", ()) if draft.scope.forms_on(op, x.dtype)]
    if not ops:
        raise UnfitError
    return then(draft, draft.dice.pick(ops), x)


def inverse(draft: Draft, x: Drawn) -> Drawn:
    """What undoes the operator that made `x`, or would but for rounding and saturation."""
    if x.step is None or not x.operands:
        raise UnfitError
    op, attributes, (source, *others) = x.step.op, x.step.attributes, x.operands
    if op in _OPPOSITES:
        kept = attributes if _OPPOSITES[op] == op else {}
        return draft.apply(_OPPOSITES[op], x, *reversed(others), **kept)
    if op == "TRANSPOSE":
        return draft.apply(op, x, perms=tuple(np.argsort(attributes["perms"]).tolist()))
    if op == "RESHAPE":
        return draft.apply(op, x, draft.shape(source.shape))
    if op == "CAST":
        return draft.apply(op, x, dtype=source.dtype)
    if op == "RESCALE":
        return rescale_to(draft, x, source.dtype, bits=int(source.magnitude).bit_length())
    if op == "MUL" and others[0].dtype is dtypes.INT32 and others[0].is_exact:
        return draft.apply("INTDIV", x, others[0])
    if op == "SCATTER":
        return draft.apply("GATHER", x, others[0])
    return _sliced_back(draft, x)


def _sliced_back(draft: Draft, x: Drawn) -> Drawn:
    assert x.step is not None
    part, start = x.operands[0], [0] * x.rank
    if x.op == "PAD":
        start = x.operands[1].array[::2].tolist()
    elif x.op == "CONCAT":
        at, axis = draft.dice.between(0, len(x.operands) - 1), x.step.attributes["axis"]
        part, start[axis] = x.operands[at], sum(value.shape[axis] for value in x.operands[:at])
    elif x.op != "TILE":
        raise UnfitError
    return draft.apply("SLICE", x, draft.shape(start), draft.shape(part.shape))


def absorbed(draft: Draft, x: Drawn) -> Drawn:
    """x * 0, x - x and their like, which NaN makes an exception to. Another tensor joins after."""
    choices = [pair for pair in _ABSORBING if draft.scope.forms_on(pair[0], x.dtype)]
    if not choices:
        raise UnfitError
    op, number = draft.dice.pick(choices)
    operands = [x, x if number is None else elementwise.splat(draft, x, number)]
    if op == "MUL":
        operands = [*draft.dice.shuffled(operands), draft.leaf([0], dtypes.INT8)]
    flat = draft.apply(op, *operands, may_be_dull=True)
    if flat.dtype is dtypes.BOOL:
        join = "LOGICAL_XOR"
    else:
        join = "ADD" if flat.dtype.is_float else "BITWISE_XOR"
    return draft.apply(join, flat, Blank(flat.shape, flat.dtype, Domain(), constant_chance=0))


def chosen_by(draft: Draft, x: Drawn) -> Drawn:
    """A SELECT on `x`, often between what a comparison compared, as in a maximum."""
    if x.dtype is not dtypes.BOOL:
        x = then(draft, draft.dice.pick(["GREATER", "GREATER_EQUAL", "EQUAL"]), x)
    if "SELECT" not in draft.scope.forms:
        raise UnfitError
    if len(x.operands) == 2 and x.op in ("GREATER", "GREATER_EQUAL") and draft.dice.chance(0.6):
        return draft.apply("SELECT", x, *draft.dice.shuffled(x.operands))
    if draft.dice.chance(0.3):
        x = draft.apply("LOGICAL_NOT", x)
    dtype = draft.dice.pick(draft.scope.forms["SELECT"]).dtype
    return draft.apply("SELECT", x, Blank(x.shape, dtype), Blank(x.shape, dtype))


def windowed(draft: Draft, x: Drawn) -> Drawn:
    """A window, right after an operator that a compiler would merge into it."""
    dice = draft.dice
    ops = [op for op in _WINDOWS.split() if draft.scope.forms_on(op, x.dtype)]
    if not ops:
        raise UnfitError
    x = x if x.rank == 4 else layout.reshaped(draft, x, 4)
    x = then(draft, dice.pick(["PAD", "PAD", "PAD", "TRANSPOSE", "SLICE"]), x)
    return then(draft, dice.pick([ops[0], *ops]), x)


def _narrow(draft: Draft, x: Drawn) -> Drawn:
    """`x` as the activations of a quantized network."""
    if x.dtype.is_float:
        return quantized(draft, x)
    return x if x.dtype in (dtypes.INT8, dtypes.INT16) else rescale_to(draft, x, dtypes.INT8)


def quantized_layer(draft: Draft, x: Drawn) -> Drawn:
    dice = draft.dice
    x = _narrow(draft, x)
    op = dice.weighted({"CONV2D": 4, "DEPTHWISE_CONV2D": 3, "MATMUL": 2, "TRANSPOSE_CONV2D": 1})
    if x.rank == 4 and dice.chance(0.25):
        x = then(draft, "PAD", x)
    y = rescale_to(draft, then(draft, op, x), x.dtype, per_channel=dice.chance(0.6))
    after = dice.pick(["CLAMP", "CLAMP", "CLAMP", "TABLE", "MAX_POOL2D", "AVG_POOL2D", None, None])
    return then(draft, after, y) if after and draft.room else y


def quantized_arithmetic(draft: Draft, x: Drawn) -> Drawn:
    """Both operands are widened to one scale, and the result is narrowed again."""
    x = _narrow(draft, x)
    other = elementwise.shared(draft, x)
    other = other or draft.filled(Blank(elementwise.broadcast_shape(draft, x.shape), x.dtype))
    op = draft.dice.pick(["ADD", "ADD", "SUB", "MUL"])
    bits = 9 if op == "MUL" else draft.dice.pick([12, 27])
    operands = [rescale_to(draft, value, dtypes.INT32, bits=bits) for value in (x, other)]
    if op == "MUL":
        operands.append(draft.leaf([0], dtypes.INT8))
    return rescale_to(draft, draft.apply(op, *operands), x.dtype)


def _scalar(draft: Draft, x: Drawn, number: float) -> Drawn:
    return draft.leaf(np.full([1] * x.rank, number), x.dtype)


def _scaled(draft: Draft, x: Drawn, factor: float) -> Drawn:
    return draft.apply("MUL", x, _scalar(draft, x, factor), draft.leaf([0], dtypes.INT8))


def quantized(draft: Draft, x: Drawn) -> Drawn:
    """From floats to int8, or back."""
    zero_point = draft.dice.pick([0, -128, draft.dice.between(-40, 40)])
    if x.dtype.is_float:
        y = _scaled(draft, x, float(min(4096, 1 + 150 // max(x.magnitude, 0.01))))
        return draft.apply(
            "CAST", draft.apply("ADD", y, _scalar(draft, y, zero_point)), dtype=dtypes.INT8
        )
    y = draft.apply("CAST", x, dtype=dtypes.FP32)
    y = draft.apply("SUB", y, _scalar(draft, y, zero_point))
    return _scaled(draft, y, draft.dice.between(1, 99) / 1000)


def softmax(draft: Draft, x: Drawn) -> Drawn:
    if not x.dtype.is_float or not x.rank:
        raise UnfitError
    axis = draft.dice.between(0, x.rank - 1)
    largest = draft.apply("REDUCE_MAX", x, axis=axis, nan_mode="PROPAGATE")
    powers = draft.apply("EXP", draft.apply("SUB", x, largest))
    scale = draft.apply("RECIPROCAL", draft.apply("REDUCE_SUM", powers, axis=axis))
    return draft.apply("MUL", powers, scale, draft.leaf([0], dtypes.INT8))


# With their weights.
MOTIFS: dict[Motif, int] = {
    repeated: 30,
    usual_successor: 30,
    inverse: 30,
    quantized_layer: 8,
    windowed: 10,
    quantized_arithmetic: 3,
    quantized: 2,
    chosen_by: 4,
    absorbed: 4,
    layout.gather_by: 2,
    softmax: 1,
}
