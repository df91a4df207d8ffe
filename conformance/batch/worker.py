"""The task of `conform`: running one stored test to a record, if the filters want it."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...interpreter.engine import machine_limits
from ...interpreter.rules import LEVELS
from ...interpreter.validation.graph import validate
from ...interpreter.validation.targets import needs_of, spelled
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError
from ...schema.graph.blocks import CONSTANT_OPS
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ...schema.spec.signatures import SIGNATURES
from ..backends.termination import Implementation
from ..cases.descriptor import ERROR, Case, open_case, strings
from ..cases.loaded import LoadedCase, load_shared
from ..cases.vectors import Encoding, OutputFiles
from ..judging.result import Result
from ..options import RunOptions
from ..reports.records import Record
from ..runs.external import judge_implementation, run_on
from ..runs.single import run_case
from ..verdicts import FAILED, SKIPPED, UNREADABLE, WRONG
from .jobs import Filters, Job, Task
from .work import failure


def subject(case: Case, graph: Graph | None) -> tuple[str, str]:
    """The operator under test and the type of its first operand, as far as they can be told."""
    stated = case.section("test_details").get("operator")
    operator = stated if isinstance(stated, str) else None
    if graph is None:
        return operator or "unknown", "unknown"
    everything = graph.main.operators
    working = [written for written in everything if written.op not in CONSTANT_OPS] or everything
    kinds = {written.op for written in working}
    if operator is None:
        operator = "network" if len(working) > 1 else next(iter(kinds), "unknown")
    tested = next((written for written in working if written.op == operator), None)
    names = (*tested.inputs, *tested.outputs) if tested else graph.main.inputs
    first = [operand for form in SIGNATURES.get(operator, ()) for operand in form.inputs[:1]]
    if first and first[0].type == "BOOL":  # a condition says nothing about the test
        names = names[1:]
    return operator, next((str(t.dtype) for t in graph.main.declared(names[:1])), "unknown")


def why_skipped(case: Case, graph: Graph | None, operator: str, filters: Filters) -> str:
    kind = "negative" if case.expected_status == ERROR else "positive"
    if filters.kind not in (None, kind):
        return f"a {kind} test"
    contained = {o.op for o in graph.main.operators if o.inputs} if graph else set()
    if filters.operators and {operator.upper(), *contained}.isdisjoint(filters.operators):
        return f"tests {operator}"
    if filters.tags and not set(filters.tags) & set(strings(case.stated, "tag")):
        return "lacks the tag"
    if not filters.profiles and filters.extensions is None:
        return ""
    profiles, extensions = _requirements(case, graph)
    if filters.profiles and not all(choice & set(filters.profiles) for choice in profiles):
        return "needs another profile"
    if filters.extensions is not None and (missing := extensions - set(filters.extensions)):
        return f"needs {', '.join(sorted(missing))}"
    return ""


def _requirements(case: Case, graph: Graph | None) -> tuple[set[frozenset[str]], set[str]]:
    """Choices of profile, each of which a target must meet, and the extensions."""
    stated = case.section("test_requirements")
    listed = strings(stated, "profiles_supported") or strings(case.stated, "profile")
    profiles = {frozenset(map(spelled, listed))} if listed else set()
    if stated or graph is None:
        return profiles, set(map(spelled, strings(stated, "extensions_required")))
    with machine_limits():
        needs = list(needs_of(validate(graph, LEVELS["none"], Limits())).values())
    extensions = {name for need in needs for name in need.extensions}
    return profiles or {need.profiles for need in needs}, extensions


def run_job(task: Task, job: Job, implementation: Implementation | None) -> Record:
    operator = element_type = "unknown"
    try:
        case, options = open_case(job.path), job.reading(task.options)
        graph, unreadable = _try_loading(case, options)
        operator, element_type = subject(case, graph)
        if skip := job.skip or why_skipped(case, graph, operator, task.filters):
            record = Record(job.name, SKIPPED, skip)
        elif graph is None:
            record = Record(job.name, FAILED, unreadable, cause=UNREADABLE)
        else:
            result = _run(
                task, job, LoadedCase(case, graph, options, seed=job.seed), implementation
            )
            cause = (result.cause or WRONG) if result.verdict == FAILED else None
            record = Record(job.name, result.verdict, result.reason, cause=cause)
    except Exception as error:
        record = failure(job.name, error, is_ours=implementation is None)
        record = Record(job.name, SKIPPED, job.skip) if job.skip else record
    return replace(record, operator=operator, type=element_type)


def _try_loading(case: Case, options: RunOptions) -> tuple[Graph | None, str]:
    try:
        return load_shared(case.graph_file, options), ""
    except TosaError as error:
        return None, str(error)


def _run(task: Task, job: Job, loaded: LoadedCase, implementation: Implementation | None) -> Result:
    folder = task.output_dir and task.output_dir / job.place
    if implementation:
        keep = None if folder is None else partial(_copy, folder=folder, guard=task.guard)
        if job.function is not None:
            return run_on(
                implementation, loaded.graph, loaded.inputs, loaded.options, "test.mlir", keep
            )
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
