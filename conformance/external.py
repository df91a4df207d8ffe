"""Judging another implementation by the files that it leaves."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from ..interpreter.engine import Settings, machine_limits
from ..schema.errors import FormatError, InputError, TosaError, UnpredictableError
from ..schema.files import path_inside, read_file, write_file
from ..schema.graph import Graph
from .bench import Bench
from .compare import Tolerance
from .descriptor import ERROR, UNPREDICTABLE, VALID, Case
from .judge import Judge
from .patterns import DESCRIPTOR
from .processes import end_group
from .report import FAILED, PASSED, UNCHECKED
from .runner import Result, judged
from .tensor_files import locate, read_stored, read_tensor, scale_path, write_stored

_STATUS_NAMES = {VALID: "valid", UNPREDICTABLE: "unpredictable", ERROR: "error"}
_OUTPUT_SHOWN = 2000


@dataclass(frozen=True)
class Ending:
    """How an implementation ended. `status` is None if it did not end in a defined way."""

    status: int | None
    account: str
    output: str = ""

    def explained(self, reason: str) -> str:
        return f"{reason}; its output ends:\n{self.output}" if self.output else reason


Implementation: TypeAlias = Callable[[Path, Path], Ending]


def _ending(code: int, output: str = "") -> Ending:
    if code in _STATUS_NAMES:
        return Ending(code, f"exited with status {code} ({_STATUS_NAMES[code]})", output)
    with contextlib.suppress(ValueError):
        return Ending(None, f"was killed by {signal.Signals(-code).name}", output)
    return Ending(None, f"exited with status {code}", output)


def from_command(
    command: Sequence[str], timeout: float | None, started: Callable[[int], None]
) -> Implementation:
    """The arguments go to the program as they are: no shell ever sees a test's name."""

    def run(descriptor: Path, out: Path) -> Ending:
        places = {"{desc}": str(descriptor), "{out}": str(out)}
        arguments = [re.sub(r"\{desc\}|\{out\}", lambda m: places[m[0]], word) for word in command]
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    arguments,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Ending(None, f"could not start: {error.strerror}")
            try:
                started(process.pid)
                code: int | None = process.wait(timeout)
            except subprocess.TimeoutExpired:
                code = None
            finally:
                end_group(process.pid)
                process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_SHOWN))
            output = log.read(_OUTPUT_SHOWN).decode(errors="replace").strip()
        if code is None:
            return Ending(None, f"timed out after {timeout:g} s", output)
        return _ending(code, output)

    return run


def from_callable(function: Callable[[Path, Path], Any]) -> Implementation:
    """`function(descriptor, out)` writes the results and returns the status, or None for 0."""

    def run(descriptor: Path, out: Path) -> Ending:
        try:
            return _ending(int(function(descriptor, out) or VALID))
        except (Exception, SystemExit) as error:
            return Ending(None, f"raised {type(error).__name__}: {error}")

    return run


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
        ending = implementation(_descriptor_for(case, Path(scratch, "test")), out)
        if keep_in is not None:
            _keep(case, out, keep_in)
        if ending.status == case.expected_status != VALID:
            return Result(PASSED, f"the implementation {ending.account}, as expected")
        if ending.status is None or case.expected_status != VALID:
            return _wrong_status(ending, case)
        try:
            with machine_limits():
                return _judge_files(Bench(case, graph, settings), tolerance, ending, out)
        except UnpredictableError as error:
            return Result(UNCHECKED, f"any result is allowed: {error}")


def _wrong_status(ending: Ending, case: Case) -> Result:
    expected = f"{case.expected_status} ({_STATUS_NAMES[case.expected_status]})"
    contrast = "" if ending.status is None else f", but {expected} was expected"
    return Result(FAILED, ending.explained(f"the implementation {ending.account}{contrast}"))


def _judge_files(bench: Bench, tolerance: Tolerance, ending: Ending, out: Path) -> Result:
    stored = bench.stored_results()
    if ending.status != VALID:
        if not stored:
            bench.run()  # raises if the test itself is unpredictable
        return _wrong_status(ending, bench.case)
    if not bench.outputs:
        return Result(UNCHECKED, "the test has no outputs")
    try:
        results = {t.name: read_tensor(path, t) for t, path in bench.output_paths(out)}
    except (FormatError, InputError) as error:
        problem = str(error).replace(f"{out}{os.sep}", "")
        return Result(FAILED, ending.explained(f"a result is missing or malformed: {problem}"))
    result = judged(Judge(bench, tolerance).judge(results, stored, own=False))
    return result if result else replace(result, reason=ending.explained(result.reason))


def _keep(case: Case, out: Path, folder: Path) -> None:
    owned = case.files_read()
    for path in out.rglob("*"):
        target = path_inside(folder, str(path.relative_to(out)))
        if path.is_file() and target.resolve() not in owned:
            write_file(target, read_file(path))


def _descriptor_for(case: Case, stage: Path) -> Path:
    """The test's own descriptor, unless its tensors are JSON or would be updated in place."""
    if case.descriptor is None:
        raise InputError(f"{case.graph_file} has no descriptor to give to the implementation")
    inputs = [case.folder / file for file in case.inputs.values()]
    if not case.variables and all(locate(path).suffix != ".json" for path in inputs):
        return case.descriptor.absolute()
    stated = {key: value for key, value in case.stated.items() if key != "expected_result_file"}
    stated["tosa_file"] = case.graph_file.name
    stage.mkdir()
    shutil.copyfile(case.graph_file, stage / case.graph_file.name)
    for side, files in (("ifm", case.inputs), ("variable", case.variables)):
        staged = [
            _stage(case.folder / file, stage / f"{side}-{number}.npy", file, stage)
            for number, file in enumerate(files.values())
        ]
        stated |= {f"{side}_name": list(files), f"{side}_file": staged} if files else {}
    write_file(stage / DESCRIPTOR, json.dumps(stated, indent=2).encode())
    return stage / DESCRIPTOR


def _stage(source: Path, fallback: Path, file: str, stage: Path) -> str:
    """Copy a tensor, and its scales, as `.npy`. It keeps its name if that stays in the stage."""
    try:
        target = path_inside(stage, file).with_suffix(".npy")
    except TosaError:
        target = fallback
    for path, copy in ((source, target), (scale_path(source), scale_path(target))):
        if locate(path).suffix == ".json" and locate(path).exists():
            write_stored(copy, read_stored(locate(path)))
        elif path.exists():
            write_file(copy, read_file(path))
    return target.relative_to(stage).as_posix()
