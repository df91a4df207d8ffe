"""The batch runner."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike
from ...schema.errors import InputError, suggestion
from ...schema.limits import Limits
from ...schema.spec.versions import parse_version
from ..cases.file_names import matches
from ..reports.records import Record
from ..reports.report import Report, parse_shard, read_report
from ..verdicts import FAILED, SKIPPED
from .jobs import Job, Options, find_jobs
from .pool import ClosedError, Pool


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a batch. `report` holds the tests that had finished."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def conform(
    paths: PathLike | Sequence[PathLike],
    *,
    sut: str | Sequence[str] | Callable[[Path, Path], Any] | None = None,
    jobs: int | None = None,
    pattern: str | None = None,
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    operators: Sequence[str] = (),
    tags: Sequence[str] = (),
    kind: str | None = None,
    rerun: PathLike | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    output_dir: PathLike | None = None,
    level: str = "none",
    fast: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    version: str | None = None,
    limits: Limits | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Run every test under `paths`, on tosapy or on `sut`, as `tosapy conform` does.

    `sut` is a command with `{desc}` and `{out}`, or a function of those two paths. A function runs
    in this process, one test after another. `progress(done, total)` is called after each test.
    """
    if kind not in (None, "positive", "negative"):
        raise InputError(f"kind is 'positive' or 'negative', not {kind!r}")
    if callable(sut) and (scheduler or timeout):
        raise InputError("a function runs in this process, so it takes no scheduler or timeout")
    options = Options(
        level=level,
        fast=fast,
        rtol=rtol,
        atol=atol,
        version=version and parse_version(version).label,
        limits=asdict(limits or Limits()),
        output_dir=None if output_dir is None else str(Path(output_dir).absolute()),
        command=() if sut is None or callable(sut) else _split_command(sut, is_local=not scheduler),
        timeout=timeout,
        tags=_listed(tags),
        kind=kind,
    )
    options = _with_filters(options, profiles, extensions, operators)
    found = find_jobs([paths] if isinstance(paths, (str, os.PathLike)) else paths)
    chosen = _choose(found, pattern, rerun, shard)
    records: list[Record] = []

    def finished(record: Record) -> None:
        records.append(record)
        if progress:
            progress(len(records), len(chosen))

    def report() -> Report:
        return Report(sorted(records, key=lambda r: r.name), len(records) == len(chosen), shard)

    try:
        if callable(sut):
            _run_here(sut, chosen, options, finished)
        elif scheduler:
            from .cluster import run_on_cluster

            run_on_cluster(scheduler, chosen, options, finished)
        else:
            _run_in_pool(chosen, options, jobs, finished)
    except KeyboardInterrupt:
        raise Interrupted(report()) from None
    if not (rerun or shard) and all(record.verdict == SKIPPED for record in records):
        raise InputError(f"the filters leave none of the {len(records):,} tests")
    return report()


def _listed(names: Sequence[str]) -> list[str]:
    return [
        name for name in ",".join([names] if isinstance(names, str) else names).split(",") if name
    ]


def _with_filters(
    options: Options,
    profiles: Sequence[str],
    extensions: Sequence[str] | None,
    operators: Sequence[str],
) -> Options:
    if not (profiles or operators) and extensions is None:
        return options  # and the parent process does without NumPy
    from ...interpreter.validation.targets import parse_names
    from ...schema.spec.signatures import SIGNATURES

    names = [name.upper() for name in _listed(operators)]
    for name in set(names) - {*SIGNATURES, "NETWORK"}:
        raise InputError(f"unknown operator {name!r}{suggestion(name, SIGNATURES)}")
    return replace(
        options,
        profiles=parse_names(profiles, "profile"),
        extensions=None if extensions is None else parse_names(extensions, "extension"),
        operators=names,
    )


def _split_command(command: str | Sequence[str], is_local: bool) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise InputError(f"cannot split the command {command!r}: {error}") from None
    if not words or (is_local and not shutil.which(words[0])):
        raise InputError(f"cannot find a program to run in the command {command!r}")
    return words


def _choose(
    found: list[Job], pattern: str | None, rerun: PathLike | None, shard: str | None
) -> list[Job]:
    failed = None
    if rerun is not None:
        failed = {record.name for record in read_report(rerun).tests if record.verdict == FAILED}
        if lost := sorted(failed - {job.name for job in found}):
            raise InputError(
                f"{rerun} lists the failed test {lost[0]!r}, which is not under the paths"
            )

    def filtered(job: Job) -> Job:
        name = Path(job.path).parent.name if job.name == "." else job.name
        if pattern is not None and not matches(name, pattern):
            return replace(job, skip="its name does not match")
        if failed is not None and job.name not in failed:
            return replace(job, skip="it did not fail before")
        return job

    index, count = parse_shard(shard) if shard else (1, 1)
    return [filtered(job) for job in found[index - 1 :: count]]


def _run_here(
    function: Callable[[Path, Path], Any],
    jobs: Sequence[Job],
    options: Options,
    finished: Callable[[Record], None],
) -> None:
    from ..backends.command import from_callable
    from .worker import run_job

    for job in jobs:
        finished(run_job(job, options, from_callable(function)))


def _run_in_pool(
    jobs: Sequence[Job], options: Options, workers: int | None, finished: Callable[[Record], None]
) -> None:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = max(1, min(workers or cores, len(jobs)))
    pool, pending = Pool(options, max(1, cores // workers)), iter(jobs)

    def feed() -> None:
        with contextlib.suppress(ClosedError):
            for job in pending:
                finished(pool.run(job))

    with ThreadPoolExecutor(workers) as threads, contextlib.closing(pool):
        for future in [threads.submit(feed) for _ in range(workers)]:
            future.result()
