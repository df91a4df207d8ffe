"""Laying a test out as another implementation reads it."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...interpreter.editing.export import encode, signless
from ...interpreter.rules import level_named
from ...interpreter.runtime.boundary import accept
from ...schema.disk.files import path_inside, read_file, write_file
from ...schema.errors import InputError, TosaError
from ...schema.graph.assembler import with_constants
from ...schema.graph.blocks import SCALE_SUFFIX, Tensor, join_parts
from ...schema.graph.graph import Graph
from ...schema.graph.upgrade import lazy_constants
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ..cases import lazy
from ..cases.descriptor import ERROR, Case
from ..cases.loaded import LoadedCase
from ..tensors.files import RAW_SUFFIX, part_files, read_stored, read_tensor, write_stored
from ..tensors.names import DESCRIPTOR, locate, scale_path
from .termination import Handover, UntranslatableError


def hand_over(loaded: LoadedCase, formats: Sequence[str], scratch: Path) -> Handover:
    """The test's own files, unless they must be converted or generated, or would be updated.

    The graph is written in the first of the `formats` that can hold it.
    """
    case, graph = loaded.case, loaded.graph
    # A rank past level 8k counts as illegal in Arm's suites.
    level = "8k" if case.expected_status == ERROR else level_named(loaded.options.level).name
    if case.descriptor is None:
        raise InputError(f"{case.graph_file} has no descriptor to give to the implementation")
    out = scratch / "out"  # new for each test, so that no result can be stale
    out.mkdir()
    for _, file in [*case.outputs.items(), *case.repeats("ofm_file")]:
        path_inside(out, file).parent.mkdir(parents=True, exist_ok=True)
    has_json = any(locate(case.folder / file).suffix == ".json" for file in case.inputs.values())
    if loaded.options.function or (loaded.options.version and graph.layout.is_dialect):
        formats = formats or ["mlir"]  # the file alone would not say what was chosen
    if not (formats or has_json or case.variables or lazy.is_lazy(case)):
        return Handover(case.descriptor.absolute(), case.graph_file.absolute(), out, level)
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
    is_signless = graph.layout.is_dialect and bool(formats) and graph_file.suffix != ".mlir"
    for tensor in graph.inputs if is_signless else ():
        if tensor.name in inputs and signless(tensor).dtype is not tensor.dtype:
            path = stage / inputs[tensor.name]
            write_stored(path, as_signless(accept(tensor, read_tensor(path, tensor))))
    stated = {key: value for key, value in case.stated.items() if key != "expected_result_file"}
    stated |= {"tosa_file": graph_file.name}
    stated |= {"ifm_name": list(inputs), "ifm_file": list(inputs.values())}
    if variables:
        stated |= {"variable_name": list(variables), "variable_file": list(variables.values())}
    write_file(stage / DESCRIPTOR, json.dumps(stated, indent=2).encode())
    return Handover(stage / DESCRIPTOR, graph_file, out, level, is_signless)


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


def as_signless(array: Array) -> Array:
    """Plain TOSA has had no unsigned types since 1.0. Their bits go in signless ones."""
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


def as_declared(array: Array, tensor: Tensor) -> Array:
    """A signless result as the unsigned type of its port, if that holds the same bits."""
    stored = signless(tensor)
    with contextlib.suppress(TosaError):
        if stored.dtype is not tensor.dtype:
            return accept(replace(stored, ranked=False), array).view(tensor.dtype.numpy)
    return array


def encode_for(graph: Graph, graph_format: str) -> list[bytes | memoryview]:
    try:
        return encode(graph, f".{graph_format}")
    except TosaError as error:
        raise UntranslatableError(f"it cannot be written as {graph_format}: {error}") from None


def _stage(case: Case, name: str, file: str, stage: Path, fallback: str) -> str:
    """Copy a tensor, and its scales, as `.npy` or bare bytes, under its name if that is inside."""
    try:
        target = path_inside(stage, file).with_suffix(".npy")
    except TosaError:
        target = stage / fallback
    if file.lower().endswith(RAW_SUFFIX):
        target = target.with_suffix(RAW_SUFFIX)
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
