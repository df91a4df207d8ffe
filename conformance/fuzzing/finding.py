"""Findings: each kind of failure as a folder to attach to a bug report."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.editing.export import mlir_text
from ...interpreter.engine import Engine, Settings
from ...interpreter.op import Kind
from ...schema.disk.files import file_errors, read_file, write_file
from ...schema.disk.guard import Guard
from ...schema.disk.text import decode_text
from ...schema.errors import TosaError
from ...schema.graph.blocks import CONSTANT_OPS, all_parts
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array, DType
from ..cases.writer import claim_test, write_test
from ..judging.result import Result, number
from ..reports.terminal import one_line, printable
from ..tensors.names import DESCRIPTOR
from .values import as_numbers

MLIR_FILE, NOTE_FILE = "test.mlir", "README.txt"
_VALUES_SHOWN, _VALUES_IN_MLIR = 16, 2048
_OPERATORS_NAMED = 4
_OPERATORS_SHOWN = 20


@dataclass(frozen=True)
class Finding:
    """One kind of failure.

    Failures are one finding if they have one cause, and shrink to the same operators.
    """

    name: str
    cause: str | None
    complaint: str
    operators: list[str]
    type: str


@dataclass(frozen=True)
class FindingFolder:
    """The findings of one run, which its workers share on disk.

    `scratch` lies in `folder`, and lasts as long as the run.
    """

    folder: Path
    scratch: Path
    guard: Guard
    overwrite: bool

    def so_far(self) -> list[Finding]:
        notes = sorted(self.scratch.glob("*.json"))
        return [Finding(**json.loads(note.read_bytes())) for note in notes]

    def claim(self, finding: Finding) -> bool:
        """True for the one worker that is to write it. One from an earlier run is left alone."""
        with file_errors("write", self.scratch):
            try:
                (self.scratch / finding.name).mkdir()
            except FileExistsError:
                return False
        write_file(self.scratch / f"{finding.name}.json", json.dumps(asdict(finding)).encode())
        return self.overwrite or not (self.folder / finding.name).exists()

    def keep(self, finding: Finding, write: Callable[[Path], None]) -> None:
        """A new folder appears whole, since a worker may be ended at any moment.

        In one that exists, only the finding's own files are replaced.
        """
        target = self.folder / finding.name
        with file_errors("write", target):
            staging = Path(tempfile.mkdtemp(dir=self.scratch / finding.name), "new")
            write(staging)
            if not target.exists():
                staging.rename(target)
                return
            files = {file: self.guard.check(target / file.name) for file in staging.iterdir()}
            (target / DESCRIPTOR).unlink(missing_ok=True)  # it is no test until all are replaced
            for file in sorted(files, key=lambda file: file.name == DESCRIPTOR):
                file.replace(files[file])


@contextlib.contextmanager
def finding_folder(folder: Path, guard: Guard, overwrite: bool) -> Iterator[FindingFolder]:
    with file_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(
            prefix=".fuzz-", dir=folder, ignore_cleanup_errors=True
        )
    with scratch as name:
        yield FindingFolder(
            folder.absolute(), Path(name).absolute(), guard.within(folder), overwrite
        )


def note_of(finding: str) -> str:
    """The note in a finding's folder, or nothing while a worker has yet to write it."""
    try:
        return decode_text(read_file(Path(finding, NOTE_FILE)))
    except TosaError:
        return ""


def claim_finding(folder: Path, guard: Guard) -> None:
    claim_test(folder, guard, MLIR_FILE, NOTE_FILE)


