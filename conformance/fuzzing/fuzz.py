"""`fuzz`: random tests on an implementation, with each kind of failure shrunk and kept.

The workers share their findings through the folder that keeps them."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Kind
from ...schema.disk.files import PathLike, file_errors, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import InputError
from ..backends.target import Target
from ..backends.termination import Implementation
from ..batch.jobs import in_shard
from ..batch.runner import Batch
from ..batch.work import Work
from ..options import BatchOptions, RunOptions, as_flags, take
from ..reports.known import KnownFailures
from ..reports.records import Record
from ..reports.report import Report, parse_shard
from ..runs.external import run_on
from ..tensors.names import DESCRIPTOR
from ..verdicts import FAILED, WRONG
from .generate.scope import DEFAULT_SIZE, Scope, scope_of
from .generate.suite import check_count_and_seed, random_program, test_name
from .program import to_graph
from .shrink.shrink import run_again, save_failure
from .shrink.shrinker import Failure, Shrinker, complaint

_OPERATORS_NAMED = 4


@dataclass(frozen=True)
class Finding:
    """One kind of failure.

    Failures are one finding if they have one cause, and shrink to the same operators.
    """

    name: str
    cause: str | None
    complaint: str
    operators: list[str]
    type: str

    def explains(self, failure: Failure) -> bool:
        """Whether a failure is this one again, as far as can be told without shrinking it."""
        result, contained = failure.result, Counter(s.op for s in failure.program.all_steps())
        is_alike = (result.cause, complaint(result)) == (self.cause, self.complaint)
        return is_alike and self.cause != WRONG and Counter(self.operators) <= contained


def finding_of(failure: Failure) -> Finding:
    """Integer and float arithmetic go through different code, so the name tells them apart."""
    operators = [step.op for step in failure.program.all_steps()]
    words = [operator.lower() for operator in operators[:_OPERATORS_NAMED]]
    if len(operators) > _OPERATORS_NAMED:
        words.append(hashlib.sha256(" ".join(operators).encode()).hexdigest()[:6])
    nodes = [n for n in Engine(failure.graph, failure.settings).validation.nodes if n.inputs]
    moving = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER, Kind.CONTROL_FLOW, Kind.VARIABLE)
    types = [node.data_inputs[-1].dtype for node in nodes if record_of(node).kind not in moving]
    if types:
        words.append("float" if types[0].is_float else "int")
    result, first = failure.result, nodes[0].dtype if nodes else "unknown"
    name = "-".join([result.cause or "failed", *words])
    return Finding(name, result.cause, complaint(result), operators, str(first))


@dataclass(frozen=True)
class FindingFolder:
    """The findings of one run, which its workers share on disk.

    `scratch` lies in `folder`, and lasts as long as the run.
    """

    folder: Path
    scratch: Path
    guard: Guard
    overwrite: bool

    def findings(self) -> list[Finding]:
        notes = sorted(self.scratch.glob("*.json"))
        return [Finding(**json.loads(note.read_bytes())) for note in notes]

    def claim(self, finding: Finding) -> bool:
        """True for the one worker that is to write it. One from an earlier run is left alone."""
        with file_errors("write", self.scratch):
            try:
                (self.scratch / finding.name).mkdir()
            except FileExistsError:
                return False
        write_file(self.scratch / f"{finding.name}.json", json.dumps(asdict(finding)).encode())
        return self.overwrite or not (self.folder / finding.name).exists()

    def keep(self, finding: Finding, write: Callable[[Path], None]) -> None:
        """A new folder appears whole, since a worker may be ended at any moment.

        In one that exists, only the finding's own files are replaced.
        """
        target = self.folder / finding.name
        with file_errors("write", target):
            staging = Path(tempfile.mkdtemp(dir=self.scratch / finding.name), "new")
            write(staging)
            if not target.exists():
                staging.rename(target)
                return
            files = {file: self.guard.check(target / file.name) for file in staging.iterdir()}
            (target / DESCRIPTOR).unlink(missing_ok=True)  # it is no test until all are replaced
            for file in sorted(files, key=lambda file: file.name == DESCRIPTOR):
                file.replace(files[file])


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
    options: RunOptions
    ledger: FindingFolder
    shown_folder: Path  # as the user wrote it
    deadline: float


def fuzz(
    folder: PathLike,
    *,
    count: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    operators: Sequence[str] = (),
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    size: str | int | Sequence[int] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Run the tests that `generate` would write, until `count` are done or `minutes` are up.

    `folder` gets a shrunk test for each finding, and the report as JSON and as a page. There, a
    failed test is called FINDING/TEST. `options` are those of `Target`, `BatchOptions` and
    `RunOptions`.
    """
    if count is None and minutes is None:
        raise InputError("say when to stop, with --count N or --minutes M")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"the minutes must be a positive number, not {minutes}")
    check_count_and_seed(1 if count is None else count, seed)
    scope, folder = scope_of(operators, profiles, extensions, size), Path(folder)
    target, batch_options = (
        take(Target, options).required(_USUAL_TIMEOUT),
        take(BatchOptions, options),
    )
    run, guard, chosen = RunOptions(**options), Guard(), _scope_flags(scope)
    flags = as_flags({"--count": count, "--minutes": minutes, "--seed": seed, "-o": folder})
    words = ["fuzz", *flags, *chosen, *run.flags()]
    batch = Batch(batch_options, target, guard, words, run.verdict_flags())
    batch.known = batch.known and _known_findings(batch.known)
    batch.files.append(_claim_reports(folder, batch, overwrite))
    if not batch_options.scheduler:
        with target.open():  # a back end that cannot load is an error before anything is written
            pass
    seconds = None if minutes is None else 60 * minutes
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
            options=run,
            ledger=FindingFolder(
                folder.absolute(), Path(scratch.name).absolute(), guard.within(folder), overwrite
            ),
            shown_folder=folder,
            deadline=time.time() + (seconds or math.inf) + _SECONDS_TO_FINISH,
        )
        jobs = _jobs(seed, count, batch.start, is_timed=seconds is not None)
        return batch.finish(Work(partial(_try, campaign), target), jobs, seconds=seconds)


