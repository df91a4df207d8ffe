"""The jobs of `conform`. They are plain data, so that they can travel to a worker."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ...schema.disk.files import PathLike, file_errors
from ...schema.disk.guard import Guard
from ...schema.errors import FormatError, InputError, suggestion
from ..options import RunOptions, as_flags, listed
from ..reports.report import parse_shard
from ..tensors.names import DESCRIPTOR

Item = TypeVar("Item")


@dataclass(frozen=True)
class Job:
    """One stored test of a batch.

    `place` is the test's path within the suite, and so its name, unless that is just ".".

    `skip` says why the test is filtered out by name, if it is.
    """

    name: str
    path: str
    place: str
    skip: str = ""


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which tests to run. `kind` is "positive" or "negative"."""

    pattern: str | None = None
    operators: Sequence[str] = ()
    tags: Sequence[str] = ()
    kind: str | None = None
    profiles: Sequence[str] = ()
    extensions: Sequence[str] | None = None

    def spelled(self) -> Filters:
        """The same filters with each name checked, and written as the specification writes it."""
        if self.kind not in (None, "positive", "negative"):
            raise InputError(f"kind is 'positive' or 'negative', not {self.kind!r}")
        if not (self.profiles or self.operators) and self.extensions is None:
            return replace(self, tags=listed(self.tags))  # and this process does without NumPy
        from ...interpreter.validation.targets import parse_names
        from ...schema.spec.signatures import SIGNATURES

        operators = [name.upper() for name in listed(self.operators)]
        for name in set(operators) - {*SIGNATURES, "NETWORK"}:
            raise InputError(f"unknown operator {name!r}{suggestion(name, SIGNATURES)}")
        extensions = self.extensions
        return replace(
            self,
            operators=operators,
            tags=listed(self.tags),
            profiles=parse_names(self.profiles, "profile"),
            extensions=None if extensions is None else parse_names(extensions, "extension"),
        )

    def flags(self) -> list[str]:
        return as_flags(
            {
                "-k": self.pattern,
                "--operator": self.operators,
                "--tag": self.tags,
                f"--{self.kind}": self.kind is not None,
                "--profile": self.profiles,
                "--extension": None if self.extensions is None else self.extensions or "none",
            }
        )


@dataclass(frozen=True)
class Task:
    """What every job of a batch shares. `guard` protects the files in `output_dir`."""

    options: RunOptions = field(default_factory=RunOptions)
    filters: Filters = field(default_factory=Filters)
    output_dir: Path | None = None
    guard: Guard = field(default_factory=Guard)


def find_jobs(paths: Sequence[PathLike]) -> list[Job]:
    """Every test under the paths, named from their common parent, in an order that is the same
    on every machine."""
    roots = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    found: dict[Path, Path] = {}
    for given, root in zip(paths, roots, strict=True):
        with file_errors("read", Path(given)):
            root.stat()
        tests = dict(_walk(root)) if root.is_dir() else {_named_by(root): root}
        if not tests:
            raise InputError(f"no tests under {given}: a test is a folder with a {DESCRIPTOR}")
        found |= tests
    if not roots:
        raise InputError("no path to look for tests in")
    base = os.path.commonpath([root if root.is_dir() else root.parent for root in roots])
    places = {test.relative_to(base).as_posix(): str(path) for test, path in found.items()}
    top = Path(base).name if Path(base).name not in ("", *places) else "."
    return [Job(top if place == "." else place, places[place], place) for place in sorted(places)]


def in_shard(jobs: Iterable[Item], shard: str | None) -> Iterable[Item]:
    """Every N-th job from the I-th, for the shard I/N. A sequence keeps a length."""
    index, count = parse_shard(shard) if shard else (1, 1)
    if isinstance(jobs, Sequence):
        return jobs[index - 1 :: count]
    return itertools.islice(jobs, index - 1, None, count)


def _named_by(file: Path) -> Path:
    return file.parent if file.name == DESCRIPTOR else file


def _walk(root: Path) -> Iterator[tuple[Path, Path]]:
    def refuse(error: OSError) -> None:
        raise FormatError(f"cannot read {error.filename}: {error.strerror}")

    for folder, children, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        if DESCRIPTOR in files or DESCRIPTOR in children:
            yield here, here / DESCRIPTOR
        children[:] = [child for child in children if not _leads_back(here / child, root)]


def _leads_back(path: Path, root: Path) -> bool:
    """Whether a link points at a folder that the walk is already inside."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    above = [parent.resolve() for parent in path.parents if parent.is_relative_to(root)]
    return any(parent.is_relative_to(target) for parent in above)
