"""Writing tensors in the format and the layout that a device or its test bench reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...schema.disk.files import path_inside, write_file
from ...schema.errors import InputError
from ...schema.numerics.dtypes import Array, DType
from .c_header import Header
from .device_layout import DeviceLayout
from .hex_text import format_hex
from .loaded import LoadedCase
from .tensor_files import write_tensor

FORMATS = ("npy", "bin", "hex", "c")


@dataclass(frozen=True)
class Encoding:
    format: str = "npy"
    layout: DeviceLayout = field(default_factory=DeviceLayout)

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"unknown format {self.format!r}; choose npy, bin, hex or c")


@dataclass
class Vectors:
    """Writes a file for each tensor, or one `header` for all. `check` may refuse a path."""

    folder: Path
    encoding: Encoding
    check: Callable[[Path], None]
    header: str = "tensors.h"
    _arrays: Header = field(default_factory=Header)

    def file_for(self, stem: str) -> str:
        return self.header if self.encoding.format == "c" else f"{stem}.{self.encoding.format}"

    def write(self, file: str, name: str, array: Array, dtype: DType) -> dict[str, Any]:
        """Returns what a reader must know to find the tensor, under the keys of a dump's index."""
        path = path_inside(self.folder, file)
        self.check(path)
        stored = self.encoding.layout.arranged(array)
        place = {"file": file, "stored_shape": list(stored.shape)}
        if self.encoding.format == "c":
            return place | {"identifier": self._arrays.add(name, stored, dtype)}
        if self.encoding.format == "hex":
            write_file(path, format_hex(stored, dtype))
        else:
            write_tensor(path, stored, dtype)
        return place

    def finish(self) -> None:
        if self.encoding.format == "c":
            write_file(path_inside(self.folder, self.header), *self._arrays.content())


def write_outputs(
    loaded: LoadedCase, folder: Path, outputs: Mapping[str, Array], encoding: Encoding
) -> None:
    """Each output goes under its `ofm_file` name, with the suffix of the format."""
    vectors = Vectors(folder, encoding, loaded.refuse_overwriting, header="outputs.h")
    keeps_suffix = encoding.format == "npy"
    files = {}
    for tensor, path in loaded.output_paths(folder, raw=not keeps_suffix):
        file = path.relative_to(folder).as_posix()
        file = file if keeps_suffix else vectors.file_for(file.removesuffix(path.suffix))
        loaded.refuse_overwriting(folder / file)
        files[file, tensor.name] = tensor
    for (file, name), tensor in files.items():
        vectors.write(file, name, outputs[name], tensor.dtype)
    vectors.finish()
