"""Failures that are no news."""

from __future__ import annotations

import fnmatch
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...schema.disk.text import parse_table
from ...schema.errors import FormatError
from ..verdicts import CAUSES, FAILED, PASSED
from .records import Record

_HEADINGS = ("name", "test", "tests", "test name", "pattern", "finding")


@dataclass(frozen=True)
class KnownFailures:
    """The failures that are no news.

    Each name or pattern has the cause that is known, or None for any.
    """

    names: Mapping[str, str | None]
    patterns: Mapping[str, str | None] = field(default_factory=dict)
    passed: Sequence[Record] = ()  # or unchecked, in the report that these come from

    def mark(self, records: Iterable[Record]) -> list[Record]:
        return [
            record
            if (known := self._lists(record)) == record.known
            else replace(record, known=known)
            for record in records
        ]

    def _lists(self, record: Record) -> bool:
        """A test that was refused and is now wrong is news. A pattern may cover tests that pass."""
        if record.verdict != FAILED:
            return record.verdict == PASSED and record.name in self.names
        causes = [self.names[record.name]] if record.name in self.names else []
        causes += [c for p, c in self.patterns.items() if fnmatch.fnmatchcase(record.name, p)]
        return any(cause in (None, record.cause) for cause in causes)


def parse_known(lines: Iterable[str]) -> KnownFailures:
    """On each line a name or a pattern, then maybe a cause, then maybe a `#` comment.

    A line with a tab, `;` or comma is a spreadsheet's row. Its cells are the name, the cause and
    any remarks, unless a header puts them in another order.
    """
    names: dict[str, str | None] = {}
    name_at, cause_at = 0, 1
    for number, line in enumerate(lines, 1):
        cells = _cells(line)
        words = [cell.lower() for cell in cells]
        if len(cells) > 1 and set(words) & {*_HEADINGS, "cause"} and not set(words) & set(CAUSES):
            name_at = next((at for at, word in enumerate(words) if word in _HEADINGS), 0)
            cause_at = words.index("cause") if "cause" in words else sys.maxsize
        elif name := "".join(cells[name_at : name_at + 1]):
            del cells[name_at]
            cause = next((cell.lower() for cell in cells if cell.lower() in CAUSES), None)
            stated = "".join(words[cause_at : cause_at + 1])
            is_title = not names and " " in name
            if stated and stated != cause and not is_title:
                raise FormatError(
                    f"line {number}: {stated[:60]!r} is none of the causes {', '.join(CAUSES)}; "
                    "put a # before a remark, and quotes around a name with a comma"
                )
            names[name.replace("\\", "/").removeprefix("./").removesuffix("/")] = cause
    return KnownFailures(names, {n: c for n, c in names.items() if re.search(r"[*?\[]", n)})


def _cells(line: str) -> list[str]:
    """The comma of a pattern such as `[1,2]` splits nothing."""
    entry = _without_comment(line)
    if re.search(r'[\t;,"]', re.sub(r"\[[^]]*\]", "", entry)):
        rows, delimiter = parse_table(line)
        if delimiter != " " or entry.startswith('"'):
            return list(map(_without_comment, rows[0])) if rows else []
    with_cause = re.fullmatch(rf"(.*\S)\s+({'|'.join(CAUSES)})", entry, re.I)
    return list(with_cause.groups()) if with_cause else entry.splitlines()


def _without_comment(text: str) -> str:
    return re.split(r"(?:^|\s)#", text)[0].strip()
