"""Judging another implementation by the files that it leaves."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ..cases.descriptor import ERROR, UNPREDICTABLE, VALID
from .processes import end_group

STATUS_NAMES = {VALID: "valid", UNPREDICTABLE: "unpredictable", ERROR: "error"}
_OUTPUT_SHOWN = 2000


@dataclass(frozen=True)
class Termination:
    """How an implementation ended. `status` is None if it did not end in a defined way."""

    status: int | None
    account: str
    output: str = ""

    def explained(self, reason: str) -> str:
        return f"{reason}; its output ends:\n{self.output}" if self.output else reason


Implementation: TypeAlias = Callable[[Path, Path], Termination]


def _termination(code: int, output: str = "") -> Termination:
    if code in STATUS_NAMES:
        return Termination(code, f"exited with status {code} ({STATUS_NAMES[code]})", output)
    with contextlib.suppress(ValueError):
        return Termination(None, f"was killed by {signal.Signals(-code).name}", output)
    return Termination(None, f"exited with status {code}", output)


def from_command(
    command: Sequence[str], timeout: float | None, started: Callable[[int], None]
) -> Implementation:
    """The arguments go to the program as they are: no shell ever sees a test's name."""

    def run(descriptor: Path, out: Path) -> Termination:
        places = {"{desc}": str(descriptor), "{out}": str(out)}
        arguments = [re.sub(r"\{desc\}|\{out\}", lambda m: places[m[0]], word) for word in command]
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    arguments,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Termination(None, f"could not start: {error.strerror}")
            try:
                started(process.pid)
                code: int | None = process.wait(timeout)
            except subprocess.TimeoutExpired:
                code = None
            finally:
                end_group(process.pid)
                process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_SHOWN))
            output = log.read(_OUTPUT_SHOWN).decode(errors="replace").strip()
        if code is None:
            return Termination(None, f"timed out after {timeout:g} s", output)
        return _termination(code, output)

    return run


def from_callable(function: Callable[[Path, Path], Any]) -> Implementation:
    """`function(descriptor, out)` writes the results and returns the status, or None for 0."""

    def run(descriptor: Path, out: Path) -> Termination:
        try:
            return _termination(int(function(descriptor, out) or VALID))
        except (Exception, SystemExit) as error:
            return Termination(None, f"raised {type(error).__name__}: {error}")

    return run
