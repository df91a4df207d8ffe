"""What the built-in back ends share: finding and calling programs, and ports as bare memory."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import IO

from ...interpreter.engine import Engine, Settings
from ...schema.errors import InputError, TosaError, how_to_install
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ..cases.descriptor import ERROR, VALID
from ..verdicts import REFUSED, UNREADABLE
from .interface import Inputs
from .termination import StoppedError, Termination, UntranslatableError, describe_exit

_LINES_SHOWN, _COLUMNS_SHOWN = 8, 240
_DIAGNOSTIC = re.compile(r"(?:error: |^(?=Failed to deserialize))(.*)", re.M)
_ASSERTION = re.compile(r"Assertion .*|UNREACHABLE .*|LLVM ERROR: .*")
# An operator's verifier, unless it only misses a version, a profile or an extension.
_VERIFIER = re.compile(
    r"'tosa\.\w+' op "
    r"(?!.*(?:requires (?:extension|version|(?:all of |any of )?\[)|(?:not |un)supported|version))"
)
_TYPE_CONSTRAINT = re.compile(r"op (?:operand|result) #\d+ must be")
_SECONDS_FOR_A_VERSION = 30
# Where a symbol starts, in the MLIR that tosapy writes.
_SYMBOL = re.compile(
    r'^ *(?:func\.func @|tosa\.variable @")|"tosa\.variable_\w+"\(.*?\) <\{name = "', re.M
)


def find_program(distribution: str, file: str, extra: str) -> str:
    """The program on PATH, or else the one in a wheel.

    If PATH has only the wheel's Python launcher, the program itself is used, as it starts sooner.
    """
    name = Path(file).name
    found = shutil.which(name)
    with contextlib.suppress(metadata.PackageNotFoundError):
        wheel = metadata.distribution(distribution)
        own = [Path(entry.locate()).resolve() for entry in wheel.files or () if entry.stem == name]
        if not found or Path(found).resolve() in own:
            found = shutil.which(str(wheel.locate_file(file))) or found
    if found:
        return str(Path(found).absolute())
    raise InputError(f"--backend {extra} needs {name} from {distribution}; {how_to_install(extra)}")


def version_of(program: str) -> str:
    """The line in which the program states its version, if it does."""
    with (
        contextlib.suppress(OSError, subprocess.TimeoutExpired),
        tempfile.TemporaryDirectory() as empty,  # Arm's model goes on to run any test it finds
    ):
        printed = subprocess.run(
            [program, "--version"],
            cwd=empty,
            env=without_debugger(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_FOR_A_VERSION,
        )
        if line := re.search(rb".*version \d.*", printed.stdout + printed.stderr):
            return line[0].strip().decode(errors="replace")
    return ""


def without_debugger() -> dict[str, str]:
    """An environment for Arm's model, which on an error starts gdb if it finds one."""
    return {**os.environ, "PATH": ""} if shutil.which("gdb") else dict(os.environ)


def call(
    words: Sequence[str],
    folder: Path,
    *,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    compiles: bool = True,
) -> None:
    """Run an MLIR tool. If it `compiles`, an error that it diagnoses is a refusal."""
    run = subprocess.run(words, cwd=folder, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
    if run.returncode:
        printed = run.stderr.decode(errors="replace")
        raise StoppedError(_termination(Path(words[0]).name, run.returncode, printed, compiles))


def _termination(tool: str, code: int, printed: str, compiles: bool) -> Termination:
    # The cause comes first, and pages of IR or of stack after it.
    lines = [line[:_COLUMNS_SHOWN] for line in printed.splitlines() if line.strip()]
    output = "\n".join(lines[:_LINES_SHOWN])
    diagnostic = _DIAGNOSTIC.search(printed)
    if compiles and diagnostic and code in (1, 255):  # Arm's converter exits with -1
        message = diagnostic[1][:_COLUMNS_SHOWN]
        if _VERIFIER.match(message):
            account, is_type = (
                f"found the graph illegal: {message}",
                _TYPE_CONSTRAINT.search(message),
            )
            return Termination(ERROR, account, output, blames_a_type=bool(is_type))
        return Termination(None, f"refused the test: {message}", output, cause=REFUSED)
    assertion = _ASSERTION.search(printed)
    detail = f": {assertion[0][:_COLUMNS_SHOWN]}" if assertion else ""
    return Termination(None, f"crashed when {tool} {describe_exit(code)}{detail}", output)


def with_prefix(module: str, prefix: str) -> str:
    """A module that tosapy wrote, with symbols that meet no other graph's, nor C's."""
    return _SYMBOL.sub(lambda match: match[0] + prefix, module)


def in_one_module(modules: Sequence[str], more: Sequence[str] = ()) -> str:
    """What such modules of one version hold, and `more` lines."""
    parts = [module.strip().removesuffix("}").partition("\n") for module in modules]
    return "\n".join([parts[0][0], *(body.rstrip() for _, _, body in parts), *more, "}\n"])


def static_ports(graph: Graph, inputs: Inputs) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs, with the shapes that these arrays give them."""
    try:
        main = Engine(graph, Settings(keep_going=True)).validation_for(inputs).main
    except TosaError:  # what tosapy finds wrong must not count as found by the compiler
        raise StoppedError(Termination(VALID, "accepted the graph")) from None
    for tensor in (*main.inputs, *main.outputs):
        if tensor.dtype.element or not tensor.is_static:
            raise UntranslatableError(f"{tensor.name!r} ({tensor.describe()}) has no plain buffer")
    return list(main.inputs), list(main.outputs)


def check_size(data: bytes, needed: int, what: str) -> None:
    if len(data) != needed:
        account = f"returned {len(data):,} bytes for {what}, and not {needed:,}"
        raise StoppedError(Termination(None, account, cause=UNREADABLE))
