"""Running a test with the statuses and files of Arm's model."""

from __future__ import annotations

import enum
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...interpreter.engine import Engine, Settings
from ...schema.disk.files import path_inside
from ...schema.errors import IllegalGraphError, UnpredictableError, Violation
from ...schema.formats.load_save import load
from ..cases.descriptor import Case
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import write_tensor
from ..judging.result import rank_errors


def run_like_arm(
    case: Case,
    output_dir: Path,
    level: str,
    *,
    precise: bool = False,
    evaluate: bool = True,
    write: bool = True,
    read_variables: bool = False,
    terminate_early: bool = False,
) -> Sequence[Violation]:
    """Run a test and, only if it is valid, write the files that Arm's model writes."""
    settings = Settings(level, precise, keep_going=not terminate_early)
    try:
        initial = case if read_variables else replace(case, variables={})
        loaded = LoadedCase(initial, load(case.graph_file), settings)
        refuse_high_ranks(loaded.engine)
        if not evaluate:
            return loaded.engine.validation.past_level
        ran = loaded.run()
    except (IllegalGraphError, UnpredictableError) as error:
        return error.violations
    if ran.violations or not write:
        return ran.violations
    loaded.write_outputs(output_dir, ran.outputs)
    state = loaded.engine.variables()
    for name, file in case.variables.items():
        tensor = loaded.engine.variable(name)[1]
        if tensor.name in state:
            write_tensor(_variable_path(case, file), state[tensor.name], tensor.dtype)
    if precise and case.section("test_requirements").get("bounds_file_required"):
        bounds = loaded.run(bounds=True).outputs
        for tensor, path in loaded.output_paths(output_dir):
            write_tensor(path.with_name(f"bounds_{path.name}"), bounds[tensor.name], tensor.dtype)
    return ()


def _variable_path(case: Case, file: str) -> Path:
    """Only the command line, never a descriptor, may lead outside the test's folder."""
    return case.folder / file if case.descriptor is None else path_inside(case.folder, file)


class GraphStatus(enum.IntEnum):
    TOSA_VALID = 0
    TOSA_UNPREDICTABLE = 1
    TOSA_ERROR = 2


def refuse_high_ranks(engine: Engine) -> None:
    if found := rank_errors(engine.validation.past_level):
        raise IllegalGraphError(found)


def report_violations(violations: Sequence[Violation]) -> None:
    for violation in violations:
        print(f"tosapy: {violation}", file=sys.stderr)


def status_of(violations: Sequence[Violation]) -> GraphStatus:
    if rank_errors(violations) or any(violation.kind == "ERROR_IF" for violation in violations):
        return GraphStatus.TOSA_ERROR
    return GraphStatus.TOSA_UNPREDICTABLE if violations else GraphStatus.TOSA_VALID
