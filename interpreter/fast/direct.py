"""Single nodes, called with their preparation done once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...schema.dtypes import FP32, Array
from ...schema.errors import UnpredictableError
from ...schema.floats import widen
from ...schema.nodes import Node
from ..operator import Call
from ..ops import OPS, convolution, matmul
from ..plan import Step
from .context import Context

_LARGEST_WIDENED = 1 << 24  # elements; larger weights stay a view on the file
_FP32_ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}


def direct_step(node: Node, context: Context) -> Step:
    data = [tensor for at, tensor in enumerate(node.inputs) if at not in node.parameters]
    if shortcut := _one_call(node):
        return Step([node], data, node.outputs, shortcut)
    kernel, call, output = OPS[node.op].kernel, Call(node, context.run), node.output
    widened = _widened_weights(node, context)
    converted = context.run.converted

    def run_kernel(*arrays: Array) -> Array | None:
        try:
            result = kernel(
                call, *([widened.get(*pair) for pair in enumerate(arrays)] if widened else arrays)
            )
        except UnpredictableError:
            return None
        result = np.asarray(result[0] if isinstance(result, tuple) else result)
        return converted(result, output.dtype) if result.shape == output.shape else None

    return Step([node], node.inputs, node.outputs, run_kernel)


def _one_call(node: Node) -> Callable[..., Any] | None:
    """Operators that come down to one NumPy call with nothing left to check."""
    shape = node.output.shape
    if node.op in ("RESHAPE", "IDENTITY"):
        return lambda x: x.reshape(shape)
    if node.op == "SLICE" and shape:
        index = tuple(
            slice(at, at + size) for at, size in zip(node.integers(1), shape, strict=True)
        )
        return lambda x: x[index]
    if node.op in _FP32_ARITHMETIC and node.dtype is FP32 and shape:
        is_stretched = np.broadcast_shapes(node.shape(0), node.shape(1)) != shape
        has_shift = node.op == "MUL" and any(node.integers(2))
        return None if is_stretched or has_shift else _FP32_ARITHMETIC[node.op]
    return None


def _widened_weights(node: Node, context: Context) -> dict[int, Array]:
    """The plain kernel then works on the same fp64 values, so it gives the same bits."""
    if node.op not in convolution.OPS and node.op not in matmul.OPS:
        return {}
    return {
        position: widen(context.constants[tensor], tensor.dtype)
        for position, tensor in enumerate(node.inputs)
        if tensor in context.constants and tensor.dtype.is_float and tensor.size <= _LARGEST_WIDENED
    }
