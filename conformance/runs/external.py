"""Judging another implementation by the files that it leaves."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...interpreter.engine import Settings, machine_limits
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import FormatError, InputError, UnpredictableError
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..backends.staging import hand_over, write_test
from ..backends.termination import STATUS_NAMES, Implementation, Termination, UntranslatableError
from ..cases.descriptor import UNPREDICTABLE, VALID, Case
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import locate, read_results
from ..judging.judge import Judge
from ..judging.mismatch import Tolerance
from ..judging.result import Result
from ..verdicts import FAILED, PASSED, REFUSED, TIMEOUT, UNCHECKED, UNREADABLE, WRONG


def run_on(
    implementation: Implementation,
    graph: Graph,
    inputs: Mapping[str, Array],
    settings: Settings | None = None,
    tolerance: Tolerance | None = None,
) -> Result:
    """Judge the implementation on a legal graph in memory. `outputs` are the implementation's."""
    with tempfile.TemporaryDirectory(prefix="tosapy-") as folder:
        case = write_test(Path(folder), graph, inputs)
        settings, tolerance = settings or Settings(), tolerance or Tolerance()
        return judge_implementation(implementation, case, graph, settings, tolerance, None)


def judge_implementation(
    implementation: Implementation,
    case: Case,
    graph: Graph,
    settings: Settings,
    tolerance: Tolerance,
    keep_in: Path | None,
) -> Result:
    with tempfile.TemporaryDirectory(prefix="tosapy-", ignore_cleanup_errors=True) as scratch:
        try:
            test = hand_over(case, graph, implementation.graph_formats, Path(scratch))
            termination = implementation.run(test)
        except UntranslatableError as error:
            return Result(UNCHECKED, f"the implementation was not given this test: {error}")
        if keep_in is not None:
            _keep(case, test.out, keep_in)
        has_ended = termination.has_started and termination.cause != TIMEOUT
        if case.expected_status == UNPREDICTABLE and has_ended:
            return Result(
                PASSED, f"any result is allowed; the implementation {termination.account}"
            )
        if termination.status == case.expected_status != VALID:
            return Result(PASSED, f"the implementation {termination.account}, as expected")
        if termination.status is None or case.expected_status != VALID:
            return _wrong_status(termination, case)
        try:
            with machine_limits():
                loaded = LoadedCase(case, graph, settings)
                return _judge_files(loaded, tolerance, termination, test.out)
        except UnpredictableError as error:
            return Result(UNCHECKED, f"any result is allowed: {error}")


def _wrong_status(termination: Termination, case: Case) -> Result:
    reason, cause = f"the implementation {termination.account}", termination.cause
    if termination.status is not None:
        reason += (
            f", but {case.expected_status} ({STATUS_NAMES[case.expected_status]}) was expected"
        )
        cause = REFUSED if case.expected_status == VALID else WRONG
    return Result(FAILED, termination.explained(reason), cause=cause)


def _judge_files(
    loaded: LoadedCase, tolerance: Tolerance, termination: Termination, out: Path
) -> Result:
    stored = loaded.stored_results()
    if termination.status != VALID:
        if not stored:
            loaded.run()  # raises if the test itself is unpredictable
        return _wrong_status(termination, loaded.case)
    if not loaded.outputs:
        return Result(UNCHECKED, "the test has no outputs")
    try:
        results = read_results((t, _regular(path)) for t, path in loaded.output_paths(out))
    except (FormatError, InputError) as error:
        problem = str(error).replace(f"{out}{os.sep}", "")
        reason = termination.explained(f"a result is missing or malformed: {problem}")
        return Result(FAILED, reason, cause=UNREADABLE)
    result = Judge(loaded, tolerance).verdict(results, stored)
    if result.verdict == FAILED:
        result = replace(result, reason=termination.explained(result.reason), cause=WRONG)
    return replace(result, outputs=results)


def _regular(path: Path) -> Path:
    if locate(path).exists() and not locate(path).is_file():  # a FIFO would never end
        raise FormatError(f"{path} is not a regular file")
    return path


def _keep(case: Case, out: Path, folder: Path) -> None:
    owned = case.files_read()
    for path in out.rglob("*"):
        target = path_inside(folder, str(path.relative_to(out)))
        if path.is_file() and target.resolve() not in owned:
            write_file(target, read_file(path))
