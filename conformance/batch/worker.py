"""The task of `conform`: running one stored test to a record."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...interpreter.engine import Settings
from ...schema.errors import TosaError
from ...schema.graph.graph import Graph
from ..backends.command import join_command
from ..backends.termination import Implementation
from ..cases.descriptor import Case, open_case
from ..cases.file_names import DESCRIPTOR
from ..cases.recent import load_shared
from ..judging.mismatch import Tolerance
from ..reports.records import Record
from ..runs.external import judge_implementation
from ..runs.single import Files, run_case
from ..verdicts import FAILED, SKIPPED, UNREADABLE, WRONG
from .jobs import Job, Options
from .selection import subject, why_skipped
from .work import failure


def run_job(options: Options, job: Job, implementation: Implementation | None) -> Record:
    operator = element_type = "unknown"
    try:
        case = open_case(job.path)
        graph, unreadable = _try_loading(case, options)
        operator, element_type = subject(case, graph)
        if skip := job.skip or why_skipped(case, graph, operator, options):
            record = Record(job.name, SKIPPED, skip)
        elif graph is None:
            record = Record(job.name, FAILED, unreadable, cause=UNREADABLE)
        else:
            record = _run(job, case, graph, options, implementation)
    except Exception as error:
        record = failure(job.name, error, is_ours=implementation is None)
        record = Record(job.name, SKIPPED, job.skip) if job.skip else record
    if record.verdict == FAILED and options.again:
        record = replace(record, command=_command(job, options))
    return replace(record, operator=operator, type=element_type)


def _command(job: Job, options: Options) -> str:
    path = Path(job.path)
    subcommand, *flags = options.again
    test = path.parent if path.name == DESCRIPTOR else path
    return join_command(["tosapy", subcommand, str(test), *flags])


def _try_loading(case: Case, options: Options) -> tuple[Graph | None, str]:
    try:
        return load_shared(case.graph_file, options.version, options.limits), ""
    except TosaError as error:
        return None, str(error)


def _run(
    job: Job, case: Case, graph: Graph, options: Options, implementation: Implementation | None
) -> Record:
    settings = Settings(options.level, fast=options.fast, limits=options.limits)
    tolerance = Tolerance(options.rtol, options.atol)
    folder = None if options.output_dir is None else Path(options.output_dir, job.place)
    if implementation is None:
        result = run_case(case, graph, settings, tolerance, Files(folder))
    else:
        result = judge_implementation(implementation, case, graph, settings, tolerance, folder)
    cause = (result.cause or WRONG) if result.verdict == FAILED else None
    return Record(job.name, result.verdict, result.reason, cause=cause)
