"""The options that commands share. Each field is a keyword of their functions, and a flag.

This module does without NumPy, as the parent process of a batch does.
"""

from __future__ import annotations

import math
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ..schema.disk.files import PathLike
from ..schema.errors import InputError
from ..schema.limits import DEFAULTS, Limits
from ..schema.spec.versions import parse_version

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from ..interpreter.runtime.custom import CustomOps

Options = TypeVar("Options", bound="DataclassInstance")
REPORT_KINDS = ("json", "junit", "html", "matrix")

Progress: TypeAlias = Callable[[int, "int | None"], None]  # how many are done, and of how many


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a test is read, run and judged."""

    version: str | None = None
    function: str | None = None
    level: str = "none"
    rtol: float | None = None
    atol: float | None = None
    fast: bool = True
    keep_going: bool = False
    limits: Limits | None = None
    custom_ops: CustomOps | None = None
    quantize: bool = False
    scale: Mapping[str, tuple[float, int]] | None = None  # with the zero point, by port

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number from 0 up, and finite, not {value}")
        if self.version is not None:
            parse_version(self.version)
        if self.level != "none":
            from ..interpreter.rules import level_named

            level_named(self.level)

    def without_scales(self) -> RunOptions:
        """For another graph than the one whose ports they are about."""
        return replace(self, quantize=False, scale=None)

    def verdict_flags(self) -> list[str]:
        """The flags that can change a verdict, and not only how it is reached."""
        return as_flags(
            {
                "--tosa-version": self.version,
                "--function": self.function,
                "--level": None if self.level == "none" else self.level,
                "--rtol": self.rtol,
                "--atol": self.atol,
                "--quantize": self.quantize,
                "--scale": ["{}={},{}".format(n, *pair) for n, pair in (self.scale or {}).items()],
            }
        )

    def flags(self) -> list[str]:
        """The words that repeat these options, whatever limits the environment sets then."""
        limits = vars(self.limits or Limits())
        raised = {f"--max-{name}": n for name, n in limits.items() if n != DEFAULTS[name]}
        return self.verdict_flags() + as_flags({"--no-fast": not self.fast, **raised})


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """Where a batch runs, what it carries on from, and which reports it writes."""

    jobs: int | None = None
    shard: str | None = None
    scheduler: str | None = None
    resume: PathLike | None = None
    known_failures: PathLike | None = None
    json: PathLike | None = None
    junit: PathLike | None = None
    html: PathLike | None = None
    matrix: PathLike | None = None
    progress: Progress | None = None
    checkpoint: Callable[[Any], None] | None = None

    @property
    def reports(self) -> dict[str, PathLike | None]:
        return {kind: getattr(self, kind) for kind in REPORT_KINDS}

    def flags(self) -> list[str]:
        """The words that give the same verdicts again. They leave this run's reports alone."""
        return as_flags(
            {
                "--resume": self.resume,
                "--known-failures": self.known_failures,
                "--shard": self.shard,
                "--scheduler": self.scheduler,
            }
        )


def take(kind: type[Options], keywords: dict[str, Any]) -> Options:
    """Make options of the `keywords` that are their fields, and remove those."""
    return kind(**{f.name: keywords.pop(f.name) for f in fields(kind) if f.name in keywords})


def listed(names: Sequence[str] | str) -> list[str]:
    """The names of a flag that may be repeated, or be given a list with commas."""
    text = names if isinstance(names, str) else ",".join(names)
    return [name.strip() for name in text.split(",") if name.strip()]


def as_flags(values: Mapping[str, object]) -> list[str]:
    """None and False give nothing, True the bare flag, and a list the flag for each item."""
    words = []
    for flag, value in values.items():
        for item in value if isinstance(value, (list, tuple)) else [value]:
            if item is True:
                words.append(flag)
            elif item is not None and item is not False:
                words += [flag, str(item)]
    return words


def join_command(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
