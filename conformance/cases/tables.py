"""Tables as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from typing import NamedTuple

from ...schema.errors import FormatError

_IGNORED = re.compile(r"\s*(?:$|#|```)")  # the last is the fence around a table from Markdown


class Table(NamedTuple):
    rows: list[list[str]]
    delimiter: str


def parse_table(text: str) -> Table:
    """Cells split by a tab, `;`, comma or spaces. Empty rows and `#` comments are left out."""
    lines = [line.rstrip(" ") for line in text.splitlines() if not _IGNORED.match(line)]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t;,"}
    delimiter = max(lines_with, key=lines_with.__getitem__)
    if 2 * lines_with[delimiter] < len(lines):
        delimiter, lines = " ", [line.strip() for line in lines]
    try:
        cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells]
    except csv.Error as error:
        raise FormatError(f"not a table: {error}") from None
    rows = list(filter(any, rows))
    margin = min((next(at for at, cell in enumerate(row) if cell) for row in rows), default=0)
    return Table([row[margin:] for row in rows], delimiter)
