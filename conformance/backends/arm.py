"""Arm's reference model, from tosa-tools."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ...interpreter.editing.export import rewrite_as_1_0, within_specification
from ...schema.errors import TosaError
from ...schema.graph.graph import Graph
from ..cases.descriptor import VALID, open_case
from ..cases.writer import write_test
from ..tensors.files import part_files, read_tensor
from .interface import Inputs, Outputs
from .staging import as_declared, as_signless
from .termination import StoppedError, UntranslatableError, from_exit
from .tools import find_program, without_debugger


class Arm:
    """The back end `arm`."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self.flags = flags
        self.model = find_program("tosa-tools", "tosa_tools/bin/tosa_reference_model", extra="arm")
        self.programs = [self.model]

    def prepare(self, graph: Graph, level: str = "none") -> Callable[[Inputs], Outputs]:
        """Arm's model needs fixed sizes, so the graph is translated once the inputs are known."""
        return partial(self._run, graph, "NONE" if level == "none" else "EIGHTK")

    def _run(self, original: Graph, level: str, inputs: Inputs) -> Outputs:
        sizes = {t.name: inputs[t.name].shape for t in original.inputs if t.name in inputs}
        try:
            graph = within_specification(rewrite_as_1_0(original), sizes)
        except TosaError as error:
            raise UntranslatableError(
                f"Arm's model reads only plain TOSA 1.0 and later: {error}"
            ) from None
        signless = {name: as_signless(array) for name, array in inputs.items()}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_test(folder, graph, inputs if graph is original else signless)
            case = open_case(folder)
            words = [self.model, "--test_desc", str(case.descriptor), "--tosa_level", level]
            run = subprocess.run([*words, *self.flags], env=without_debugger())
            if run.returncode != VALID:
                raise StoppedError(from_exit(run.returncode))
            return {
                part.name: as_declared(read_tensor(path, part), part)
                for tensor in original.outputs
                for part, path in part_files(tensor, folder / case.outputs[tensor.name])
            }
