"""Text and tables as people save them: in any usual encoding, under a title, or in a fence."""

from __future__ import annotations

import csv
import math
import re
from typing import NamedTuple

from ..errors import FormatError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
FENCE = re.compile(r"^[ \t]*(?:```|~~~).*", re.M)
_MOST_TITLE_LINES = 10


def decode_text(data: bytes | memoryview) -> str:
    """UTF-8, UTF-16 or UTF-32 with a byte-order mark, or else Windows-1252.

    A sample of one byte leaves nothing to statistics, so the first encoding that is valid wins.
    """
    from charset_normalizer import from_bytes

    text = from_bytes(
        bytes(data),
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise FormatError("not text: it is neither Unicode nor Windows-1252")
    return str(text)


def unwrapped(text: str, opening: str = "") -> str:
    """The content alone, with empty lines in place of a Markdown fence and of any title.

    The title is what stands above the first line that matches the pattern `opening`. Lines keep
    their numbers, so that an error can name one.
    """
    fences = list(FENCE.finditer(text)) if "```" in text or "~~~" in text else []
    if len(fences) > 2:
        raise FormatError("it has several fenced blocks; keep only the one to read")
    if len(fences) == 2 or (fences and text[fences[0].end() :].strip()):
        text = _from(fences[0].end(), text[: fences[1].start()] if fences[1:] else text)
    elif fences:
        text = text[: fences[0].start()]
    title = re.match(rf"\s*(?:\S[^\n]*\n\s*){{0,{_MOST_TITLE_LINES}}}?(?={opening})", text)
    return _from(text.rfind("\n", 0, title.end()) + 1, text) if title else text


def _from(start: int, text: str) -> str:
    return "\n" * text.count("\n", 0, start) + text[start:]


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
