"""Implementations that read a descriptor and write files: a command, or a function."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...schema.errors import InputError
from .processes import end_group
from .termination import Handover, Termination, from_exit


def split_command(command: str | Sequence[str]) -> tuple[str, ...]:
    """As a shell would, except that on Windows a backslash belongs to a path."""
    if not isinstance(command, str):
        return tuple(map(str, command))
    try:
        return tuple(
            shlex.split(command) if sys.platform != "win32" else _split_on_windows(command)
        )
    except ValueError as error:
        raise InputError(f"cannot split the command {command!r}: {error}") from None


def _split_on_windows(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def run_command(command: Sequence[str], test: Handover) -> Termination:
    """The arguments go to the program as they are: no shell ever sees a test's name.

    This runs in a `Child`, which keeps the output and enforces the timeout.
    """
    places = {"desc": test.descriptor, "graph": test.graph, "out": test.out}
    arguments = [
        re.sub(r"\{(desc|graph|out)\}", lambda match: str(places[match[1]]), word)
        for word in command
    ]
    try:
        process = subprocess.Popen(arguments, start_new_session=True)
    except OSError as error:
        return Termination(None, f"could not start: {error.strerror}", has_started=False)
    code = process.wait()
    end_group(process.pid)
    if sys.platform != "win32":
        with contextlib.suppress(ChildProcessError):  # adopted orphans would pile up as zombies
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    return from_exit(code)


def run_function(function: Callable[[Path, Path], Any], test: Handover) -> Termination:
    """`function(descriptor, out)` writes the results and returns the status, or None for 0."""
    try:
        return from_exit(int(function(test.descriptor, test.out) or 0))
    except (Exception, SystemExit) as error:
        return Termination(None, f"raised {type(error).__name__}: {error}")
