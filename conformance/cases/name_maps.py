"""Maps that translate another tool's names to a graph's."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Mapping
from pathlib import Path

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.json_text import parse_json
from ...schema.disk.text import decode_text, parse_table, unwrapped
from ...schema.errors import FormatError, InputError, suggestion


def read_name_map(
    source: Mapping[str, str] | PathLike | None, theirs: Container[str], ours: Collection[str]
) -> dict[str, str]:
    """Their names to ours, from a dict, a JSON object or a table. Each of ours must exist."""
    if source is None or isinstance(source, Mapping):
        return _checked(dict(source or {}), ours)
    data = read_file(Path(source))
    with naming(source):
        text = decode_text(data)
        if Path(source).suffix.lower() != ".json" and not unwrapped(text).lstrip().startswith("{"):
            return _checked(_first_two_columns(text, theirs, ours), ours)
        stated = parse_json(data)
        if not isinstance(stated, dict) or not all(isinstance(v, str) for v in stated.values()):
            raise FormatError('a name map should be {"their name": "tensor name", ...}')
        return _checked(stated, ours)


def _checked(names: dict[str, str], ours: Collection[str]) -> dict[str, str]:
    for their_name, name in names.items():
        if name not in ours:
            found = f"the map takes {their_name!r} to {name!r}"
            raise InputError(f"{found}, but no tensor has that name{suggestion(str(name), ours)}")
    return names


def _first_two_columns(text: str, theirs: Container[str], ours: Container[str]) -> dict[str, str]:
    """Later columns are remarks. The first rows are headings as long as they hold no known name."""
    rows, delimiter = parse_table(text)

    def is_heading(row: list[str]) -> bool:
        return row[0] not in theirs and not any(cell in ours for cell in row[1:2])

    names: dict[str, str] = {}
    for row in list(itertools.dropwhile(is_heading, rows)) or rows[-1:]:
        shown = repr(delimiter.join(row)[:100])
        if delimiter == " " and len(row) > 2:
            raise FormatError(f"{shown} has {len(row)} words; put a comma between the two names")
        if len(row) == 1 and delimiter == " ":
            raise FormatError(f"{shown} has one column, but needs their name and then the tensor's")
        if len(row) > 1 and all(row[:2]) and names.setdefault(row[0], row[1]) != row[1]:
            raise FormatError(f"{row[0]!r} is mapped to both {names[row[0]]!r} and {row[1]!r}")
    return names
