"""`fuzz`: random tests on an implementation, with each kind of failure shrunk and kept."""

from __future__ import annotations

import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...interpreter.engine import Settings
from ...interpreter.rules import level_named
from ...schema.disk.files import PathLike, file_errors, refuse_existing
from ...schema.errors import InputError
from ...schema.limits import Limits
from ..backends.target import BackendName, Sut, Target
from ..backends.termination import Implementation
from ..batch.invocation import as_flags, describe_run
from ..batch.jobs import in_shard
from ..batch.runner import Interrupted, run_batch
from ..batch.work import Work
from ..judging.mismatch import Tolerance
from ..reports.known import KnownFailures
from ..reports.records import Record
from ..reports.report import Report, parse_shard, read_known, read_report
from ..runs.external import run_on
from ..verdicts import FAILED
from .ledger import Finding, Ledger, finding_of
from .program import to_graph
from .random_program import random_program
from .scope import DEFAULT_SIZE, Scope, scope_of
from .shrink import required_target, run_again, save_failure
from .shrinker import Failure, Shrinker
from .suite import check_count_and_seed, test_name

_USUAL_TIMEOUT = 60.0
_SECONDS_TO_FINISH = 20  # for shrinking what has failed when the time is up


@dataclass(frozen=True)
class _Job:
    name: str
    index: int


@dataclass(frozen=True, kw_only=True)
class _Campaign:
    """What every worker needs."""

    scope: Scope
    seed: int
    target: Target
    settings: Settings
    tolerance: Tolerance
    ledger: Ledger
    shown_folder: Path  # as the user wrote it
    deadline: float


def fuzz(
    folder: PathLike,
    *,
    sut: Sut | None = None,
    backend: BackendName | None = None,
    sut_format: str | None = None,
    count: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    operators: Sequence[str] = (),
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    size: str | int | Sequence[int] | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    known_failures: PathLike | None = None,
    resume: PathLike | None = None,
    level: str = "none",
    fast: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    overwrite: bool = False,
    limits: Limits | None = None,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: Callable[[Report], None] | None = None,
) -> Report:
    """Run the tests that `generate` would write, until `count` are done or `minutes` are up.

    `folder` gets a shrunk test for each finding, and the report as JSON and as a page. There, a
    failed test is called FINDING/TEST.
    """
    if count is None and minutes is None:
        raise InputError("say when to stop, with --count N or --minutes M")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"the minutes must be a positive number, not {minutes}")
    check_count_and_seed(1 if count is None else count, seed)
    level_named(level)
    scope, folder = scope_of(operators, profiles, extensions, size), Path(folder)
    target = required_target(sut, backend, sut_format, timeout, _USUAL_TIMEOUT, not scheduler)
    known = None if known_failures is None else _known_findings(known_failures)
    start = Report([], shard=shard) if resume is None else read_report(resume)
    if shard and parse_shard(shard) != parse_shard(start.shard or "1/1"):
        raise InputError(f"{resume} is not the report of shard {shard}")
    files = _report_files(folder, start.shard)
    if not overwrite and resume is None:
        refuse_existing(files["json"])
    if not scheduler:
        with target.open():  # a missing tool is an error before anything is written
            pass
    flags = {"--count": count, "--minutes": minutes, "--seed": seed, "--shard": start.shard}
    words = [*target.flags(), *as_flags(flags), *_scope_flags(scope), "-o", str(folder)]
    start = replace(start, runs=(*start.runs, describe_run(["fuzz", *words])))
    seconds = None if minutes is None else 60 * minutes

    def save(report: Report) -> None:
        report.write(**files)
        if checkpoint:
            checkpoint(report)

    with file_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(
            prefix=".fuzz-", dir=folder, ignore_cleanup_errors=True
        )
    with scratch:
        campaign = _Campaign(
            scope=scope,
            seed=seed,
            target=target,
            settings=Settings(level, fast=fast, limits=limits),
            tolerance=Tolerance(rtol, atol),
            ledger=Ledger(folder.absolute(), Path(scratch.name).absolute(), overwrite),
            shown_folder=folder,
            deadline=time.time() + (seconds or math.inf) + _SECONDS_TO_FINISH,
        )
        try:
            report = run_batch(
                Work(partial(_try, campaign), target),
                _jobs(seed, count, start, is_timed=seconds is not None),
                workers=jobs,
                scheduler=scheduler,
                seconds=seconds,
                start=start,
                known=known,
                progress=progress,
                checkpoint=save,
            )
        except Interrupted as interruption:
            interruption.report.write(**files)
            raise
    report.write(**files)
    return report


