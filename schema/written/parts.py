"""Outside tosapy, a block-scaled tensor `x` is the two arrays `x` and `x_scale`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..errors import InputError
from ..numerics import dtypes
from ..numerics.dtypes import Array
from .blocks import DYNAMIC, Tensor

SCALE_SUFFIX = "_scale"


def parts_of(tensor: Tensor) -> list[Tensor]:
    if not tensor.dtype.element:
        return [tensor]
    is_known = tensor.ranked and tensor.shape[-1:] not in ((), (DYNAMIC,))
    shape = dtypes.scale_shape(tensor.shape) if is_known else tensor.shape
    scales = Tensor(tensor.name + SCALE_SUFFIX, shape, dtypes.FP8UE8M0, tensor.ranked)
    return [replace(tensor, dtype=tensor.dtype.element), scales]


def all_parts(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [part for tensor in tensors for part in parts_of(tensor)]


def split_parts(tensor: Tensor, array: Array) -> list[tuple[Tensor, Array]]:
    arrays = dtypes.split_blocks(array) if tensor.dtype.element else (array,)
    return list(zip(parts_of(tensor), arrays, strict=True))


def join_parts(tensor: Tensor, arrays: Sequence[Array]) -> Array:
    if not tensor.dtype.element:
        return arrays[0]
    values, scales = arrays
    if not values.ndim or values.shape != (
        *scales.shape[:-1],
        scales.shape[-1] * dtypes.BLOCK_SIZE,
    ):
        raise InputError(
            f"{tensor.name!r} is {list(values.shape)}, which does not suit its scales of "
            f"{list(scales.shape)}"
        )
    return dtypes.join_blocks(values, scales)
