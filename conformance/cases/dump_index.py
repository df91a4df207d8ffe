"""A dump's `index.json`: all that a test bench must know of its files and their operators."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.disk.files import write_file
from ...schema.disk.json_text import read_json_file
from ...schema.errors import TosaError
from ...schema.graph.views import view_of
from ...schema.ir.nodes import Literal, Node
from ...schema.written.blocks import Tensor
from .device_layout import DeviceLayout
from .vectors import Encoding

INDEX = "index.json"
FORMAT_VERSION = 2


def write_index(path: Path, encoding: Encoding, entries: Sequence[Mapping[str, Any]]) -> None:
    """A line for each tensor."""
    facts = {
        "format_version": FORMAT_VERSION,
        "format": encoding.format,
        "layout": encoding.layout.order,
        "align_channels": int(encoding.layout.align),
    }
    lines = ",\n".join(map(json.dumps, entries))
    write_file(path, f'{json.dumps(facts)[:-1]}, "tensors": [\n{lines}\n]}}\n'.encode())


def stated_layout(folder: Path) -> DeviceLayout:
    """The layout of a dump that tosapy wrote. Format 1, like a device's own index, states none."""
    if (folder / INDEX).is_file():
        with contextlib.suppress(TosaError):
            index = read_json_file(folder / INDEX, "an index")
            if isinstance(index, dict) and index.keys() >= {"layout", "align_channels"}:
                return DeviceLayout(index["layout"], index["align_channels"])
    return DeviceLayout()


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
