"""`compare`: whether a graph may replace another, or every function of some files after a pass."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ...interpreter.engine import Engine, machine_limits
from ...interpreter.op import Domain
from ...schema.disk.files import PathLike
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError
from ...schema.formats.load_save import Function, load, tests_in
from ...schema.graph.blocks import CONSTANT_OPS
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..backends.target import BACKEND_TIMEOUT, Target
from ..backends.termination import Implementation
from ..batch.jobs import Job, find_jobs, in_shard
from ..batch.runner import Batch
from ..batch.work import Work
from ..cases.descriptor import open_case
from ..cases.loaded import LoadedCase, open_test, settings_of
from ..cases.random_inputs import random_inputs
from ..judging.result import Result
from ..options import BatchOptions, RunOptions, as_flags, join_command, take
from ..reports.records import Record
from ..reports.report import Report
from ..verdicts import CANNOT_READ, FAILED, SKIPPED, UNCHECKED, UNREADABLE
from .finding import (
    Finding,
    FindingFolder,
    claim_finding,
    finding_folder,
    finding_name,
    note_of,
    write_finding,
)
from .generate.suite import check_count_and_seed
from .inputs import value_range
from .refinement import Effort, Refinement
from .through import Through, check_command

_GROUP = 20  # functions that a worker gets at once


def compare(
    a: PathLike | Graph | Sequence[PathLike],
    *others: PathLike | Graph,
    runs: int = 60,
    random: int = 0,
    sizes: str | Sequence[int] = (),
    range: str | Sequence[float] | None = None,
    finite: bool = False,
    output_dir: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Any:
    """Judge whether a second graph may replace graph `a`, and return the `Result`.

    The first difference ends the search: the result has its `inputs` and the `outputs` of the
    second graph, and `output_dir` gets it as a test of `a`.

    With `through`, a command that rewrites MLIR, each function of all the files is compared with
    what the command makes of it. That gives a `Report`, and takes the options of a batch.
    """
    check_count_and_seed(runs, random, "number of runs")
    sources = [*(a if isinstance(a, (list, tuple)) else [a]), *others]
    if "b" in options:
        sources.append(options.pop("b"))
    target, batch_options = take(Target, options), take(BatchOptions, options)
    flags: dict[str, object] = {
        "--sizes": ",".join(map(str, _sizes(sizes))) or None,
        "--finite": finite,
    }
    flags["--range"] = range if isinstance(range, (str, type(None))) else "{}:{}".format(*range)
    flags |= {"--runs": None if runs == Effort.runs else runs, "--random": random or None}
    search = _Search(
        RunOptions(**options),
        Effort(runs),
        random,
        _sizes(sizes),
        value_range(range, finite),
        as_flags(flags),
    )
    folder = None if output_dir is None else Path(output_dir)
    if target.through is not None:
        return _compare_through(sources, search, target, batch_options, folder, overwrite)
    if len(sources) != 2:
        raise InputError("compare takes two graphs, or else files and --through COMMAND")
    if (
        not target.is_tosapy
        or target.timeout
        or replace(batch_options, progress=None) != BatchOptions()
    ):
        raise InputError("workers, reports and timeouts belong to a batch, so they need --through")
    with machine_limits():
        return _compare_two(sources, search, batch_options, folder, overwrite)


@dataclass(frozen=True)
class _Search:
    """How each pair of graphs is compared, and the `flags` that say so."""

    options: RunOptions
    effort: Effort
    seed: int
    sizes: Sequence[int]
    within: Domain | None
    flags: Sequence[str]


def _sizes(given: str | Sequence[int]) -> list[int]:
    words = given.replace(",", " ").split() if isinstance(given, str) else list(map(str, given))
    if not all(word.isdecimal() and 0 < int(word) < 1 << 31 for word in words):
        raise InputError(f"sizes are whole numbers from 1 up, such as 1,2,7, not {given!r}")
    return list(map(int, words))


def _compare_two(
    sources: Sequence[Any],
    search: _Search,
    batch: BatchOptions,
    folder: Path | None,
    overwrite: bool,
) -> Result:
    tests = [open_test(source, search.options) for source in sources]
    if folder is not None:
        claim_finding(
            folder, Guard([*tests[0].case.files(), *tests[1].case.files()], overwrite=overwrite)
        )
    titles = [
        f"the {place} graph" + ("" if isinstance(source, Graph) else f", {source}")
        for place, source in zip(("first", "second"), sources, strict=True)
    ]
    engines = []
    for test, title in zip(tests, titles, strict=True):
        with _about(title):
            test.engine.check_supported()
            engines.append(test.engine)
    pair = Refinement(
        engines[0], engines[1], search.options, sizes=search.sizes, within=search.within
    )
    with _about(titles[0]):
        result = pair.check(
            search.effort, search.seed, _own_inputs(tests[0], search), batch.progress
        )
    if result.verdict == FAILED and folder is not None:
        ending = ["The test is the first graph. What it got is from the second."]
        write_finding(folder, tests[0].graph, result.inputs, result, ending, tests[0].settings)
    return result


@contextlib.contextmanager
def _about(title: str) -> Iterator[None]:
    """Say which graph an error is about."""
    try:
        yield
    except TosaError as error:
        error.subject = title
        raise


def _own_inputs(test: LoadedCase, search: _Search) -> dict[str, Array] | None:
    """Those that a test stores, such as a counterexample's, unless a range rules some out."""
    return test.inputs if test.case.inputs and search.within is None else None


