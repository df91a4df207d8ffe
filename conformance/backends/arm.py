"""Arm's reference model, from tosa-tools."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...interpreter.graphs.rewrite_1_0 import rewrite_as_1_0, within_specification
from ...schema.errors import TosaError
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..cases.descriptor import VALID
from ..cases.file_names import DESCRIPTOR
from ..cases.tensor_files import part_files, read_tensor
from .interface import Inputs, Outputs
from .staging import write_test
from .termination import StoppedError, UntranslatableError, from_exit
from .tools import find_program


class Arm:
    def __init__(self) -> None:
        self.model = find_program("tosa-tools", "tosa_tools/bin/tosa_reference_model", extra="arm")

    def prepare(self, graph: Graph) -> Callable[[Inputs], Outputs]:
        try:
            return partial(self._run, within_specification(rewrite_as_1_0(graph)), graph)
        except TosaError as error:
            raise UntranslatableError(
                f"Arm's model reads only plain TOSA 1.0 and later: {error}"
            ) from None

    def _run(self, graph: Graph, original: Graph, inputs: Inputs) -> Outputs:
        signless = {name: _signed(array) for name, array in inputs.items()}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            case = write_test(folder, graph, inputs if graph is original else signless)
            environment = os.environ | {"PATH": ""}  # on an error it starts gdb, if it finds one
            run = subprocess.run([self.model, "--test_desc", folder / DESCRIPTOR], env=environment)
            if run.returncode != VALID:
                raise StoppedError(from_exit(run.returncode))
            return {
                part.name: _as_declared(read_tensor(path, part), part)
                for tensor in original.outputs
                for part, path in part_files(tensor, folder / case.outputs[tensor.name])
            }


def _signed(array: Array) -> Array:
    """Before 1.0 there were unsigned types. Since then, their bits go in signless ones."""
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


def _as_declared(array: Array, tensor: Tensor) -> Array:
    is_unsigned = tensor.dtype.is_integer and tensor.dtype.low == 0
    return array.view(tensor.dtype.numpy) if is_unsigned else array
