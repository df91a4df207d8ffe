"""Running a test with the statuses and files of Arm's model."""

from __future__ import annotations

import enum
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...interpreter.engine import Engine, Settings
from ...interpreter.runtime.executor import Watcher
from ...schema.disk.files import path_inside
from ...schema.disk.guard import Guard
from ...schema.disk.json_text import boolean
from ...schema.errors import IllegalGraphError, UnpredictableError, Violation
from ...schema.formats.load_save import load
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..cases.descriptor import Case
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import as_stored, is_npy, read_stored, read_tensor, write_stored
from ..judging.result import rank_errors
from ..options import RunOptions
from .arrays import as_the_command_reads

_VARIABLES = "--variable_file"


@dataclass
class _LoadedLikeArm(LoadedCase):
    """`writes_anywhere` is for output files that the command line names."""

    writes_anywhere: bool = False
    precise: bool = False

    @property
    def settings(self) -> Settings:
        return super().settings._replace(precise=self.precise)

    def read_input(self, tensor: Tensor, path: Path) -> Array:
        array = read_stored(path) if path.is_file() and is_npy(path) else read_tensor(path, tensor)
        return as_the_command_reads(array, tensor)

    def place(self, folder: Path, file: str) -> Path:
        return folder / file if self.writes_anywhere else path_inside(folder, file)


def run_like_arm(
    case: Case,
    output_dir: Path,
    level: str,
    *,
    precise: bool = False,
    evaluate: bool = True,
    write: bool = True,
    writes_anywhere: bool = False,
    read_variables: bool = False,
    terminate_early: bool = False,
    watcher: Watcher | None = None,
    guard: Guard | None = None,
) -> Sequence[Violation]:
    """Run a test and, only if it is valid, write the files that Arm's model writes."""
    terminate_early |= boolean(case.stated.get("terminate_early") or False, "`terminate_early`")
    options = RunOptions(level=level, keep_going=not terminate_early)
    guard = guard or guard_of(case)
    try:
        initial = case if read_variables else case._replace(variables={})
        graph = load(case.graph_file)
        loaded = _LoadedLikeArm(
            initial, graph, options, writes_anywhere=writes_anywhere, precise=precise
        )
        refuse_as_arm_does(loaded.engine)
        if not evaluate:
            return loaded.engine.validation.past_level
        paths = loaded.output_paths(output_dir) if write else []
        is_bounded = precise and case.section("test_requirements").get("bounds_file_required")
        bounds_paths = [
            (t, path.with_name(f"bounds_{path.name}")) for t, path in paths if is_bounded
        ]
        for _, path in paths + bounds_paths:
            guard.claim(path, "--ofm_file")
        for file in case.variables.values() if write else ():
            guard.claim(_variable_path(case, file), _VARIABLES)
        ran = loaded.run(watcher=watcher)
    except (IllegalGraphError, UnpredictableError) as error:
        return error.violations
    if ran.violations or not write:
        return ran.violations
    for tensor, path in paths:
        _write_npy(path, ran.outputs[tensor.name], tensor)
    state = loaded.engine.variables()
    for name, file in case.variables.items():
        tensor = loaded.engine.variable(name)[1]
        if tensor.name in state:
            _write_npy(_variable_path(case, file), state[tensor.name], tensor)
    bounds = loaded.run(bounds=True).outputs if bounds_paths else {}
    for tensor, path in bounds_paths:
        _write_npy(path, bounds[tensor.name], tensor)
    return ()


def guard_of(case: Case) -> Guard:
    """A guard of the test's files. Those of its variables are updated in place, as Arm's are."""
    guard = Guard(case._replace(variables={}).files())
    guard.protect(*(case.folder / file for file in case.variables.values()), updated_by=_VARIABLES)
    return guard


def _write_npy(path: Path, array: Array, tensor: Tensor) -> None:
    """Whatever the suffix."""
    write_stored(path, as_stored(array, tensor.dtype))


def _variable_path(case: Case, file: str) -> Path:
    """Only the command line, never a descriptor, may lead outside the test's folder."""
    return case.folder / file if case.descriptor is None else path_inside(case.folder, file)


class GraphStatus(enum.IntEnum):
    TOSA_VALID = 0
    TOSA_UNPREDICTABLE = 1
    TOSA_ERROR = 2


def refuse_as_arm_does(engine: Engine) -> None:
    """What tosapy's own commands run, or only call unpredictable."""
    engine.validation.refuse_tolerated()
    if found := rank_errors(engine.validation.past_level):
        raise IllegalGraphError(found)


def report_violations(violations: Sequence[Violation]) -> None:
    for violation in violations:
        print(f"tosapy: {violation}", file=sys.stderr)


def status_of(violations: Sequence[Violation]) -> GraphStatus:
    if rank_errors(violations) or any(violation.kind == "ERROR_IF" for violation in violations):
        return GraphStatus.TOSA_ERROR
    return GraphStatus.TOSA_UNPREDICTABLE if violations else GraphStatus.TOSA_VALID
