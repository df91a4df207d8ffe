"""A document from and to the JSON of flatc. Whatever could be read in two ways is refused."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ..disk.json_text import boolean, wrong_value
from ..errors import FormatError, suggestion
from ..spec.layout import BYTES, ROOT, UNION, Document, Layout
from .detect import too_old

_RANGES = {
    "u8": range(1 << 8),
    "i16": range(-(1 << 15), 1 << 15),
    "i32": range(-(1 << 31), 1 << 31),
    "u32": range(1 << 32),
    "u64": range(1 << 64),
}
_QUOTED_INTEGER = re.compile(r" *[+-]?(?:[0-9]{1,32}|0[xX][0-9a-fA-F]{1,32}) *")
# 0.80.0 and 0.80.1 name two fields of CUSTOM differently.
_FORMER_NAMES = {"identifier": "operator_name", "config": "domain_name"}


def read_json(parsed: Any, layout: Layout) -> tuple[Document, list[str]]:
    """The document, and a description of each key or name that the layout does not know."""
    reader = _Reader(layout)
    return reader.table(parsed, ROOT, ""), reader.unknown


def read_stamp(parsed: Any, layout: Layout) -> Document:
    if isinstance(parsed, dict) and "blocks" in parsed and "regions" not in parsed:
        raise too_old()
    if not isinstance(parsed, dict) or not parsed.keys() & {"regions", "version"}:
        keys = parsed.keys() if isinstance(parsed, dict) else set()
        if "tosa_file" in keys:
            raise FormatError("this is a test descriptor, not a graph; load its `tosa_file`")
        if {"type", "data"} <= keys:
            raise FormatError("this is a tensor, not a graph; give it with -i NAME=FILE")
        raise FormatError("not a TOSA graph: the JSON has no `regions`")
    return _Reader(layout).table(parsed.get("version") or {}, "Version", "version")


def _integer(value: Any, type_name: str, place: str) -> int:
    if isinstance(value, str) and _QUOTED_INTEGER.fullmatch(value):
        value = int(value, 16 if "x" in value.lower() else 10)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    allowed = _RANGES[type_name]
    if type(value) is not int or value not in allowed:
        raise wrong_value(place, f"an integer from {allowed.start} to {allowed.stop - 1}", value)
    return value


def _string(value: Any, place: str) -> str:
    if not isinstance(value, str) or (not value.isascii() and re.search("[\ud800-\udfff]", value)):
        raise wrong_value(place, "a string of Unicode text", value)
    return value


class _Reader:
    """Checks parsed JSON against a layout, table by table."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.unknown: list[str] = []

    def note(self, what: str, word: str, place: str, choices: Any) -> None:
        hint = "" if self.unknown else suggestion(word, choices)
        self.unknown.append(f"{what} {word!r} at {place or 'the top level'}{hint}")

    def table(self, parsed: Any, table: str, place: str) -> Document:
        fields = self.layout.tables[table]
        if isinstance(parsed, list) and len(parsed) == len(fields):  # every field, in order
            parsed = dict(zip(fields, parsed, strict=True))
        if not isinstance(parsed, dict):
            raise wrong_value(place, "an object", parsed)
        document: Document = {}
        for key, value in parsed.items():
            if key == "$schema":
                continue
            if key not in fields and _FORMER_NAMES.get(key) not in parsed:
                key = _FORMER_NAMES.get(key, key) if table == "CustomAttribute" else key
            if key not in fields:
                self.note("the key", key, place, fields)
            elif value is not None and fields[key].type != UNION:
                document[key] = self.value(value, fields[key].type, f"{place}.{key}".lstrip("."))
        if "attribute" in fields and parsed.get("attribute") is not None:
            self.attribute(parsed["attribute"], document, f"{place}.attribute")
        if (
            table == "TosaTensor"
            and max(document.get(k, 0) for k in ("offset", "scale_offset")) > 1
        ):
            raise FormatError(f"{place} has its data after a flatbuffer, which JSON does not hold")
        return document

    def attribute(self, parsed: Any, operator: Document, place: str) -> None:
        table = operator.get("attribute_type") or self.layout.attribute_of.get(
            operator.get("op", "")
        )
        if isinstance(table, str) and table in self.layout.tables:
            operator["attribute_type"] = table
            operator["attribute"] = self.table(parsed, table, place)
        elif parsed:
            self.unknown.append(f"the attributes at {place}, which have no known attribute_type")

    def value(self, parsed: Any, type_name: str, place: str) -> Any:
        if type_name == "string":
            return _string(parsed, place)
        if type_name == "bool":
            is_number = type(parsed) is int or _QUOTED_INTEGER.fullmatch(str(parsed))
            return _integer(parsed, "u8", place) != 0 if is_number else boolean(parsed, place)
        if type_name in _RANGES:
            return _integer(parsed, type_name, place)
        if type_name[0] == "[":
            return self.vector(parsed, type_name, place)
        if type_name in self.layout.enums:
            return self.enum(parsed, type_name, place)
        return self.table(parsed, type_name, place)

    def vector(self, parsed: Any, type_name: str, place: str) -> Any:
        if not isinstance(parsed, list):
            raise wrong_value(place, "a list", parsed)
        if type_name == BYTES and set(map(type, parsed)) == {int}:
            with contextlib.suppress(ValueError):  # the slow way then names the element
                return memoryview(bytes(parsed))
        element = type_name[1:-1]
        items = [self.value(item, element, f"{place}[{i}]") for i, item in enumerate(parsed)]
        if type_name == BYTES:
            return memoryview(bytes(items))
        return tuple(items) if element in _RANGES else items

    def enum(self, parsed: Any, type_name: str, place: str) -> str | int:
        enum = self.layout.enums[type_name]
        if not isinstance(parsed, str) or _QUOTED_INTEGER.fullmatch(parsed):
            number = _integer(parsed, enum.scalar, place)
            return enum.names.get(number, number)
        if parsed in enum.numbers:
            return parsed
        for name in enum.numbers:
            if name.lower() == parsed.lower():
                return name
        what = {"Op": "the operator", "DType": "the type"}.get(type_name, f"the {type_name}")
        self.note(what, parsed, place, enum.numbers)
        return enum.names[0]


def write_json(document: Document, layout: Layout) -> list[bytes | memoryview]:
    return ["".join([*_pieces(document, ROOT, layout, "\n"), "\n"]).encode()]


def _pieces(value: Any, type_name: str, layout: Layout, newline: str) -> Iterator[str]:
    inner = newline + "  "
    if isinstance(value, dict) and value:
        # Slot order, because flatc wants the type of a union before its value.
        stated = [item for item in layout.tables[type_name].values() if item.name in value]
        for position, item in enumerate(stated):
            yield f'{"," if position else "{"}{inner}"{item.name}": '
            member = value[f"{item.name}_type"] if item.type == UNION else item.type
            yield from _pieces(value[item.name], member, layout, inner)
        yield newline + "}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for position, element in enumerate(value):
            yield ("," if position else "[") + inner
            yield from _pieces(element, type_name[1:-1], layout, inner)
        yield newline + "]"
    else:
        plain = value.tolist() if isinstance(value, memoryview) else value
        yield json.dumps(plain, ensure_ascii=False)
