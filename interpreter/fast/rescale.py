"""Which RESCALEs the `Requantiser` may stand in for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import INT32, Array
from ..arithmetic import integers
from ..ops.rescale import Scaling, scaling_of
from ..runtime.plan import Step
from .context import Context
from .requantise import Requantiser


def rescale_chain(node: Node | None, context: Context) -> tuple[list[Node], Scaling] | None:
    """A RESCALE with valid constant parameters, and any CLAMP after it, as one scaling."""
    if node is None or node.op != "RESCALE" or node.dtype.bits < 32 or node.output.dtype.bits > 16:
        return None
    parameters = context.values(node.inputs[1:])
    if parameters is None or node.attrs["input_unsigned"]:
        return None
    scaling = scaling_of(node, *parameters)
    if scaling.multiplier.min() < 0 or scaling.shift.min() < 2 or scaling.shift.max() > 62:
        return None
    reshape = context.sole_consumer(node, "RESHAPE")  # as follows a fully connected layer
    clamp = context.sole_consumer(reshape or node, "CLAMP")
    if clamp is None or node.attrs["output_unsigned"]:
        return [node], scaling
    low, high = max(scaling.low, clamp.attrs["min_val"]), min(scaling.high, clamp.attrs["max_val"])
    return [node, *filter(None, [reshape]), clamp], replace(scaling, low=low, high=high)


def safe_magnitudes(node: Node, scaling: Scaling) -> Array:
    """For each channel, the input magnitude up to which no REQUIRE of the RESCALE can fire."""
    multiplier, shift = np.maximum(scaling.multiplier, 1), scaling.shift
    limit = np.exp2(shift + 30.0) / multiplier  # the result, and its zero point, then fit int32
    if node.attrs["scale32"]:
        limit = np.minimum(limit, np.exp2(shift - 1.0) - 1)
    return np.asarray(np.minimum(limit, 2.0**47))


def rescale_step(node: Node, context: Context) -> Step | None:
    """A RESCALE on its own. Unless its input is known to be safe, that is checked in each run."""
    if node.op != "RESCALE" or node.dtype is not INT32 or not rescale_chain(node, context):
        return None
    scaling = scaling_of(node, *(context.constants[tensor] for tensor in node.inputs[1:]))
    safe, shape = int(safe_magnitudes(node, scaling).min()), node.output.shape
    low, high = context.range_of(node.inputs[0])
    may_be_unsafe, zeros = max(-low, high) > safe, np.zeros(scaling.multiplier.size, np.int64)
    ends = zeros + max(low, -safe), zeros + min(high, safe)
    requantise = Requantiser(scaling, zeros, ends, node.output)

    def shortcut(x: Array) -> Array | None:
        if may_be_unsafe and integers.magnitude(x) > safe:
            return None
        return requantise(x).reshape(shape)

    return Step([node], node.inputs[:1], node.outputs, shortcut)
