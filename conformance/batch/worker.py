"""The task of `conform`: running one stored test to a record."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError
from ...schema.graph.graph import Graph
from ..backends.termination import Implementation
from ..cases.descriptor import Case, open_case
from ..cases.loaded import LoadedCase
from ..cases.recent import load_shared
from ..cases.vectors import Encoding, OutputFiles
from ..judging.result import Result
from ..reports.records import Record
from ..runs.external import judge_implementation
from ..runs.single import run_case
from ..verdicts import FAILED, SKIPPED, UNREADABLE, WRONG
from .jobs import Job, Task
from .selection import subject, why_skipped
from .work import failure


def run_job(task: Task, job: Job, implementation: Implementation | None) -> Record:
    operator = element_type = "unknown"
    try:
        case = open_case(job.path)
        graph, unreadable = _try_loading(case, task)
        operator, element_type = subject(case, graph)
        if skip := job.skip or why_skipped(case, graph, operator, task.filters):
            record = Record(job.name, SKIPPED, skip)
        elif graph is None:
            record = Record(job.name, FAILED, unreadable, cause=UNREADABLE)
        else:
            result = _run(task, job, LoadedCase(case, graph, task.options), implementation)
            cause = (result.cause or WRONG) if result.verdict == FAILED else None
            record = Record(job.name, result.verdict, result.reason, cause=cause)
    except Exception as error:
        record = failure(job.name, error, is_ours=implementation is None)
        record = Record(job.name, SKIPPED, job.skip) if job.skip else record
    return replace(record, operator=operator, type=element_type)


def _try_loading(case: Case, task: Task) -> tuple[Graph | None, str]:
    try:
        return load_shared(case.graph_file, task.options), ""
    except TosaError as error:
        return None, str(error)


def _run(task: Task, job: Job, loaded: LoadedCase, implementation: Implementation | None) -> Result:
    folder = task.output_dir and task.output_dir / job.place
    if implementation:
        keep = None if folder is None else partial(_copy, folder=folder, guard=task.guard)
        return judge_implementation(implementation, loaded, keep)
    if folder is None or not loaded.can_start:
        return run_case(loaded)
    return run_case(loaded, OutputFiles(loaded, folder, Encoding(), task.guard))


def _copy(results: Path, folder: Path, guard: Guard) -> None:
    """Keep what an implementation left. It may have copied the test's own files there too."""
    for path in filter(Path.is_file, results.rglob("*")):
        target = path_inside(folder, str(path.relative_to(results)))
        with contextlib.suppress(InputError):
            write_file(guard.check(target), read_file(path))
