"""Tensor files: `.npy`, JSON and bare bytes, in the storage types that real suites use."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ...schema.disk.files import file_errors, naming, read_file, refuse_foreign, write_file
from ...schema.errors import FormatError, InputError
from ...schema.graph.blocks import DYNAMIC, Tensor, parts_of
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.packing import pack, packed_size, unpack
from .names import locate, scale_path

RAW_SUFFIX = ".bin"

_NPY_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 20_000


def part_files(tensor: Tensor, path: Path) -> list[tuple[Tensor, Path]]:
    """The file of each part of a tensor that is stored at `path`."""
    return [(part, scale_path(path) if at else path) for at, part in enumerate(parts_of(tensor))]


def is_npy(path: Path) -> bool:
    """By its content, whatever its suffix."""
    with file_errors("read", path), path.open("rb") as file:
        return file.read(len(_NPY_MAGIC)) == _NPY_MAGIC


def read_stored(path: Path) -> Array:
    """An `.npy` or JSON file's array, as it is stored."""
    data = read_file(path)
    with naming(path):
        if data[:6] == _NPY_MAGIC:
            return parse_npy(data)
        refuse_foreign(data, "a tensor")
        if path.suffix.lower() != ".json" and b"{" not in bytes(data[:4096]):
            raise FormatError(f"not an .npy or JSON file; bare bytes need the suffix {RAW_SUFFIX}")
        from .json_text import parse_tensor

        return parse_tensor(data)


def read_tensor(path: Path, tensor: Tensor) -> Array:
    """A file's array with its storage habits undone. Its type and shape are not yet checked."""
    path = locate(path)
    if path.suffix.lower() == RAW_SUFFIX:
        data = read_file(path)
        with naming(path):
            return _parse_raw(data, tensor)
    return from_stored(read_stored(path), tensor)


def read_results(paths: Iterable[tuple[Tensor, Path]]) -> dict[str, Array]:
    """By name. A tensor that fills several output slots has several files, which must agree."""
    results: dict[str, Array] = {}
    for tensor, path in paths:
        array = read_tensor(path, tensor)
        first = results.setdefault(tensor.name, array)
        if first is not array and not _are_same(first, array):
            raise FormatError(f"{path} differs from an earlier file of {tensor.name!r}")
    return results


def _are_same(a: Array, b: Array) -> bool:
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # integers come in any width
        return np.array_equal(a, b)
    return (a.shape, a.tobytes()) == (b.shape, b.tobytes())


def from_stored(array: Array, tensor: Tensor) -> Array:
    dtype = tensor.dtype
    if dtype.is_float and dtype.bits < 8 and array.dtype == np.uint8 and array.ndim:
        shape = (*array.shape[:-1], array.shape[-1] * 8 // dtype.bits)
        if tensor.is_static and array.shape == (packed_size(tensor.size, dtype),):
            shape = tensor.shape
        if tensor.accepts(shape) and packed_size(math.prod(shape), dtype) == array.size:
            return unpack(array.tobytes(), dtype, shape)
    if {array.shape, tensor.shape} == {(), (1,)} and tensor.ranked:
        return array.reshape(tensor.shape)
    return array


class NpyHeader(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    order: Literal["C", "F"]
    offset: int  # of the data

    def native(self, array: Array) -> Array:
        """Stored elements in this machine's byte order, and with any non-zero byte as true."""
        if self.dtype.kind == "b":
            return np.asarray(array.view(np.uint8) != 0)
        return array.astype(self.dtype.newbyteorder("="), copy=False)


def npy_header(path: Path) -> NpyHeader | None:
    """None unless the path is a regular file in that format."""
    with file_errors("read", path):
        if not (path.is_file() and is_npy(path)):
            return None
        with path.open("rb") as file:
            head, size = file.read(_LONGEST_HEADER), path.stat().st_size
    with naming(path):
        return _parse_npy_header(head, size)


def parse_npy(data: memoryview) -> Array:
    header = _parse_npy_header(bytes(data[:_LONGEST_HEADER]), len(data))
    array = header.native(np.frombuffer(data[header.offset :], header.dtype))
    return array.reshape(header.shape, order=header.order)


def _parse_npy_header(head: bytes, file_size: int) -> NpyHeader:
    # NumPy writes float8_e5m2 with a type code that it cannot read back.
    header = io.BytesIO(head.replace(b"'<f1'", b"'|V1'", 1))
    try:
        is_first = np.lib.format.read_magic(header) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read(header)
    except Exception as error:  # the header is a Python literal, whose parser raises all sorts
        raise FormatError(f"damaged .npy header: {str(error)[:100]}") from None
    if dtype.hasobject:
        raise FormatError("it holds pickled objects, which tosapy never loads; save plain numbers")
    if dtype.kind not in "biufV" or dtype.names or dtype.shape or not dtype.itemsize:
        raise FormatError(f"it holds {dtype}, which is not a type of numbers")
    available, needed = file_size - header.tell(), math.prod(shape) * dtype.itemsize
    if needed != available or len(shape) > 32 or not all(0 <= size < 1 << 31 for size in shape):
        state = "truncated" if available < needed else "damaged"
        raise FormatError(f"{state} .npy file: {list(shape)} of {dtype} is not {available:,} bytes")
    return NpyHeader(shape, dtype, "F" if is_fortran else "C", header.tell())


def _parse_raw(data: memoryview, tensor: Tensor) -> Array:
    shape = tensor.shape
    if not tensor.ranked or shape.count(DYNAMIC) > 1:
        raise InputError(f"bare bytes cannot give the shape of {tensor.name!r}; use .npy")
    if DYNAMIC in shape:
        inferred = max(1, len(data) * 8 // tensor.dtype.bits // -math.prod(shape))
        shape = tuple(inferred if size == DYNAMIC else size for size in shape)
    if (needed := packed_size(math.prod(shape), tensor.dtype)) != len(data):
        raise InputError(
            f"it has {len(data):,} bytes, but {tensor.name!r} ({tensor.describe()}) "
            f"takes {needed:,}"
        )
    return unpack(data, tensor.dtype, shape)


def as_stored(array: Array, dtype: DType) -> Array:
    """The array that Arm's model would write."""
    if array.dtype == np.float64:  # a precise result
        return array
    if dtype.is_float and dtype.bits < 8:
        packed = np.frombuffer(pack(array, dtype), np.uint8)
        has_whole_rows = array.ndim and array.shape[-1] * dtype.bits % 8 == 0
        shape: Shape = (*array.shape[:-1], -1) if has_whole_rows else (-1,)
        return packed.reshape(shape)
    return array.view(np.uint8) if dtype in (dtypes.FP8E5M2, dtypes.MXINT8) else array


def write_stored(path: Path, array: Array) -> None:
    content = io.BytesIO()
    np.lib.format.write_array(content, np.asarray(array, order="C"), allow_pickle=False)
    write_file(path, content.getbuffer())


def write_tensor(path: Path, array: Array, dtype: DType) -> None:
    if path.suffix.lower() == RAW_SUFFIX:
        write_file(path, pack(array, dtype))
    else:
        write_stored(path, as_stored(array, dtype))
