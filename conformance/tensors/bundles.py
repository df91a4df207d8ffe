"""Files of several named arrays: `.npz` and `.safetensors`. Nothing in them is unpickled."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...interpreter.runtime.memory import check_work
from ...schema.disk.files import naming, read_file, refuse_foreign
from ...schema.errors import FormatError, InputError, quoted
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from .files import parse_npy

BUNDLE_SUFFIXES = (".npz", ".safetensors")

_PLAIN_TYPES = {"BOOL": "?", "F64": "<f8", "F32": "<f4", "F16": "<f2"}
_PLAIN_TYPES |= {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)}
_NARROW_TYPES = {"BF16": dtypes.BF16, "F8_E4M3": dtypes.FP8E4M3, "F8_E5M2": dtypes.FP8E5M2}


def is_bundle(path: Path) -> bool:
    return path.suffix.lower() in BUNDLE_SUFFIXES and not path.is_dir()


class Bundle:
    """The arrays of one file. Each is decoded when it is asked for."""

    def __init__(self, path: Path, limits: Limits | None = None) -> None:
        self.path, data = path, read_file(path)
        with naming(path):
            is_npz = path.suffix.lower() == ".npz"
            self._arrays = _npz(data, limits or Limits()) if is_npz else _safetensors(data)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, names: Sequence[str]) -> Array:
        """The array with the first of these names that it has, or else its only one."""
        found = [name for name in names if name in self._arrays] or self.names
        with naming(self.path):
            if len(found) != 1 and not set(found) & set(names):
                raise InputError(
                    f"it has no array {names[0]!r}, but {quoted(found[:20]) or 'none'}"
                )
            array = self._arrays[found[0]]()
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _npz(data: memoryview, limits: Limits) -> dict[str, Callable[[], Array]]:
    import zipfile  # which most runs do without
    import zlib

    refuse_foreign(data, "an .npz file", but="an archive")
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise FormatError(f"truncated or damaged .npz file: {error}") from None

    def array(entry: zipfile.ZipInfo) -> Array:
        check_work(f"unpacking {entry.filename}", entry.file_size, limits)
        try:
            content = archive.read(entry)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            RuntimeError,
            OSError,
            ValueError,
        ) as error:
            raise FormatError(f"cannot unpack {entry.filename}: {error}") from None
        with naming(entry.filename):
            return parse_npy(memoryview(content))

    entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
    return {entry.filename.removesuffix(".npy"): partial(array, entry) for entry in entries}


def _safetensors(data: memoryview) -> dict[str, Callable[[], Array]]:
    try:
        import safetensors
    except ImportError:
        raise FormatError(
            'this needs a library; run `pip install ".[safetensors]"` in a clone of tosapy'
        ) from None
    try:
        entries = safetensors.deserialize(bytes(data))
    except safetensors.SafetensorError as error:
        refuse_foreign(data, "a .safetensors file")
        raise FormatError(f"truncated or damaged .safetensors file: {error}") from None

    def array(content: bytes, dtype: str, shape: Sequence[int]) -> Array:
        if dtype not in _PLAIN_TYPES | _NARROW_TYPES or len(shape) > 32:
            raise FormatError(f"TOSA has no tensor of {dtype} with the shape {list(shape)}")
        stored = np.frombuffer(content, _PLAIN_TYPES.get(dtype) or _NARROW_TYPES[dtype].numpy)
        return (stored.view(np.uint8) != 0 if dtype == "BOOL" else stored).reshape(shape)

    return {name: partial(array, x["data"], x["dtype"], x["shape"]) for name, x in sorted(entries)}
