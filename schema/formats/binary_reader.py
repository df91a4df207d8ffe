"""A binary flatbuffer to a document. Every offset and length is checked before use."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeAlias

from ..errors import FormatError
from ..spec.layout import (
    BYTES,
    EXTERNAL_FIELDS,
    NO_BYTES,
    ROOT,
    SCALAR_CODES,
    UNION,
    Document,
    Layout,
)

_SCALARS = {name: struct.Struct(f"<{code}") for name, code in SCALAR_CODES.items()}
_OFFSET, _SIGNED = _SCALARS["u32"].unpack_from, _SCALARS["i32"].unpack_from

Read: TypeAlias = Callable[[int], Any]  # from the position of a field to its value
# A field that a table holds: its name, its offset, and its reader unless it is a union.
Stated: TypeAlias = "tuple[str, int, Read | None]"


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


def read_binary(data: memoryview, layout: Layout, root: str = ROOT) -> tuple[Document, list[str]]:
    """The document, and a description of each field that the layout does not know."""
    reader = _Reader(data, layout)
    with _within(data):
        return reader.table(root, 0), reader.unknown


def read_stamp(data: memoryview, layout: Layout) -> Document:
    """The version table alone, which is the first field in every layout."""
    with _within(data):
        (root,) = _OFFSET(data)
        vtable = root - _SIGNED(data, root)[0]
        for name, offset, read in _Reader(data, layout).stated_fields(ROOT, vtable):
            if name == "version" and read:
                stamp: Document = read(root + offset)
                return stamp
    return {}


@contextlib.contextmanager
def _within(data: memoryview) -> Iterator[None]:
    """`struct` checks the end of each read. Only a field index can lie before the start."""
    try:
        yield
    except struct.error:
        raise FormatError(
            f"truncated or damaged flatbuffer: it refers to more than its {len(data):,} bytes"
        ) from None


class _Reader:
    """Reads the tables of a flatbuffer by a layout."""

    def __init__(self, data: memoryview, layout: Layout) -> None:
        self.data = data
        self.size = len(data)
        self.layout = layout
        self.reader_of = cache(self._reader_of)
        self.stated_fields = cache(self._stated_fields)
        self.unknown: list[str] = []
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

    def _stated_fields(self, table: str, vtable: int) -> list[Stated]:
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
        return [
            (item.name, offset, None if item.type == UNION else self.reader_of(item.type))
            for item, offset in zip(known, offsets, strict=False)
            if offset
        ]

    def _reader_of(self, type_name: str) -> Read:
        data = self.data
        if type_name == "string":
            return self.string
        if type_name == BYTES:
            return self.bytes_at
        if type_name in _SCALARS:
            unpack = _SCALARS[type_name].unpack_from
            return lambda position: unpack(data, position)[0]
        if type_name[1:-1] in _SCALARS:
            return partial(self.numbers, type_name[1:-1])
        if type_name[0] == "[":
            return partial(self.vector, self.reader_of(type_name[1:-1]))
        if enum := self.layout.enums.get(type_name):
            unpack, name_of = _SCALARS[enum.scalar].unpack_from, enum.names.get
            return lambda position: name_of(number := unpack(data, position)[0], number)
        return partial(self.table, type_name)

    def table(self, table: str, position: int) -> Document:
        """Tables are reached through vectors, which have paid for them, or one from a field."""
        position += _OFFSET(self.data, position)[0]
        vtable = position - _SIGNED(self.data, position)[0]
        document: Document = {}
        for name, offset, read in self.stated_fields(table, vtable):
            if read:
                document[name] = read(position + offset)
            elif (member := document.get(f"{name}_type", "NONE")) in self.layout.tables:
                document[name] = self.table(member, position + offset)
        if table == "TosaTensor" and ("offset" in document or "scale_offset" in document):
            self.attach_external_data(document)
        return document

    def bytes_at(self, position: int) -> memoryview:
        position += _OFFSET(self.data, position)[0]
        (length,) = _OFFSET(self.data, position)
        if not length:
            return NO_BYTES
        self.need(position + 4, length)
        return self.data[position + 4 : position + 4 + length]

    def string(self, position: int) -> str:
        """Half of a graph's fields are strings, so this makes no calls of its own."""
        position += _OFFSET(self.data, position)[0]
        if position in self.strings:
            return self.strings[position]
        (length,) = _OFFSET(self.data, position)
        end = position + 4 + length
        self.budget -= length
        if end > self.size or self.budget < 0:
            self.need(position + 4, length)
            self.spend(0)
        try:
            text = self.strings[position] = str(self.data[position + 4 : end], "utf-8")
        except UnicodeDecodeError:
            raise FormatError(
                f"damaged flatbuffer: the name at byte {position:,} is not UTF-8"
            ) from None
        return text

    def numbers(self, element: str, position: int) -> tuple[Any, ...]:
        position += _OFFSET(self.data, position)[0]
        (count,) = _OFFSET(self.data, position)
        numbers = struct.unpack_from(f"<{count}{SCALAR_CODES[element]}", self.data, position + 4)
        self.spend(count)
        return numbers

    def vector(self, read: Read, position: int) -> list[Any]:
        position += _OFFSET(self.data, position)[0]
        size = 4 * _OFFSET(self.data, position)[0]
        if not size:
            return []
        self.need(position + 4, size)
        self.spend(size)
        return list(map(read, range(position + 4, position + 4 + size, 4)))

    def attach_external_data(self, document: Document) -> None:
        """Constants of large models lie after the flatbuffer; offsets 0 and 1 mean that none do."""
        for data, (offset, size) in EXTERNAL_FIELDS.items():
            start, length = document.pop(offset, 0), document.pop(size, 0)
            if start > 1:
                self.need(start, length)
                document[data] = self.data[start : start + length]
