"""One test's line in a report."""

from __future__ import annotations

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
