"""`fuzz`: random tests on an implementation, with each kind of failure shrunk and kept.

The workers share their findings through the folder that keeps them."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike
from ...schema.disk.guard import Guard
from ...schema.errors import InputError
from ...schema.formats.load_save import encode
from ...schema.graph.graph import Graph
from ..backends.target import Target
from ..backends.termination import Implementation, Preview
from ..batch.jobs import in_shard
from ..batch.runner import Batch
from ..batch.work import Work
from ..judging.result import Result
from ..options import BatchOptions, RunOptions, as_flags, take
from ..reports.known import KnownFailures
from ..reports.records import Record
from ..reports.report import Report, parse_shard
from ..runs.external import run_on
from ..verdicts import CUT_SHORT, FAILED, WRONG
from .finding import Finding, FindingFolder, finding_folder, finding_name, note_of, write_finding
from .generate.scope import DEFAULT_SIZE, Scope, scope_of
from .generate.suite import check_count_and_seed, random_program, test_name
from .program import Data, Program, to_graph
from .refinement import Effort
from .shrink.shrink import run_again
from .shrink.shrinker import Failure, Shrinker, Trial, complaint, digest_of
from .through import Through, check_command


def explains(finding: Finding, failure: Failure) -> bool:
    """Whether a failure is this finding again, as far as can be told without shrinking it."""
    result, contained = failure.result, Counter(s.op for s in failure.program.all_steps())
    is_alike = (result.cause, complaint(result)) == (finding.cause, finding.complaint)
    return is_alike and finding.cause != WRONG and Counter(finding.operators) <= contained


def finding_of(failure: Failure) -> Finding:
    operators, result = [step.op for step in failure.program.all_steps()], failure.result
    name, _ = finding_name(failure.graph, operators, result.cause)
    types = "+".join(failure.program.step_types())
    return Finding(name, result.cause, complaint(result), operators, types)


_USUAL_TIMEOUT = 60.0
_GROUP, _GROUP_OF_A_BACK_END = 50, 16  # tests that a compiler gets in one call
_EFFORT = Effort(runs=6, bits=16, size_tries=12)
_ONLY_OWN_INPUTS = Effort(runs=0, bits=0, size_tries=1)  # while a failure is shrunk
_SECONDS_TO_FINISH = 20  # for shrinking what has failed when the time is up


@dataclass(frozen=True)
class _Job:
    name: str
    index: int
    drawn: tuple[Program, Graph] | None = None
    printed: str | Result | None = None  # by the command of `--through`


@dataclass(frozen=True, kw_only=True)
class _Campaign:
    """What every worker needs."""

    scope: Scope
    seed: int
    target: Target
    options: RunOptions
    findings: FindingFolder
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
    dynamic: bool = False,
    version: str | None = None,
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
    scope, folder = scope_of(operators, profiles, extensions, size, dynamic, version), Path(folder)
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
    if target.through and not batch_options.scheduler:
        check_command(target)
    elif not batch_options.scheduler:
        with target.open():  # a back end that cannot load is an error before anything is written
            pass
    seconds = None if minutes is None else 60 * minutes
    with finding_folder(folder, guard, overwrite) as findings:
        campaign = _Campaign(
            scope=scope,
            seed=seed,
            target=target,
            options=run,
            findings=findings,
            shown_folder=folder,
            deadline=time.time() + (seconds or math.inf) + _SECONDS_TO_FINISH,
        )
        jobs = _jobs(seed, count, batch.start, is_timed=seconds is not None)
        group = _GROUP if target.through else _GROUP_OF_A_BACK_END if target.previews else 1
        work = Work(
            partial(_try, campaign), target, group=group, prepare=partial(_prepare, campaign)
        )
        return batch.finish(work, jobs, seconds=seconds, note_of=note_of)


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
            "--dynamic": scope.is_dynamic,
            "--tosa-version": None if scope.version is whole.version else scope.version.label,
            "--size": None if scope.size == DEFAULT_SIZE else "{}-{}".format(*scope.size),
        }
    )


class _KnownFindings(KnownFailures):
    """A finding is known whichever test, of whichever seed, comes upon it.

    But a test that did not fail before has met a new fault, whatever its finding is called. And
    one that was not shrunk to its end is known if it has all the operators of a known finding.
    """

    def _lists(self, record: Record) -> bool:
        test = record.name.rpartition("/")[2]
        if record.verdict == FAILED and self._passed.get(test, "") in (record.digest, None):
            return False
        if CUT_SHORT not in record.reason or super()._lists(record):
            return super()._lists(record)
        has = Counter(record.operator.lower().split("+"))
        words = (name.partition("/")[0].split("-") for name in self.names)
        return any(
            cause == record.cause and rest and Counter(rest) - Counter(["int", "float"]) <= has
            for cause, *rest in words
        )

    @cached_property
    def _passed(self) -> dict[str, str | None]:
        return {record.name: record.digest for record in self.passed}


def _known_findings(known: KnownFailures) -> KnownFailures:
    findings = {f"{name.partition('/')[0]}/*": cause for name, cause in known.names.items()}
    tests = {f"*/{name}": cause for name, cause in known.names.items() if name.startswith("seed")}
    return _KnownFindings(known.names, {**known.patterns, **findings, **tests}, known.passed)


def _jobs(seed: int, count: int | None, start: Report, is_timed: bool) -> Iterable[_Job]:
    done = {record.name.rpartition("/")[2] for record in start.tests}
    indices = in_shard(itertools.count() if count is None else range(count), start.shard)
    jobs = (_Job(name, n) for n in indices if (name := test_name(seed, n)) not in done)
    return jobs if is_timed else list(jobs)


def _drawn(campaign: _Campaign, job: _Job) -> tuple[Program, Graph]:
    program, _ = random_program(campaign.scope, campaign.seed, job.index)
    return program, to_graph(program)


def _through(campaign: _Campaign, implementation: Implementation) -> Through:
    return Through(
        implementation, campaign.target.command, campaign.options, _EFFORT, campaign.seed
    )


def _prepare(
    campaign: _Campaign, jobs: Sequence[_Job], implementation: Implementation | None
) -> list[_Job]:
    """Draw a group's tests, and hand them to the compiler all at once."""
    assert implementation is not None
    drawn = [_drawn(campaign, job) for job in jobs]
    printed: Sequence[str | Result | None] = [None] * len(jobs)
    if campaign.target.through:
        printed = _through(campaign, implementation).printed_together([g for _, g in drawn])
    elif len(jobs) > 1:
        tests = [
            (b"".join(encode(graph, ".tosa")), program.input_arrays()) for program, graph in drawn
        ]
        implementation.run(Preview(tests))
    return [
        replace(job, drawn=d, printed=p) for job, d, p in zip(jobs, drawn, printed, strict=True)
    ]


