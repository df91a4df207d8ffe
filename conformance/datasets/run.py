"""Running a test's graph on each sample of a data set."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike, check_writable, write_file
from ...schema.errors import InputError, TosaError, UnpredictableError, plural
from ...schema.numerics.dtypes import Array
from ..backends.pool import cores
from ..cases.loaded import LoadedCase
from ..cases.vectors import Encoding
from ..verdicts import FAILED, UNCHECKED
from . import statistics
from .accuracy import Scorer
from .model import Model, model_of
from .outputs import Stacker, output_files
from .result import DataSetResult, FailedSample, Failure
from .samples import DataSet, Each, open_data_set
from .spread import in_order

Progress = Callable[[int, "int | None"], None]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to do with the samples. `pattern` chooses the tensors of the statistics."""

    labels: PathLike | Iterable[int] | None = None
    stats: PathLike | None = None
    pattern: str | None = None
    output_dir: PathLike | None = None
    encoding: Encoding = field(default_factory=Encoding)
    keep_outputs: bool = False
    jobs: int | None = None
    progress: Progress | None = None


@dataclass(frozen=True)
class _Outcome:
    """A run that keeps going has both outputs and a failure."""

    outputs: Mapping[str, Array] | None = None
    lacked_batch: bool = False
    tallies: Mapping[str, statistics.Tally] = field(default_factory=dict)
    failure: Failure | None = None


def _run_sample(model: Model, counted: Collection[str] | None, sample: Any) -> _Outcome:
    counter = statistics.Counter(counted, model.engine.unsigned) if counted else None
    try:
        inputs = model.inputs_of(sample)
        ran = model.run(inputs, counter, counted)
    except TosaError as error:
        return _Outcome(failure=Failure.of(error))
    failure = Failure.of(UnpredictableError(ran.violations)) if ran.violations else None
    return _Outcome(ran.outputs, inputs.lacked_batch, counter.tallies if counter else {}, failure)


def job_count(jobs: int | None, *models: Model) -> int:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs should be 1 or more, not {jobs}")
    return (jobs or cores()) if all(model.runs_anywhere for model in models) else 1


@dataclass
class _Totals:
    data: DataSet
    stacker: Stacker
    scorer: Scorer | None
    samples: int = 0
    failures: list[FailedSample] = field(default_factory=list)
    tallies: dict[str, statistics.Tally] = field(default_factory=dict)

    def add(self, outcome: _Outcome) -> None:
        outputs, failure = outcome.outputs, outcome.failure
        try:
            if outputs is not None:
                self.stacker.check(outputs)
                if self.scorer and not failure:
                    self.scorer.add(self.samples, outputs)
        except InputError as error:
            outputs, failure = None, failure or Failure.of(error)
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


def run_data_set(loaded: LoadedCase, each: Each, request: Request) -> DataSetResult:
    """Whatever can be refused is refused before the first sample runs."""
    label_files = [Path(request.labels)] if isinstance(request.labels, (str, os.PathLike)) else []
    data = open_data_set(each, loaded, besides=label_files)
    model = model_of(loaded, data.names)
    scorer = None if request.labels is None else Scorer(loaded, request.labels, data)

    def check(path: Path) -> None:
        check_writable(path)
        loaded.refuse_overwriting(path)
        data.refuse_overwriting(path)
        if any(path.resolve() == file.resolve() for file in label_files):
            raise InputError(f"refusing to overwrite {path}, which holds the labels")

    files, counted = {}, None
    if request.output_dir is not None:
        files = output_files(loaded, Path(request.output_dir), request.encoding, check)
    if request.stats is not None:
        statistics.check_suffix(Path(request.stats))
        check(Path(request.stats))
        counted = statistics.tensors_to_count(model.engine.validation, request.pattern)

    run_sample, jobs = partial(_run_sample, model, counted), job_count(request.jobs, model)
    with (
        Stacker(files, request.encoding, in_memory=request.keep_outputs) as stacker,
        contextlib.closing(in_order(run_sample, data.samples, data.count, jobs)) as outcomes,
    ):
        totals = _Totals(data, stacker, scorer)
        for outcome in outcomes:
            totals.add(outcome)
            if request.progress:
                request.progress(totals.samples, data.count)
    if not totals.samples:
        raise InputError("the data set has no samples")
    result = totals.result()
    if request.stats is not None:
        path, ran = Path(request.stats), result.samples - len(result.failures)
        write_file(path, statistics.statistics_text(path, result.statistics, ran).encode())
    if scorer:
        scorer.check_count(totals.samples)  # the length of a stream shows only at its end
    return result
