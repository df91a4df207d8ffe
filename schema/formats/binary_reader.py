"""A binary flatbuffer to a document. Every offset and length is checked before use."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..errors import FormatError
from ..layouts.layout import (
    BYTES,
    EXTERNAL_FIELDS,
    ROOT,
    SCALAR_CODES,
    UNION,
    Document,
    Field,
    Layout,
)

_SCALARS = {name: struct.Struct(f"<{code}") for name, code in SCALAR_CODES.items()}
_OFFSET = _SCALARS["u32"].unpack_from


def is_binary(data: memoryview) -> bool:
    return bytes(data[4:8]) == b"TOSA" and 0 in data[:4]


def without_size_prefix(data: memoryview) -> memoryview:
    """`flatc --size-prefixed` puts the buffer's length before it."""
    if is_binary(data) or not is_binary(data[4:]):
        return data
    (size,) = _OFFSET(data)
    if size > len(data) - 4:
        raise FormatError(f"truncated flatbuffer: it has {len(data) - 4:,} of its {size:,} bytes")
    return data[4:]


def read_binary(data: memoryview, layout: Layout) -> tuple[Document, list[str]]:
    """The document, and a description of each field that the layout does not know."""
    reader = _Reader(data, layout)
    return reader.table(reader.follow(0), ROOT), reader.unknown


def read_stamp(data: memoryview, layout: Layout) -> Document:
    """The version table alone, which is the first field in every layout."""
    reader = _Reader(data, layout)
    root = reader.follow(0)
    for item, offset in reader.stated_fields(root, ROOT):
        if item.name == "version":
            return reader.table(reader.follow(root + offset), item.type)
    return {}


class _Reader:
    def __init__(self, data: memoryview, layout: Layout) -> None:
        self.data = data
        self.size = len(data)
        self.layout = layout
        self.reader_of = cache(self._reader_of)
        self.unknown: list[str] = []
        self.vtables: dict[tuple[int, str], list[tuple[Field, int]]] = {}
        self.strings: dict[int, str] = {}
        # Offsets may share a target, so a small file could otherwise unfold without end.
        self.budget = 2 * len(data) + 1024

    def need(self, start: int, length: int) -> None:
        if start < 0 or start + length > self.size:
            raise FormatError(
                f"truncated or damaged flatbuffer: it refers to bytes {start:,} to "
                f"{start + length:,}, but has only {self.size:,}"
            )

    def spend(self, amount: int) -> None:
        self.budget -= amount
        if self.budget < 0:
            raise FormatError("damaged flatbuffer: it describes far more than its size can hold")

    def scalar(self, position: int, type_name: str) -> Any:
        try:
            return _SCALARS[type_name].unpack_from(self.data, position)[0]
        except struct.error:
            self.need(position, _SCALARS[type_name].size)
            raise

    def follow(self, position: int) -> int:
        try:
            target: int = position + _OFFSET(self.data, position)[0]
        except struct.error:
            self.need(position, 4)
            raise
        return target

    def stated_fields(self, position: int, table: str) -> list[tuple[Field, int]]:
        """The fields that the table at `position` holds, with their offsets from it."""
        vtable = position - self.scalar(position, "i32")
        if (vtable, table) not in self.vtables:
            self.need(vtable, 4)
            size, table_size = struct.unpack_from("<HH", self.data, vtable)
            if size < 4 or size % 2:
                raise FormatError(f"damaged flatbuffer: bad field index at byte {vtable:,}")
            self.need(vtable, size)
            self.spend(size // 2)
            offsets = struct.unpack_from(f"<{size // 2 - 2}H", self.data, vtable + 4)
            if any(offset and not 4 <= offset < table_size for offset in offsets):
                raise FormatError(f"damaged flatbuffer: a field lies outside its {table}")
            known = self.layout.tables[table].values()
            if any(offsets[len(known) :]):
                self.unknown.append(f"a field of {table} beyond the {len(known)} known ones")
            stated = [pair for pair in zip(known, offsets, strict=False) if pair[1]]
            self.vtables[vtable, table] = stated
        return self.vtables[vtable, table]

    def table(self, position: int, table: str) -> Document:
        self.spend(4)
        document: Document = {}
        for item, offset in self.stated_fields(position, table):
            type_name = item.type
            if type_name == UNION:
                type_name = document.get(f"{item.name}_type", "NONE")
                if type_name not in self.layout.tables:
                    continue
            document[item.name] = self.reader_of(type_name)(position + offset)
        if "offset" in document or "scale_offset" in document:
            self.attach_external_data(document, table)
        return document

    def _reader_of(self, type_name: str) -> Callable[[int], Any]:
        """From the position of a field of this type to its value."""
        if type_name == "string":
            return self.string
        if type_name == BYTES:
            return self.bytes_at
        if type_name in _SCALARS:
            return lambda position: self.scalar(position, type_name)
        if type_name[0] == "[":
            return partial(self.vector, type_name[1:-1])
        if enum := self.layout.enums.get(type_name):
            return lambda position: enum.names.get(n := self.scalar(position, enum.scalar), n)
        return lambda position: self.table(self.follow(position), type_name)

    def elements(self, position: int, size: int) -> tuple[int, int]:
        """The start and the length of the vector that the offset at `position` leads to."""
        data = self.data
        try:
            position += _OFFSET(data, position)[0]
            (count,) = _OFFSET(data, position)
        except struct.error:
            self.need(position, 4)
            raise
        if position + 4 + count * size > self.size:
            self.need(position + 4, count * size)
        return position + 4, count

    def bytes_at(self, position: int) -> memoryview:
        start, length = self.elements(position, 1)
        return self.data[start : start + length]

    def string(self, position: int) -> str:
        start, length = self.elements(position, 1)
        if start not in self.strings:
            self.spend(length)
            try:
                self.strings[start] = str(self.data[start : start + length], "utf-8")
            except UnicodeDecodeError:
                raise FormatError(
                    f"damaged flatbuffer: the name at byte {start - 4:,} is not UTF-8"
                ) from None
        return self.strings[start]

    def vector(self, element: str, position: int) -> Any:
        scalar = _SCALARS.get(element)
        start, count = self.elements(position, scalar.size if scalar else 4)
        self.spend(count)
        if scalar:
            return struct.unpack_from(f"<{count}{SCALAR_CODES[element]}", self.data, start)
        return list(map(self.reader_of(element), range(start, start + 4 * count, 4)))

    def attach_external_data(self, document: Document, table: str) -> None:
        """Constants of large models lie after the flatbuffer; offsets 0 and 1 mean that none do."""
        if table != "TosaTensor":
            return
        for data, (offset, size) in EXTERNAL_FIELDS.items():
            start, length = document.pop(offset, 0), document.pop(size, 0)
            if start > 1:
                self.need(start, length)
                document[data] = self.data[start : start + length]
