"""A parsed file: its operations, and the locations and resources that they refer to."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...written.locations import Parts, mlir_parts
from .attribute_parser import AttributeParser
from .scanner import Scanner
from .syntax import Operation

_KEY = re.compile(rb"[A-Za-z_][\w$.-]*")


@dataclass
class Source:
    """A parsed file. Its slices are places in the scanner's text."""

    scanner: Scanner
    operations: list[Operation] = field(default_factory=list)
    resources: dict[str, slice] = field(default_factory=dict)
    locations: dict[str, Parts] = field(default_factory=dict)

    def location_parts(self, span: slice) -> Parts:
        return mlir_parts(self.scanner.data[span].decode(errors="replace"), self.locations)

    def read_section(self, parts: AttributeParser) -> None:
        """Of the file's trailer. Only `dialect_resources: { builtin: { key: "0x.." } }` matters."""
        scanner = self.scanner

        def is_entry(wanted: str) -> bool:
            key = parts.name(_KEY, "a key")
            scanner.expect(b":")
            if key == wanted:
                scanner.expect(b"{")
            else:
                scanner.group()
            return key == wanted

        def dialect() -> None:
            if is_entry("builtin"):
                scanner.items(b"}", blob)

        def blob() -> None:
            key = parts.name(_KEY, "the key of a resource")
            scanner.expect(b":")
            self.resources[key] = scanner.string_span()

        if is_entry("dialect_resources"):
            scanner.items(b"}", dialect)
