"""A failure as a folder to attach to a bug report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...interpreter.editing.export import mlir_text
from ...schema.disk.files import write_file
from ...schema.disk.guard import Guard
from ...schema.errors import TosaError
from ...schema.graph.blocks import CONSTANT_OPS, all_parts
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array, DType
from ..cases.writer import claim_test, write_test
from ..judging.result import Result, number
from ..reports.terminal import one_line, printable
from .values import as_numbers

MLIR_FILE, NOTE_FILE = "test.mlir", "README.txt"
_VALUES_SHOWN = 16
_OPERATORS_SHOWN = 20


def claim_finding(folder: Path, guard: Guard) -> None:
    claim_test(folder, guard, MLIR_FILE, NOTE_FILE)


def write_finding(
    folder: Path,
    graph: Graph,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    result: Result,
    ending: Sequence[str],
) -> None:
    """Write a test, its graph as MLIR, and a note with this `ending`. The folder was claimed."""
    write_test(folder, graph, inputs, expected)
    try:
        write_file(folder / MLIR_FILE, mlir_text(graph).encode())
    except TosaError as error:
        ending = [f"There is no {MLIR_FILE}: {error}", *ending]
    lines = [f"{result.cause}: {result.reason}", "", *_operator_lines(graph), ""]
    for tensor in all_parts(graph.inputs):
        shown = _values_text(inputs[tensor.name], tensor.dtype)
        lines.append(f"input    {one_line(tensor.name)}: {tensor.describe()} = {shown}")
    for tensor in all_parts(graph.outputs):
        for title, arrays in (("expected", expected), ("got", result.outputs)):
            if tensor.name in arrays:
                shown = _values_text(arrays[tensor.name], tensor.dtype)
                lines.append(f"{title:8} {one_line(tensor.name)}: {tensor.describe()} = {shown}")
    text = printable("\n".join([*lines, "", *ending, ""]))
    write_file(folder / NOTE_FILE, text.encode())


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


def _values_text(array: Array, dtype: DType) -> str:
    first = np.asarray(array).reshape(-1)[:_VALUES_SHOWN]
    if dtype.is_float and first.dtype.kind in "uV" and first.itemsize == dtype.numpy.itemsize:
        first = first.view(dtype.numpy)  # a device's file may hold the bit patterns
    text = " ".join(map(number, as_numbers(first, dtype)))
    return f"{text} ..." if np.size(array) > _VALUES_SHOWN else text
