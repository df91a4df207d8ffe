"""Inputs as Arm's model takes them. It checks far less than tosapy's own commands do."""

from __future__ import annotations

import numpy as np

from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..cases.tensor_files import from_stored


def as_the_command_reads(array: Array, tensor: Tensor) -> Array:
    """Only the count of elements matters, and an unsigned type that is wide enough holds bits."""
    dtype = tensor.dtype
    if dtype.is_integer and array.dtype.kind == "u" and 8 * array.itemsize >= dtype.bits:
        array = array.view(array.dtype.str.replace("u", "i"))
    array = from_stored(array, tensor)
    return array.reshape(tensor.shape) if tensor.is_static and array.size == tensor.size else array


def as_the_module_reads(array: Array, tensor: Tensor) -> Array:
    """Any array with the tensor's count of bytes is taken as those bytes."""
    dtype = tensor.dtype
    has_whole_bytes = 8 * dtype.numpy.itemsize == dtype.bits
    fits = tensor.is_static and array.nbytes == tensor.size * dtype.numpy.itemsize
    if not (has_whole_bytes and fits and array.dtype.kind in "biufV" and array.dtype.isnative):
        return as_the_command_reads(array, tensor)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return (data != 0 if dtype is dtypes.BOOL else data.view(dtype.numpy)).reshape(tensor.shape)
