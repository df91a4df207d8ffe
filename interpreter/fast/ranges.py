"""Integer operators without their checks, where the ranges of their operands rule overflow out.

Each step records the range of its result for the steps that follow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import INT32, Array
from ..arithmetic.integers import rounded_shift
from ..runtime.plan import Step
from .context import Context
from .direct import broadcasts_to_output

# A function of the data operands, and values among which are the extremes of its exact result.
Unchecked = tuple[Callable[..., Any], list[int]]


def _additive(node: Node, context: Context) -> Unchecked | None:
    a, b = map(context.range_of, node.inputs)
    function, sign = (np.add, 1) if node.op == "ADD" else (np.subtract, -1)
    return (function, [x + sign * y for x in a for y in b]) if broadcasts_to_output(node) else None


def _multiply(node: Node, context: Context) -> Unchecked | None:
    a, b, (shift, highest_shift) = map(context.range_of, node.inputs)
    if shift != highest_shift or not 0 <= shift < 63 or not broadcasts_to_output(node):
        return None

    def shifted(x: Array, y: Array) -> Array:
        return np.asarray(rounded_shift(np.multiply(x, y, dtype=np.int64), shift), np.int32)

    return shifted if shift else np.multiply, [rounded_shift(x * y, shift) for x in a for y in b]


def _reduction(node: Node, context: Context) -> Unchecked:
    combine = {"REDUCE_SUM": np.add, "REDUCE_MAX": np.maximum, "REDUCE_MIN": np.minimum}[node.op]
    axis = node.attrs["axis"]
    terms = node.shape()[axis] if combine is np.add else 1
    function = partial(combine.reduce, axis=axis, dtype=np.int32, keepdims=True)
    return function, [terms * end for end in context.range_of(node.inputs[0])]


_UNCHECKED: dict[str, Callable[[Node, Context], Unchecked | None]] = {
    "ADD": _additive,
    "SUB": _additive,
    "MUL": _multiply,
    "REDUCE_SUM": _reduction,
    "REDUCE_MAX": _reduction,
    "REDUCE_MIN": _reduction,
}


def unchecked_step(node: Node, context: Context) -> Step | None:
    rule = _UNCHECKED.get(node.op)
    unchecked = rule(node, context) if rule and node.dtype is INT32 else None
    if unchecked is None:
        return None
    function, extremes = unchecked
    if min(extremes) < INT32.low or max(extremes) > INT32.high:
        return None
    context.ranges[node.output] = min(extremes), max(extremes)
    return Step([node], node.inputs[:2], node.outputs, function)
