"""What to add to a draft: one operator, or neighbours that compilers fold, fuse and cancel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ....interpreter.catalogue import operators_of
from ....interpreter.op import Domain, Kind
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import DType
from ..values import draw_shape
from . import elementwise_ops, tensor_ops
from .draft import Blank, Drawn, ProgramDraft, UnfitError
from .elementwise_ops import rescale_to
from .scope import Form, Scope

OperatorGenerator: TypeAlias = Callable[[ProgramDraft, Form, Drawn], Drawn]

GENERATORS: Mapping[str, OperatorGenerator] = {
    **elementwise_ops.GENERATORS,
    **tensor_ops.GENERATORS,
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


def pick_operator(draft: ProgramDraft, ops: Iterable[str]) -> str:
    weights = {op: _WEIGHTS.get(op, 4) for op in ops}
    if not weights:
        raise UnfitError
    return draft.rng.weighted(weights)


def pick_form(draft: ProgramDraft, op: str, dtype: DType) -> Form:
    forms = draft.scope.forms_on(op, dtype)
    if not forms:
        raise UnfitError
    return draft.rng.pick(forms)


def new_source(draft: ProgramDraft, form: Form) -> Drawn:
    """An input or a constant for the operator to work on."""
    rng = draft.rng
    shape = draw_shape(rng, form.main.min_rank, form.main.max_rank)
    if "EXT-FFT" in form.extensions:
        shape = (shape[0], *(1 << (size.bit_length() - 1) for size in shape[1:]))
    if rng.chance(0.15):
        return draft.filled(Blank(shape, form.dtype, constant_chance=1, is_splat=rng.chance(0.5)))
    x = draft.filled(Blank(shape, form.dtype, constant_chance=0))
    if form.op == "RESCALE" and form.dtype.bits <= 16 and rng.chance(0.25):
        return replace(x, is_unsigned=True)
    draft.pool.append(x)
    return x


def of_rank(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    """`x`, reshaped if the operator does not take its rank."""
    return x if form.takes_rank(x.rank) else tensor_ops.reshaped(draft, x, form.main.min_rank)


def then(draft: ProgramDraft, op: str, x: Drawn) -> Drawn:
    """The operator after `x`, in any of its forms."""
    form = pick_form(draft, op, x.dtype)
    return GENERATORS[op](draft, form, of_rank(draft, form, x))


Motif: TypeAlias = Callable[[ProgramDraft, Drawn], Drawn]

_ELEMENTWISE = {*operators_of(Kind.ELEMENTWISE), "CAST"}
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


def repeated(draft: ProgramDraft, x: Drawn) -> Drawn:
    if x.op is None or x.op not in GENERATORS:
        raise UnfitError
    return then(draft, x.op, x)


def usual_successor(draft: ProgramDraft, x: Drawn) -> Drawn:
    ops = [op for op in _SUCCESSORS.get(x.op or "", ()) if draft.scope.forms_on(op, x.dtype)]
    if not ops:
        raise UnfitError
    return then(draft, draft.rng.pick(ops), x)


def inverse(draft: ProgramDraft, x: Drawn) -> Drawn:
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


def _sliced_back(draft: ProgramDraft, x: Drawn) -> Drawn:
    assert x.step is not None
    part, start = x.operands[0], [0] * x.rank
    if x.op == "PAD":
        start = x.operands[1].array[::2].tolist()
    elif x.op == "CONCAT":
        at, axis = draft.rng.between(0, len(x.operands) - 1), x.step.attributes["axis"]
        part, start[axis] = x.operands[at], sum(value.shape[axis] for value in x.operands[:at])
    elif x.op != "TILE":
        raise UnfitError
    return draft.apply("SLICE", x, draft.shape(start), draft.shape(part.shape))


def absorbed(draft: ProgramDraft, x: Drawn) -> Drawn:
    """x * 0, x - x and their like, which NaN makes an exception to. Another tensor joins after."""
    choices = [pair for pair in _ABSORBING if draft.scope.forms_on(pair[0], x.dtype)]
    if not choices:
        raise UnfitError
    op, number = draft.rng.pick(choices)
    operands = [x, x if number is None else elementwise_ops.splat(draft, x, number)]
    if op == "MUL":
        operands = [*draft.rng.shuffled(operands), draft.leaf([0], dtypes.INT8)]
    flat = draft.apply(op, *operands, may_be_dull=True)
    if flat.dtype is dtypes.BOOL:
        join = "LOGICAL_XOR"
    else:
        join = "ADD" if flat.dtype.is_float else "BITWISE_XOR"
    return draft.apply(join, flat, Blank(flat.shape, flat.dtype, Domain(), constant_chance=0))


def chosen_by(draft: ProgramDraft, x: Drawn) -> Drawn:
    """A SELECT on `x`, often between what a comparison compared, as in a maximum."""
    if x.dtype is not dtypes.BOOL:
        x = then(draft, draft.rng.pick(["GREATER", "GREATER_EQUAL", "EQUAL"]), x)
    if "SELECT" not in draft.scope.forms:
        raise UnfitError
    if len(x.operands) == 2 and x.op in ("GREATER", "GREATER_EQUAL") and draft.rng.chance(0.6):
        return draft.apply("SELECT", x, *draft.rng.shuffled(x.operands))
    if draft.rng.chance(0.3):
        x = draft.apply("LOGICAL_NOT", x)
    dtype = draft.rng.pick(draft.scope.forms["SELECT"]).dtype
    return draft.apply("SELECT", x, Blank(x.shape, dtype), Blank(x.shape, dtype))


def windowed(draft: ProgramDraft, x: Drawn) -> Drawn:
    """A window, right after an operator that a compiler would merge into it."""
    rng = draft.rng
    ops = [op for op in _WINDOWS.split() if draft.scope.forms_on(op, x.dtype)]
    if not ops:
        raise UnfitError
    x = x if x.rank == 4 else tensor_ops.reshaped(draft, x, 4)
    x = then(draft, rng.pick(["PAD", "PAD", "PAD", "TRANSPOSE", "SLICE"]), x)
    return then(draft, rng.pick([ops[0], *ops]), x)


def between_transposes(draft: ProgramDraft, x: Drawn) -> Drawn:
    """Elementwise work in another layout, as importers leave it. A pass may drop the transposes."""
    if x.rank < 2:
        raise UnfitError
    rng, y = draft.rng, then(draft, "TRANSPOSE", x)
    assert y.step is not None
    perms = y.step.attributes["perms"]
    for _ in range(min(rng.between(1, 3), draft.room - 1)):
        forms = draft.scope.forms_by_type[y.dtype]
        op = pick_operator(draft, sorted(forms.keys() & _ELEMENTWISE))
        if op in ("ADD", "SUB") and draft.room > 2 and rng.chance(0.5):
            other = draft.filled(Blank(elementwise_ops.broadcast_shape(draft, x.shape), y.dtype))
            y = draft.apply(op, y, draft.apply("TRANSPOSE", other, perms=perms))
        else:
            y = then(draft, op, y)
    return draft.apply("TRANSPOSE", y, perms=tuple(np.argsort(perms).tolist()))


def _narrow(draft: ProgramDraft, x: Drawn) -> Drawn:
    """`x` as the activations of a quantized network."""
    if x.dtype.is_float:
        return quantized(draft, x)
    return x if x.dtype in (dtypes.INT8, dtypes.INT16) else rescale_to(draft, x, dtypes.INT8)


def quantized_layer(draft: ProgramDraft, x: Drawn) -> Drawn:
    rng = draft.rng
    x = _narrow(draft, x)
    op = rng.weighted({"CONV2D": 4, "DEPTHWISE_CONV2D": 3, "MATMUL": 2, "TRANSPOSE_CONV2D": 1})
    if x.rank == 4 and rng.chance(0.25):
        x = then(draft, "PAD", x)
    y = rescale_to(draft, then(draft, op, x), x.dtype, per_channel=rng.chance(0.6))
    after = rng.pick(["CLAMP", "CLAMP", "CLAMP", "TABLE", "MAX_POOL2D", "AVG_POOL2D", None, None])
    return then(draft, after, y) if after and draft.room else y


def quantized_arithmetic(draft: ProgramDraft, x: Drawn) -> Drawn:
    """Both operands are widened to one scale, and the result is narrowed again."""
    x = _narrow(draft, x)
    other = elementwise_ops.shared(draft, x)
    other = other or draft.filled(Blank(elementwise_ops.broadcast_shape(draft, x.shape), x.dtype))
    op = draft.rng.pick(["ADD", "ADD", "SUB", "MUL"])
    bits = 9 if op == "MUL" else draft.rng.pick([12, 27])
    operands = [rescale_to(draft, value, dtypes.INT32, bits=bits) for value in (x, other)]
    if op == "MUL":
        operands.append(draft.leaf([0], dtypes.INT8))
    return rescale_to(draft, draft.apply(op, *operands), x.dtype)


def _scalar(draft: ProgramDraft, x: Drawn, number: float) -> Drawn:
    return draft.leaf(np.full([1] * x.rank, number), x.dtype)


def _scaled(draft: ProgramDraft, x: Drawn, factor: float) -> Drawn:
    return draft.apply("MUL", x, _scalar(draft, x, factor), draft.leaf([0], dtypes.INT8))


def quantized(draft: ProgramDraft, x: Drawn) -> Drawn:
    """From floats to int8, or back."""
    zero_point = draft.rng.pick([0, -128, draft.rng.between(-40, 40)])
    if x.dtype.is_float:
        y = _scaled(draft, x, float(min(4096, 1 + 150 // max(x.magnitude, 0.01))))
        return draft.apply(
            "CAST", draft.apply("ADD", y, _scalar(draft, y, zero_point)), dtype=dtypes.INT8
        )
    y = draft.apply("CAST", x, dtype=dtypes.FP32)
    y = draft.apply("SUB", y, _scalar(draft, y, zero_point))
    return _scaled(draft, y, draft.rng.between(1, 99) / 1000)


def softmax(draft: ProgramDraft, x: Drawn) -> Drawn:
    if not x.dtype.is_float or not x.rank:
        raise UnfitError
    axis = draft.rng.between(0, x.rank - 1)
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
    between_transposes: 14,
    quantized_arithmetic: 3,
    quantized: 2,
    chosen_by: 4,
    absorbed: 4,
    tensor_ops.gather_by: 2,
    softmax: 1,
}


@lru_cache(maxsize=4)
def patterns_of(scope: Scope) -> list[tuple[Form, str | None]]:
    """Each operator in each type: alone, and before itself, its opposite and its usual successors.

    A compiler's rewrites match such patterns, and go wrong on the constants at a type's edges.
    """
    found: list[tuple[Form, str | None]] = []
    for form in (form for op in scope.forms if op in GENERATORS for form in scope.forms[op]):
        following = dict.fromkeys([form.op, _OPPOSITES.get(form.op), *_SUCCESSORS.get(form.op, ())])
        seconds = [op for op in following if op and scope.forms_on(op, form.result)]
        # The common types get more turns, as every compiler has rewrites for them.
        turns = 1 if form.extensions else 3
        found += [(form, None)] * turns * 2 * (scope.size[0] == 1)
        found += [
            (form, op)
            for op in seconds
            for _ in range(turns * (1 + (op == form.op)))
            if scope.size[1] > 1
        ]
    return found