def finding_name(graph: Graph, operators: Sequence[str], cause: str | None) -> tuple[str, str]:
    """The name of a kind of failure, and the type of its first operand.

    Integer and float arithmetic go through different code, so the name tells them apart.
    """
    words = [operator.lower() for operator in operators[:_OPERATORS_NAMED]]
    if len(operators) > _OPERATORS_NAMED:
        words.append(hashlib.sha256(" ".join(operators).encode()).hexdigest()[:6])
    nodes = [n for n in Engine(graph, Settings(keep_going=True)).validation.nodes if n.inputs]
    moving = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER, Kind.CONTROL_FLOW, Kind.VARIABLE, Kind.SHAPE)
    types = [node.data_inputs[-1].dtype for node in nodes if record_of(node).kind not in moving]
    if types:
        words.append("float" if types[0].is_float else "int")
    return "-".join([cause or "failed", *words]), str(nodes[0].dtype) if nodes else "unknown"


def write_finding(
    folder: Path,
    graph: Graph,
    inputs: Mapping[str, Array],
    result: Result,
    ending: Sequence[str],
    settings: Settings,
    run_line: str = "",
) -> None:
    """Write a test, a note with this `ending`, and MLIR with that note, into a claimed folder.

    With the compiler's `run_line`, that file stands alone as a bug report.
    """
    engine = Engine(graph, settings)
    engine.set_variables(result.variables)
    expected = engine.run(inputs).outputs
    state = {engine.variable(name)[1]: array for name, array in result.variables.items()}
    write_test(folder, graph, inputs, expected, variables=state)
    values = [("input", t, inputs) for t in all_parts(graph.inputs)]
    values += [("variable", tensor, result.variables) for tensor in state]
    for tensor in all_parts(graph.outputs):
        values += [("expected", tensor, expected), ("got", tensor, result.outputs)]

    def note(most: int, operators: Sequence[str]) -> list[str]:
        listed = [
            f"{title:8} {one_line(t.name)}: {t.dtype} {list(np.shape(arrays[t.name]))} = "
            + _values_text(arrays[t.name], t.dtype, most)
            for title, t, arrays in values
            if t.name in arrays
        ]
        lines = [f"{result.cause}: {result.reason}", "", *operators, *listed, "", *ending]
        return printable("\n".join(lines)).split("\n")

    try:
        comments = [f"RUN: {one_line(run_line)}", ""] if run_line else []
        # A compiler's message must not be read as a directive of lit, or split the file.
        comments += [re.sub(r"(?<=RUN):|-{4,}", " ", line) for line in note(_VALUES_IN_MLIR, ())]
        header = "".join(f"// {line}".rstrip() + "\n" for line in comments)
        write_file(folder / MLIR_FILE, f"{header}\n{mlir_text(graph)}".encode())
    except TosaError as error:
        ending = [f"There is no {MLIR_FILE}: {error}", *ending]
    lines = note(_VALUES_SHOWN, [*_operator_lines(graph), ""])
    write_file(folder / NOTE_FILE, "\n".join([*lines, ""]).encode())


def _operator_lines(graph: Graph) -> list[str]:
    def operand(name: str) -> str:
        tensor = graph.tensors[name]
        if tensor.value is None or tensor.dtype.element:
            return one_line(name)
        values = _values_text(tensor.value, tensor.dtype)
        return f"{tensor.dtype} {list(tensor.value.shape)} {{{values}}}"

    working = [operator for operator in graph.operators if operator.op not in CONSTANT_OPS]
    lines = []
    for operator in working[:_OPERATORS_SHOWN]:
        attributes = [f"{name}={value}" for name, value in operator.attributes.items()]
        arguments = ", ".join([*map(operand, operator.inputs), *attributes])
        lines.append(f"{one_line(', '.join(operator.outputs))} = {operator.op}({arguments})")
    if len(working) > _OPERATORS_SHOWN:
        lines.append(f"... and {len(working) - _OPERATORS_SHOWN:,} more")
    return lines


def _values_text(array: Array, dtype: DType, most: int = _VALUES_SHOWN) -> str:
    first = np.asarray(array).reshape(-1)[:most]
    if dtype.is_float and first.dtype.kind in "uV" and first.itemsize == dtype.numpy.itemsize:
        first = first.view(dtype.numpy)  # a device's file may hold the bit patterns
    text = " ".join(map(number, as_numbers(first, dtype)))
    return f"{text} ..." if np.size(array) > most else text
