"""Judging another implementation by the files that it leaves."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from ...interpreter.engine import Settings, machine_limits
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import FormatError, InputError, UnpredictableError
from ...schema.graph.graph import Graph
from ..backends.command import STATUS_NAMES, Implementation, Termination
from ..backends.staging import descriptor_for
from ..cases.descriptor import VALID, Case
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import read_tensor
from ..judging.judge import Judge
from ..judging.mismatch import Tolerance
from ..judging.result import Result, judged
from ..verdicts import FAILED, PASSED, UNCHECKED


def judge_implementation(
    implementation: Implementation,
    case: Case,
    graph: Graph,
    settings: Settings,
    tolerance: Tolerance,
    keep_in: Path | None,
) -> Result:
    with tempfile.TemporaryDirectory(prefix="tosapy-", ignore_cleanup_errors=True) as scratch:
        out = Path(scratch, "out")  # new for each test, so that no result can be stale
        out.mkdir()
        for file in case.outputs.values():
            path_inside(out, file).parent.mkdir(parents=True, exist_ok=True)
        termination = implementation(descriptor_for(case, Path(scratch, "test")), out)
        if keep_in is not None:
            _keep(case, out, keep_in)
        if termination.status == case.expected_status != VALID:
            return Result(PASSED, f"the implementation {termination.account}, as expected")
        if termination.status is None or case.expected_status != VALID:
            return _wrong_status(termination, case)
        try:
            with machine_limits():
                return _judge_files(LoadedCase(case, graph, settings), tolerance, termination, out)
        except UnpredictableError as error:
            return Result(UNCHECKED, f"any result is allowed: {error}")


def _wrong_status(termination: Termination, case: Case) -> Result:
    expected = f"{case.expected_status} ({STATUS_NAMES[case.expected_status]})"
    contrast = "" if termination.status is None else f", but {expected} was expected"
    return Result(
        FAILED, termination.explained(f"the implementation {termination.account}{contrast}")
    )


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
        results = {t.name: read_tensor(path, t) for t, path in loaded.output_paths(out)}
    except (FormatError, InputError) as error:
        problem = str(error).replace(f"{out}{os.sep}", "")
        return Result(FAILED, termination.explained(f"a result is missing or malformed: {problem}"))
    result = judged(Judge(loaded, tolerance).judge(results, stored, own=False))
    return result if result else replace(result, reason=termination.explained(result.reason))


def _keep(case: Case, out: Path, folder: Path) -> None:
    owned = case.files_read()
    for path in out.rglob("*"):
        target = path_inside(folder, str(path.relative_to(out)))
        if path.is_file() and target.resolve() not in owned:
            write_file(target, read_file(path))
