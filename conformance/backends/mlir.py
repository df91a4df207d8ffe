"""LLVM's own lowering of TOSA: `mlir-opt` down to the LLVM dialect, and `mlir-runner`."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schema.errors import InputError
from ...schema.formats.mlir.writer import type_list, type_text
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from .interface import Inputs, Outputs
from .staging import encode_for
from .termination import StoppedError, UntranslatableError
from .tools import call, check_size, in_one_module, static_ports, version_of, with_prefix

_OLDEST = 22  # the first LLVM that reads what tosapy writes

# As `tosa-to-linalg-pipeline`, it folds before it lowers: that is where operators meet.
_FROM_TOSA = (
    "tosa-to-mlprogram,"
    "func.func(tosa-infer-shapes,tosa-optional-decompositions,canonicalize,tosa-to-scf,"
    "tosa-to-linalg-named,canonicalize,tosa-layerwise-constant-fold,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale=true},tosa-to-tensor)"
)
_TO_LLVM = (
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops "
    "function-boundary-type-conversion=identity-layout-map},convert-bufferization-to-memref,"
    "convert-linalg-to-loops,expand-strided-metadata,lower-affine,convert-scf-to-cf,"
    "convert-arith-to-apfloat,convert-math-to-apfloat,"  # for the floats that LLVM IR lacks
    "convert-math-to-llvm,convert-math-to-libm,convert-to-llvm,reconcile-unrealized-casts"
)
_NOT_LLVM = re.compile(r"^\s*(?:%\S+ = )?\"?(?!llvm\.)[a-z_]+\.\w", re.M)
_UNSIGNED = re.compile(r"(?<=[x<])u(?=i\d+>)")


class _Run(NamedTuple):
    """One graph on its inputs. Its symbols take the `prefix`, and its ports have fixed sizes."""

    prefix: str
    graph: Graph
    text: str
    inputs: Inputs
    given: Sequence[Tensor]
    results: Sequence[Tensor]


class Mlir:
    """The back end `mlir`."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        """`flags` are for a run of `mlir-opt` before the lowering, such as passes to try."""
        self.flags = flags
        self._previewed: dict[tuple[str, bytes], Outputs] = {}
        self.optimiser, self.runner = _find_tools()
        self.programs = [self.optimiser, self.runner]
        # The first has the function that copies a strided memref, and the second those for fp8.
        folder = Path(self.runner).resolve().parents[1]
        self.libraries = []
        for name in ("libmlir_c_runner_utils", "libmlir_apfloat_wrappers"):
            if (library := min(folder.glob(f"lib*/{name}.*"), default=None)) is None:
                raise InputError(f"--backend mlir needs {name} in {folder / 'lib'}")
            self.libraries.append(f"--shared-libs={library}")

    def run_line(self) -> str:
        name = Path(self.optimiser).name
        lowering = shlex.join([name, _pipeline(_FROM_TOSA)])
        return (
            f"{shlex.join([name, '%s', *self.flags])} | {lowering}"
            if self.flags
            else f"{lowering} %s"
        )

    def prepare(self, graph: Graph) -> Callable[[Inputs], Outputs]:
        """Compiling waits for the inputs, whose shapes the entry function needs."""
        return partial(self._run, graph, _text_of(graph))

    def preview(self, tests: Sequence[tuple[Graph, Inputs]]) -> None:
        """Run many tests in one process, which takes little longer than one, and keep the results.

        Those that LLVM does not lower are left to fail on their own, with their own messages.
        """
        self._previewed.clear()
        runs: list[_Run] = []
        for graph, inputs in tests:
            with contextlib.suppress(StoppedError, UntranslatableError):
                if not _UNSIGNED.search(text := _text_of(graph)):
                    runs.append(
                        _Run(f"test{len(runs)}.", graph, text, inputs, *static_ports(graph, inputs))
                    )
        with contextlib.suppress(StoppedError), tempfile.TemporaryDirectory() as scratch:
            if runs := self._lowerable(runs, Path(scratch)):
                results = self._run_together(runs, Path(scratch))
                self._previewed = {
                    _key(run.text, run.inputs): x for run, x in zip(runs, results, strict=True)
                }

    def _lowerable(self, runs: list[_Run], folder: Path) -> list[_Run]:
        """Those that go through the passes. A crash costs the first that has not come out."""
        words = [
            self.optimiser,
            "parts.mlir",
            "--split-input-file",
            _pipeline(f"{_FROM_TOSA},{_TO_LLVM}"),
        ]
        parts = "\n// -----\n".join(_module([run]) for run in runs)
        (folder / "parts.mlir").write_text(parts, encoding="utf-8")
        printed = subprocess.run(
            [*words, "--mlir-disable-threading"], cwd=folder, capture_output=True
        )
        if printed.returncode < 0 and len(runs) > 1:
            half = len(runs) // 2
            return self._lowerable(runs[:half], folder) + self._lowerable(runs[half:], folder)
        lowered = printed.stdout.decode(errors="replace").split("// -----")
        # What is left of another dialect stops the runner.
        whole = "".join(part for part in lowered if not _NOT_LLVM.search(part))
        return [run for run in runs if f"@{run.prefix}main" in whole]

    def _run(self, graph: Graph, text: str, inputs: Inputs) -> Outputs:
        if (outputs := self._previewed.pop(_key(text, inputs), None)) is not None:
            return outputs
        with tempfile.TemporaryDirectory() as scratch:
            try:
                run = _Run("test.", graph, text, inputs, *static_ports(graph, inputs))
            except (StoppedError, UntranslatableError):
                self._lower(text, Path(scratch))  # its own opinion of the graph comes first
                raise
            return self._run_together([run], Path(scratch))[0]

    def _run_together(self, runs: Sequence[_Run], folder: Path) -> list[Outputs]:
        self._lower(_module(runs), folder)
        given = (run.inputs[tensor.name].tobytes() for run in runs for tensor in run.given)
        (folder / "in.bin").write_bytes(b"".join(given))
        words = [self.runner, "llvm.mlir", "-e", "entry", "--entry-point-result=void", "-O1"]
        with (folder / "in.bin").open("rb") as stdin, (folder / "out.bin").open("wb") as stdout:
            call([*words, *self.libraries], folder, stdin=stdin, stdout=stdout)
        arrays = _split((folder / "out.bin").read_bytes(), [t for run in runs for t in run.results])
        return [dict(itertools.islice(arrays, len(run.results))) for run in runs]

    def _lower(self, module: str, folder: Path) -> None:
        """Unsigned types lose their sign once TOSA is lowered: no later pass takes them."""
        passes = f"{_FROM_TOSA},{_TO_LLVM}"
        if self.flags:
            module = self._optimise(module, self.flags, folder)
        if _UNSIGNED.search(module):
            module = _UNSIGNED.sub("", self._optimise(module, [_pipeline(_FROM_TOSA)], folder))
            passes = f"reconcile-unrealized-casts,{_TO_LLVM}"
        self._optimise(module, [_pipeline(passes)], folder)

    def _optimise(self, module: str, flags: Sequence[str], folder: Path) -> str:
        (folder / "graph.mlir").write_text(module, encoding="utf-8")
        words = [self.optimiser, "graph.mlir", *flags, "--mlir-disable-threading"]
        call([*words, "-o", "llvm.mlir"], folder)
        return (folder / "llvm.mlir").read_text(encoding="utf-8")


def _text_of(graph: Graph) -> str:
    return b"".join(encode_for(graph, "mlir")).decode()


def _key(text: str, inputs: Mapping[str, Array]) -> tuple[str, bytes]:
    return text, repr([(x.shape, x.tobytes()) for x in inputs.values()]).encode()


def _pipeline(passes: str) -> str:
    return f"--pass-pipeline=builtin.module({passes})"


def _module(runs: Sequence[_Run]) -> str:
    """The graphs, and a function `entry` that runs each from stdin to stdout."""
    lines = [f"llvm.func @{name}(i32, !llvm.ptr, i64) -> i64" for name in ("read", "write")]
    lines += [line for run in runs for line in _caller(run)]
    lines += ["func.func @entry() {", *(f"call @{run.prefix}call() : () -> ()" for run in runs)]
    return in_one_module([with_prefix(run.text, run.prefix) for run in runs], [*lines, "return }"])


def _find_tools() -> tuple[str, str]:
    """The plain names first, and then Debian's, which end in a version, from the newest."""
    names = {path.name for folder in os.get_exec_path() for path in Path(folder).glob("mlir-opt-*")}
    versions = {int(name[9:]) for name in names if name[9:].isdecimal()}
    for suffix in ["", *(f"-{version}" for version in sorted(versions, reverse=True))]:
        optimiser, runner = shutil.which(f"mlir-opt{suffix}"), shutil.which(f"mlir-runner{suffix}")
        if optimiser and runner and _is_recent(optimiser):
            return os.path.abspath(optimiser), os.path.abspath(runner)  # noqa: PTH100
    raise InputError(
        f"--backend mlir needs mlir-opt and mlir-runner of LLVM {_OLDEST} or later on PATH; on "
        f"Debian, `apt install mlir-{_OLDEST}-tools`"
    )


