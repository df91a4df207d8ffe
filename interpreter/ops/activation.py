"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from ...schema.dtypes import Array
from ...schema.nodes import Node
from ..arithmetic.erf import erf
from ..arithmetic.integers import clipped
from ..operator import Call, Op
from ..rules import Faults, error_if
from .common import FloatFunction, check_nan_mode, comparable

CLAMP_BOUNDS = error_if("clamp_bounds", "The bounds of CLAMP are ordered numbers of its type")


def _check_clamp(node: Node) -> Faults:
    low, high, dtype = node.attrs["min_val"], node.attrs["max_val"], node.dtype
    if low is None or high is None:
        yield CLAMP_BOUNDS(f"a bound has too few bytes for {dtype}")
    elif math.isnan(low) or math.isnan(high) or high < low:
        yield CLAMP_BOUNDS(f"the minimum {low} must be a number no larger than the maximum {high}")
    elif dtype.is_integer and (low > dtype.high or high < dtype.low):
        yield CLAMP_BOUNDS(f"no {dtype} value lies between {low} and {high}")


def _clamp(call: Call, x: Array) -> Array:
    low, high, dtype = call.attrs["min_val"], call.attrs["max_val"], call.node.dtype
    if dtype.is_integer:  # old files may state a wider range than the type's
        return clipped(x, max(low, dtype.low), min(high, dtype.high))
    x = comparable(call, x)
    if call.attrs["nan_mode"] == "IGNORE":
        x = np.fmax(x, x.dtype.type(low))
    return clipped(x, low, high)


OPS = {
    "CLAMP": Op(_clamp, (_check_clamp, check_nan_mode)),
    "ERF": Op(FloatFunction(erf)),
    "SIGMOID": Op(
        FloatFunction(lambda x: 1 / (1 + np.exp(-x))),
        bounds=FloatFunction(lambda x: 2 * (1 + np.abs(x))),
    ),
    "TANH": Op(FloatFunction(np.tanh), bounds=FloatFunction(lambda x: 8 * np.abs(x))),
}
