"""One exception class per outcome. Any other exception is a bug in tosapy."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_LONGEST_WORD, _LONGEST_LINE, _MOST_LINES = 240, 600, 16


@dataclass(frozen=True)
class Violation:
    """One broken rule of the specification, and where."""

    rule: str
    kind: str  # ERROR_IF, REQUIRE, LEVEL_CHECK, TARGET or OUTSIDE
    message: str
    operator: str | None = None
    tensor: str | None = None
    index: tuple[int, ...] | None = None
    value: float | None = None
    count: int = 1

    def __str__(self) -> str:
        return f"{abridged(self.message)} [{self.kind} {self.rule}]"


class TosaError(Exception):
    """Base of every error that tosapy raises on purpose."""

    exit_status = 2
    subject = ""  # which of several graphs it is about

    def __str__(self) -> str:
        return (f"{self.subject}: " if self.subject else "") + self._message()

    def _message(self) -> str:
        return abridged(super().__str__())


class FormatError(TosaError):
    """A graph, descriptor, tensor or report file cannot be read or written."""


class InputError(TosaError):
    """The inputs or options do not suit the graph."""


class LimitError(TosaError):
    """The work is past a `limit`: "memory", "nesting" or "iterations"."""

    limit = ""


class _RuleError(TosaError):
    headline = ""

    def __init__(self, violations: Sequence[Violation]) -> None:
        super().__init__(tuple(violations))
        self.violations = tuple(violations)

    def _message(self) -> str:
        first, *others = self.violations
        more = f" (and {plural(len(others), 'more violation')})" if others else ""
        return f"{self.headline}: {first}{more}"


class IllegalGraphError(_RuleError):
    """The graph breaks an ERROR_IF rule. `violations` lists every one found."""

    exit_status = 3
    headline = "illegal graph"


class UnpredictableError(_RuleError):
    """A REQUIRE or LEVEL_CHECK failed, so the specification defines no result."""

    exit_status = 4
    headline = "unpredictable result"
    outputs: Mapping[str, Any] | None = None  # of a run that kept going


class UnsupportedError(TosaError):
    """The graph may be legal, but tosapy cannot do what it asks."""

    exit_status = 5


def abridged(message: str) -> str:
    """Without the middle of a huge name, list or listing. The cause and the advice stay."""
    message = re.sub(rf"\S{{{_LONGEST_WORD},}}", lambda word: _ends(word[0], 60), message)
    lines = [
        _ends(line, _LONGEST_LINE // 3) if len(line) > _LONGEST_LINE else line
        for line in message.split("\n")
    ]
    if len(lines) > _MOST_LINES:
        left_out = lines[_MOST_LINES // 2 : -2]
        lines[_MOST_LINES // 2 : -2] = [f"  ... and {len(left_out):,} more lines ..."]
    return "\n".join(lines)


def _ends(text: str, length: int) -> str:
    return f"{text[:length]}...{text[-length:]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(repr(name) for name in names)


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A "did you mean" clause to end a message with, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    import difflib

    close = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""


def how_to_install(extra: str) -> str:
    return f'install that with `pip install ".[{extra}]"` in a clone of tosapy'
