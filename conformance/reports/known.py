"""Failures that are no news."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..verdicts import CAUSES, FAILED, PASSED
from .records import Record


@dataclass(frozen=True)
class KnownFailures:
    """Each name or pattern has the cause that is known, or None for any."""

    names: Mapping[str, str | None]
    patterns: Mapping[str, str | None] = field(default_factory=dict)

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
    """On each line a name or a pattern, then maybe a cause, then maybe a `#` comment."""
    names: dict[str, str | None] = {}
    for line in lines:
        entry = re.split(r"(?:^|\s)#", line)[0].strip()
        with_cause = re.fullmatch(rf"(.*\S)\s+({'|'.join(CAUSES)})", entry)
        name, cause = with_cause.groups() if with_cause else (entry, None)
        if name:
            names[name.removeprefix("./").removesuffix("/")] = cause
    return KnownFailures(names, {n: c for n, c in names.items() if re.search(r"[*?\[]", n)})
