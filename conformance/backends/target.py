"""Which implementation to test, and running it where a hang or a crash costs only one test."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ...schema.disk.files import PathLike
from ...schema.errors import InputError
from ..options import as_flags, join_command
from ..processes.child import Child, ChildEndedError, end_group
from ..verdicts import TIMEOUT, TOSAPY, Tool
from .termination import (
    Handover,
    Implementation,
    Request,
    Rewrite,
    StoppedError,
    Termination,
    describe_exit,
    from_exit,
)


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


def run_rewrite(request: Rewrite) -> Termination:
    """The command gets the file as `{graph}`, or else on its standard input."""
    from .tools import call

    words = [word.replace("{graph}", str(request.before)) for word in request.command]
    try:
        with request.before.open("rb") as stdin, request.after.open("wb") as stdout:
            call(words, Path(), stdin=stdin, stdout=stdout)
    except StoppedError as stopped:
        return stopped.termination
    except OSError as error:
        return Termination(None, f"could not start: {error.strerror}", has_started=False)
    return from_exit(0)


def run_function(function: Callable[[Path, Path], Any], test: Handover) -> Termination:
    """`function(descriptor, out)` writes the results and returns the status, or None for 0."""
    try:
        return from_exit(int(function(test.descriptor, test.out) or 0))
    except (Exception, SystemExit) as error:
        return Termination(None, f"raised {type(error).__name__}: {error}")


Sut: TypeAlias = str | Sequence[str] | Callable[[Path, Path], Any]
BackendName: TypeAlias = str | Path | ModuleType | Callable[..., Any]

BUILT_IN = {
    "arm": "arm:Arm",
    "iree": "iree:Iree",
    "mlir": "mlir:Mlir",
    "vulkan": "vulkan:Vulkan",
    "litert": "litert:LiteRt",
}
IN_THIS_PROCESS = "a function runs in this process"
GRAPH_FORMATS = ("tosa", "json", "mlir")
BACKEND_TIMEOUT = 300.0
_BACKEND_FORMATS = ("tosa", "mlir")  # plain TOSA, but for a graph that only MLIR can express
_SECONDS_TO_START = 120  # beyond the timeout of a test
_TRACEBACK = "Traceback (most recent call last):"


@dataclass(frozen=True, kw_only=True)
class Target:
    """The implementation to judge: a command or a function as `sut`, a `backend`, or else tosapy.

    A command that graphs go `through` takes MLIR and prints MLIR. All but a function can go to a
    worker.
    """

    sut: Sut | None = None
    backend: BackendName | None = None
    backend_flags: Sequence[str] = ()
    through: str | Sequence[str] | None = None
    sut_format: str | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.sut is not None and self.backend is not None:
            raise InputError("give either --sut or --backend, not both")
        if self.through is not None and (self.sut is not None or self.backend is not None):
            raise InputError("--through names the command to judge, so not with --sut or --backend")
        if self.backend_flags and self.backend is None:
            raise InputError("--backend-flag is for a back end, so it needs --backend")
        flags = self.backend_flags
        object.__setattr__(
            self, "backend_flags", (flags,) if isinstance(flags, str) else tuple(flags)
        )
        if self.sut_format is not None and self.sut is None:
            raise InputError("--sut-format says what a --sut command reads, so it needs --sut")
        if self.sut_format not in (None, *GRAPH_FORMATS):
            choices = ", ".join(GRAPH_FORMATS)
            raise InputError(f"unknown format {self.sut_format!r}; choose {choices}")
        if self.timeout is not None and not self.timeout >= 0:
            raise InputError(f"a timeout is a positive number of seconds, not {self.timeout}")
        if callable(self.sut) and self.time_limit:
            raise InputError(f"{IN_THIS_PROCESS}, so it takes no timeout; a back end does")
        if self.backend is not None:
            object.__setattr__(self, "backend", _importable_name(self.backend))

    @property
    def is_tosapy(self) -> bool:
        return self.sut is None and self.backend is None and self.through is None

    @property
    def command(self) -> tuple[str, ...]:
        command = self.sut if self.through is None else self.through
        return () if command is None or callable(command) else split_command(command)

    @property
    def name(self) -> str:
        if callable(self.sut):
            return f"<the function {getattr(self.sut, '__name__', type(self.sut).__name__)}>"
        return TOSAPY if self.is_tosapy else str(self.backend or join_command(self.command))

    @property
    def time_limit(self) -> float | None:
        """None for no limit, which is also what a wait too long for the system's clock means."""
        seconds = BACKEND_TIMEOUT if self.timeout is None and self.backend else self.timeout
        return seconds if seconds and seconds < threading.TIMEOUT_MAX / 2 else None

    def required(self, usual_timeout: float) -> Target:
        """This target for graphs that nobody has seen. They may hang it, so it gets a timeout."""
        if self.is_tosapy:
            raise InputError(
                "name the implementation to test, with --sut COMMAND or --backend NAME; "
                "`fuzz` also takes --through COMMAND"
            )
        has_timeout = self.timeout is not None or callable(self.sut)
        return self if has_timeout else replace(self, timeout=usual_timeout)

    def flags(self) -> list[str]:
        """The words that choose this target on a command line."""
        timeout = None if self.timeout is None else f"{self.timeout or math.inf:g}"
        named = {"--sut": None if self.sut is None else self.name, "--backend": self.backend}
        named["--through"] = None if self.through is None else self.name
        return as_flags(
            {
                **named,
                "--backend-flag": self.backend_flags,
                "--sut-format": self.sut_format,
                "--timeout": timeout,
            }
        )

    @property
    def previews(self) -> bool:
        """Whether it gains by seeing many tests at once."""
        return hasattr(self._built_in(), "preview")

    def run_line(self) -> str:
        """The compiler's own command for a file `%s`, as lit would run it. Empty if it has none."""
        if self.through is not None:
            words = [word.replace("{graph}", "%s") for word in self.command]
            return join_command(words) + ("" if words != list(self.command) else " < %s")
        built_in = self._built_in()
        return built_in.run_line() if hasattr(built_in, "run_line") else ""

    def _built_in(self) -> Any:
        if not self.backend or self.name.lower() not in BUILT_IN:
            return None
        from .interface import load_backend

        return load_backend(self.name, self.backend_flags)

    def files(self) -> list[Path]:
        """Its module and those beside it, or its program and each file that its command names."""
        if self.backend:
            module = _module_file(split_backend(self.name)[0])
            return [module, *module.parent.glob("*.py")] if module else []
        words = [part for word in self.command for part in {word, word.partition("=")[2]}]
        program = [shutil.which(word) or word for word in self.command[:1]]
        return [Path(word) for word in [*program, *words] if os.path.isfile(word)]  # noqa: PTH113

    def tools(self) -> list[Tool]:
        """What a report records of it. Raises `InputError` if a program is missing."""
        if built_in := self._built_in():
            from .tools import version_of

            return [_tool(program, version_of(program)) for program in built_in.programs]
        if self.backend or callable(self.sut) or self.is_tosapy:
            return list(map(_tool, self.files()[:1]))
        if not (program := shutil.which(self.command[0]) if self.command else None):
            raise InputError(f"cannot find a program to run in the command {self.name!r}")
        scripts = [word for word in self.command[1:2] if os.path.isfile(word)]  # noqa: PTH113
        return list(map(_tool, [program, *scripts]))

    @contextlib.contextmanager
    def open(self) -> Iterator[Implementation]:
        """Raises `InputError` if the implementation, or a tool that it needs, is missing."""
        formats = [self.sut_format] if self.sut_format else []
        if callable(self.sut):
            yield Implementation(partial(run_function, self.sut), formats)
            return
        with contextlib.closing(_Host(self)) as host:
            host.start()
            yield Implementation(host.run, _BACKEND_FORMATS if self.backend else formats)


