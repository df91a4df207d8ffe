"""Random convolutions, pools, products, transforms, reductions, and operators that move data."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....interpreter.op import Domain
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import DType, Shape
from ..values import Rng, draw_scalar
from .draft import Blank, Drawn, ProgramDraft, UnfitError
from .elementwise_ops import nan_mode, unary
from .scope import Form

_KERNELS = {1: 5, 2: 5, 3: 7, 4: 1, 5: 1}  # with their weights
_STRIDES = {1: 10, 2: 6, 3: 3, 4: 1}
_DILATIONS = {1: 14, 2: 4, 3: 2}
_CHANNELS = {1: 4, 2: 5, 3: 5, 4: 3, 5: 1, 8: 1, 17: 1}


@dataclass(frozen=True)
class _Axis:
    kernel: int
    stride: int
    dilation: int
    pad: tuple[int, int]


def _axis(rng: Rng, size: int, *, is_pool: bool) -> _Axis:
    """The padding is chosen last, among those that the stride divides exactly."""
    kernel = size if size <= 8 and rng.chance(0.08) else rng.weighted(_KERNELS)
    stride, dilation = rng.weighted(_STRIDES), 1 if is_pool else rng.weighted(_DILATIONS)
    extent = (kernel - 1) * dilation + 1
    amounts = range(kernel if is_pool else min(extent + 1, 4))
    pads = [
        (before, after)
        for before, after in itertools.product(amounts, amounts)
        if (travel := size + before + after - extent) >= 0 and travel % stride == 0
    ]
    if not pads:
        return _Axis(1, 1, 1, (0, 0))
    return _Axis(kernel, stride, dilation, pads[0] if rng.chance(0.35) else rng.pick(pads))


def _window(axes: list[_Axis]) -> dict[str, Any]:
    pad = tuple(amount for axis in axes for amount in axis.pad)
    return {"pad": pad, "stride": tuple(axis.stride for axis in axes)}


def _factor(shape: Shape, dtype: DType, constant_chance: float) -> Blank:
    """An operand of a sum of products."""
    return Blank(shape, dtype, Domain(-4, 4) if dtype.is_float else None, constant_chance)


def _convolve(
    draft: ProgramDraft, form: Form, x: Drawn, weights: Shape, **attributes: Any
) -> Drawn:
    rng, weight_type = draft.rng, form.types["weight"]
    channels = weights[2] * weights[3] if form.op == "DEPTHWISE_CONV2D" else weights[0]
    reach = 4 if form.result.is_float else 1 << (form.result.bits - 16)
    bias_shape = (1,) if rng.chance(0.15) else (channels,)
    if rng.chance(0.1):
        bias: Drawn | Blank = draft.leaf(np.zeros(bias_shape), form.result)
    else:
        bias = Blank(bias_shape, form.result, Domain(-reach, reach), constant_chance=0.9)
    is_symmetric = rng.chance(0.6)
    return draft.apply(
        form.op,
        x,
        _factor(weights, weight_type, constant_chance=0.85),
        bias,
        draft.zero_point(x.dtype),
        draft.leaf([0], weight_type) if is_symmetric else draft.zero_point(weight_type),
        dtype=form.result,
        acc_type=form.types["acc"].name,
        local_bound=x.dtype.is_float and rng.chance(0.2),
        **attributes,
    )


def convolution(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    axes = [_axis(rng, size, is_pool=False) for size in x.shape[1:-1]]
    kernel = [axis.kernel for axis in axes]
    if form.op == "DEPTHWISE_CONV2D":
        weights = (*kernel, x.shape[-1], rng.pick([1, 1, 2, 3]))
    else:
        weights = (rng.weighted(_CHANNELS), *kernel, x.shape[-1])
    dilation = tuple(axis.dilation for axis in axes)
    return _convolve(draft, form, x, weights, dilation=dilation, **_window(axes))


def transposed_convolution(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    axes = []
    for size in x.shape[1:3]:
        kernel, stride = rng.weighted(_KERNELS), min(3, rng.weighted(_STRIDES))
        before, after = (rng.pick([0, rng.between(1 - kernel, 2)]) for _ in range(2))
        after = max(after, 1 - (size - 1) * stride - kernel - before)
        axes.append(_Axis(kernel, stride, 1, (before, after)))
    weights = (rng.weighted(_CHANNELS), axes[0].kernel, axes[1].kernel, x.shape[-1])
    window = _window(axes)
    return _convolve(draft, form, x, weights, out_pad=window["pad"], stride=window["stride"])


def pool(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    axes = [_axis(draft.rng, size, is_pool=True) for size in x.shape[1:3]]
    window: dict[str, Any] = _window(axes) | {"kernel": tuple(axis.kernel for axis in axes)}
    if "acc" not in form.types:
        return draft.apply(form.op, x, **window, **nan_mode(draft, x))
    zero_points = draft.zero_point(x.dtype), draft.zero_point(x.dtype)
    return draft.apply(form.op, x, *zero_points, acc_type=form.types["acc"].name, **window)


def matmul(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    x = x if x.rank == 3 else reshaped(draft, x, 3)
    rng, (batch, rows, columns) = draft.rng, x.shape
    second, count = form.types.get("B", x.dtype), rng.weighted(_CHANNELS)
    partners = [
        other
        for other in draft.pool
        if other.dtype is second and not other.is_unsigned
        if other.rank == 3 and other.shape[:2] == (batch, columns)
    ]
    pair: list[Drawn | Blank]
    if form.op == "MATMUL_T":
        pair = [x, _factor((batch, count, columns), second, 0.6)]
    elif partners and rng.chance(0.5):
        pair = [x, rng.pick(partners)]
    elif second is not x.dtype or rng.chance(0.7):
        pair = [x, _factor((batch, columns, count), second, 0.6)]
    else:
        pair = [_factor((batch, count, rows), x.dtype, 0.6), x]
    zero_points = draft.zero_point(x.dtype), draft.zero_point(second)
    return draft.apply(form.op, *pair, *zero_points, dtype=form.result)


def fourier(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    sizes = (x.shape[0], *(1 << (size.bit_length() - 1) for size in x.shape[1:]))
    if sizes != x.shape:
        if "SLICE" not in draft.scope.forms:
            raise UnfitError
        x = draft.apply("SLICE", x, draft.shape((0, 0, 0)), draft.shape(sizes))
    if not x.is_finite:  # one such input spoils every output
        raise UnfitError
    if form.op == "RFFT2D":
        result = draft.apply(form.op, x, local_bound=rng.chance(0.2))
    else:
        twins = [y for y in draft.pool if y is not x and y.step is x.step and x.step]
        other = twins[0] if twins else _factor(x.shape, x.dtype, 0.3)
        inverse, local_bound = rng.chance(0.5), rng.chance(0.2)
        result = draft.apply(form.op, x, other, inverse=inverse, local_bound=local_bound)
    # Terms that cancel leave noise, which differs from one machine to the next. Four imaginary
    # parts of each real transform are zero by symmetry.
    real, imaginary = (np.abs(part.numbers) < 2.0**-20 for part in draft.unseen[-2:])
    if real.any() or imaginary.sum() > (4 * x.shape[0] if form.op == "RFFT2D" else 0):
        raise UnfitError
    return result


def reduction(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    has_nan_mode = form.op in ("ARGMAX", "ARGMIN", "REDUCE_MAX", "REDUCE_MIN")
    attributes: dict[str, Any] = nan_mode(draft, x) if has_nan_mode else {}
    return draft.apply(
        form.op, x, axis=draft.rng.between(0, x.rank - 1), dtype=form.result, **attributes
    )


def resize(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    scale, offset, border = [], [], []
    for size in x.shape[1:3]:
        numerator, denominator = rng.pick([1, 2, 2, 3, 4, 4, 5, 8]), rng.pick([1, 1, 2, 2, 3, 4])
        centred = (denominator - numerator) // 2  # as for half-pixel centres
        start = rng.pick([0, min(centred, numerator - 1), rng.between(-numerator, numerator - 1)])
        span = (size - 1) * numerator - start
        steps = max(0, (span + rng.between(-1, numerator - 1)) // denominator)
        scale += [numerator, denominator]
        offset.append(start)
        border.append(steps * denominator - span)
    is_bilinear = rng.chance(0.6) if x.dtype.is_float else form.result is not x.dtype
    mode = "BILINEAR" if is_bilinear else "NEAREST"
    if is_bilinear and x.dtype.is_float and not (x.is_finite and x.magnitude < x.dtype.high / 4):
        raise UnfitError  # a device may or may not form zero times infinity
    parameters = map(draft.shape, (scale, offset, border))
    return draft.apply(form.op, x, *parameters, dtype=form.result, mode=mode)


_HIGHEST_RANK = 6  # at level 8k


def reshaped(draft: ProgramDraft, x: Drawn, rank: int) -> Drawn:
    """The prime factors of the size are dealt out over the axes."""
    sizes, left = [1] * rank, x.array.size
    for factor in range(2, left + 1):
        while left % factor == 0:
            sizes[draft.rng.between(0, rank - 1)] *= factor
            left //= factor
    return draft.apply("RESHAPE", x, draft.shape(sizes))


def reshape(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, sizes = draft.rng, list(x.shape)
    style = rng.weighted({"any": 8, "merge": 4, "expand": 3, "squeeze": 3, "same": 1})
    at = rng.between(0, x.rank)
    if style == "any":
        return reshaped(draft, x, rng.between(0 if x.array.size == 1 else 1, 5))
    if style == "merge":
        sizes[at : at + 2] = [math.prod(sizes[at : at + 2])]
    elif style == "expand":
        sizes.insert(at, 1)
    elif style == "squeeze":
        sizes = [size for size in sizes if size > 1]
    if len(sizes) > _HIGHEST_RANK:
        raise UnfitError
    return draft.apply(form.op, x, draft.shape(sizes))


def transpose(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    perms = tuple(draft.rng.shuffled(range(x.rank)))
    if x.rank == 4 and draft.rng.chance(0.3):  # between NHWC and NCHW
        perms = draft.rng.pick([(0, 3, 1, 2), (0, 2, 3, 1)])
    return draft.apply(form.op, x, perms=perms)


def reverse(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    return draft.apply(form.op, x, axis=draft.rng.between(0, x.rank - 1))


def tile(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    multiples = [draft.rng.pick([1, 1, 1, 2, 2, 3]) for _ in x.shape]
    return draft.apply(form.op, x, draft.shape(multiples))


def slice_of(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    sizes = [rng.pick([size, rng.between(1, size)]) for size in x.shape]
    starts = [rng.between(0, size - kept) for size, kept in zip(x.shape, sizes, strict=True)]
    return draft.apply(form.op, x, draft.shape(starts), draft.shape(sizes))


def pad(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    padding = [rng.pick([0, 0, 0, 1, 1, 2, 3][: 10 - x.rank]) for _ in range(2 * x.rank)]
    if x.rank == 4 and rng.chance(0.6):  # height and width alone, which a window can absorb
        padding[:2] = padding[6:] = [0, 0]
    fill = 0 if rng.chance(0.4) else draw_scalar(rng, x.dtype)
    return draft.apply(form.op, x, draft.shape(padding), draft.parameter([fill], x.dtype))


def concat(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng = draft.rng
    axis = rng.between(0, x.rank - 1)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    fitting = [
        other
        for other in draft.pool
        if other.dtype is x.dtype and other.rank == x.rank and not other.is_unsigned
        if (other.shape[:axis], other.shape[axis + 1 :]) == (before, after)
    ]
    parts: list[Drawn | Blank] = [x]
    for _ in range(rng.pick([0, 1, 1, 1, 1, 2, 2, 3])):
        new = Blank((*before, rng.between(1, 3), *after), x.dtype, is_splat=rng.chance(0.15))
        parts.append(rng.pick(fitting) if fitting and rng.chance(0.5) else new)
    return draft.apply(form.op, *rng.shuffled(parts), axis=axis)


def gather(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    shape = (x.shape[0], draft.rng.between(1, 6))
    return draft.apply(
        form.op,
        x,
        Blank(shape, form.types.get("index", dtypes.INT32), is_splat=draft.rng.chance(0.05)),
    )


def scatter(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, (batch, rows, channels) = draft.rng, x.shape
    index = form.types.get("index", dtypes.INT32)
    if rng.chance(0.5):
        written = rng.between(1, rows)
        updates = Blank((batch, written, channels), x.dtype)
        return draft.apply(form.op, x, Blank((batch, written), index), updates)
    target = Blank((batch, rows + rng.between(0, 3), channels), x.dtype)
    return draft.apply(form.op, target, Blank((batch, rows), index), x)


def gather_by(draft: ProgramDraft, x: Drawn) -> Drawn:
    """`x` gives the indices, masked so that they are in range on any device."""
    if x.dtype is not dtypes.INT32 or "GATHER" not in draft.scope.forms:
        raise UnfitError
    rng = draft.rng
    forms = [f for f in draft.scope.forms["GATHER"] if f.types.get("index", x.dtype) is x.dtype]
    rows, form = rng.pick([2, 4, 8]), rng.pick(forms)
    indices = draft.apply("BITWISE_AND", x, draft.leaf(np.full([1] * x.rank, rows - 1), x.dtype))
    indices = indices if x.rank == 2 else reshaped(draft, indices, 2)
    values = Blank((indices.shape[0], rows, rng.between(1, 3)), form.dtype, Domain())
    return draft.apply("GATHER", values, indices)


GENERATORS = {
    **dict.fromkeys(["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"], convolution),
    **dict.fromkeys(["AVG_POOL2D", "MAX_POOL2D"], pool),
    **dict.fromkeys(["FFT2D", "RFFT2D"], fourier),
    **dict.fromkeys(["ARGMAX", "ARGMIN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX"], reduction),
    **dict.fromkeys(["REDUCE_MIN", "REDUCE_PRODUCT", "REDUCE_SUM"], reduction),
    "MATMUL": matmul,
    "MATMUL_T": matmul,
    "RESIZE": resize,
    "TRANSPOSE_CONV2D": transposed_convolution,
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
