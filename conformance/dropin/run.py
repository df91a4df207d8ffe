"""Running a test with the inputs, statuses, files and log of Arm's model."""

from __future__ import annotations

import contextlib
import enum
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np

from ...interpreter.engine import Engine, Settings
from ...interpreter.runtime.executor import Event, Watcher
from ...schema.disk.files import file_errors, path_inside
from ...schema.disk.guard import Guard
from ...schema.disk.json_text import boolean
from ...schema.errors import IllegalGraphError, InputError, UnpredictableError, Violation
from ...schema.formats.load_save import load
from ...schema.graph.blocks import Tensor, split_parts
from ...schema.graph.nodes import Literal
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import widen
from ..cases.descriptor import Case
from ..cases.loaded import LoadedCase
from ..judging.result import rank_errors
from ..options import RunOptions
from ..tensors.files import as_stored, from_stored, is_npy, read_stored, read_tensor, write_stored


def as_the_command_reads(array: Array, tensor: Tensor) -> Array:
    """Only the count of elements matters, and an unsigned type that is wide enough holds bits."""
    dtype = tensor.dtype
    if dtype.is_integer and array.dtype.kind == "u" and 8 * array.itemsize >= dtype.bits:
        array = array.view(array.dtype.str.replace("u", "i"))
    array = from_stored(array, tensor)
    return array.reshape(tensor.shape) if tensor.is_static and array.size == tensor.size else array


def as_the_module_reads(array: Array, tensor: Tensor) -> Array:
    """Any array with the tensor's count of bytes is taken as those bytes."""
    dtype = tensor.dtype
    has_whole_bytes = 8 * dtype.numpy.itemsize == dtype.bits
    fits = tensor.is_static and array.nbytes == tensor.size * dtype.numpy.itemsize
    if not (has_whole_bytes and fits and array.dtype.kind in "biufV" and array.dtype.isnative):
        return as_the_command_reads(array, tensor)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return (data != 0 if dtype is dtypes.BOOL else data.view(dtype.numpy)).reshape(tensor.shape)


@contextlib.contextmanager
def intermediates_log(wanted: bool, file: str | None, fp_format: str) -> Iterator[Watcher | None]:
    """A watcher that prints to `file` or to stderr, if one is `wanted`."""
    if wanted and not re.fullmatch(r"[-+0 ]?\d{0,2}(\.\d{1,2})?", fp_format):
        raise InputError(f"fp_format should be a width and precision like 0.5, not {fp_format!r}")
    with contextlib.ExitStack() as opened:
        stream = sys.stderr
        if file:
            with file_errors("write", Path(file)):
                stream = opened.enter_context(Path(file).open("w", encoding="utf-8"))
        yield partial(_print_event, stream, f"%{fp_format}f") if wanted else None


def _print_event(stream: TextIO, float_format: str, event: Event) -> None:
    if event.node is None:
        return
    print(f"Node type: {event.node.written.op} ID: {event.node.position}", file=stream)
    for position, tensor in enumerate(event.node.inputs):
        if not isinstance(tensor, Literal):
            print(f"    Input[{position}]  {_heading(tensor, tensor.shape)}", file=stream)
    made = list(zip(event.tensors, event.outputs, strict=True))
    for position, (tensor, array) in enumerate(made):
        print(f"   Output[{position}]  {_heading(tensor, array.shape)}", file=stream)
    for tensor, whole in made:
        for part, array in split_parts(tensor, whole):
            print(_heading(part, array.shape), file=stream)
            is_float = part.dtype.is_float
            values = widen(array, part.dtype) if is_float else array
            stream.writelines(_rows(values, float_format if is_float else "%d"))
            print(file=stream)


def _heading(tensor: Tensor, shape: Shape) -> str:
    sizes = "".join(f"{size}, " for size in shape)
    facts = f"DType={tensor.dtype.name} isValid=1 Rank={len(shape)} Shape=[{sizes}]"
    return f"Name: {tensor.name} {facts}"


def _rows(values: Array, number_format: str) -> Iterator[str]:
    yield "["
    if values.ndim > 1:
        for row in values:
            yield from _rows(row, number_format)
    else:
        yield "".join(f" {number_format % value} " for value in values.reshape(-1).tolist())
    yield "]\n"


_VARIABLES = "--variable_file"


@dataclass
class _LoadedLikeArm(LoadedCase):
    """A test whose files are read and placed as Arm's model does it.

    `writes_anywhere` is for output files that the command line names.
    """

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
