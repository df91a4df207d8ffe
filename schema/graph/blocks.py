"""Tensors, operators and blocks as a file states them. Nothing here says that they are legal.

Outside tosapy, a block-scaled tensor `x` is the two arrays `x` and `x_scale`, its parts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError, UnsupportedError
from ..numerics import dtypes
from ..numerics.dtypes import Array, DType, Shape
from ..numerics.floats import round_to, widen
from ..numerics.packing import packed_size, unpack

DYNAMIC = -1
CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "FULLY_CONNECTED")
CONSTANT_OPS = ("CONST", "CONST_SHAPE")
TO_THE_END = "to_the_end"  # an attribute that the MLIR reader gives to SLICE


class Filling(Enum):
    """How much of a constant its data holds."""

    WHOLE = auto()
    SPLAT = auto()  # one element, which stands for all
    ELIDED = auto()  # nothing: the printer of the MLIR left it out


def elided_error(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the value of {what} was elided when the MLIR was printed; "
        "print it again without any --mlir-elide-* option, and with its resources"
    )


@dataclass(frozen=True, eq=False)
class Tensor:
    """A declaration, with its bytes if it is a constant or a variable."""

    name: str
    shape: Shape
    dtype: DType
    ranked: bool = True
    variable: str | None = None  # the name under which its value persists
    data: memoryview = field(default=memoryview(b""), repr=False)
    scale_data: memoryview = field(default=memoryview(b""), repr=False)
    stored_as: DType | None = field(default=None, repr=False)  # where old files differ from dtype
    filling: Filling = field(default=Filling.WHOLE, repr=False)

    @property
    def is_static(self) -> bool:
        return self.ranked and DYNAMIC not in self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def accepts(self, shape: Shape) -> bool:
        """Whether `shape` is the declared one, with dynamic dimensions filled in."""
        if shape == self.shape or not self.ranked:
            return True
        return len(shape) == len(self.shape) and all(
            declared in (actual, DYNAMIC)
            for declared, actual in zip(self.shape, shape, strict=True)
        )

    def may_match(self, other: Tensor) -> bool:
        """Whether some shape suits both declarations."""
        if not (self.ranked and other.ranked):
            return True
        pairs = zip(self.shape, other.shape, strict=False)
        return len(self.shape) == len(other.shape) and all(
            a == b or DYNAMIC in (a, b) for a, b in pairs
        )

    def describe(self) -> str:
        return f"{self.dtype} {list(self.shape) if self.ranked else '[*]'}"

    @property
    def has_value(self) -> bool:
        return bool(len(self.data)) or self.filling is Filling.ELIDED

    def missing_bytes(self) -> int:
        if self.filling is not Filling.WHOLE:
            return 0
        missing = max(0, packed_size(self.size, self.stored_as or self.dtype) - len(self.data))
        if self.dtype.element:
            missing += max(0, self.size // dtypes.BLOCK_SIZE - len(self.scale_data))
        return missing

    def decode(self) -> Array:
        """The constant's value. Call it only on a validated tensor."""
        if self.filling is Filling.ELIDED:
            raise elided_error(repr(self.name))
        if self.filling is Filling.SPLAT:
            return np.full(self.shape, unpack(self.data, self.dtype, ()))
        if self.dtype.element:
            scales = unpack(self.scale_data, dtypes.FP8UE8M0, dtypes.scale_shape(self.shape))
            return dtypes.join_blocks(unpack(self.data, self.dtype.element, self.shape), scales)
        values = unpack(self.data, self.stored_as or self.dtype, self.shape)
        if self.stored_as and self.dtype.is_float:
            return round_to(widen(values, self.stored_as), self.dtype)
        return values


@dataclass(frozen=True, eq=False)
class Operator:
    """Its operands are names, and its attributes those of its version."""

    op: str
    attributes: Mapping[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attribute_table: str = field(default="NONE", repr=False)
    location: str = field(default="", repr=False)  # in the source, as the producer recorded it

    def renamed(self, names: Mapping[str, str]) -> Operator:
        """With new names for the tensors that `names` has."""
        if names.keys().isdisjoint(self.inputs + self.outputs):
            return self
        inputs, outputs = (tuple(names.get(n, n) for n in x) for x in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Block:
    """Operators in the order of the file, and the tensors that they name."""

    name: str
    operators: tuple[Operator, ...]
    tensors: tuple[Tensor, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def by_name(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in reversed(self.tensors)}

    def declared(self, names: tuple[str, ...]) -> tuple[Tensor, ...]:
        """The tensors with these names. One that is not declared has no type and no rank."""
        known = self.by_name
        try:
            return tuple(map(known.__getitem__, names))
        except KeyError:
            return tuple(known.get(n) or Tensor(n, (), dtypes.UNKNOWN, ranked=False) for n in names)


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
