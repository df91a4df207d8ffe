"""How a generation of the file format is described: its stamp, field order, enums and defaults.

One description drives both readers and both writers. They exchange a *document*: nested dicts
with flatc's field names, holding only the fields that the file states. An enum is its name (or its
number, if unknown), a vector of numbers is a tuple, and a vector of bytes is a memoryview.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .versions import Version

Document: TypeAlias = dict[str, Any]

ROOT = "TosaGraph"
BYTES = "[u8]"
NO_BYTES = memoryview(b"")
UNION = "union"  # its member is named by the field before it
SCALAR_CODES = {"bool": "?", "u8": "B", "i16": "h", "i32": "i", "u32": "I", "u64": "Q"}
SCALAR_CODES |= {"i64": "q", "f64": "d"}  # which only ExecuTorch's schema has
# A tensor's bytes, and the fields that place them after the flatbuffer instead.
EXTERNAL_FIELDS = {"data": ("offset", "size"), "scale_data": ("scale_offset", "scale_size")}


class Field(NamedTuple):
    """One field of a flatbuffer table.

    `type` is a scalar, `string`, `union`, an enum, a table, or one of them in brackets.
    """

    name: str
    type: str
    default: Any = 0


@dataclass(frozen=True, repr=False)
class Enum:
    """The names of an enum's numbers, and the type that stores them."""

    names: Mapping[int, str]
    scalar: str = "u32"
    numbers: Mapping[str, int] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "numbers", {name: number for number, name in self.names.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """The tables and enums of one generation."""

    version: Version
    enums: Mapping[str, Enum]
    tables: Mapping[str, Mapping[str, Field]]
    attribute_of: Mapping[str, str]  # operator to the table of its attributes
    is_dialect: bool = False  # of a graph that was read from MLIR

    def default(self, item: Field) -> Any:
        if item.type in self.enums:
            return self.enums[item.type].names[0]
        if item.type == "bool":
            return bool(item.default)
        if item.type in SCALAR_CODES:
            return item.default
        return {"string": "", BYTES: NO_BYTES}.get(item.type, ())

    def may_carry(self, op: str, table: str) -> bool:
        """Arm's MLIR translator marks an IDENTITY that touches a variable with that access."""
        marks_access = op == "IDENTITY" and str(table).startswith("Variable")
        return marks_access or table in ("NONE", self.attribute_of.get(op))

    def with_defaults(self, table: str, stated: Document) -> Document:
        fields = self.tables.get(table, {})
        if stated.keys() == fields.keys():
            return dict(stated)
        return {name: self.default(item) for name, item in fields.items()} | stated


def blocks_in(document: Document) -> list[Document]:
    return [block for region in document.get("regions", ()) for block in region.get("blocks", ())]


def fields(text: str) -> dict[str, Field]:
    """Parse `name:type` or `name:type=default` entries, given in slot order."""
    parsed = {}
    for entry in text.split():
        name, _, rest = entry.partition(":")
        type_name, _, default = rest.partition("=")
        parsed[name] = Field(name, type_name, int(default or 0))
    return parsed


def counted(names: str, scalar: str = "u32") -> Enum:
    """An enum numbered from zero."""
    return Enum(dict(enumerate(names.split())), scalar)


STAMPS = {
    Version.V0_60: (0, 60),
    Version.V0_70: (0, 70),
    Version.V0_80: (0, 80),
    Version.V0_90: (0, 90),
    Version.V1_0_PRE: (1, 0),
    Version.V1_0: (1, 0),
    Version.V1_1: (1, 1),
}


_PROPOSED = {stamp: version for version, stamp in STAMPS.items()} | {
    (-1, -1): Version.V0_60,  # 0.60 stores no stamp, because 0.60.0 was the default
    (0, 100): Version.V1_0_PRE,
}


def proposed_version(stamp: tuple[int, int]) -> Version:
    return _PROPOSED.get(stamp, Version.V1_1)


def stamp_of(version: Version) -> Document:
    major, minor = STAMPS[version]
    is_draft = version in (Version.V1_0_PRE, Version.V1_1)
    return {"_major": major, "_minor": minor, "_patch": 0, "_draft": is_draft}
