"""A document to a binary flatbuffer."""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np

from ..errors import UnsupportedError
from ..spec.layout import (
    BYTES,
    EXTERNAL_FIELDS,
    ROOT,
    SCALAR_CODES,
    UNION,
    Document,
    Layout,
    blocks_in,
)

# A flatbuffer holds less than 2 GiB. Past this many bytes of constants, they follow it instead.
INLINE_LIMIT = 0x7000_0000

_ALIGNMENT = 16
_PREPEND = {
    "bool": "PrependBool",
    "u8": "PrependUint8",
    "i16": "PrependInt16",
    "i32": "PrependInt32",
    "u32": "PrependUint32",
    "u64": "PrependUint64",
}


def write_binary(document: Document, layout: Layout) -> list[bytes | memoryview]:
    """The file's bytes, in pieces."""
    constant_bytes = sum(
        len(tensor.get(field, b""))
        for block in blocks_in(document)
        for tensor in block.get("tensors", ())
        for field in EXTERNAL_FIELDS
    )
    if constant_bytes <= INLINE_LIMIT:
        return _Writer(layout, None).finish(document)
    if "offset" not in layout.tables["TosaTensor"]:
        raise UnsupportedError(f"a TOSA {layout.version.label} file cannot hold 2 GB of constants")
    # The flatbuffer's size does not depend on the offsets in it, so a rehearsal measures it.
    size = len(_Writer(layout, _ALIGNMENT).finish(document)[0])
    return _Writer(layout, size + -size % _ALIGNMENT).finish(document)


class _Writer:
    """Writes the tables of a flatbuffer by a layout."""

    def __init__(self, layout: Layout, external_start: int | None) -> None:
        self.layout = layout
        self.builder = flatbuffers.Builder(1024)
        self.vtables_by_size: dict[int, dict[object, int]] = {}
        self.next_external = external_start
        self.external: list[bytes | memoryview] = []

    def finish(self, document: Document) -> list[bytes | memoryview]:
        self.builder.Finish(self.table({"version": {}} | document, ROOT), b"TOSA")
        flat = bytes(self.builder.Output())
        if not self.external:
            return [flat]
        return [flat, bytes(-len(flat) % _ALIGNMENT), *self.external]

    def move_data_out(self, tensor: Document) -> Document:
        tensor = dict(tensor)
        for field, (offset, size) in EXTERNAL_FIELDS.items():
            if self.next_external is not None and len(tensor.get(field, b"")):
                data = tensor.pop(field)
                padding = bytes(-len(data) % _ALIGNMENT)
                tensor[offset], tensor[size] = self.next_external, len(data)
                self.external += [data, padding]
                self.next_external += len(data) + len(padding)
        return tensor

    def table(self, document: Document, table: str) -> int:
        if table == "TosaTensor":
            document = self.move_data_out(document)
        slots = []
        for slot, item in enumerate(self.layout.tables[table].values()):
            if item.name not in document:
                continue
            value, type_name = document[item.name], item.type
            if type_name == UNION:
                type_name = document[f"{item.name}_type"]
            if enum := self.layout.enums.get(type_name):
                value, type_name = enum.numbers.get(value, value), enum.scalar
            if type_name in SCALAR_CODES:
                slots.append((slot, _PREPEND[type_name], value))
            else:
                slots.append((slot, "PrependUOffsetTRelative", self.child(value, type_name)))
        start = self.builder.Offset()
        self.builder.StartObject(len(self.layout.tables[table]))
        for slot, prepend, value in slots:
            getattr(self.builder, prepend)(value)
            self.builder.Slot(slot)
        # Only some releases of flatbuffers keep tables of two sizes from sharing a vtable. With a
        # store for each size, all of them write the same bytes.
        end = self.builder.Offset()
        self.builder.vtables = self.vtables_by_size.setdefault(end + -end % 4 - start, {})
        return int(self.builder.EndObject())

    def child(self, value: Any, type_name: str) -> int:
        builder = self.builder
        if type_name == "string":
            return int(builder.CreateString(value))
        if type_name[0] != "[":
            return self.table(value, type_name)
        element = type_name[1:-1]
        if type_name == BYTES:
            builder.Prep(8, len(value))  # the schema aligns raw data
            return int(builder.CreateByteVector(bytes(value)))
        if element in SCALAR_CODES:
            return int(builder.CreateNumpyVector(np.array(value, f"<{SCALAR_CODES[element]}")))
        offsets = [self.child(item, element) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())
