"""The error function in fp64, which NumPy lacks: a Taylor step from the nearest tabled point.

SciPy has one, but takes 180 ms to import.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ...schema.numerics.dtypes import Array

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
