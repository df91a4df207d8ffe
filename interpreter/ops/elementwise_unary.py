"""Elementwise unary operators."""

from __future__ import annotations

import numpy as np

from ...schema.dtypes import Array, as_unsigned
from ..arithmetic import integers
from ..operator import Call, Op
from .common import FloatFunction, real, zero_points


def _require_negatable(call: Call, x: Array) -> None:
    dtype = call.node.dtype
    problem = f"has no opposite in {dtype}"
    call.require(integers.OVERFLOW, x != dtype.low, x, problem, call.node.inputs[0])


def _absolute(call: Call, x: Array) -> Array:
    if call.node.dtype.is_integer:
        _require_negatable(call, x)
    return np.asarray(np.abs(x))


def _negate(call: Call, x: Array, input_zp: Array, output_zp: Array) -> Array:
    dtype = call.node.dtype
    if dtype.is_float:
        return np.asarray(-real(call, 0, x))
    if dtype.bits >= 32:
        _require_negatable(call, x)
        return np.asarray(-x)
    offset = int(input_zp[0]) + int(output_zp[0])
    return np.asarray(np.clip(offset - x.astype(np.int32), dtype.low, dtype.high))


def _leading_zeros(call: Call, x: Array) -> Array:
    return np.asarray(call.node.dtype.bits - integers.bit_length(as_unsigned(x)))


OPS = {
    "ABS": Op(_absolute),
    "BITWISE_NOT": Op(lambda call, x: ~x),
    "CEIL": Op(FloatFunction(np.ceil)),
    "CLZ": Op(_leading_zeros),
    "COS": Op(FloatFunction(np.cos), bounds=FloatFunction(lambda x: 1 + np.abs(x))),
    "EXP": Op(FloatFunction(np.exp), bounds=FloatFunction(lambda x: 2 * np.abs(x))),
    "FLOOR": Op(FloatFunction(np.floor)),
    "LOG": Op(FloatFunction(np.log), bounds=FloatFunction(lambda x: np.full_like(x, 5))),
    "LOGICAL_NOT": Op(lambda call, x: ~x),
    "NEGATE": Op(_negate, (zero_points(1, 2),)),
    "RECIPROCAL": Op(FloatFunction(lambda x: 1 / x)),
    "RSQRT": Op(FloatFunction(lambda x: 1 / np.sqrt(x))),
    "SIN": Op(FloatFunction(np.sin), bounds=FloatFunction(lambda x: x)),
}
