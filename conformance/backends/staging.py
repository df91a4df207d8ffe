"""Laying a test out as another implementation reads it."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...interpreter.graphs.export import encode
from ...interpreter.runtime.boundary import accept
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import InputError, TosaError
from ...schema.graph.assembler import with_constants
from ...schema.graph.graph import Graph
from ...schema.ir.upgrade import lazy_constants
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.written.parts import SCALE_SUFFIX, join_parts
from ..cases import lazy
from ..cases.descriptor import Case, open_case
from ..cases.file_names import DESCRIPTOR
from ..cases.tensor_files import (
    locate,
    part_files,
    read_stored,
    read_tensor,
    scale_path,
    write_stored,
)
from ..cases.writer import write_case
from .termination import Handover, UntranslatableError


def hand_over(case: Case, graph: Graph, formats: Sequence[str], scratch: Path) -> Handover:
    """The test's own files, unless they must be converted or generated, or would be updated.

    The graph is written in the first of the `formats` that can hold it.
    """
    if case.descriptor is None:
        raise InputError(f"{case.graph_file} has no descriptor to give to the implementation")
    out = scratch / "out"  # new for each test, so that no result can be stale
    out.mkdir()
    for _, file in [*case.outputs.items(), *case.repeats("ofm_file")]:
        path_inside(out, file).parent.mkdir(parents=True, exist_ok=True)
    has_json = any(locate(case.folder / file).suffix == ".json" for file in case.inputs.values())
    if not (formats or has_json or case.variables or lazy.is_lazy(case)):
        return Handover(case.descriptor.absolute(), case.graph_file.absolute(), out)
    stage = scratch / "test"
    stage.mkdir()
    inputs, variables = (
        {
            name: _stage(case, name, file, stage, fallback=f"{side}-{number}.npy")
            for number, (name, file) in enumerate(files.items())
        }
        for side, files in (("ifm", case.inputs), ("variable", case.variables))
    )
    if formats:
        # A compiler needs such operands as zero points to be constants.
        if constants := _lazy_values(graph, inputs, stage):
            graph = with_constants(graph, constants)
            inputs = {name: file for name, file in inputs.items() if name not in constants}
        graph_file = _write_graph(graph, formats, stage / case.graph_file.stem)
    else:
        graph_file = Path(shutil.copyfile(case.graph_file, stage / case.graph_file.name))
    stated = {key: value for key, value in case.stated.items() if key != "expected_result_file"}
    stated |= {"tosa_file": graph_file.name}
    stated |= {"ifm_name": list(inputs), "ifm_file": list(inputs.values())}
    if variables:
        stated |= {"variable_name": list(variables), "variable_file": list(variables.values())}
    write_file(stage / DESCRIPTOR, json.dumps(stated, indent=2).encode())
    return Handover(stage / DESCRIPTOR, graph_file, out)


def _lazy_values(graph: Graph, files: Mapping[str, str], stage: Path) -> dict[str, Array]:
    values = {}
    for tensor in graph.main.declared(tuple(lazy_constants(graph.main) & files.keys())):
        if tensor.dtype is not dtypes.SHAPE:
            with contextlib.suppress(TosaError):  # a negative test's data need not suit it
                parts = part_files(tensor, stage / files[tensor.name])
                arrays = [accept(p, read_tensor(path, p), unsigned=True) for p, path in parts]
                values[tensor.name] = join_parts(tensor, arrays)
    return values


def _write_graph(graph: Graph, formats: Sequence[str], stem: Path) -> Path:
    graph_format, *others = formats
    try:
        content = encode_for(graph, graph_format)
    except UntranslatableError:
        if not others:
            raise
        return _write_graph(graph, others, stem)
    path = Path(f"{stem}.{graph_format}")
    write_file(path, *content)
    return path


def write_test(folder: Path, graph: Graph, inputs: Mapping[str, Array]) -> Case:
    """A test of a graph in memory, with no stored results."""
    files = {
        "ifm_file": [(tensor, f"input-{n}.npy") for n, tensor in enumerate(graph.inputs)],
        "ofm_file": [(tensor, f"result-{n}.npy") for n, tensor in enumerate(graph.outputs)],
    }
    write_case(folder, graph, "test.tosa", {}, files, {"ifm_file": inputs}, overwrite=True)
    return open_case(folder)


def encode_for(graph: Graph, graph_format: str) -> list[bytes | memoryview]:
    try:
        return encode(graph, f".{graph_format}")
    except TosaError as error:
        raise UntranslatableError(f"it cannot be written as {graph_format}: {error}") from None


def _stage(case: Case, name: str, file: str, stage: Path, fallback: str) -> str:
    """Copy a tensor, and its scales, as `.npy`. It keeps its name if that stays in the stage."""
    try:
        target = path_inside(stage, file).with_suffix(".npy")
    except TosaError:
        target = stage / fallback
    source = case.folder / file
    parts = ((name, source, target), (name + SCALE_SUFFIX, scale_path(source), scale_path(target)))
    for part, path, copy in parts:
        if lazy.is_left_to_generator(case, part, path):
            write_stored(copy, lazy.generate(case, part, Limits()))
        elif locate(path).suffix == ".json" and locate(path).exists():
            write_stored(copy, read_stored(locate(path)))
        elif path.exists():
            write_file(copy, read_file(path))
    return target.relative_to(stage).as_posix()