def _is_recent(optimiser: str) -> bool:
    version = re.search(r"LLVM version (\d+)", version_of(optimiser))
    return version is None or int(version[1]) >= _OLDEST


def _size(tensor: Tensor) -> int:
    """A memref lays every type out as NumPy does: int4 in a byte, and int48 in eight."""
    return tensor.size * tensor.dtype.numpy.itemsize


def _caller(run: _Run) -> Iterator[str]:
    """A function that reads the inputs from stdin, calls the graph, and writes the results."""
    arguments, returned, given, results = (
        run.graph.inputs,
        run.graph.outputs,
        run.given,
        run.results,
    )
    yield f"func.func @{run.prefix}call() {{"
    for number, (declared, tensor) in enumerate(zip(arguments, given, strict=True)):
        name, kind = f"%in{number}", type_text(tensor)
        yield f"{name} = memref.alloc() : {_memref(kind)}"
        yield from _transfer("read", 0, name, tensor)
        yield f"{name}.all = bufferization.to_tensor {name} restrict : {_memref(kind)} to {kind}"
        yield f"{name}.given = tensor.cast {name}.all : {kind} to {type_text(declared)}"
    values = ", ".join(f"%in{number}.given" for number in range(len(given)))
    assignment = f"%result:{len(results)} = " if results else ""
    signature = f"({type_list(arguments)}) -> ({type_list(returned)})"
    yield f"{assignment}call @{run.prefix}main({values}) : {signature}"
    for number, (declared, tensor) in enumerate(zip(returned, results, strict=True)):
        name, kind = f"%out{number}", type_text(tensor)
        yield f"{name} = memref.alloc() : {_memref(kind)}"
        yield f"{name}.all = tensor.cast %result#{number} : {type_text(declared)} to {kind}"
        copy = f"bufferization.materialize_in_destination {name}.all in writable {name}"
        yield f"{copy} : ({kind}, {_memref(kind)}) -> ()"
        yield from _transfer("write", 1, name, tensor)
    yield "return"
    yield "}"