def _claim_reports(folder: Path, batch: Batch, overwrite: bool) -> dict[str, PathLike | None]:
    """The reports in the folder, which shards may share. The one being resumed needs no --force."""
    shard, resumed = batch.start.shard, batch.options.resume
    stem = "report-{}-of-{}".format(*parse_shard(shard)) if shard else "report"
    files = {kind: folder / f"{stem}.{kind}" for kind in ("json", "html")}
    is_resumed = resumed and files["json"].exists() and files["json"].samefile(resumed)
    for kind, path in files.items():
        batch.guard.claim(path, f"--{kind}", overwrite=bool(overwrite or is_resumed))
    return dict(files)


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


def _known_findings(known: KnownFailures) -> KnownFailures:
    """A finding is known whichever test, of whichever seed, comes upon it."""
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
    graph = to_graph(program)
    result = run_on(implementation, graph, program.input_arrays(), campaign.options)
    if result.verdict != FAILED:
        return Record(job.name, result.verdict, result.reason, operator="network")
    failure = Failure(program, graph, result, campaign.options)
    finding = next((found for found in campaign.ledger.findings() if found.explains(failure)), None)
    if finding is None:
        shrinker = Shrinker(implementation, failure, campaign.deadline)
        finding, result = _shrink_and_keep(campaign, job, shrinker), shrinker.best.result
    return Record(
        f"{finding.name}/{job.name}",
        FAILED,
        result.reason,
        operator="+".join(finding.operators),
        type=finding.type,
        cause=result.cause,
        command=run_again(campaign.shown_folder / finding.name, campaign.target, campaign.options),
    )


def _shrink_and_keep(campaign: _Campaign, job: _Job, shrinker: Shrinker) -> Finding:
    """Shrink a failure to its operators, and further only if those make it a new finding."""
    ledger = campaign.ledger

    def keep(finding: Finding) -> None:
        again = run_again(campaign.shown_folder / finding.name, campaign.target, campaign.options)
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
