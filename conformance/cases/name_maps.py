"""Files that translate another tool's names to a graph's."""

from __future__ import annotations

import csv
from pathlib import Path

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.json_text import decode_text, parse_json
from ...schema.errors import FormatError


def read_name_map(path: PathLike) -> dict[str, str]:
    """Their names to ours: a JSON object, or two columns split by a comma, `;`, tab or space."""
    data = read_file(Path(path))
    with naming(path):
        text = decode_text(data)
        if Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{"):
            stated = parse_json(text)
            if not isinstance(stated, dict) or not all(isinstance(v, str) for v in stated.values()):
                raise FormatError('a name map should be {"their name": "tensor name", ...}')
            return stated
        return _first_two_columns(text)


def _first_two_columns(text: str) -> dict[str, str]:
    """Later columns are remarks. A title, or a name with an empty cell beside it, maps nothing."""
    lines = [line.rstrip(" ") for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t,;"}
    delimiter = max(lines_with, key=lines_with.__getitem__)
    if 2 * lines_with[delimiter] < len(lines):
        delimiter, lines = " ", [line.strip() for line in lines]
    try:
        cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells]
    except csv.Error as error:
        raise FormatError(f"not a table of names: {error}") from None
    while any(rows) and not any(row[0] for row in rows if row):  # an empty first column
        rows = [row[1:] for row in rows]
    names: dict[str, str] = {}
    for row in filter(any, rows):
        shown = repr(delimiter.join(row)[:100])
        if delimiter == " " and len(row) > 2:
            raise FormatError(f"{shown} has {len(row)} words; put a comma between the two names")
        if len(row) == 1 and (names or len(rows) == 1):
            raise FormatError(f"{shown} has one column, but needs their name and then the tensor's")
        if len(row) > 1 and all(row[:2]) and names.setdefault(row[0], row[1]) != row[1]:
            raise FormatError(f"{row[0]!r} is mapped to both {names[row[0]]!r} and {row[1]!r}")
    return names
