"""IREE, compiling for this machine's processor with llvm-cpu."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...interpreter.editing.export import signless
from ...schema.disk.files import write_file
from ...schema.formats.mlir.writer import element_text
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.numerics.packing import pack, packed_size, unpack
from .interface import Inputs, Outputs
from .staging import encode_for
from .tools import call, check_size, find_program, static_ports

_COMPILE = (
    "--iree-input-type=tosa",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--mlir-disable-threading",  # each worker has a core
)


class Iree:
    """The back end `iree`."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        given = {flag.partition("=")[0] for flag in flags}
        self.flags = [*(flag for flag in _COMPILE if flag.partition("=")[0] not in given), *flags]
        self.compiler = find_program(
            "iree-base-compiler", "iree/compiler/_mlir_libs/iree-compile", extra="iree"
        )
        self.runner = find_program(
            "iree-base-runtime", "iree/_runtime_libs/iree-run-module", extra="iree"
        )
        self.programs = [self.compiler, self.runner]

    def run_line(self) -> str:
        return shlex.join(["iree-compile", "%s", *self.flags, "-o", "%t.vmfb"])

    def prepare(self, graph: Graph) -> Callable[[Inputs], Outputs]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_file(folder / "graph.mlir", *encode_for(graph, "mlir"))
            call([self.compiler, "graph.mlir", *self.flags, "-o", "graph.vmfb"], folder)
            return partial(self._run, graph, (folder / "graph.vmfb").read_bytes())

    def _run(self, graph: Graph, module: bytes, inputs: Inputs) -> Outputs:
        given, results = static_ports(graph, inputs)
        words = [self.runner, "--device=local-sync", "--module=graph.vmfb", "--function=main"]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_file(folder / "graph.vmfb", module)
            for number, tensor in enumerate(map(_as_passed, given)):
                write_file(folder / f"in{number}.bin", pack(inputs[tensor.name], tensor.dtype))
                kind = "x".join([*map(str, tensor.shape), element_text(signless(tensor).dtype)])
                words.append(f"--input={kind}=@in{number}.bin")
            words += [f"--output=@out{number}.bin" for number in range(len(results))]
            with tempfile.TemporaryFile() as chatter:
                call(words, folder, stdout=chatter, compiles=False)
            return {
                tensor.name: _read(folder / f"out{number}.bin", _as_passed(tensor))
                for number, tensor in enumerate(results)
            }


def _as_passed(tensor: Tensor) -> Tensor:
    """IREE packs narrow types as constants do, but passes int48 as int64."""
    return replace(tensor, dtype=dtypes.INT64) if tensor.dtype is dtypes.INT48 else tensor


def _read(path: Path, tensor: Tensor) -> Array:
    data = path.read_bytes()
    check_size(data, packed_size(tensor.size, tensor.dtype), repr(tensor.name))
    return unpack(data, tensor.dtype, tensor.shape)
