"""A dump's `index.json`: all that a test bench must know of its files and their operators."""

from __future__ import annotations

import contextlib
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.disk.files import file_errors, path_inside, write_file
from ...schema.disk.json_text import read_json_file
from ...schema.errors import TosaError
from ...schema.graph.views import view_of
from ...schema.ir.nodes import Literal, Node
from ...schema.written.blocks import Tensor
from .device_layout import DeviceLayout
from .vectors import Encoding

INDEX = "index.json"
FORMAT_VERSION = 2
_SUFFIXES = (".npy", ".bin", ".hex", ".h")


def write_index(folder: Path, encoding: Encoding, entries: Sequence[Mapping[str, Any]]) -> None:
    """A line for each tensor, with a checksum that tells its file from one written over it."""
    facts = {
        "format_version": FORMAT_VERSION,
        "format": encoding.format,
        "layout": encoding.layout.order,
        "align_channels": int(encoding.layout.align),
    }
    sums = {file: _checksum(folder / file) for file in {entry["file"] for entry in entries}}
    lines = ",\n".join(json.dumps({**entry, "crc32": sums[entry["file"]]}) for entry in entries)
    write_file(folder / INDEX, f'{json.dumps(facts)[:-1]}, "tensors": [\n{lines}\n]}}\n'.encode())


def _checksum(path: Path) -> int:
    total = 0
    with file_errors("read", path), path.open("rb") as file:
        while piece := file.read(1 << 20):
            total = zlib.crc32(piece, total)
    return total


def _read_index(folder: Path) -> Mapping[str, Any]:
    """Empty unless the folder has an index that is a JSON object. A device may write its own."""
    with contextlib.suppress(TosaError):
        if (folder / INDEX).is_file():
            index = read_json_file(folder / INDEX, "an index")
            return index if isinstance(index, dict) else {}
    return {}


def stated_layout(folder: Path) -> DeviceLayout:
    """The layout of a dump that tosapy wrote. Format 1 states none."""
    index = _read_index(folder)
    with contextlib.suppress(KeyError, TosaError):
        return DeviceLayout(index["layout"], index["align_channels"])
    return DeviceLayout()


def dumped_files(folder: Path) -> dict[Path, bool]:
    """The files that remain of a dump that tosapy wrote, and whether each is still as written."""
    index, files = _read_index(folder), {}
    try:
        if index["format_version"] > FORMAT_VERSION:
            return {}
        listed = {entry["file"]: entry.get("crc32") for entry in index["tensors"]}
        if not all(entry.keys() >= {"order", "operator", "scope"} for entry in index["tensors"]):
            return {}
        for file, stated in listed.items():
            path = path_inside(folder, file)
            if path.is_file() and path.suffix in _SUFFIXES:
                files[path] = stated is None or stated == _checksum(path)
    except (KeyError, TypeError, AttributeError):
        return {}
    return files | {folder / INDEX: True}


def operator_facts(node: Node | None) -> dict[str, Any]:
    """Operands by their role in the specification, and attributes by their names in TOSA 1.0.

    A value that an old file holds as an attribute, such as a zero point, is one here too.
    """
    if node is None:
        return {"operands": {}, "attributes": {}}
    operands: dict[str, Any] = {}
    for role, tensor in (node.operands or ())[: len(node.inputs)]:
        if role.is_list:
            operands.setdefault(role.name, []).append(tensor.name)
        elif not isinstance(tensor, Literal):
            operands[role.name] = tensor.name
    return {"operands": operands, "attributes": as_json(view_of(node).attributes)}


def as_json(value: Any) -> Any:
    """JSON has no infinity or NaN, so those become text."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, bytes, memoryview)):
        return [as_json(item) for item in value]
    if isinstance(value, Tensor):
        return value.name
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
