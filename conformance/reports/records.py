"""One test's line in a report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..verdicts import FAILED, VERDICTS, Tool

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


def tally(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, Counter[str]]:
    counts: dict[Any, Counter[str]] = defaultdict(Counter)
    for record in records:
        counts[key(record)][record.verdict] += 1
    return dict(sorted(counts.items()))
