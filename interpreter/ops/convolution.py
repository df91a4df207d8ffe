"""Tensor operators: the convolutions and FULLY_CONNECTED."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ...schema.spec.versions import Version
from ..accuracy import dot_product
from ..arithmetic import dot, products, windows
from ..arithmetic.products import Bilinear
from ..arithmetic.windows import Axis, Window
from ..op import Addends, Call, Kind, Op
from ..rules import MAX_KERNEL, MAX_STRIDE, Faults, Measures, error_if
from .common import agree, apply_scales, real, scaled_pairs, zero_points

BIAS_LENGTH = error_if("bias_length", "The bias has one entry per output channel, or just one")
BIAS_PER_CHANNEL = error_if(
    "bias_per_channel", "The bias has one entry per output channel", until=Version.V0_70
)
OUT_PAD_RANGE = error_if("out_pad_range", "A negative out_pad removes less than the kernel")
OUT_SHAPE = error_if("out_shape", "The attribute output_shape is the output's", until=Version.V0_80)


def _weight(node: Node) -> int:
    return node.index_of("weight", "weight_data")


def kernel_shape(node: Node) -> Shape:
    weight = node.shape(_weight(node))
    return weight[:2] if node.op == "DEPTHWISE_CONV2D" else weight[1:-1]


def _channels(node: Node) -> int:
    weight = node.shape(_weight(node))
    return weight[2] * weight[3] if node.op == "DEPTHWISE_CONV2D" else weight[0]


def _steps(node: Node) -> dict[str, Shape]:
    names = ("pad", "stride", "dilation")
    if node.op == "CONV2D_BLOCK_SCALED":
        return {name: node.integers(node.index_of(name)) for name in names}
    return {name: node.attrs.get(name, ()) for name in names}


def window_of(node: Node) -> Window:
    return windows.make_window(node.shape()[1:-1], kernel_shape(node), **_steps(node))


def transposed_window(node: Node) -> Window:
    """The window of the convolution that this one is the transpose of."""
    pad, stride = node.attrs["out_pad"], node.attrs["stride"]
    return tuple(
        Axis((size - 1) * step + before + after + kernel, kernel, step, 1, -before, -after)
        for size, kernel, step, before, after in zip(
            node.shape()[1:3], kernel_shape(node), stride, pad[::2], pad[1::2], strict=True
        )
    )


def product_of(node: Node, *, finite: bool = False) -> Bilinear:
    if node.op == "TRANSPOSE_CONV2D":
        return products.transposed_convolution(transposed_window(node))
    finite = finite or node.dtype.is_integer
    if node.op == "DEPTHWISE_CONV2D":
        return products.depthwise(window_of(node), finite=finite)
    return products.convolution(window_of(node), finite=finite)


def _check_channels(node: Node) -> Faults:
    axis = 2 if node.op == "DEPTHWISE_CONV2D" else -1
    yield from agree(node, "number of input channels", (0, -1), (_weight(node), axis))


def _check_bias(node: Node) -> Faults:
    (length,), channels = node.shape(node.index_of("bias")), _channels(node)
    if length != channels:
        rule = BIAS_PER_CHANNEL if length == 1 else BIAS_LENGTH
        yield rule(f"the bias has length {length}, but there are {channels} output channels")


def _check_window(node: Node) -> Faults:
    faults = list(windows.check_steps(3 if node.op == "CONV3D" else 2, **_steps(node)))
    yield from faults or windows.check_travel(window_of(node))


def _check_transposed(node: Node) -> Faults:
    pad, stated = node.attrs["out_pad"], node.attrs.get("output_shape", ())
    yield from windows.check_steps(2, stride=node.attrs["stride"])
    yield from windows.check_lengths(out_pad=(pad, 4))
    kernel = kernel_shape(node)
    if any(amount <= -kernel[side // 2] for side, amount in enumerate(pad[:4])):
        yield OUT_PAD_RANGE(f"out_pad {list(pad)} removes a whole kernel of {list(kernel)}")
    is_comparable = stated and node.output.is_static
    if is_comparable and not replace(node.output, shape=stated).accepts(node.output.shape):
        yield OUT_SHAPE(f"output_shape is {list(stated)}, not {list(node.output.shape)}")


def _shapes(node: Node) -> list[Shape]:
    return [(node.shape()[0], *windows.counts(window_of(node)), _channels(node))]


def _transposed_shapes(node: Node) -> list[Shape]:
    return [(node.shape()[0], *(axis.size for axis in transposed_window(node)), _channels(node))]


def _measure(node: Node) -> Measures:
    return windows.measure_window(window_of(node))


def _measure_transposed(node: Node) -> Measures:
    yield MAX_KERNEL, "the kernel extent", max(kernel_shape(node))
    yield MAX_KERNEL, "out_pad", max(node.attrs["out_pad"])
    yield MAX_STRIDE, "the stride", max(node.attrs["stride"])


def _float_operands(call: Call, operands: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    if call.node.op == "CONV2D_BLOCK_SCALED":
        x, weight = (apply_scales(call, at, *operands[at : at + 2]) for at in (0, 2))
        return x, weight, real(call, 4, operands[4])
    return real(call, 0, operands[0]), real(call, 1, operands[1]), real(call, 2, operands[2])


def convolve(call: Call, *operands: Array) -> Array:
    product = call.once(product_of, call.node)
    if call.node.dtype.is_integer:
        return dot.integer_dot(call, product, operands[:2], operands[3:], bias=operands[2])
    x, weight, bias = _float_operands(call, operands)
    result = product.apply(x, weight)
    result += bias
    return result


def _bounds(call: Call, *operands: Array) -> Array:
    node = call.node
    if node.dtype.is_integer:
        return convolve(call, *operands)
    x, weight, bias = _float_operands(call, operands)
    product, weight = product_of(node), dot.floored(weight, node.inputs[_weight(node)].dtype)
    x = dot.input_magnitudes(call, x)
    result = product.apply(x, weight) + dot.floored(bias, node.output.dtype)
    if np.isfinite(weight).all():
        return np.asarray(result)
    # Padding may be multiplied too, and zero times a weight that is not finite leaves no bound.
    special = (~np.isfinite(weight)).astype(np.float64)
    met = product.apply(np.ones(x.shape), special)
    return np.where(met < special.sum(product.summed_axes).reshape(-1), np.nan, result)


def _addends(call: Call, *operands: Array) -> Addends:
    (x, weight, bias), terms = _float_operands(call, operands), product_of(call.node).terms
    return lambda index: np.append(terms(x, weight, index), bias[index[-1] % len(bias)])


def _terms(node: Node) -> int:
    channels = 1 if node.op == "DEPTHWISE_CONV2D" else node.shape()[-1]
    return math.prod(kernel_shape(node)) * channels


def _transposed_products(node: Node) -> int:
    """Each input position meets the whole kernel."""
    return math.prod(node.shape()[:-1]) * _channels(node) * _terms(node)


_CHECKS = (_check_channels, _check_bias)
_PLAIN = Op(
    convolve,
    (zero_points(3, 4), _check_window, *_CHECKS),
    _shapes,
    kind=Kind.CONVOLUTION,
    accuracy=dot_product(_terms, has_bias=True),
    measures=_measure,
    bounds=_bounds,
    terms=_terms,
    addends=_addends,
)

OPS = {
    "CONV2D": _PLAIN,
    "CONV3D": _PLAIN,
    "DEPTHWISE_CONV2D": _PLAIN,
    "CONV2D_BLOCK_SCALED": replace(
        _PLAIN, checks=(scaled_pairs((0, 1), (2, 3)), _check_window, *_CHECKS)
    ),
    "FULLY_CONNECTED": replace(_PLAIN, checks=(zero_points(3, 4), *_CHECKS)),  # a window of no axes
    "TRANSPOSE_CONV2D": replace(
        _PLAIN,
        checks=(zero_points(3, 4), _check_transposed, *_CHECKS),
        shapes=_transposed_shapes,
        measures=_measure_transposed,
        products=_transposed_products,
    ),
}
