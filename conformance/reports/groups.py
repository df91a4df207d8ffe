"""Failures, grouped by what went wrong."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..verdicts import FAILED, OUTPUT_FOLLOWS, TIMEOUT, WRONG
from .records import Record

_LONGEST = 160
_COMPLAINT = re.compile(r"error|assert|abort|fatal|fail|unsupported|not supported|cannot", re.I)
_NUMBER = r"(?:0x[\da-f]+|-?\d+(?:[x,]\d+)*(?:\.\d+)?(?:e[-+]?\d+)?)"
_OPERATOR_OR_TYPE = r"(?:[A-Z][A-Z\d_]+|[a-z]+\.(?!npy|bin|json)\w+|u?(?:i|int|b?f|fp)\d\w*)"
# What differs between tests that fail in one way, and what stands for it.
_PARTICULARS = [
    (re.compile(r"(?<![\w.<])(?:[A-Za-z]:|\.{0,2})[/\\][^\s'\":]+(?::\d+)*"), "PATH"),
    (re.compile(rf"(?<!\w)'(?!{_OPERATOR_OR_TYPE}')[^' ]+'"), "'...'"),
    (re.compile(r"(?<=<)(?:[\d?]+x)+"), ""),  # the shape in tensor<2x3xi8>
    (re.compile(r"\[[-\d, ]*\]"), "[...]"),
    (re.compile(rf"(?<!\w)(?<!status )(?<!, but ){_NUMBER}\b"), "N"),  # but not an exit status
]


class Group(NamedTuple):
    cause: str | None
    reason: str
    tests: Sequence[Record]

    @property
    def is_known(self) -> bool:
        return all(record.known for record in self.tests)


def gist(record: Record) -> str:
    """A failure's reason in one line, without the names, paths and numbers of its test."""
    account, _, output = record.reason.partition(OUTPUT_FOLLOWS)
    line = account.partition("\n")[0]
    if record.cause == WRONG and not line.startswith(("the implementation ", "expected ")):
        return f"wrong results of {record.operator}"
    line = line.removeprefix("the implementation ")
    if record.cause == TIMEOUT:
        return line
    if output and ": " not in line and record.cause != WRONG:
        line += f": {_telling_line(output)}"
    line = line.removeprefix("refused the test: ")[: 4 * _LONGEST].strip()
    if len(name := record.name.rpartition("/")[2]) > 3:  # a shorter one may be a word
        line = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", "TEST", line)
    for pattern, replacement in _PARTICULARS:
        line = pattern.sub(replacement, line)
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3]}..."


def _telling_line(output: str) -> str:
    """The line of a program's output that most likely says why it stopped."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or [""]
    if "Traceback (most recent call last)" in output:
        return lines[-1]
    return next(filter(_COMPLAINT.search, lines), lines[-1])


def group_failures(records: Iterable[Record]) -> list[Group]:
    """News first, then wrong results, which matter most, and then the largest groups."""
    found = defaultdict(list)
    for record in records:
        if record.verdict == FAILED:
            found[record.cause, gist(record)].append(record)
    groups = [Group(cause, reason, tests) for (cause, reason), tests in found.items()]
    return sorted(groups, key=lambda g: (g.is_known, g.cause != WRONG, -len(g.tests), g.reason))
