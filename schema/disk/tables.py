"""Tables as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from typing import NamedTuple

from ..errors import FormatError
from .text import unwrapped

_IGNORED = re.compile(r"\s*(?:$|#)|sep=.$")  # the last is a hint to Excel


class Table(NamedTuple):
    rows: list[list[str]]
    delimiter: str


def parse_table(text: str) -> Table:
    """The cells of each row that is neither empty nor a `#` comment.

    They are split by tabs, `;`, commas or spaces: the first of these that the last rows have, which
    no title can mislead about. Empty cells at the end of a row, and an empty margin, are left out.
    """
    lines = [line.rstrip(" ") for line in unwrapped(text).splitlines() if not _IGNORED.match(line)]
    last = re.sub(r'"[^"]*"', "", "\n".join(lines)).split("\n")[-2:]
    marks = [mark for mark in "\t;," if mark in last[-1]]
    delimiter = min(marks, key=lambda mark: mark not in last[0], default=" ")
    lines = lines if marks else [line.strip() for line in lines]
    try:
        cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells]
    except csv.Error as error:
        raise FormatError(f"not a table: {error}") from None
    filled = [[at for at, cell in enumerate(row) if cell] for row in rows]
    margin = min((places[0] for places in filled if places), default=0)
    rows = [
        row[margin : places[-1] + 1] for row, places in zip(rows, filled, strict=True) if places
    ]
    return Table(rows, delimiter)
