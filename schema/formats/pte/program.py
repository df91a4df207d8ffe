"""The flatbuffer of an ExecuTorch program, as `schema/program.fbs` of ExecuTorch lays it out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...errors import FormatError, UnsupportedError
from ...spec.layout import NO_BYTES, Document, Layout, counted, fields
from ...spec.versions import Version
from ..binary_reader import read_binary

_IDENTIFIER = b"ET12"
# Fields after the last that is read are left out, and `Unread` stands for any other table.
_TABLES = {
    "Program": (
        "version:u32 plans:[Plan] constant_buffers:[Bytes] delegate_data:[Bytes] "
        "segments:[Segment] constant_segment:Offsets"
    ),
    "Plan": (
        "name:string container:Unread values:[Value] inputs:[i32] outputs:[i32] chains:[Chain] "
        "operators:[Operator] delegates:[Delegate]"
    ),
    "Bytes": "data:[u8]",
    "Segment": "offset:u64 size:u64",
    "Offsets": "segment:u32 offsets:[u64]",
    "Value": "value_type:ValueKind value:union",
    "Int": "number:i64",
    "Double": "number:f64",
    "Tensor": (
        "type:u8 storage_offset:i32 sizes:[i32] dim_order:[u8] requires_grad:bool buffer:u32 "
        "allocation:Unread layout:u8 dynamism:u8 extra:Extra"
    ),
    "Extra": "mutable_segment:u64 name:string is_external:u8",
    "Chain": "inputs:[i32] outputs:[i32] instructions:[Instruction]",
    "Instruction": "call_type:CallKind call:union",
    "KernelCall": "index:i32 args:[i32]",
    "DelegateCall": "index:i32 args:[i32]",
    "Operator": "name:string overload:string",
    "Delegate": "id:string data:Reference",
    "Reference": "is_segment:u8 index:u32",
    "Unread": "",
}
_LAYOUT = Layout(
    Version.V1_0,
    {
        "ValueKind": counted("NONE Null Int Bool Double Tensor", "u8"),
        "CallKind": counted("NONE KernelCall DelegateCall MoveCall JumpFalseCall FreeCall", "u8"),
    },
    {name: fields(text) for name, text in _TABLES.items()},
    {},
)


def entry(entries: Sequence[Any], number: int, what: str) -> Any:
    if not 0 <= number < len(entries):
        raise FormatError(f"damaged ExecuTorch program: it has no {what} {number}")
    return entries[number]


class PteProgram:
    """The methods of a program, and the data that they refer to."""

    def __init__(self, data: memoryview) -> None:
        if (identifier := bytes(data[4:8])) != _IDENTIFIER:
            raise UnsupportedError(
                f"this ExecuTorch program has the format {identifier.decode()}, "
                f"and tosapy reads {_IDENTIFIER.decode()}"
            )
        self.data = data
        self.root = read_binary(data, _LAYOUT, "Program")[0]
        self.methods = {plan.get("name", ""): plan for plan in self.root.get("plans", ())}
        # Segments lie after the flatbuffer, from an offset that the extended header states.
        has_header = bytes(data[8:12]) == b"eh00"
        self.base = int.from_bytes(data[24:32], "little") if has_header else 0

    def segment(self, number: int) -> memoryview:
        stated = entry(self.root.get("segments", ()), number, "segment")
        start = self.base + stated.get("offset", 0)
        end = start + stated.get("size", 0)
        if not self.base or end > len(self.data):
            raise FormatError(
                f"truncated or damaged ExecuTorch program: segment {number} lies outside its "
                f"{len(self.data):,} bytes"
            )
        return self.data[start:end]

    def delegate_data(self, delegate: Document) -> memoryview:
        reference = delegate.get("data", {})
        if reference.get("is_segment"):
            return self.segment(reference.get("index", 0))
        return self._inline("delegate_data", reference.get("index", 0))

    def constant_data(self, number: int) -> memoryview:
        """From the start of a constant. Its type and shape say where it ends."""
        stated = self.root.get("constant_segment", {})
        if not stated.get("offsets"):
            return self._inline("constant_buffers", number)
        return self.segment(stated.get("segment", 0))[
            entry(stated["offsets"], number, "constant") :
        ]

    def _inline(self, table: str, number: int) -> memoryview:
        data: memoryview = entry(self.root.get(table, ()), number, "buffer").get("data", NO_BYTES)
        return data
