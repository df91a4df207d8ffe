"""What a run over a data set found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...schema.errors import TosaError, plural, quoted
from ..judging.result import Result
from ..reports.terminal import printable
from .accuracy import Accuracy
from .samples import DataSet
from .statistics import TensorStatistics

_REASONS_SHOWN = 20


@dataclass(frozen=True)
class FailedSample:
    """`index` counts from 0. `exit_status` is what a run of this sample alone would give."""

    index: int
    name: str
    reason: str
    exit_status: int


@dataclass(frozen=True)
class Failure:
    """An error as plain data, which holds no frames alive and can come from a worker."""

    reason: str
    exit_status: int

    @staticmethod
    def of(error: TosaError) -> Failure:
        return Failure(str(error), error.exit_status)

    def at(self, index: int, data: DataSet) -> FailedSample:
        return FailedSample(index, data.name_of(index), self.reason, self.exit_status)


@dataclass(frozen=True)
class DataSetResult(Result):
    """It is "failed" if a sample failed, and otherwise "unchecked": no result is stored for it."""

    samples: int = 0
    failures: Sequence[FailedSample] = ()
    accuracy: Accuracy | None = None
    statistics: Sequence[TensorStatistics] = field(default=(), repr=False)
    ignored: Sequence[str] = field(default=(), repr=False)  # in the samples' folder

    def __str__(self) -> str:
        lines = [*failure_lines(self.failures), *ignored_lines(self.ignored), self.reason]
        return printable("\n".join([*lines, str(self.accuracy)] if self.accuracy else lines))


def failure_lines(failures: Sequence[FailedSample]) -> list[str]:
    lines = [f"FAILED {item.name}: {item.reason}" for item in failures[:_REASONS_SHOWN]]
    if others := failures[_REASONS_SHOWN:]:
        lines.append("FAILED also: " + ", ".join(item.name for item in others))
    return lines


def ignored_lines(ignored: Sequence[str]) -> list[str]:
    if not ignored:
        return []
    names = quoted(ignored[:3]) + (", ..." if len(ignored) > 3 else "")
    return [f"Left out {plural(len(ignored), 'item')} of the folder, as no tensor file: {names}"]
