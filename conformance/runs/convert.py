"""Converting a graph file or a whole test, and bringing old ones forward to TOSA 1.0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...interpreter.editing.export import encode, rewrite_as_1_0, signless, within_specification
from ...interpreter.engine import machine_limits
from ...schema.disk.files import PathLike, naming, path_inside, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import UnsupportedError
from ...schema.graph.blocks import Tensor, all_parts
from ...schema.numerics import dtypes
from ...schema.spec.versions import Version
from ..cases.descriptor import ERROR
from ..cases.loaded import LoadedCase, open_test
from ..cases.writer import WRITER, write_case
from ..judging.judge import Judge
from ..options import RunOptions
from ..tensors.names import DESCRIPTOR


def convert(
    source: PathLike,
    target: PathLike,
    *,
    upgrade: bool = False,
    overwrite: bool = False,
    version: str | None = None,
    function: str | None = None,
) -> None:
    """Write a graph as JSON, binary or MLIR, by the target's suffix, or a test folder as a new one.

    A test folder gets a binary graph and `.npy` tensors. `upgrade` rewrites either as TOSA 1.0.
    A target that ends in `.mlir` takes the graph of a test alone.
    """
    source, target = Path(source), Path(target)
    with machine_limits():
        loaded = open_test(source, RunOptions(version=version, function=function))
        guard = loaded.guard(overwrite)
        if (source.is_dir() or source.name == DESCRIPTOR) and target.suffix.lower() != ".mlir":
            _convert_test(loaded, target, upgrade, guard)
        else:
            guard.claim(target, "the graph")
            graph = rewrite_as_1_0(loaded.graph) if upgrade else loaded.graph
            write_file(target, *encode(graph, target.suffix))


def _convert_test(loaded: LoadedCase, folder: Path, upgrade: bool, guard: Guard) -> None:
    case, graph = loaded.case, loaded.graph
    guard.claim(folder / DESCRIPTOR, WRITER)
    if case.expected_status == ERROR:
        raise UnsupportedError(
            "a negative test is illegal by its own version's rules, and its tensors may be too, so "
            "it cannot be carried over; convert its graph file alone"
        )
    is_old, is_mlir = graph.layout.version < Version.V1_0, graph.layout.is_dialect
    upgrade = (upgrade and is_old) or is_mlir
    inputs = list(loaded.engine.validation.main.inputs)
    extra = {
        key: value for key, value in case.stated.items() if not key.endswith(("_name", "_file"))
    }
    if is_mlir:
        sizes = {tensor.name: tensor.shape for tensor in loaded.resolved.main.inputs}
        graph = within_specification(graph, sizes)
    elif upgrade:
        shapes = {t.name: loaded.inputs[t.name] for t in inputs if t.dtype is dtypes.SHAPE}
        inputs = [tensor for tensor in inputs if tensor.name not in shapes]
        graph = rewrite_as_1_0(graph, shapes)
    # `meta` describes data and bounds in the old version's terms, so it is stated afresh.
    if upgrade and is_old and extra.pop("meta", None) and case.section("meta", "compliance"):
        given = {t.name: loaded.inputs[t.name].view(signless(t).dtype.numpy) for t in inputs}
        extra |= Judge(LoadedCase(case._replace(inputs={}), graph, given=given)).compliance()

    def entries(tensors: Sequence[Tensor], files: Mapping[str, str]) -> list[tuple[Tensor, str]]:
        listed = [tensor for tensor in tensors if tensor.name in files]
        return [(signless(t) if upgrade else t, _file_in(folder, files[t.name])) for t in listed]

    def arrays(tensors: Sequence[Tensor], stored: Mapping[str, Any]) -> dict[str, Any]:
        parts = [part for part in all_parts(tensors) if part.name in stored]
        with naming(case.folder):
            accepted = {part: loaded.engine.accept(part, stored[part.name]) for part in parts}
        return {
            p.name: x.view(signless(p).dtype.numpy) if upgrade else x for p, x in accepted.items()
        }

    outputs = loaded.output_tensors
    variables = [replace(loaded.engine.variable(name)[1], name=name) for name in case.variables]
    files = {"ifm_file": entries(inputs, case.inputs), "ofm_file": entries(outputs, case.outputs)}
    if case.expected:
        files["expected_result_file"] = entries(outputs, case.expected)
    for name, file in case.repeats("ofm_file"):
        files["ofm_file"] += entries(outputs, {name: file})
        if case.expected:
            files["expected_result_file"] += entries(outputs, {name: case.expected[name]})
    if variables:
        files["variable_file"] = entries(variables, case.variables)
    contents = {
        "ifm_file": arrays(inputs, loaded.inputs),
        "expected_result_file": arrays(outputs, loaded.stored_results()),
        "variable_file": arrays(variables, loaded.variables),
    }
    write_case(folder, graph, f"{case.graph_file.stem}.tosa", extra, files, contents, guard)


def _file_in(folder: Path, file: str) -> str:
    return path_inside(folder, file).with_suffix(".npy").relative_to(folder).as_posix()