def _try(campaign: _Campaign, job: _Job, implementation: Implementation | None) -> Record:
    assert implementation is not None
    (program, graph), options = job.drawn or _drawn(campaign, job), campaign.options
    inputs, through, digest = program.input_arrays(), None, digest_of(program).hex()[:8]
    trial: Trial = partial(run_on, implementation, options=options)
    if campaign.target.through:
        through = _through(campaign, implementation)
        result = (
            through.judged(graph, job.printed, inputs)
            if job.printed is not None
            else through.trial(graph, inputs)
        )
        through = replace(through, effort=_ONLY_OWN_INPUTS)
        program, trial = _on_inputs_of(result, program), through.trial
    elif (result := trial(graph, inputs)).verdict == FAILED and campaign.target.previews:
        result = trial(graph, inputs)  # alone, so that no other test's fault is taken for its own
    if result.verdict != FAILED:
        kinds = zip((step.op for step in program.all_steps()), program.step_types(), strict=True)
        operators, types = ("+".join(column) for column in zip(*sorted(set(kinds)), strict=True))
        return Record(job.name, result.verdict, result.reason, 0.0, operators, types, digest=digest)
    failure = Failure(program, graph, result, options)
    finding = next(
        (found for found in campaign.findings.so_far() if explains(found, failure)), None
    )
    if finding is None:
        finding, result = _shrink_and_keep(
            campaign, job, Shrinker(trial, failure, campaign.deadline), through
        )
    return Record(
        f"{finding.name}/{job.name}",
        FAILED,
        result.reason,
        operator="+".join(finding.operators),
        type=finding.type,
        cause=result.cause,
        command=run_again(campaign.shown_folder / finding.name, campaign.target, options),
        digest=digest,
        finding=str(campaign.shown_folder / finding.name),
    )


def _on_inputs_of(result: Result, program: Program) -> Program:
    """The program with the inputs and variables on which a comparison failed."""
    arrays = {**result.inputs, **result.variables} if result.verdict == FAILED else {}
    leaves = program.leaves
    return program.with_leaves(
        {n: Data(x, leaves[n].dtype) for n, x in arrays.items() if n in leaves}
    )


def _shrink_and_keep(
    campaign: _Campaign, job: _Job, shrinker: Shrinker, through: Through | None
) -> tuple[Finding, Result]:
    """Shrink a failure to its operators, and further only if those make it a new finding."""

    def best() -> Result:
        result = shrinker.best.result
        return replace(result, reason=f"{result.reason}\n{CUT_SHORT}") if is_cut_short else result

    def keep(result: Result) -> None:
        again = run_again(campaign.shown_folder / finding.name, campaign.target, campaign.options)
        how = "comes" if is_cut_short else "was shrunk"
        ending = [f"It {how} from the generated test {job.name}.", f"To run it again: {again}"]
        failure, run_line = shrinker.best, campaign.target.run_line()
        found = (
            failure.graph,
            failure.program.input_arrays(),
            result,
            ending,
            failure.settings,
            run_line,
        )
        campaign.findings.keep(finding, lambda folder: write_finding(folder, *found))

    shrinker.reduce_operators()
    if len(shrinker.best.program.steps) > 2:  # with other shapes, one may yet be passed by
        shrinker.shrink()
    finding, is_cut_short = finding_of(shrinker.best), shrinker.is_cut_short
    if not campaign.findings.claim(finding):
        return finding, best()
    keep(best())  # in case the run is stopped
    shrinker.shrink(keeps_operators=True)
    result = through.with_guilty_pass(shrinker.best.graph, best()) if through else best()
    keep(result)
    return finding, result
