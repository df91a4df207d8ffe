"""`generate`: a folder of random tests."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...schema.disk.files import PathLike, refuse_existing
from ...schema.errors import InputError
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from ...schema.written.parts import all_parts
from ..cases.descriptor import VALID
from ..cases.file_names import DESCRIPTOR
from ..cases.writer import write_case
from .program import to_graph
from .random_program import random_program
from .scope import scope_of

GRAPH_FILE = "test.tosa"


def generate(
    folder: PathLike,
    *,
    count: int = 100,
    seed: int = 0,
    operators: Sequence[str] = (),
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    size: str | int | Sequence[int] | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    """Write `count` random tests, each in a folder of its own, and return those folders.

    `size` is the least and most operators in a test, as a pair or as "MIN-MAX". A test depends on
    the seed, its own number and these choices, and not on `count`.
    """
    scope = scope_of(operators, profiles, extensions, size)
    check_count_and_seed(count, seed)
    folders = [Path(folder, test_name(seed, index)) for index in range(count)]
    for test in () if overwrite else folders:
        refuse_existing(test / DESCRIPTOR)
    for index, test in enumerate(folders):
        program, expected = random_program(scope, seed, index)
        write_test(test, to_graph(program), program.input_arrays(), expected, overwrite)
        if progress:
            progress(index + 1, count)
    return folders


def check_count_and_seed(count: int, seed: int, what: str = "count") -> None:
    for name, number, least in ((what, count, 1), ("seed", seed, 0)):
        if not isinstance(number, (int, np.integer)) or number < least:
            raise InputError(f"the {name} must be a whole number from {least} up, not {number!r}")


def test_name(seed: int, index: int) -> str:
    return f"seed{seed}-{index:06}"


def write_test(
    folder: Path,
    graph: Graph,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    overwrite: bool,
) -> None:
    """A test folder whose `expected` results tosapy has computed."""
    files = {
        "ifm_file": [(tensor, f"input-{n}.npy") for n, tensor in enumerate(graph.inputs)],
        "ofm_file": [(tensor, f"result-{n}.npy") for n, tensor in enumerate(graph.outputs)],
    }
    files["expected_result_file"] = [(t, f"expected-{file}") for t, file in files["ofm_file"]]
    plain = {t.name: _with_one_nan(expected[t.name], t.dtype) for t in all_parts(graph.outputs)}
    arrays = {"ifm_file": inputs, "expected_result_file": plain}
    extra = {"expected_failure": False, "expected_return_code": VALID}
    write_case(folder, graph, GRAPH_FILE, extra, files, arrays, overwrite, computed=True)


def _with_one_nan(array: Array, dtype: DType) -> Array:
    """Processors differ in the sign and payload of the NaN that they make."""
    if not dtype.has_nan:
        return array
    with np.errstate(invalid="ignore"):
        return np.where(array != array, round_to(np.array(math.nan), dtype), array)
