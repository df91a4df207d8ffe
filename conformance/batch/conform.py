"""`conform`: a batch of the tests that are stored under some paths."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike, path_inside
from ...schema.disk.guard import Guard, check_folder
from ...schema.errors import FormatError, InputError, TosaError
from ..backends.target import Target
from ..backends.termination import Implementation
from ..cases.descriptor import Case, open_case
from ..options import BatchOptions, RunOptions, as_flags, join_command, take
from ..reports.records import Record, implementations
from ..reports.report import Report, read_report
from ..tensors.names import DESCRIPTOR, matches
from ..verdicts import FAILED, SKIPPED
from .jobs import Filters, Job, Task, find_jobs, in_shard
from .runner import Batch
from .work import Work


def conform(
    paths: PathLike | Sequence[PathLike],
    *,
    rerun: PathLike | None = None,
    output_dir: PathLike | None = None,
    **options: Any,
) -> Report:
    """Run every test under `paths`, on tosapy, `sut` or `backend`, as `tosapy conform` does.

    `options` are those of `Filters`, `Target`, `BatchOptions` and `RunOptions`. `sut` is a command
    with `{desc}` and `{out}`, or a function of those two paths, which runs in this process.
    """
    filters, target = take(Filters, options).spelled(), take(Target, options)
    batch_options, run = take(BatchOptions, options), RunOptions(**options)
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    found = find_jobs(paths, run)
    cases = _cases(found)
    guard = Guard(file for case in cases.values() for file in case.files())
    guard.protect(*(job.path for job in found if job not in cases))
    again = None if rerun is None else _Rerun(rerun, found, target)
    if again:  # its report may be replaced only by one that has all of its failures
        keeps_all = again.is_alike or not filters.flags()
        keeps_all &= batch_options.shard in (None, again.shard)
        guard.protect(rerun, updated_by="--json" if keeps_all else None)

    words = ["conform", *map(str, paths), *run.flags(), *filters.flags()]
    words += as_flags({"--rerun": rerun})
    batch = Batch(batch_options, target, guard, words, run.verdict_flags(), paths)
    batch.start = replace(batch.start, tests=_named(batch.start.tests, found, batch_options.resume))
    task = Task(run, filters)
    if output_dir is not None:
        folder = Path(output_dir).absolute()
        _claim_outputs(cases, folder, guard)
        task = replace(task, output_dir=folder, guard=guard.within(folder))

    finished = {record.name for record in batch.start.tests}
    jobs = {job.name: job for job in in_shard(found, batch.start.shard) if job.name not in finished}
    for name in jobs:
        skip = again.why_skipped(name) if again else ""
        if filters.pattern is not None and not matches(name, filters.pattern):
            skip = "its name does not match"
        jobs[name] = replace(jobs[name], skip=skip)

    def amend(record: Record) -> Record | None:
        if record.verdict == FAILED and not callable(target.sut):
            return replace(record, command=_command(jobs[record.name], target, run))
        return again.carried(record) if again and record.verdict == SKIPPED else record

    def check(report: Report) -> None:
        is_whole = report.complete and not (rerun or report.shard)
        if is_whole and report.summary[SKIPPED] == len(report.tests):
            raise InputError(f"the filters leave none of the {len(report.tests):,} tests")

    work = Work(partial(_run_job, task), target, [f"{__package__}.worker"], _skipping)
    return batch.finish(work, list(jobs.values()), amend=amend, check=check)


def _run_job(task: Task, job: Job, implementation: Implementation | None) -> Record:
    from .worker import run_job  # the parent process does without NumPy

    return run_job(task, job, implementation)


def _skipping(job: Job) -> Job:
    return replace(job, skip="it is only described")


def _command(job: Job, target: Target, options: RunOptions) -> str:
    """The command that runs one test alone, as the batch ran it."""
    path = Path(job.path)
    test = str(path.parent if path.name == DESCRIPTOR else path)
    subcommand = "conform" if target.flags() else "run"
    flags = target.flags() or as_flags({"--random": job.seed})
    return join_command(["tosapy", subcommand, test, *flags, *job.reading(options).flags()])


def _cases(jobs: Iterable[Job]) -> dict[Job, Case]:
    """The tests whose descriptors can be read. The others will fail in their turn."""
    cases = {}
    for job in jobs:
        with contextlib.suppress(TosaError):
            cases[job] = open_case(job.path)
    return cases


def _claim_outputs(cases: dict[Job, Case], folder: Path, guard: Guard) -> None:
    check_folder(folder)
    for job, case in cases.items():
        for file in case.outputs.values():
            with contextlib.suppress(FormatError):  # a bad name fails its own test
                guard.claim(path_inside(folder / job.place, file), "-o")


def _named(records: Iterable[Record], found: Sequence[Job], source: object) -> list[Record]:
    """An earlier report's records, whose tests must all be there. A lone one was once "."."""
    top = next((job.name for job in found if job.place == "."), ".")
    records = [replace(record, name=top) if record.name == "." else record for record in records]
    if lost := {record.name for record in records} - {job.name for job in found}:
        raise InputError(f"{source} lists the test {min(lost)!r}, which is not under the paths")
    return records


class _Rerun:
    """What an earlier report leaves to do: its failures, and the tests that it never reached."""

    def __init__(self, path: PathLike, found: Sequence[Job], target: Target) -> None:
        earlier = read_report(path)
        failures = _named((r for r in earlier.tests if r.verdict == FAILED), found, path)
        self.failed = {record.name: record for record in failures}
        self.listed = {record.name for record in earlier.tests} | self.failed.keys()
        due = [] if earlier.complete else in_shard(found, earlier.shard)
        self.unreached = {job.name for job in due} - self.listed
        self.is_alike = implementations(earlier.runs) in ([], [target.name])
        self.shard = earlier.shard

    def why_skipped(self, name: str) -> str:
        if name in self.failed or name in self.unreached:
            return ""
        return "it did not fail before" if name in self.listed else "it was not in the earlier run"

    def carried(self, skipped: Record) -> Record | None:
        """A failure that a filter leaves out stays one, and an unreached test stays unlisted."""
        if not self.is_alike:
            return skipped
        return None if skipped.name in self.unreached else self.failed.get(skipped.name, skipped)
