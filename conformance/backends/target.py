"""Which implementation to test, and running it where a hang or a crash costs only one test."""

from __future__ import annotations

import contextlib
import math
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ...schema.errors import InputError
from ..verdicts import TIMEOUT
from .child import Child, ChildEndedError
from .command import join_command, run_command, run_function, split_command
from .termination import Handover, Implementation, Termination, describe_exit

Sut: TypeAlias = str | Sequence[str] | Callable[[Path, Path], Any]
BackendName: TypeAlias = str | Path | ModuleType | Callable[..., Any]

GRAPH_FORMATS = ("tosa", "json", "mlir")
BACKEND_TIMEOUT = 300.0
_BACKEND_FORMATS = ("tosa", "mlir")  # plain TOSA, but for a graph that only MLIR can express
_SECONDS_TO_START = 120  # beyond the timeout of a test
_TRACEBACK = "Traceback (most recent call last):"


@dataclass(frozen=True, kw_only=True)
class Target:
    """One of `command`, `backend` and `function` is set. All but a function can go to a worker."""

    command: Sequence[str] = ()
    backend: str | None = None
    function: Callable[[Path, Path], Any] | None = None
    graph_format: str | None = None
    timeout: float | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[Implementation]:
        """Raises `InputError` if the implementation, or a tool that it needs, is missing."""
        formats = [self.graph_format] if self.graph_format else []
        if self.function:
            yield Implementation(partial(run_function, self.function), formats)
            return
        with contextlib.closing(_Host(self)) as host:
            host.start()
            yield Implementation(host.run, _BACKEND_FORMATS if self.backend else formats)

    @property
    def name(self) -> str:
        if self.function:
            return f"<the function {getattr(self.function, '__name__', '')}>"
        return self.backend or join_command(self.command)

    def flags(self) -> list[str]:
        """The words that choose this target on a command line."""
        words = ["--backend" if self.backend else "--sut", self.name]
        if self.graph_format:
            words += ["--sut-format", self.graph_format]
        if self.timeout != (BACKEND_TIMEOUT if self.backend else None):
            words += ["--timeout", f"{self.timeout or math.inf:g}"]
        return words


def choose_target(
    *,
    sut: Sut | None = None,
    backend: BackendName | None = None,
    sut_format: str | None = None,
    timeout: float | None = None,
    is_local: bool = True,
) -> Target | None:
    """The target that these options name, or None for tosapy itself."""
    if sut is not None and backend is not None:
        raise InputError("give either --sut or --backend, not both")
    if sut_format is not None and sut is None:
        raise InputError("--sut-format says what a --sut command reads, so it needs --sut")
    if sut_format not in (None, *GRAPH_FORMATS):
        raise InputError(f"unknown format {sut_format!r}; choose {', '.join(GRAPH_FORMATS)}")
    if backend is not None:
        timeout = BACKEND_TIMEOUT if timeout is None else timeout
        return Target(backend=_importable_name(backend), timeout=time_limit(timeout))
    if sut is None:
        return None
    if callable(sut):
        if time_limit(timeout) or not is_local:
            raise InputError(
                "a function runs in this process, so it takes no scheduler or timeout; "
                "a back end takes both"
            )
        return Target(function=sut, graph_format=sut_format)
    words = split_command(sut)
    if not words or (is_local and not shutil.which(words[0])):
        raise InputError(f"cannot find a program to run in the command {sut!r}")
    return Target(command=words, graph_format=sut_format, timeout=time_limit(timeout))


def time_limit(seconds: float | None) -> float | None:
    """None for no limit, which is also what a wait too long for the system's clock means."""
    if seconds is not None and (math.isnan(seconds) or seconds < 0):
        raise InputError(f"a timeout is a positive number of seconds, not {seconds}")
    return seconds if seconds and seconds < threading.TIMEOUT_MAX / 2 else None


def _importable_name(backend: BackendName) -> str:
    if isinstance(backend, (str, Path)):
        return str(backend)
    if isinstance(backend, ModuleType):
        name = backend.__name__
    else:
        name = f"{backend.__module__}:{getattr(backend, '__qualname__', '<instance>')}"
    if "<" in name or name.startswith("__main__"):
        raise InputError(
            f"a worker cannot import the back end {backend!r}; put it in a module, and name it as "
            "'module', 'module:object' or 'file.py'"
        )
    return name


@contextlib.contextmanager
def _serve(target: Target) -> Iterator[Callable[[Handover], Termination]]:
    if target.backend is None:
        if not shutil.which(target.command[0]):  # on a machine of a cluster
            raise InputError(f"cannot find the program {target.command[0]!r}")
        yield partial(run_command, target.command)
    else:
        from .interface import load_backend, run_backend

        yield partial(run_backend, load_backend(target.backend))


class _Host:
    """The process in which a target runs. After a crash or a timeout, another takes over."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.child: Child[Handover, Termination] | None = None

    def start(self) -> Child[Handover, Termination]:
        self.close()
        environment = {"PYTHONUNBUFFERED": "1"} if self.target.backend else {}
        child: Child[Handover, Termination] = Child(environment, capture=True)
        self.child = child
        timeout = self.target.timeout and self.target.timeout + _SECONDS_TO_START
        try:
            child.start(partial(_serve, self.target), timeout)
        except ChildEndedError as ended:
            how = "hung" if ended.status is None else describe_exit(ended.status)
            problem = f"the implementation {how} while it was being loaded"
            raise InputError(Termination(None, how, child.output).explained(problem)) from None
        except InputError:
            self.close()
            raise
        return child

    def run(self, test: Handover) -> Termination:
        child = self.child
        if child is None or child.process.poll() is not None:
            try:
                child = self.start()
            except InputError as error:
                return Termination(None, f"could not start again: {error}", has_started=False)
        try:
            termination = child.ask(test, self.target.timeout)
        except ChildEndedError as ended:
            termination = self._without_reply(ended.status)
        if self.target.command and termination.status == 1 and _TRACEBACK in child.output:
            # Python exits with 1 on an exception, which is no claim that a result is unpredictable.
            termination = Termination(None, "exited with status 1, after an exception")
        return replace(termination, output=f"{child.output}\n{termination.output}".strip())

    def _without_reply(self, status: int | None) -> Termination:
        if status is None:
            return Termination(None, f"timed out after {self.target.timeout:g} s", cause=TIMEOUT)
        if self.target.command:
            return Termination(None, f"was lost when its worker died (exit status {status})")
        return Termination(None, describe_exit(status))

    def close(self) -> None:
        if self.child:
            self.child.close()
            self.child = None
