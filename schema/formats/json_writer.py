"""A document to strict JSON that flatc reads, with each list of numbers on one line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ..layouts.layout import ROOT, UNION, Document, Layout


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
