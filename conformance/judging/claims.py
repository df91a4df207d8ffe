"""Another side's tensors: as numbers, and as operands for the operators that follow."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Event, Scope
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor, join_parts, split_parts
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.numerics.floats import widen
from ..tensors.names import label_prefix
from .result import Tiles


class Claim(NamedTuple):
    """What another side says that a tensor holds, beside tosapy's own result for it."""

    tensor: Tensor
    ours: Array
    theirs: Any


def label_of(scope: Scope, name: str) -> str:
    return label_prefix(scope) + name


def labelled_parts(event: Event) -> Iterator[tuple[str, Tensor, Array]]:
    """Each array that an event makes, with its label. A block-scaled tensor has two."""
    for tensor, whole in zip(event.tensors, event.outputs, strict=True):
        for part, array in split_parts(tensor, whole):
            yield label_of(event.scope, part.name), part, array


def readable(tensor: Tensor, given: Any) -> Array:
    """A result of any shape. An integer out of range stays, to be shown as wrong."""
    anyhow = replace(tensor, ranked=False)
    array = given if isinstance(given, np.ndarray) else None
    if tensor.dtype.is_integer:
        if array is not None and array.size and array.dtype.kind in "iu" and array.itemsize < 8:
            return array
        if np.asarray(given).dtype.kind in "iu":
            anyhow = replace(anyhow, dtype=dtypes.INT64)
    return boundary.accept(anyhow, given)


def as_numbers(tensor: Tensor, array: Array, unsigned: bool) -> Array:
    """A readable or precise result, or a tile of one, as fp64, int64 or bool."""
    dtype = tensor.dtype
    if not dtype.is_integer:
        return widen(array, dtype) if dtype.is_float else array
    array = array.astype(np.int64, copy=False)
    if unsigned and dtype.bits < 64:
        return np.where((array < 0) & (array >= dtype.low), array + (1 << dtype.bits), array)
    return array


def given_as_numbers(tensor: Tensor, given: Any, unsigned: bool) -> Array:
    return as_numbers(tensor, readable(tensor, given), unsigned)


def tiles_of(tensor: Tensor, array: Array, unsigned: bool) -> Tiles:
    flat = array.reshape(-1)
    return lambda tile: as_numbers(tensor, flat[tile], unsigned)


def handed_on(
    event: Event, theirs: Mapping[str, Any], unsigned: Collection[str] = ()
) -> list[Array]:
    """The event's outputs, with their tensors, by label, in place of ours where they are valid."""
    arrays = []
    for tensor, ours in zip(event.tensors, event.outputs, strict=True):
        try:
            parts = [
                boundary.accept(
                    replace(part, shape=array.shape, ranked=True),
                    theirs[label_of(event.scope, part.name)],
                    unsigned=part.name in unsigned,
                )
                for part, array in split_parts(tensor, ours)
            ]
            arrays.append(join_parts(tensor, parts))
        except (KeyError, InputError):
            arrays.append(ours)
    return arrays
