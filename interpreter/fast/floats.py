"""Float convolutions and matrix products whose constant operands are widened only once."""

from __future__ import annotations

import numpy as np

from ...schema.dtypes import Array
from ...schema.floats import widen
from ...schema.nodes import Node
from ..operator import Call
from ..ops import OPS, convolution, matmul
from ..plan import Step
from .context import Context

_LARGEST_WIDENED = 1 << 24  # elements; larger weights stay a view on the file


def float_step(node: Node, context: Context) -> Step | None:
    """The plain kernel runs on the same fp64 values, so it gives the same bits."""
    if (node.op not in convolution.OPS and node.op not in matmul.OPS) or not node.dtype.is_float:
        return None
    widened = {
        tensor: widen(context.constants[tensor], tensor.dtype)
        for tensor in node.inputs
        if tensor in context.constants and tensor.dtype.is_float and tensor.size <= _LARGEST_WIDENED
    }
    others = [tensor for tensor in node.inputs if tensor not in widened]
    kernel, call = OPS[node.op].kernel, Call(node, context.run)

    def shortcut(*arrays: Array) -> Array:
        values = widened | dict(zip(others, arrays, strict=True))
        result = kernel(call, *(values[tensor] for tensor in node.inputs))
        return context.run.converted(np.asarray(result), node.output.dtype)

    return Step([node], others, node.outputs, shortcut)
