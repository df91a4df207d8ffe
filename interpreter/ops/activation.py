"""Activation functions.

NumPy lacks the error function, so it is a Taylor step from the nearest tabled point.

SciPy has one, but takes 180 ms to import.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array
from ..accuracy import absolute_error, exact, exp_ulps, ulps, with_special_values
from ..arithmetic.integers import clipped
from ..op import Call, Kind, Op
from ..rules import Faults, error_if
from .common import at_least_fp32, check_nan_mode, float_function

_STEPS_PER_UNIT = 256
_SATURATES_AT = 6
_ORDER = 7


@functools.cache
def _coefficients() -> list[Array]:
    """The n-th derivative of erf is a Hermite polynomial times its first."""
    points = np.arange(_SATURATES_AT * _STEPS_PER_UNIT + 1) / _STEPS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-(points**2))
    coefficients = [np.array([math.erf(point) for point in points])]
    earlier, hermite = np.zeros_like(points), np.ones_like(points)
    for order in range(1, _ORDER):
        coefficients.append((-1) ** (order - 1) * hermite * slope / math.factorial(order))
        earlier, hermite = hermite, 2 * points * hermite - 2 * (order - 1) * earlier
    return coefficients


def erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), _SATURATES_AT)
    nearest = np.rint(np.fmin(size, _SATURATES_AT) * _STEPS_PER_UNIT)  # fmin gives NaN a point too
    step, index = size - nearest / _STEPS_PER_UNIT, nearest.astype(np.intp)
    *lower, highest = _coefficients()
    result = highest.take(index)
    for coefficient in reversed(lower):
        result *= step
        result += coefficient.take(index)
    return np.asarray(np.copysign(result, x))


CLAMP_BOUNDS = error_if("clamp_bounds", "The bounds of CLAMP are ordered numbers of its type")

_ONE = np.ones(())  # NumPy takes longer to convert a Python number than to add a small array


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
    if dtype.is_integer and low <= dtype.low and dtype.high <= high:
        return x
    if dtype.is_integer:  # old files may state a wider range than the type's
        return clipped(x, max(low, dtype.low), min(high, dtype.high))
    x = at_least_fp32(call, x)
    if call.attrs["nan_mode"] == "IGNORE":
        x = np.fmax(x, x.dtype.type(low))
    return clipped(x, low, high)


OPS = {
    "CLAMP": Op(
        _clamp,
        (_check_clamp, check_nan_mode),
        kind=Kind.ELEMENTWISE,
        accuracy=exact,
        is_monotonic=True,
        has_steps=True,
    ),
    "ERF": float_function(erf, ulps(5)),
    "SIGMOID": float_function(
        lambda x: _ONE / (_ONE + np.exp(-x)),
        with_special_values(absolute_error(lambda dtype: {})),
        bounds=lambda x: 2 * (1 + np.abs(x)),
    ),
    "TANH": float_function(
        np.tanh,
        with_special_values(
            absolute_error(lambda dtype: {"lower_bound": 0.5, "base_bound": 4 * exp_ulps(dtype)})
        ),
        bounds=lambda x: 8 * np.abs(x),
    ),
}
