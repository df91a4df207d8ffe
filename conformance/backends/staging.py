"""Laying a test out as another implementation reads it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from ...interpreter.graphs.export import encode
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import InputError, TosaError
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array
from ...schema.written.parts import SCALE_SUFFIX
from ..cases import lazy
from ..cases.descriptor import Case, open_case
from ..cases.file_names import DESCRIPTOR
from ..cases.tensor_files import locate, read_stored, scale_path, write_stored
from ..cases.writer import write_case
from .termination import Handover, UntranslatableError


def hand_over(case: Case, graph: Graph, graph_format: str | None, scratch: Path) -> Handover:
    """The test's own files, unless they must be converted or generated, or would be updated."""
    if case.descriptor is None:
        raise InputError(f"{case.graph_file} has no descriptor to give to the implementation")
    out = scratch / "out"  # new for each test, so that no result can be stale
    out.mkdir()
    for _, file in [*case.outputs.items(), *case.repeats("ofm_file")]:
        path_inside(out, file).parent.mkdir(parents=True, exist_ok=True)
    has_json = any(locate(case.folder / file).suffix == ".json" for file in case.inputs.values())
    if not (graph_format or has_json or case.variables or lazy.is_lazy(case)):
        return Handover(case.descriptor.absolute(), case.graph_file.absolute(), out)
    stage = scratch / "test"
    stage.mkdir()
    if graph_format:
        graph_file = stage / f"{case.graph_file.stem}.{graph_format}"
        write_file(graph_file, *encode_for(graph, graph_format))
    else:
        graph_file = Path(shutil.copyfile(case.graph_file, stage / case.graph_file.name))
    stated = {key: value for key, value in case.stated.items() if key != "expected_result_file"}
    stated["tosa_file"] = graph_file.name
    for side, files in (("ifm", case.inputs), ("variable", case.variables)):
        staged = [
            _stage(case, name, file, stage, fallback=f"{side}-{number}.npy")
            for number, (name, file) in enumerate(files.items())
        ]
        stated |= {f"{side}_name": list(files), f"{side}_file": staged} if files else {}
    write_file(stage / DESCRIPTOR, json.dumps(stated, indent=2).encode())
    return Handover(stage / DESCRIPTOR, graph_file, out)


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
