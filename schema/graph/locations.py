"""Where an operator came from, in a few words, whatever its producer recorded."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

# Of an MLIR location: its first few names, and its innermost place as `file:line`.
Parts: TypeAlias = tuple[list[str], list[str]]

_LONGEST = 200  # characters
_MOST_NAMES = 4
_MOST_READ = 2000  # characters of an MLIR location
_LINE = re.compile(r"line \d+(?:, |\Z)")
# In an MLIR location: the metadata of `fused<...>`, a string with perhaps a line, or an alias.
_MLIR_PART = re.compile(
    r'fused<(?:"(?:[^"\\]|\\.)*"|[^">])*>|"((?:[^"\\]|\\.)*)"(?:\s*:\s*(\d+))?|#[\w$.-]+'
)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t"}


def unescape(text: bytes) -> bytes:
    """The content of an MLIR string."""

    def unescaped(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 16)]) if len(code) == 2 else _ESCAPED.get(code, code)

    return _ESCAPE.sub(unescaped, text)


def at_line(line: int, names: str) -> str:
    """The location of an operator in MLIR text."""
    return f"line {line}, {names}" if names else f"line {line}"


def recorded_names(location: str) -> str:
    """What the producer recorded, without the line of our own input."""
    text = readable(location)
    line = _LINE.match(text)
    return text[line.end() :] if line else text


def layer_name(location: str) -> str:
    """The source model's name for the layer, however long, or nothing."""
    if location.startswith("loc("):
        return " + ".join(mlir_parts(location, {})[0])
    if location.startswith("{"):
        return _executorch_layer(location).rpartition(", ")[2]
    line = _LINE.match(location)
    return re.sub(r" at \S+:\d+$", "", location[line.end() if line else 0 :])


def readable(location: str) -> str:
    """One short line, or nothing. Arm's translator keeps MLIR's `loc(...)`, and ExecuTorch JSON."""
    if location.startswith("loc("):
        location = summarise(*mlir_parts(location, {}))
    elif location.startswith("{"):
        location = _executorch_layer(location)
    location = " ".join(location.split())
    return location if len(location) <= _LONGEST else f"{location[: _LONGEST - 3]}..."


def mlir_parts(text: str, aliases: Mapping[str, Parts]) -> Parts:
    names: list[str] = []
    places: list[str] = []
    for match in _MLIR_PART.finditer(text[:_MOST_READ]):
        aliased = aliases.get(match[0], ([], []))
        names += aliased[0]
        places += aliased[1]
        content = unescape((match[1] or "").encode(errors="replace")).decode(errors="replace")
        if match[2] is None:
            names.append(content)
        elif match[2] != "0":
            places.append(f"{content}:{match[2]}")
    return [name for name in dict.fromkeys(names) if name][:_MOST_NAMES], places[:1]


def summarise(names: list[str], places: list[str]) -> str:
    return " at ".join(filter(None, [" + ".join(names), *places]))


def _executorch_layer(text: str) -> str:
    """The innermost module and the node of the exported graph."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return text
    node = _member(record, "aten_info", "node_name") or _member(record, "node_name")
    modules = _member(record, "torch_info", "nn_module_stack")
    innermost = list(modules.values())[-1] if isinstance(modules, dict) and modules else None
    module = innermost[0] if isinstance(innermost, list) and innermost else None
    return ", ".join(name for name in (module, node) if name and isinstance(name, str)) or text


def _member(record: Any, *keys: str) -> Any:
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record
