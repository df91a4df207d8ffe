"""Drawing inputs at random."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...interpreter.runtime.plan import check_memory
from ...schema.errors import InputError
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.numerics.floats import round_to
from ...schema.written.blocks import Tensor


def random_tensor(tensor: Tensor, generator: Any, limits: Limits) -> Array:
    """Wide integers stay within 16 bits, so that a few operators on them do not overflow."""
    if not tensor.ranked:
        raise InputError(f"{tensor.name!r} has no declared shape to draw; give it as -i NAME=FILE")
    shape, dtype = tuple(abs(size) for size in tensor.shape), tensor.dtype
    check_memory(0, [replace(tensor, shape=shape)], limits)
    if dtype is dtypes.FP8UE8M0:
        return round_to(np.exp2(generator.integers(-2, 3, shape).astype(np.float64)), dtype)
    if dtype.is_float:
        return round_to(generator.standard_normal(shape), dtype)
    low, high = (dtype.low, dtype.high) if dtype.bits <= 16 else (-(1 << 15), (1 << 15) - 1)
    return np.asarray(generator.integers(low, high, shape, endpoint=True)).astype(dtype.numpy)
