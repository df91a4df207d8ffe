"""Finding and calling the programs of the built-in back ends."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import IO

from ...schema.errors import InputError
from ..cases.descriptor import ERROR
from ..verdicts import REFUSED
from .termination import StoppedError, Termination, describe_exit

_LINES_SHOWN, _COLUMNS_SHOWN = 8, 240
_DIAGNOSTIC = re.compile(r"error: (.*)")
_ASSERTION = re.compile(r"Assertion .*|UNREACHABLE .*|LLVM ERROR: .*")
# An operator's verifier, unless it only misses a profile or an extension.
_VERIFIER = re.compile(r"'tosa\.\w+' op (?!.*requires (?:extension|(?:all of |any of )?\[))")


def find_program(distribution: str, file: str, extra: str) -> str:
    """The program in a wheel, which starts sooner than its Python launcher, or else on PATH."""
    try:
        in_wheel = shutil.which(str(metadata.distribution(distribution).locate_file(file)))
    except metadata.PackageNotFoundError:
        in_wheel = None
    name = Path(file).name
    if found := in_wheel or shutil.which(name):
        return str(Path(found).absolute())
    raise InputError(
        f"--backend {extra} needs {name} from {distribution}; install that with "
        f'`pip install ".[{extra}]"` in a clone of tosapy'
    )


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
    if compiles and diagnostic and code == 1:
        message = diagnostic[1][:_COLUMNS_SHOWN]
        if _VERIFIER.match(message):
            return Termination(ERROR, f"found the graph illegal: {message}", output)
        return Termination(None, f"refused the test: {message}", output, cause=REFUSED)
    assertion = _ASSERTION.search(printed)
    detail = f": {assertion[0][:_COLUMNS_SHOWN]}" if assertion else ""
    return Termination(None, f"crashed when {tool} {describe_exit(code)}{detail}", output)