def _report_files(folder: Path, shard: str | None) -> dict[str, Path]:
    """Shards may share a folder."""
    stem = "report-{}-of-{}".format(*parse_shard(shard)) if shard else "report"
    return {kind: folder / f"{stem}.{kind}" for kind in ("json", "html")}


def _scope_flags(scope: Scope) -> list[str]:
    whole = Scope()
    is_whole = (scope.profiles, scope.extensions) == (whole.profiles, whole.extensions)
    return as_flags(
        {
            "--operator": sorted(scope.operators),
            "--profile": None if is_whole else sorted(scope.profiles),
            "--extension": None if is_whole else sorted(scope.extensions),
            "--size": None if scope.size == DEFAULT_SIZE else "{}-{}".format(*scope.size),
        }
    )


def _known_findings(path: PathLike) -> KnownFailures:
    """A finding is known whichever test, of whichever seed, comes upon it."""
    known = read_known(path)
    findings = {f"{name.partition('/')[0]}/*": cause for name, cause in known.names.items()}
    tests = {f"*/{name}": cause for name, cause in known.names.items() if name.startswith("seed")}
    return KnownFailures(known.names, {**known.patterns, **findings, **tests})


def _jobs(seed: int, count: int | None, start: Report, is_timed: bool) -> Iterable[_Job]:
    done = {record.name.rpartition("/")[2] for record in start.tests}
    indices = in_shard(itertools.count() if count is None else range(count), start.shard)
    jobs = (_Job(name, n) for n in indices if (name := test_name(seed, n)) not in done)
    return jobs if is_timed else list(jobs)


def _try(campaign: _Campaign, job: _Job, implementation: Implementation | None) -> Record:
    assert implementation is not None
    program, _ = random_program(campaign.scope, campaign.seed, job.index)
    graph, settings = to_graph(program), campaign.settings
    result = run_on(implementation, graph, program.input_arrays(), settings, campaign.tolerance)
    if result.verdict != FAILED:
        return Record(job.name, result.verdict, result.reason, operator="network")
    failure = Failure(program, graph, result, settings)
    finding = next((found for found in campaign.ledger.findings() if found.explains(failure)), None)
    if finding is None:
        shrinker = Shrinker(implementation, failure, campaign.tolerance, campaign.deadline)
        finding, result = _shrink_and_keep(campaign, job, shrinker), shrinker.best.result
    return Record(
        f"{finding.name}/{job.name}",
        FAILED,
        result.reason,
        operator="+".join(finding.operators),
        type=finding.type,
        cause=result.cause,
        command=run_again(
            campaign.shown_folder / finding.name, campaign.target, campaign.tolerance
        ),
    )


def _shrink_and_keep(campaign: _Campaign, job: _Job, shrinker: Shrinker) -> Finding:
    """Its operators tell whether it is news. Only then is the rest worth shrinking."""
    ledger = campaign.ledger

    def keep(finding: Finding) -> None:
        again = run_again(campaign.shown_folder / finding.name, campaign.target, campaign.tolerance)
        ending = [f"It was shrunk from the generated test {job.name}.", f"To run it again: {again}"]
        ledger.keep(finding, lambda folder: save_failure(folder, shrinker.best, ending))

    shrinker.reduce_operators()
    if len(shrinker.best.program.steps) > 2:  # with other shapes, one may yet be passed by
        shrinker.shrink()
    finding = finding_of(shrinker.best)
    if ledger.claim(finding):
        keep(finding)  # in case the run is stopped
        shrinker.shrink(keeps_operators=True)
        keep(finding)
    return finding
