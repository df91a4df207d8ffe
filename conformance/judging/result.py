"""The verdict on one test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...interpreter.rules import MAX_RANK
from ...schema.errors import Violation
from ...schema.numerics.dtypes import Array
from ..verdicts import PASSED
from .mismatch import Margin, Mismatch


@dataclass(frozen=True)
class Timing:
    """One step of a run: a node, or several that were fused."""

    operators: str
    label: str
    seconds: float


@dataclass(frozen=True)
class Result:
    """`verdict` is "passed", "failed" or "unchecked". A result is true only if it passed."""

    verdict: str
    reason: str = ""
    outputs: Mapping[str, Array] = field(default_factory=dict, repr=False)
    mismatches: Sequence[Mismatch] = ()
    timings: Sequence[Timing] = field(default=(), repr=False)
    cause: str | None = None
    inputs: Mapping[str, Array] = field(default_factory=dict, repr=False)  # as they were used
    margins: Sequence[Margin] = field(default=(), repr=False)

    @property
    def passed(self) -> bool:
        return self.verdict == PASSED

    def __bool__(self) -> bool:
        return self.passed


def rank_errors(past_level: Sequence[Violation]) -> list[Violation]:
    """Arm's suites and model count a rank past the level as an error, not as unpredictable."""
    return [violation for violation in past_level if violation.rule == MAX_RANK.name]