def _memref(tensor_type: str) -> str:
    return tensor_type.replace("tensor<", "memref<", 1)


def _transfer(function: str, descriptor: int, name: str, tensor: Tensor) -> Iterator[str]:
    kind = _memref(type_text(tensor))
    yield f"{name}.index = memref.extract_aligned_pointer_as_index {name} : {kind} -> index"
    yield f"{name}.address = arith.index_cast {name}.index : index to i64"
    yield f"{name}.pointer = llvm.inttoptr {name}.address : i64 to !llvm.ptr"
    yield f"{name}.file = arith.constant {descriptor} : i32"
    yield f"{name}.size = arith.constant {_size(tensor)} : i64"
    operands = f"{name}.file, {name}.pointer, {name}.size"
    yield f"{name}.done = llvm.call @{function}({operands}) : (i32, !llvm.ptr, i64) -> i64"


def _split(data: bytes, results: Sequence[Tensor]) -> Iterator[tuple[str, Array]]:
    """LLVM leaves the bits above a narrow integer undefined."""
    check_size(data, sum(map(_size, results)), "its results")
    offset = 0
    for tensor in results:
        dtype = tensor.dtype
        array = np.frombuffer(data, dtype.numpy, tensor.size, offset)
        if dtype is dtypes.BOOL:
            array = array.view(np.uint8) & 1 != 0
        elif dtype.is_integer and (spare := 8 * array.itemsize - dtype.bits):
            array = array << spare >> spare
        yield tensor.name, array.reshape(tensor.shape)
        offset += _size(tensor)
