"""What an implementation is handed for one test, and how it ends."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ...schema.errors import UnsupportedError
from ..verdicts import CRASHED, OUTPUT_FOLLOWS, REFUSED

STATUS_NAMES = {0: "valid", 1: "unpredictable", 2: "error"}  # as Arm's model exits
REFUSAL = 77  # the status with which Automake's and Meson's tests say "cannot run here"

_OUTPUT_SHOWN = 2000


@dataclass(frozen=True)
class Handover:
    """A test on disk, and the empty folder for its results.

    If it `is_signless`, its graph holds the bits of unsigned ports in signed types.
    """

    descriptor: Path
    graph: Path
    out: Path
    level: str = "none"
    is_signless: bool = False


@dataclass(frozen=True)
class Rewrite:
    """MLIR text for a command of `--through`, and the file for what it prints."""

    command: Sequence[str]
    before: Path
    after: Path


@dataclass(frozen=True)
class Preview:
    """Tests that are about to come, as a binary graph and inputs, for a back end that can batch."""

    tests: Sequence[tuple[bytes, Mapping[str, Any]]]


@dataclass(frozen=True)
class Layers:
    """A source model for its own runtime, names for its outputs, and a folder for its layers."""

    model: Path
    inputs: Sequence[Any]
    outputs: Sequence[str]
    out: Path


Request: TypeAlias = Handover | Rewrite | Preview | Layers


@dataclass(frozen=True)
class Termination:
    """How a run ended. `status` is None if the implementation gave none, and `cause` says why.

    An error that `blames_a_type` reads the same for a type that is only unsupported.
    """

    status: int | None
    account: str
    output: str = ""
    cause: str = CRASHED
    has_started: bool = True
    blames_a_type: bool = False

    def explained(self, reason: str) -> str:
        shown = self.output[-_OUTPUT_SHOWN:].strip()
        return f"{reason}{OUTPUT_FOLLOWS}{shown}" if shown else reason


@dataclass(frozen=True)
class Implementation:
    """A command, a function or a back end, ready for tests.

    `graph_formats` are those that it reads, the best first. With none, it gets the test's own file.
    `controls` remembers why it failed each kind of control test, or None if it passed.
    """

    run: Callable[[Any], Termination]  # takes the kinds of `Request` that its target is for
    graph_formats: Sequence[str] = ()
    controls: dict[object, tuple[str, str] | None] = field(default_factory=dict)


class StoppedError(Exception):
    """A built-in back end's way to say exactly how its tool ended."""

    def __init__(self, termination: Termination) -> None:
        super().__init__(termination.account)
        self.termination = termination


class UntranslatableError(UnsupportedError):
    """tosapy cannot put the test in the implementation's terms, so it shows nothing about it."""


def describe_exit(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with status {code}"


def from_exit(code: int) -> Termination:
    if code in STATUS_NAMES:
        return Termination(code, f"{describe_exit(code)} ({STATUS_NAMES[code]})")
    if code == REFUSAL:
        return Termination(None, "refused the test", cause=REFUSED)
    return Termination(None, describe_exit(code))