@dataclass(frozen=True)
class _Function:
    """A test as `conform` finds it. A function of plain MLIR text is also `written` in a part."""

    job: Job
    written: Function | None
    printed: str | Result | None = None  # by the command, for the whole part

    @property
    def name(self) -> str:
        return self.job.name


def _functions_in(paths: Sequence[str], options: RunOptions) -> Iterator[_Function]:
    listed = cache(tests_in)
    for job in find_jobs(paths, options, every_graph=True):
        if job.function is None:
            yield _Function(job, None)
        else:
            written = listed(Path(job.path), options.limits, options.function)[job.function]
            yield _Function(job, written if written.part else None)


def _compare_through(
    sources: Sequence[Any],
    search: _Search,
    target: Target,
    options: BatchOptions,
    folder: Path | None,
    overwrite: bool,
) -> Report:
    if any(isinstance(source, Graph) for source in sources):
        raise InputError("--through takes files, so save the graph first")
    paths, target = list(map(os.fspath, sources)), target.required(BACKEND_TIMEOUT)
    found = list(_functions_in(paths, search.options))
    files = {function.job.path for function in found}
    guard = Guard(files)
    for path in files:
        with contextlib.suppress(TosaError):  # it will be skipped in its turn
            guard.protect(*open_case(path).files())
    words = ["compare", *paths, *search.flags, *search.options.flags(), *as_flags({"-o": folder})]
    batch = Batch(
        options, target, guard, words, [*search.flags, *search.options.verdict_flags()], paths
    )
    if not options.scheduler:
        check_command(target)
    done = {record.name for record in batch.start.tests}
    jobs = [job for job in in_shard(found, batch.start.shard) if job.name not in done]
    with contextlib.ExitStack() as stack:
        findings = stack.enter_context(finding_folder(folder, guard, overwrite)) if folder else None
        task = _Task(search, target, findings, folder)
        work = Work(task.run, target, group=_GROUP, prepare=task.prepare)
        return batch.finish(work, jobs, note_of=note_of)


@dataclass(frozen=True)
class _Task:
    """What a worker does with each function."""

    search: _Search
    target: Target
    findings: FindingFolder | None
    shown_folder: Path | None  # as the user wrote it

    def _through(self, implementation: Implementation | None) -> Through:
        assert implementation is not None
        search = self.search
        how = search.options, search.effort, search.seed, search.sizes, search.within
        return Through(implementation, self.target.command, *how)

    def prepare(
        self, jobs: Sequence[_Function], implementation: Implementation | None
    ) -> list[_Function]:
        """Each part goes through as it is written, once for all its functions."""
        through = self._through(implementation)
        options = self.search.options

        @cache
        def printed(path: str, part: bytes) -> str | Result | None:
            """None if the command fails on one of several functions: each then goes alone."""
            found = through.printed(part.decode(errors="replace"))
            if isinstance(found, str):
                return found
            listed = tests_in(Path(path), options.limits, None)
            labels = [label for label, function in listed.items() if function.part == part]
            graphs = (load(path, function=label, limits=options.limits) for label in labels)
            return None if len(labels) > 1 and through.fails_on_any(graphs) else found

        return [
            replace(job, printed=job.written and printed(job.job.path, job.written.part))
            for job in jobs
        ]

    def run(self, job: _Function, implementation: Implementation | None) -> Record:
        through, options = self._through(implementation), job.job.reading(self.search.options)
        try:
            test = open_test(job.job.path, options)
            graph, inputs = test.graph, _own_inputs(test, self.search)
            engine = Engine(graph, settings_of(options))
            engine.check_supported()
            own, printed = job.written, job.printed
            if own is None or printed is None:
                written: tuple[str, ...] = ()
                result = through.trial(graph, inputs)
            else:
                written = own.part.decode(errors="replace"), own.name
                result = through.judged(graph, printed, inputs, own.name)
                if result.cause == UNREADABLE and own.is_private and own.name not in str(printed):
                    result = Result(UNCHECKED, "the command removed this private function")
        except TosaError as error:
            return Record(job.name, SKIPPED, f"{CANNOT_READ}{error}")
        operators = [node.op for node in engine.validation.nodes if node.op not in CONSTANT_OPS]
        name, dtype = finding_name(graph, operators, result.cause)
        kind = operators[0] if len(set(operators)) == 1 else "network"
        record = Record(job.name, result.verdict, result.reason, operator=kind, type=dtype)
        if result.verdict != FAILED:
            return record
        with contextlib.suppress(TosaError):  # tosapy cannot write this graph
            result = through.with_guilty_pass(graph, result, *written)
        chosen = as_flags({"--function": job.job.function})
        flags = [*self.search.flags, *replace(options, function=None).flags()]
        command = join_command(
            ["tosapy", "compare", job.job.path, *chosen, *self.target.flags(), *flags]
        )
        finding = Finding(name, result.cause, "", operators, dtype)
        if self.findings and self.findings.claim(finding):
            with contextlib.suppress(TosaError):  # no input is predictable, so it makes no test
                shown = result.inputs or inputs or random_inputs(engine, {}, self.search.seed)
                ending = [f"It is {job.name}.", f"To run it again: {command}"]
                found = graph, shown, result, ending, engine.settings, self.target.run_line()
                self.findings.keep(finding, lambda folder: write_finding(folder, *found))
                record = replace(record, finding=str(Path(self.shown_folder or "", name)))
        return replace(record, reason=result.reason, cause=result.cause, command=command)
