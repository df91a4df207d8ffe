"""Running a test's graph on each sample of a data set, and what that found."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError, UnpredictableError, plural, quoted
from ...schema.limits import cores
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..cases.vectors import Encoding, OutputFiles
from ..judging.result import Result
from ..options import Progress
from ..processes.spread import in_order
from ..reports.terminal import printable
from ..verdicts import FAILED, UNCHECKED
from . import statistics
from .accuracy import Scorer, TopAccuracy
from .carry import Carry
from .samples import DataSet, Each, Model, model_of, open_data_set
from .stacks import Stacker
from .statistics import TensorStatistics

_REASONS_SHOWN = 20


@dataclass(frozen=True)
class FailedSample:
    """A sample that gave no result.

    `index` counts from 0. `exit_status` is what a run of this sample alone would give.
    """

    index: int
    name: str
    reason: str
    exit_status: int

    @staticmethod
    def of(error: TosaError) -> FailedSample:
        """An error as plain data, which holds no frames alive and can come from a worker."""
        return FailedSample(0, "", str(error), error.exit_status)

    def at(self, index: int, data: DataSet) -> FailedSample:
        return replace(self, index=index, name=data.name_of(index))


@dataclass(frozen=True)
class DataSetResult(Result):
    """What a run over a data set found.

    It is "failed" if a sample failed, and otherwise "unchecked": no result is stored for it.
    """

    samples: int = 0
    failures: Sequence[FailedSample] = ()
    accuracy: TopAccuracy | None = None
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


@dataclass(frozen=True)
class _Outcome:
    """A run that keeps going has both outputs and a failure."""

    outputs: Mapping[str, Array] | None = None
    lacked_batch: bool = False
    tallies: Mapping[str, statistics.Tally] = field(default_factory=dict)
    failure: FailedSample | None = None


def _run_sample(
    model: Model, counted: Collection[str] | None, carry: Carry | None, sample: Any
) -> _Outcome:
    counter = statistics.Counter(counted, model.engine.unsigned) if counted else None
    try:
        inputs = model.inputs_of(sample)
        if carry:
            inputs = replace(inputs, arrays={**inputs.arrays, **carry.values})
        ran = model.run(inputs, counter, counted)
        if carry and not ran.violations:
            carry.take(ran.outputs)
    except TosaError as error:
        return _Outcome(failure=FailedSample.of(error))
    failure = FailedSample.of(UnpredictableError(ran.violations)) if ran.violations else None
    return _Outcome(ran.outputs, inputs.lacked_batch, counter.tallies if counter else {}, failure)


def job_count(jobs: int | None, *models: Model) -> int:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs should be 1 or more, not {jobs}")
    return (jobs or cores()) if all(model.runs_anywhere for model in models) else 1


@dataclass
class _Totals:
    """Adds up the outcomes of samples, in order."""

    data: DataSet
    stacker: Stacker
    scorer: Scorer | None
    shown: Callable[[Mapping[str, Array]], Mapping[str, Array]]  # what is stacked of the outputs
    samples: int = 0
    failures: list[FailedSample] = field(default_factory=list)
    tallies: dict[str, statistics.Tally] = field(default_factory=dict)

    def add(self, outcome: _Outcome) -> None:
        outputs, failure = None, outcome.failure
        try:
            if outcome.outputs is not None:
                self.stacker.check(outputs := self.shown(outcome.outputs))
                if self.scorer and not failure:
                    self.scorer.add(self.samples, outcome.outputs)
        except InputError as error:
            outputs, failure = None, failure or FailedSample.of(error)
        if outputs is None:
            self.stacker.skip()
        else:
            self.stacker.add(outputs, outcome.lacked_batch)
        if failure:
            self.failures.append(failure.at(self.samples, self.data))
        else:
            statistics.add_tallies(self.tallies, outcome.tallies)
        self.samples += 1

    def result(self) -> DataSetResult:
        reason = f"Ran {plural(self.samples, 'sample')}."
        if self.failures:
            reason = f"{len(self.failures):,} of {plural(self.samples, 'sample')} failed."
        if self.failures and self.stacker.writers:
            reason += " Their rows in the outputs are no valid results."
        return DataSetResult(
            FAILED if self.failures else UNCHECKED,
            reason,
            outputs=self.stacker.stacked(),
            samples=self.samples,
            failures=self.failures,
            accuracy=self.scorer.accuracy() if self.scorer else None,
            statistics=[statistics.summary_of(*item) for item in self.tallies.items()],
            ignored=self.data.ignored,
        )


class DataSetRun:
    """A graph, its samples, and what to learn from them. `pattern` chooses tensors for `stats`.

    Whatever can be refused is refused before the first sample runs.
    """

    def __init__(
        self,
        loaded: LoadedCase,
        each: Each,
        guard: Guard,
        labels: PathLike | Iterable[int] | None = None,
        stats: PathLike | None = None,
        pattern: str | None = None,
        carry: Mapping[str, str] | Sequence[str] = (),
    ) -> None:
        self.loaded, self.guard, self.carry = loaded, guard, Carry(loaded, carry)
        label_files = [Path(labels)] if isinstance(labels, (str, os.PathLike)) else []
        self.data = open_data_set(each, loaded, label_files, self.carry.names)
        self.data.protect(guard)
        guard.protect(labels)
        self.model = model_of(self.carry.started(self.data.sources), self.data.names)
        self.scorer = None if labels is None else Scorer(loaded, labels, self.data)
        self.stats = self.counted = None
        if stats is not None:
            self.stats = guard.claim(stats, "--stats")
            statistics.check_suffix(self.stats)
            self.counted = statistics.tensors_to_count(self.model.engine.validation, pattern)

    def run(
        self,
        output_dir: PathLike | None = None,
        encoding: Encoding | None = None,
        keep_outputs: bool = False,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> DataSetResult:
        data, model, encoding, files = self.data, self.model, encoding or Encoding(), {}
        growing = self.carry.growing
        if output_dir is not None:
            if encoding.format == "c":
                raise InputError(
                    "a data set's outputs cannot be a C header; choose npy, bin or hex"
                )
            claimed = OutputFiles(self.loaded, Path(output_dir), encoding, self.guard).files
            files = {
                Path(output_dir, file): tensor
                for (file, name), tensor in claimed.items()
                if name not in growing
            }
        carry, jobs = self.carry if self.carry.names else None, job_count(jobs, model)
        run_sample, jobs = partial(_run_sample, model, self.counted, carry), 1 if carry else jobs

        def shown(outputs: Mapping[str, Array]) -> Mapping[str, Array]:
            return model.ports.real({n: x for n, x in outputs.items() if n not in growing})

        in_memory = keep_outputs and output_dir is None
        with (
            Stacker(files, encoding, model.engine.limits, in_memory) as stacker,
            contextlib.closing(in_order(run_sample, data.samples, data.count, jobs)) as outcomes,
        ):
            totals = _Totals(data, stacker, self.scorer, shown)
            for outcome in outcomes:
                totals.add(outcome)
                if progress:
                    progress(totals.samples, data.count)
        if not totals.samples:
            raise InputError("the data set has no samples")
        result = totals.result()
        if self.stats:
            ran = result.samples - len(result.failures)
            text = statistics.statistics_text(self.stats, result.statistics, ran)
            write_file(self.stats, text.encode())
        if self.scorer:
            self.scorer.check_count(totals.samples)  # a stream's length shows only at its end
        return result
