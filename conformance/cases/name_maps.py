"""Files that translate another tool's names to a graph's."""

from __future__ import annotations

from pathlib import Path

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.json_text import decode_text, parse_json
from ...schema.errors import FormatError
from .tables import parse_table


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
    rows, delimiter = parse_table(text)
    names: dict[str, str] = {}
    for row in rows:
        shown = repr(delimiter.join(row)[:100])
        if delimiter == " " and len(row) > 2:
            raise FormatError(f"{shown} has {len(row)} words; put a comma between the two names")
        if len(row) == 1 and (names or len(rows) == 1):
            raise FormatError(f"{shown} has one column, but needs their name and then the tensor's")
        if len(row) > 1 and all(row[:2]) and names.setdefault(row[0], row[1]) != row[1]:
            raise FormatError(f"{row[0]!r} is mapped to both {names[row[0]]!r} and {row[1]!r}")
    return names
