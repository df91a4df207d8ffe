"""One test's line in a report, and failures grouped by what went wrong."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ..verdicts import FAILED, OUTPUT_FOLLOWS, TIMEOUT, VERDICTS, WRONG, Tool

Key = TypeVar("Key")

FORMAT_VERSION = 1  # a field that a reader may ignore does not change it


@dataclass(frozen=True)
class Record:
    """One test of a batch. `name` is its path within the suite.

    A failed test has a `cause`, and a `command` that runs it again. `known` says that the known
    failures list it. The `digest` of a generated test tells it from others of its name, and its
    `finding` is the folder of the smallest test that fails in the same way.
    """

    name: str
    verdict: str
    reason: str = ""
    seconds: float = 0.0
    operator: str = "unknown"
    type: str = "unknown"
    cause: str | None = None
    command: str | None = None
    known: bool = False
    digest: str | None = None
    finding: str | None = None

    @property
    def kinds(self) -> list[tuple[str, str]]:
        """Each operator with its type. A generated test lists several, joined by `+`."""
        operators, types = self.operator.split("+"), self.type.split("+")
        return list(dict.fromkeys(zip(operators, itertools.cycle(types), strict=False)))

    @property
    def is_new_failure(self) -> bool:
        return self.verdict == FAILED and not self.known


@dataclass(frozen=True)
class Run:
    """How a report came about: the paths, the command, its folder, and tosapy's version.

    `implementation` names what was judged, and is empty if the report does not say. `tools` are
    its programs, and `flags` the other choices on which the verdicts depend.
    """

    suite: Sequence[str] = ()
    command: str = ""
    folder: str = ""
    version: str = ""
    implementation: str = ""
    tools: Sequence[Tool] = ()
    flags: str | None = None

    def differs_from(self, other: Run) -> str:
        """How this run judged something else than the `other` does, as far as it records that."""
        if self.implementation and self.implementation != other.implementation:
            return f"{self.implementation}, not on {other.implementation}"
        for before, now in zip(self.tools, other.tools, strict=False):
            if (before.version, before.sha256) != (now.version, now.sha256):
                return f"another build of {now.path}"
        if None not in (self.flags, other.flags) and self.flags != other.flags:
            flags = f"{self.flags or 'no flags'}, not with {other.flags or 'none'}"
            return f"{self.implementation} with {flags}"
        return ""


def implementations(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(run.implementation for run in runs if run.implementation))


def summarise(records: Iterable[Record]) -> dict[str, int]:
    counts = Counter(record.verdict for record in records)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def tally(records: Iterable[Record], key: Callable[[str, str], Key]) -> dict[Key, Counter[str]]:
    """The verdicts under the `key` of each operator and type that a test has."""
    counts: dict[Any, Counter[str]] = defaultdict(Counter)
    for record in records:
        for place in {key(*kind) for kind in record.kinds}:
            counts[place][record.verdict] += 1
    return dict(sorted(counts.items()))


_LONGEST = 160
_COMPLAINT = re.compile(r"error|assert|abort|fatal|fail|unsupported|not supported|cannot", re.I)
_NUMBER = r"(?:0x[\da-f]+|-?\d+(?:[x,]\d+)*(?:\.\d+)?(?:e[-+]?\d+)?)"
_OPERATOR_OR_TYPE = r"(?:[A-Z][A-Z\d_]+|[a-z]+\.(?!npy|bin|json)\w+|u?(?:i|int|b?f|fp)\d\w*)"
_PATH = r"(?<![\w.<])(?:[A-Za-z]:|\.{0,2})[/\\][^\s'\":]+(?::\d+)*"
_PLACE = re.compile(
    rf"(?:{_PATH}|\S*\.mlir(?::\d+)+|<stdin>(?::\d+)+|\bline \d+(?:, column \d+)?): "
)
# What differs between tests that fail in one way, and what stands for it.
_PARTICULARS = [
    (re.compile(_PATH), "..."),
    (re.compile(rf"(?<!\w)'(?!{_OPERATOR_OR_TYPE}')[^' ]+'"), "'...'"),
    (re.compile(r"(?<=<)(?:[\d?]+x)+"), ""),  # the shape in tensor<2x3xi8>
    (re.compile(r"\[[-\d, ]*\]"), "[...]"),
    (re.compile(rf"(?<!\w)(?<!status )(?<!, but ){_NUMBER}\b"), "..."),  # but not an exit status
]


class FailureGroup(NamedTuple):
    """Failures with one gist. Where their reasons differ, the group's has `...`."""

    cause: str | None
    reason: str
    tests: Sequence[Record]

    @property
    def is_known(self) -> bool:
        return all(record.known for record in self.tests)


def gist(record: Record) -> str:
    """A failure's reason in one line, without the names, paths and numbers of its test."""
    line = _headline(record)
    if record.cause == TIMEOUT or line == _wrong_results(record):
        return line
    if len(name := record.name.rpartition("/")[2]) > 3:  # a shorter one may be a word
        line = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", "...", line)
    for pattern, replacement in _PARTICULARS:
        line = pattern.sub(replacement, line)
    return _shortened(line)


def _headline(record: Record) -> str:
    """The line of a reason that says what went wrong, without the place in a file."""
    account, _, output = record.reason.partition(OUTPUT_FOLLOWS)
    line = account.partition("\n")[0]
    if record.cause == WRONG and not line.startswith(("the implementation ", "expected ")):
        return _wrong_results(record)
    line = line.removeprefix("the implementation ")
    if output and ": " not in line and record.cause not in (WRONG, TIMEOUT):
        line += f": {_telling_line(output)}"
    return _PLACE.sub("", line.removeprefix("refused the test: ")[: 4 * _LONGEST]).strip()


def _wrong_results(record: Record) -> str:
    return f"wrong results of {record.operator}"


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3]}..."


def _telling_line(output: str) -> str:
    """The line of a program's output that most likely says why it stopped."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or [""]
    if "Traceback (most recent call last)" in output:
        return lines[-1]
    return next(filter(_COMPLAINT.search, lines), lines[-1])


def group_failures(records: Iterable[Record]) -> list[FailureGroup]:
    """News first, then wrong results, which matter most, and then the largest groups."""
    found = defaultdict(list)
    for record in records:
        if record.verdict == FAILED:
            found[record.cause, gist(record)].append(record)
    groups = []
    for (cause, shared), tests in found.items():
        first, *others = set(map(_headline, tests))
        groups.append(FailureGroup(cause, shared if others else _shortened(first), tests))
    return sorted(groups, key=lambda g: (g.is_known, g.cause != WRONG, -len(g.tests), g.reason))
