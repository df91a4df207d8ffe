"""Drawing convolutions, pools, matrix products, transforms, reductions and RESIZE."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....interpreter.op import Domain
from ....schema.numerics.dtypes import DType, Shape
from ..dice import Dice
from ..draft import Blank, Draft, Drawn, UnfitError
from ..scope import Form
from .elementwise import nan_mode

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


def _axis(dice: Dice, size: int, *, is_pool: bool) -> _Axis:
    """The padding is chosen last, among those that the stride divides exactly."""
    kernel = size if size <= 8 and dice.chance(0.08) else dice.weighted(_KERNELS)
    stride, dilation = dice.weighted(_STRIDES), 1 if is_pool else dice.weighted(_DILATIONS)
    extent = (kernel - 1) * dilation + 1
    amounts = range(kernel if is_pool else min(extent + 1, 4))
    pads = [
        (before, after)
        for before, after in itertools.product(amounts, amounts)
        if (travel := size + before + after - extent) >= 0 and travel % stride == 0
    ]
    if not pads:
        return _Axis(1, 1, 1, (0, 0))
    return _Axis(kernel, stride, dilation, pads[0] if dice.chance(0.35) else dice.pick(pads))


def _window(axes: list[_Axis]) -> dict[str, Any]:
    pad = tuple(amount for axis in axes for amount in axis.pad)
    return {"pad": pad, "stride": tuple(axis.stride for axis in axes)}


def _factor(shape: Shape, dtype: DType, constant_chance: float) -> Blank:
    """An operand of a sum of products."""
    return Blank(shape, dtype, Domain(-4, 4) if dtype.is_float else None, constant_chance)


def _convolve(draft: Draft, form: Form, x: Drawn, weights: Shape, **attributes: Any) -> Drawn:
    dice, weight_type = draft.dice, form.types["weight"]
    channels = weights[2] * weights[3] if form.op == "DEPTHWISE_CONV2D" else weights[0]
    reach = 4 if form.result.is_float else 1 << (form.result.bits - 16)
    bias_shape = (1,) if dice.chance(0.15) else (channels,)
    if dice.chance(0.1):
        bias: Drawn | Blank = draft.leaf(np.zeros(bias_shape), form.result)
    else:
        bias = Blank(bias_shape, form.result, Domain(-reach, reach), constant_chance=0.9)
    is_symmetric = dice.chance(0.6)
    return draft.apply(
        form.op,
        x,
        _factor(weights, weight_type, constant_chance=0.85),
        bias,
        draft.zero_point(x.dtype),
        draft.leaf([0], weight_type) if is_symmetric else draft.zero_point(weight_type),
        dtype=form.result,
        acc_type=form.types["acc"].name,
        local_bound=x.dtype.is_float and dice.chance(0.2),
        **attributes,
    )


def convolution(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    axes = [_axis(dice, size, is_pool=False) for size in x.shape[1:-1]]
    kernel = [axis.kernel for axis in axes]
    if form.op == "DEPTHWISE_CONV2D":
        weights = (*kernel, x.shape[-1], dice.pick([1, 1, 2, 3]))
    else:
        weights = (dice.weighted(_CHANNELS), *kernel, x.shape[-1])
    dilation = tuple(axis.dilation for axis in axes)
    return _convolve(draft, form, x, weights, dilation=dilation, **_window(axes))


def transposed_convolution(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    axes = []
    for size in x.shape[1:3]:
        kernel, stride = dice.weighted(_KERNELS), min(3, dice.weighted(_STRIDES))
        before, after = (dice.pick([0, dice.between(1 - kernel, 2)]) for _ in range(2))
        after = max(after, 1 - (size - 1) * stride - kernel - before)
        axes.append(_Axis(kernel, stride, 1, (before, after)))
    weights = (dice.weighted(_CHANNELS), axes[0].kernel, axes[1].kernel, x.shape[-1])
    window = _window(axes)
    return _convolve(draft, form, x, weights, out_pad=window["pad"], stride=window["stride"])


def pool(draft: Draft, form: Form, x: Drawn) -> Drawn:
    axes = [_axis(draft.dice, size, is_pool=True) for size in x.shape[1:3]]
    window: dict[str, Any] = _window(axes) | {"kernel": tuple(axis.kernel for axis in axes)}
    if "acc" not in form.types:
        return draft.apply(form.op, x, **window, **nan_mode(draft, x))
    zero_points = draft.zero_point(x.dtype), draft.zero_point(x.dtype)
    return draft.apply(form.op, x, *zero_points, acc_type=form.types["acc"].name, **window)


def matmul(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice, (batch, rows, columns) = draft.dice, x.shape
    partners = [
        other
        for other in draft.pool
        if other.dtype is x.dtype and not other.is_unsigned
        if other.rank == 3 and other.shape[:2] == (batch, columns)
    ]
    pair: list[Drawn | Blank]
    if partners and dice.chance(0.5):
        pair = [x, dice.pick(partners)]
    elif dice.chance(0.7):
        pair = [x, _factor((batch, columns, dice.weighted(_CHANNELS)), x.dtype, 0.6)]
    else:
        pair = [_factor((batch, dice.weighted(_CHANNELS), rows), x.dtype, 0.6), x]
    zero_points = draft.zero_point(x.dtype), draft.zero_point(x.dtype)
    return draft.apply(form.op, *pair, *zero_points, dtype=form.result)


def fourier(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    sizes = (x.shape[0], *(1 << (size.bit_length() - 1) for size in x.shape[1:]))
    if sizes != x.shape:
        if "SLICE" not in draft.scope.forms:
            raise UnfitError
        x = draft.apply("SLICE", x, draft.shape((0, 0, 0)), draft.shape(sizes))
    if not x.is_finite:  # one such input spoils every output
        raise UnfitError
    if form.op == "RFFT2D":
        result = draft.apply(form.op, x, local_bound=dice.chance(0.2))
    else:
        twins = [y for y in draft.pool if y is not x and y.step is x.step and x.step]
        other = twins[0] if twins else _factor(x.shape, x.dtype, 0.3)
        inverse, local_bound = dice.chance(0.5), dice.chance(0.2)
        result = draft.apply(form.op, x, other, inverse=inverse, local_bound=local_bound)
    # Terms that cancel leave noise, which differs from one machine to the next. Four imaginary
    # parts of each real transform are zero by symmetry.
    real, imaginary = (np.abs(part.numbers) < 2.0**-20 for part in draft.unseen[-2:])
    if real.any() or imaginary.sum() > (4 * x.shape[0] if form.op == "RFFT2D" else 0):
        raise UnfitError
    return result


def reduction(draft: Draft, form: Form, x: Drawn) -> Drawn:
    has_nan_mode = form.op in ("ARGMAX", "REDUCE_MAX", "REDUCE_MIN")
    attributes: dict[str, Any] = nan_mode(draft, x) if has_nan_mode else {}
    return draft.apply(form.op, x, axis=draft.dice.between(0, x.rank - 1), **attributes)


def resize(draft: Draft, form: Form, x: Drawn) -> Drawn:
    dice = draft.dice
    scale, offset, border = [], [], []
    for size in x.shape[1:3]:
        numerator, denominator = dice.pick([1, 2, 2, 3, 4, 4, 5, 8]), dice.pick([1, 1, 2, 2, 3, 4])
        centred = (denominator - numerator) // 2  # as for half-pixel centres
        start = dice.pick([0, min(centred, numerator - 1), dice.between(-numerator, numerator - 1)])
        span = (size - 1) * numerator - start
        steps = max(0, (span + dice.between(-1, numerator - 1)) // denominator)
        scale += [numerator, denominator]
        offset.append(start)
        border.append(steps * denominator - span)
    is_bilinear = dice.chance(0.6) if x.dtype.is_float else form.result is not x.dtype
    mode = "BILINEAR" if is_bilinear else "NEAREST"
    if is_bilinear and x.dtype.is_float and not (x.is_finite and x.magnitude < x.dtype.high / 4):
        raise UnfitError  # a device may or may not form zero times infinity
    parameters = map(draft.shape, (scale, offset, border))
    return draft.apply(form.op, x, *parameters, dtype=form.result, mode=mode)


DRAWERS = {
    **dict.fromkeys(["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"], convolution),
    **dict.fromkeys(["AVG_POOL2D", "MAX_POOL2D"], pool),
    **dict.fromkeys(["FFT2D", "RFFT2D"], fourier),
    **dict.fromkeys(["ARGMAX", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX"], reduction),
    **dict.fromkeys(["REDUCE_MIN", "REDUCE_PRODUCT", "REDUCE_SUM"], reduction),
    "MATMUL": matmul,
    "RESIZE": resize,
    "TRANSPOSE_CONV2D": transposed_convolution,
}
