"""Single nodes, called with their preparation done once, or in Python's own integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from ...schema.errors import UnpredictableError
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import FP32, INT32, Array, DType
from ...schema.numerics.floats import widen
from ..arithmetic.integers import rounded_shift
from ..arithmetic.products import FEW_SUMS
from ..op import SUMS, Call, Kind
from ..ops import OPS, convolution
from ..ops.common import FloatFunction
from ..runtime.plan import Step, single
from ..runtime.tiling import is_tiled
from .context import Context

# The exact result, or None where the plain kernel has to decide.
Exact = Callable[..., "int | None"]

_MASK, _SIGN = (1 << 32) - 1, 1 << 31


def _left_shift(value: int, amount: int) -> int | None:
    return (((value << amount) + _SIGN) & _MASK) - _SIGN if 0 <= amount < 32 else None


def _multiply(a: int, b: int, shift: int) -> int | None:
    return rounded_shift(a * b, shift) if 0 <= shift < 64 else None


_EXACT: dict[str, Exact] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": _multiply,
    "LOGICAL_LEFT_SHIFT": _left_shift,
    "CLZ": lambda value: 32 - (value & _MASK).bit_length(),
    "EQUAL": operator.eq,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}


def scalar_step(node: Node) -> Step | None:
    exact = _EXACT.get(node.op)
    if exact is None or node.dtype is not INT32 or node.output.size != 1:
        return None
    low, high, dtype = node.output.dtype.low, node.output.dtype.high, node.output.dtype.numpy
    rank, item = len(node.output.shape), np.ndarray.item

    def shortcut(*operands: Array) -> Array | None:
        value = exact(*map(item, operands))
        return (
            None
            if value is None or not low <= value <= high
            else np.array(value, dtype, ndmin=rank)
        )

    return Step([node], node.inputs, node.outputs, shortcut)


_LARGEST_WIDENED = 1 << 24  # elements; larger weights stay a view on the file
_FP32_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}
_EXTREMES = {"REDUCE_MAX": np.maximum, "REDUCE_MIN": np.minimum}
_BIAS_RUN = 1 << 12  # elements


def direct_step(node: Node, context: Context) -> Step:
    data = node.data_inputs
    if shortcut := _one_call(node):
        return Step([node], data, node.outputs, shortcut)
    if is_tiled(node):
        return single(node)
    widened = _widened_weights(node, context)
    is_unscaled = OPS[node.op].kind is Kind.CONVOLUTION and len(data) == 3  # input, weight, bias
    if is_unscaled and (shortcut := _convolution(node, widened, context)):
        return Step([node], data[:1], node.outputs, shortcut)
    op, call, shape = OPS[node.op], Call(node, context.run), node.output.shape
    narrow = _narrowing(node.output.dtype, context)

    def run_kernel(*arrays: Array) -> Array | None:
        try:
            (result,) = op.run(
                call, map(widened.get, range(len(arrays)), arrays) if widened else arrays
            )
        except UnpredictableError:
            return None
        return narrow(result) if result.shape == shape else None

    return Step([node], node.inputs, node.outputs, run_kernel)


def _broadcasts_to_output(node: Node) -> bool:
    """Whether a NumPy function of two operands gives an array of the output's shape."""
    shape = node.output.shape
    return bool(shape) and np.broadcast_shapes(node.shape(0), node.shape(1)) == shape


def _one_call(node: Node) -> Callable[..., Any] | None:
    """Operators that come down to one NumPy call with nothing left to check."""
    shape, kernel = node.output.shape, OPS[node.op].kernel
    if node.op in ("RESHAPE", "IDENTITY"):
        return methodcaller("reshape", shape)
    if node.op == "SLICE" and shape:
        pairs = zip(node.integers(1), shape, strict=True)
        return itemgetter(tuple(slice(start, start + size) for start, size in pairs))
    if node.op in _EXTREMES and node.dtype.is_integer:
        return partial(_EXTREMES[node.op].reduce, axis=node.attrs["axis"], keepdims=True)
    if node.output.dtype is not FP32 or not shape:
        return None
    if node.op in _FP32_ARITHMETIC and _broadcasts_to_output(node):
        return None if node.op == "MUL" and any(node.integers(2)) else _FP32_ARITHMETIC[node.op]
    if node.op == "CLAMP" and node.attrs["nan_mode"] == "PROPAGATE":
        return methodcaller(
            "clip", *(np.float32(node.attrs[end]) for end in ("min_val", "max_val"))
        )
    if isinstance(kernel, FloatFunction) and not is_tiled(node):
        return lambda x: kernel.function(x.astype(np.float64)).astype(np.float32)
    return None


def _narrowing(dtype: DType, context: Context) -> Callable[[Array], Array]:
    if dtype.is_float and dtype is not FP32:
        return partial(context.run.converted, dtype=dtype)
    return methodcaller("astype", dtype.numpy, copy=False)


def prepared_sums(node: Node, context: Context) -> Callable[[Array], Array] | None:
    """A float convolution with constant weights, in fp64 and without its bias."""
    widened = _widened_weights(node, context)
    if not {1, 2} <= widened.keys():
        return None
    weight, dtype = widened[1], node.dtype
    real = methodcaller("astype", np.float64) if dtype is FP32 else partial(widen, dtype=dtype)
    product = convolution.product_of(node, finite=math.isfinite(weight.sum()))
    apply, operand = product.apply, weight
    if product.prepare:
        apply, operand = product.prepare(node.shape(), weight)
    if not np.may_share_memory(operand, weight):
        shared = context.store.shared((node.inputs[1], "reordered"), weight.nbytes, operand.copy)
        if shared is None:
            return None
        operand = shared
    return lambda x: apply(real(x), operand)


def _convolution(
    node: Node, widened: dict[int, Array], context: Context
) -> Callable[..., Array] | None:
    if (sums := prepared_sums(node, context)) is None:
        return None
    bias = widened[2]
    narrow = _narrowing(node.output.dtype, context)

    *_, width, channels = 1, *node.output.shape
    if bias.size == channels and width * channels <= _BIAS_RUN:
        # NumPy then adds a whole row in one loop.
        tile = partial(np.tile, bias, (width, 1))
        rows = context.store.shared((node.inputs[2], width), width * bias.nbytes, tile)
        bias = bias if rows is None else rows

    is_single = node.output.dtype is FP32

    def shortcut(x: Array) -> Array:
        result = sums(x)
        if is_single and result.size > FEW_SUMS:  # in one pass
            return np.add(result, bias, out=np.empty(result.shape, np.float32))
        result += bias
        return narrow(result)

    return shortcut


def _widened_weights(node: Node, context: Context) -> dict[int, Array]:
    """The plain kernel then works on the same fp64 values, so it gives the same bits."""
    if OPS[node.op].kind not in SUMS:
        return {}
    widened = {}
    for position, tensor in enumerate(node.inputs):
        if (
            tensor in context.constants
            and tensor.dtype.is_float
            and tensor.size <= _LARGEST_WIDENED
        ):
            make = partial(widen, context.constants[tensor], tensor.dtype)
            if (array := context.store.shared(tensor, 8 * tensor.size, make)) is not None:
                widened[position] = array
    return widened