def _tool(path: PathLike, version: str = "") -> Tool:
    """A checksum tells two builds apart where no version does."""
    import hashlib

    digest = hashlib.sha256()
    with contextlib.suppress(OSError), Path(path).open("rb") as file:  # it need only be executable
        while piece := file.read(1 << 20):
            digest.update(piece)
    return Tool(str(Path(path).absolute()), version, digest.hexdigest())


def split_backend(name: str) -> tuple[str, str]:
    """The module or file of a back end, and the name of the object in it, if one is given."""
    full = f"{__package__}.{BUILT_IN[name.lower()]}" if name.lower() in BUILT_IN else name
    source, colon, attribute = full.rpartition(":")
    return (source, attribute) if colon and not full.endswith(".py") else (full, "")


def _module_file(source: str) -> Path | None:
    """The file that a worker would import, found without running any of it."""
    if source.endswith(".py"):
        return Path(source) if Path(source).is_file() else None
    folders, spec = [*sys.path, str(Path.cwd())], None
    for part in source.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin else None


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
def _serve(target: Target) -> Iterator[Callable[[Any], Termination]]:
    if target.backend is None:
        if not (target.command and shutil.which(target.command[0])):
            raise InputError(f"cannot find a program to run in the command {target.name!r}")
        yield partial(run_command, target.command) if target.through is None else run_rewrite
    else:
        from .interface import load_backend, run_backend

        yield partial(run_backend, load_backend(target.name, target.backend_flags))


class _Host:
    """The process in which a target runs. After a crash or a timeout, another takes over."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.child: Child[Request, Termination] | None = None

    def start(self) -> Child[Request, Termination]:
        self.close()
        environment = {"PYTHONUNBUFFERED": "1"} if self.target.backend else {}
        child: Child[Request, Termination] = Child(environment, capture=True)
        self.child = child
        timeout = self.target.time_limit and self.target.time_limit + _SECONDS_TO_START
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

    def run(self, test: Request) -> Termination:
        child = self.child
        if child is None or child.process.poll() is not None:
            try:
                child = self.start()
            except InputError as error:
                return Termination(None, f"could not start again: {error}", has_started=False)
        try:
            termination = child.ask(test, self.target.time_limit)
        except ChildEndedError as ended:
            termination = self._without_reply(ended.status)
        if self.target.command and termination.status == 1 and _TRACEBACK in child.output:
            # Python exits with 1 on an exception, which is no claim that a result is unpredictable.
            termination = Termination(None, "exited with status 1, after an exception")
        return replace(termination, output=f"{child.output}\n{termination.output}".strip())

    def _without_reply(self, status: int | None) -> Termination:
        if status is None:
            return Termination(None, f"timed out after {self.target.time_limit:g} s", cause=TIMEOUT)
        if self.target.command:
            return Termination(None, f"was lost when its worker died (exit status {status})")
        return Termination(None, describe_exit(status))

    def close(self) -> None:
        if self.child:
            self.child.close()
            self.child = None
