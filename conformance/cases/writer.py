"""Writing a test folder."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.editing.export import encode
from ...schema.disk.files import write_file
from ...schema.disk.guard import Guard
from ...schema.graph.blocks import SCALE_SUFFIX, Tensor, all_parts
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from ..tensors.files import part_files, write_tensor
from ..tensors.names import DESCRIPTOR
from .descriptor import COMPUTED, VALID

Arrays = Mapping[str, Array]  # by the name of each part
GRAPH_FILE = "test.tosa"
WRITER = "the new test"


def claim_test(folder: Path, guard: Guard, *others: str) -> None:
    """Claim what `write_test` may write, before it is known how many tensors the test has."""
    tensors = [*folder.glob("input-*.npy"), *folder.glob("expected-result-*.npy")]
    for path in [*(folder / name for name in (DESCRIPTOR, GRAPH_FILE, *others)), *tensors]:
        guard.claim(path, WRITER)


def tensor_stems(graph: Graph) -> list[str]:
    """The names, without suffix, that a test of the graph keeps for the files of its tensors."""
    counts = {"input": graph.inputs, "result": graph.outputs, "expected-result": graph.outputs}
    stems = [f"{word}-{n}" for word, tensors in counts.items() for n in range(len(tensors))]
    return [*stems, *(stem + SCALE_SUFFIX for stem in stems)]


def write_test(
    folder: Path,
    graph: Graph,
    inputs: Arrays,
    expected: Arrays | None = None,
    *,
    guard: Guard | None = None,
    graph_name: str = GRAPH_FILE,
    extra: Mapping[str, Any] = {},
    variables: Mapping[Tensor, Array] = {},
) -> None:
    """Write a test of a graph in memory.

    `expected` are tosapy's own results, and are marked as such. `extra` joins the descriptor.
    """
    files = {
        "ifm_file": [(tensor, f"input-{n}.npy") for n, tensor in enumerate(graph.inputs)],
        "ofm_file": [(tensor, f"result-{n}.npy") for n, tensor in enumerate(graph.outputs)],
    }
    arrays = {"ifm_file": inputs}
    if variables:
        files["variable_file"] = [(t, f"input-variable-{n}.npy") for n, t in enumerate(variables)]
        arrays["variable_file"] = {tensor.name: array for tensor, array in variables.items()}
    stated: dict[str, Any] = {"expected_failure": False, "expected_return_code": VALID}
    if expected is not None:
        files["expected_result_file"] = [(t, f"expected-{file}") for t, file in files["ofm_file"]]
        arrays["expected_result_file"] = {
            t.name: _with_one_nan(expected[t.name], t.dtype) for t in all_parts(graph.outputs)
        }
        stated = (COMPUTED if graph.outputs else {}) | stated
    write_case(folder, graph, graph_name, {**stated, **extra}, files, arrays, guard or Guard())


def _with_one_nan(array: Array, dtype: DType) -> Array:
    """Processors differ in the sign and payload of the NaN that they make."""
    if not dtype.has_nan:
        return array
    with np.errstate(invalid="ignore"):
        return np.where(array != array, round_to(np.array(math.nan), dtype), array)


def write_case(
    folder: Path,
    graph: Graph,
    graph_name: str,
    extra: Mapping[str, Any],
    files: Mapping[str, Sequence[tuple[Tensor, str]]],
    arrays: Mapping[str, Arrays],
    guard: Guard,
) -> None:
    """Write a test whose tensors and file names `files` lists under the descriptor's keys.

    Those under a key that `arrays` has too are written. The descriptor comes last, so that a folder
    which was left unfinished is not a test.
    """
    stated: dict[str, Any] = {"tosa_file": graph_name}
    tensors = []
    for key, entries in files.items():
        if key != "expected_result_file":
            stated[key.replace("_file", "_name")] = [tensor.name for tensor, _ in entries]
        stated[key] = [file for _, file in entries]
        for tensor, file in entries:
            for part, path in part_files(tensor, folder / file):
                if part.name in arrays.get(key, {}):
                    tensors.append((path, arrays[key][part.name], part.dtype))
    content = encode(graph, Path(graph_name).suffix)
    for path in (folder / DESCRIPTOR, folder / graph_name, *(path for path, _, _ in tensors)):
        guard.claim(path, WRITER)
    for path, array, dtype in tensors:
        write_tensor(path, array, dtype)
    write_file(folder / graph_name, *content)
    stated |= {key: value for key, value in extra.items() if key not in stated}
    write_file(folder / DESCRIPTOR, json.dumps(stated, indent=2).encode() + b"\n")
