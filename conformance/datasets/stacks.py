"""Arrays with the samples along their first axis, read and written a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...schema.disk.files import file_errors, naming, replacing
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.packing import pack, packed_size, unpack
from ..cases.ports import Ports
from ..cases.vectors import Encoding
from ..tensors.bundles import is_bundle
from ..tensors.files import RAW_SUFFIX, NpyHeader, as_stored, npy_header, read_stored
from ..tensors.hex_text import format_hex

_BYTES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Stack:
    shape: Shape
    dtype: np.dtype[Any]
    rows: Iterable[Array]


def read_stack(path: Path, tensor: Tensor, ports: Ports) -> Stack:
    if path.suffix.lower() == RAW_SUFFIX:
        if tensor.name in ports.scales:
            raise InputError(f"the bytes of {path} could be floats or integers; use .npy")
        return _bare_stack(path, tensor)
    if header := npy_header(path):
        return Stack(header.shape, header.dtype.newbyteorder("="), _npy_rows(path, header))
    array = ports.in_bundle(tensor, path) if is_bundle(path) else read_stored(path)
    return Stack(array.shape, array.dtype, array)


def _npy_rows(path: Path, header: NpyHeader) -> Iterator[Array]:
    """The file is mapped anew for each piece: pages that stay mapped count as memory in use."""
    row_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
    step = max(1, _BYTES_AT_ONCE // max(1, row_bytes))
    for start in range(0, header.shape[0], step):
        with file_errors("read", path):
            whole = np.memmap(path, header.dtype, "r", header.offset, header.shape, header.order)
        piece = np.array(whole[start : start + step], order="C")
        del whole
        yield from header.native(piece)


def _bare_stack(path: Path, tensor: Tensor) -> Stack:
    with file_errors("read", path):
        size = path.stat().st_size
    with naming(path):
        if not tensor.is_static:
            raise InputError(f"bare bytes cannot give the shape of {tensor.name!r}; use .npy")
        row_bytes = max(1, packed_size(tensor.size, tensor.dtype))
        if size % row_bytes:
            raise InputError(
                f"it has {size:,} bytes, but each sample of {tensor.name!r} "
                f"({tensor.describe()}) takes {row_bytes:,}"
            )

    def rows() -> Iterator[Array]:
        with file_errors("read", path), path.open("rb") as file:
            while data := file.read(row_bytes):
                yield unpack(data, tensor.dtype, tensor.shape)

    return Stack((size // row_bytes, *tensor.shape), tensor.dtype.numpy, rows())


class StackWriter:
    """Appends rows of one shape to a file in the `format` npy, bin or hex."""

    def __init__(self, file: IO[bytes], dtype: DType, format: str) -> None:
        self.file = file
        self.dtype = dtype
        self.format = format
        self.count = 0
        self._first: Array | None = None

    def append(self, row: Array) -> None:
        if self.format == "hex":
            self.file.writelines(format_hex(row, self.dtype))
        elif self.format == "bin":
            self.file.write(pack(row, self.dtype))
        else:
            stored = as_stored(row, self.dtype)
            if self._first is None:
                self._first = stored
                self._write_header(stored)
            self.file.write(stored.tobytes())
        self.count += 1

    def finish(self) -> None:
        if self._first is not None:
            self.file.seek(0)
            self._write_header(self._first)

    def _write_header(self, row: Array) -> None:
        """NumPy pads a header so that its first dimension can grow in place."""
        stated = np.lib.format.header_data_from_array_1_0(row)
        stated |= {"shape": (self.count, *row.shape), "fortran_order": False}
        np.lib.format.write_array_header_1_0(self.file, stated)


class Stacker(ExitStack):
    """Stacks the outputs of a data set, in files or in memory.

    Row `i` belongs to sample `i`, so a sample without a result gets a row of zeros.

    The files take their places on leaving, unless that is by an error.
    """

    def __init__(
        self, files: Mapping[Path, Tensor], encoding: Encoding, limits: Limits, in_memory: bool
    ) -> None:
        super().__init__()
        self.files = files
        self.encoding = encoding
        self.limits = limits
        self.in_memory = in_memory
        self.writers: list[tuple[str, StackWriter]] = []
        self.held: dict[str, list[Array]] = {}
        self.zeros: Mapping[str, Array] | None = None
        self.drops_batch = False
        self.skipped = 0  # before the first result, which gives the rows their shape

    def check(self, outputs: Mapping[str, Array]) -> None:
        for name, first in (self.zeros or {}).items():
            if (self.files or self.in_memory) and outputs[name].shape != first.shape:
                raise InputError(
                    f"its output {name!r} is {list(outputs[name].shape)}, which does not stack "
                    f"with the {list(first.shape)} of earlier samples"
                )

    def add(self, outputs: Mapping[str, Array], lacked_batch: bool) -> None:
        if self.zeros is None:
            self.zeros = {name: np.zeros_like(array) for name, array in outputs.items()}
            self.drops_batch = lacked_batch
            self._open()
            for _ in range(self.skipped):
                self._append(self.zeros)
        self._append(outputs)

    def skip(self) -> None:
        if self.zeros is None:
            self.skipped += 1
        else:
            self._append(self.zeros)

    def stacked(self) -> dict[str, Array]:
        return {name: np.stack(rows) for name, rows in self.held.items()}

    def _open(self) -> None:
        for path, tensor in self.files.items():
            format = "bin" if path.suffix.lower() == RAW_SUFFIX else self.encoding.format
            with file_errors("write", path):
                writer = StackWriter(self.enter_context(replacing(path)), tensor.dtype, format)
            self.callback(writer.finish)
            self.writers.append((tensor.name, writer))

    def _append(self, outputs: Mapping[str, Array]) -> None:
        for name, writer in self.writers:
            writer.append(self._row(self.encoding.arranged(name, outputs[name], self.limits)))
        if self.in_memory:
            for name, array in outputs.items():
                self.held.setdefault(name, []).append(self._row(array))

    def _row(self, array: Array) -> Array:
        return array[0, ...] if self.drops_batch and array.shape[:1] == (1,) else array
