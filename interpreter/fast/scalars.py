"""Arithmetic on single int32 values, such as loop counters, in Python's own integers."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import INT32, Array
from ..arithmetic.integers import rounded_shift
from ..runtime.plan import Step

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
