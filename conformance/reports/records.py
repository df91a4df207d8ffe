"""One test's line in a report."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..verdicts import VERDICTS

Key = TypeVar("Key")


@dataclass(frozen=True)
class Record:
    """One test of a batch. `name` is its path within the suite."""

    name: str
    verdict: str
    reason: str = ""
    seconds: float = 0.0
    operator: str = "unknown"
    type: str = "unknown"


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
    unsafe = "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text)
