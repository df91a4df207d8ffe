"""Results that lie just inside and just outside a bound."""

import ml_dtypes
import numpy as np


def either_side(precise, error, dtype):
    """The last value of the NumPy type within `error` of `precise`, and the first beyond it.

    The sign of `error` says in which direction.
    """
    end, direction = precise + error, np.copysign(1.0, error)
    near = np.array(end).astype(dtype)
    far = np.array(direction * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    if (float(near) - end) * direction > 0:
        return np.nextafter(near, -far), near
    return near, np.nextafter(near, far)
