"""Writing a test folder."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...interpreter.graphs.export import encode
from ...schema.disk.files import refuse_existing, write_file
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from .descriptor import COMPUTED
from .file_names import DESCRIPTOR
from .tensor_files import part_files, write_tensor

Arrays = Mapping[str, Array]  # by the name of each part


def write_case(
    folder: Path,
    graph: Graph,
    graph_name: str,
    extra: Mapping[str, Any],
    files: Mapping[str, Sequence[tuple[Tensor, str]]],
    arrays: Mapping[str, Arrays],
    overwrite: bool,
    *,
    computed: bool = False,
) -> None:
    """`files` lists tensors and file names under the descriptor's `*_file` keys.

    Those under a key that `arrays` has too are written. The descriptor comes last, so that a folder
    which was left unfinished is not a test. `computed` marks the expected results as tosapy's own.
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
    if not overwrite:
        for path in (folder / DESCRIPTOR, folder / graph_name, *(path for path, _, _ in tensors)):
            refuse_existing(path)
    for path, array, dtype in tensors:
        write_tensor(path, array, dtype)
    write_file(folder / graph_name, *content)
    if computed and "expected_result_file" in stated:
        stated |= COMPUTED
    stated |= {key: value for key, value in extra.items() if key not in stated}
    write_file(folder / DESCRIPTOR, json.dumps(stated, indent=2).encode() + b"\n")
