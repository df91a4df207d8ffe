"""One test's line in a report."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..verdicts import FAILED, VERDICTS

Key = TypeVar("Key")

FORMAT_VERSION = 1  # a field that a reader may ignore does not change it


@dataclass(frozen=True)
class Record:
    """One test of a batch. `name` is its path within the suite.

    A failed test has a `cause`, and a `command` that runs it again. `known` says that the known
    failures list it.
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

    @property
    def is_new_failure(self) -> bool:
        return self.verdict == FAILED and not self.known


@dataclass(frozen=True)
class Run:
    """How a report came about: the paths, the command, its folder, and tosapy's version.

    `implementation` names what was judged, and is empty if the report does not say.
    """

    suite: Sequence[str] = ()
    command: str = ""
    folder: str = ""
    version: str = ""
    implementation: str = ""


def implementations(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(run.implementation for run in runs if run.implementation))


def summarise(records: Iterable[Record]) -> dict[str, int]:
    counts = Counter(record.verdict for record in records)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def tally(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, Counter[str]]:
    counts: dict[Any, Counter[str]] = defaultdict(Counter)
    for record in records:
        counts[key(record)][record.verdict] += 1
    return dict(sorted(counts.items()))


def printable(text: str) -> str:
    """Show control characters and stray bytes as escapes, which XML and terminals need."""
    unsafe = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """`printable`, for a name, which must not be able to start a line of its own."""
    return printable(name).replace("\n", "\\n")
