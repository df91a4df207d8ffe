"""`conform`: a batch of the tests that are stored under some paths."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ...schema.disk.files import PathLike, check_writable
from ...schema.errors import InputError, suggestion
from ...schema.limits import Limits
from ...schema.spec.versions import parse_version
from ..backends.target import BackendName, Sut, Target, choose_target, time_limit
from ..backends.termination import Implementation
from ..cases.file_names import matches
from ..reports.records import Record
from ..reports.report import Report, read_known
from ..verdicts import SKIPPED
from .earlier import to_rerun, to_resume
from .invocation import as_flags, describe_run
from .jobs import Job, Options, find_jobs, in_shard
from .runner import run_batch
from .work import Work


def conform(
    paths: PathLike | Sequence[PathLike],
    *,
    sut: Sut | None = None,
    backend: BackendName | None = None,
    sut_format: str | None = None,
    jobs: int | None = None,
    pattern: str | None = None,
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    operators: Sequence[str] = (),
    tags: Sequence[str] = (),
    kind: str | None = None,
    rerun: PathLike | None = None,
    resume: PathLike | None = None,
    known_failures: PathLike | None = None,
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
    checkpoint: Callable[[Report], None] | None = None,
) -> Report:
    """Run every test under `paths`, on tosapy, `sut` or `backend`, as `tosapy conform` does.

    `sut` is a command with `{desc}` and `{out}`, or a function of those two paths. A function runs
    in this process, one test after another. `progress(done, total)` is called after each test, and
    `checkpoint(report)` every half second or so.
    """
    if kind not in (None, "positive", "negative"):
        raise InputError(f"kind is 'positive' or 'negative', not {kind!r}")
    if rtol is not None or atol is not None:
        from ..judging.mismatch import Tolerance

        Tolerance(rtol, atol)  # refuses a bad one once, and not for each test
    if output_dir is not None and not scheduler:
        check_writable(Path(output_dir), is_folder=True)
    own_timeout = time_limit(timeout)
    target = choose_target(
        sut=sut, backend=backend, sut_format=sut_format, timeout=timeout, is_local=not scheduler
    )
    options = Options(
        level=level,
        fast=fast,
        rtol=rtol,
        atol=atol,
        version=version and parse_version(version).label,
        limits=limits or Limits(),
        output_dir=None if output_dir is None else str(Path(output_dir).absolute()),
        tags=_listed(tags),
        kind=kind,
    )
    options = _with_filters(options, profiles, extensions, operators)
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    known = None if known_failures is None else read_known(known_failures)
    found = find_jobs(paths)
    start = Report([], shard=shard) if resume is None else to_resume(resume, found, shard)
    chosen = _choose(found if rerun is None else to_rerun(rerun, found), pattern, start)

    each_test = _flags_for_each_test(options, target, own_timeout)
    if not callable(sut):
        subcommand = "conform" if target or own_timeout else "run"
        options = replace(options, again=(subcommand, *each_test))
    for_the_batch = {
        "-k": pattern,
        "--operator": options.operators,
        "--tag": options.tags,
        "--positive": kind == "positive",
        "--negative": kind == "negative",
        "--profile": options.profiles,
        "--extension": None if extensions is None else _listed(extensions) or "none",
        "--rerun": rerun,
        "--resume": resume,
        "--known-failures": known_failures,
        "--shard": shard,
        "--scheduler": scheduler,
    }
    run = describe_run(["conform", *map(str, paths), *each_test, *as_flags(for_the_batch)], paths)
    run = replace(run, implementation=target.name if target else "tosapy")
    work = Work(
        partial(_run_stored, options),
        target,
        timeout=None if target else own_timeout,
        modules=[f"{__package__}.worker"],
    )
    report = run_batch(
        work,
        chosen,
        workers=jobs,
        scheduler=scheduler,
        start=replace(start, runs=(*start.runs, run)),
        known=known,
        progress=progress,
        checkpoint=checkpoint,
    )
    if not (rerun or report.shard) and report.summary[SKIPPED] == len(report.tests):
        raise InputError(f"the filters leave none of the {len(report.tests):,} tests")
    return report


def _run_stored(options: Options, job: Job, implementation: Implementation | None) -> Record:
    from .worker import run_job  # the parent process does without NumPy

    return run_job(options, job, implementation)


def _flags_for_each_test(
    options: Options, target: Target | None, timeout: float | None
) -> list[str]:
    flags: dict[str, object] = {
        "--level": None if options.level == "none" else options.level,
        "--no-fast": not options.fast,
        "--rtol": options.rtol,
        "--atol": options.atol,
        "--tosa-version": options.version,
    }
    for name, default in asdict(Limits()).items():
        limit = getattr(options.limits, name)
        flags[f"--max-{name}"] = None if limit == default else limit
    return [*(target.flags() if target else as_flags({"--timeout": timeout})), *as_flags(flags)]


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


def _choose(found: Sequence[Job], pattern: str | None, start: Report) -> list[Job]:
    finished = {record.name for record in start.tests}
    return [
        job
        if pattern is None or matches(job.name, pattern)
        else replace(job, skip="its name does not match")
        for job in in_shard(found, start.shard)
        if job.name not in finished
    ]
