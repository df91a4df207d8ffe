"""Writing tensors in the format and the layout that a device or its test bench reads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...interpreter.runtime.memory import check_work
from ...schema.disk.files import path_inside, write_file, write_pieces
from ...schema.disk.guard import Guard
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array, DType
from ..tensors.c_header import Header
from ..tensors.device_layout import MAP_RANKS, DeviceLayout
from ..tensors.files import write_tensor
from ..tensors.hex_text import format_hex
from .loaded import LoadedCase

FORMATS = ("npy", "bin", "hex", "c")


@dataclass(frozen=True)
class Encoding:
    """The format of tensor files, and the layout of the feature maps in them."""

    format: str = "npy"
    layout: DeviceLayout = field(default_factory=DeviceLayout)

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"unknown format {self.format!r}; choose npy, bin, hex or c")

    def arranged(self, name: str, array: Array, limits: Limits) -> Array:
        """The array in the layout. Padded channels can make it many times as large."""
        if array.ndim in MAP_RANKS and self.layout.align > 1:
            size = math.prod(self.layout.shape_of(array.shape)) * array.itemsize
            check_work(f"{name!r} with its channels padded", size, limits)
        return self.layout.arranged(array)


@dataclass
class Vectors:
    """Writes a file for each tensor into a folder, or one C `header` for all."""

    folder: Path
    encoding: Encoding
    limits: Limits
    header: str = "tensors.h"
    _arrays: Header = field(default_factory=Header)

    def file_for(self, stem: str) -> str:
        return self.header if self.encoding.format == "c" else f"{stem}.{self.encoding.format}"

    def write(self, file: str, name: str, array: Array, dtype: DType) -> dict[str, Any]:
        """Returns what a reader must know to find the tensor, under the keys of a dump's index."""
        path = path_inside(self.folder, file)
        stored = self.encoding.arranged(name, array, self.limits)
        place = {"file": file, "stored_shape": list(stored.shape)}
        if self.encoding.format == "c":
            return place | {"identifier": self._arrays.add(name, stored, dtype)}
        if self.encoding.format == "hex":
            write_pieces(path, format_hex(stored, dtype))
        else:
            write_tensor(path, stored, dtype)
        return place

    def finish(self) -> None:
        if self.encoding.format == "c":
            write_file(path_inside(self.folder, self.header), *self._arrays.content())


class OutputFiles:
    """The files of `-o`, claimed at once: each `ofm_file` name, with the suffix of the format."""

    def __init__(self, loaded: LoadedCase, folder: Path, encoding: Encoding, guard: Guard) -> None:
        self.vectors = Vectors(folder, encoding, loaded.engine.limits, header="outputs.h")
        keeps_suffix = encoding.format == "npy"
        self.files: dict[tuple[str, str], Tensor] = {}
        for tensor, path in loaded.output_paths(folder, raw=not keeps_suffix):
            file = path.relative_to(folder).as_posix()
            file = file if keeps_suffix else self.vectors.file_for(file.removesuffix(path.suffix))
            guard.claim(folder / file, "-o")
            self.files[file, tensor.name] = loaded.ports.as_real(tensor)

    def write(self, outputs: Mapping[str, Array]) -> None:
        for (file, name), tensor in self.files.items():
            self.vectors.write(file, name, outputs[name], tensor.dtype)
        self.vectors.finish()
