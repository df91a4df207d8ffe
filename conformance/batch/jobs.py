"""The jobs of `conform`. They are plain data, so that they can travel to a worker."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ...schema.disk.files import STANDARD_INPUT, PathLike, file_errors, read_file
from ...schema.disk.guard import Guard
from ...schema.errors import FormatError, InputError, TosaError, suggestion
from ..cases.descriptor import open_case
from ..options import RunOptions, as_flags, listed
from ..reports.report import parse_shard
from ..tensors.names import DESCRIPTOR, FileNames

Item = TypeVar("Item")


@dataclass(frozen=True)
class Job:
    """One stored test of a batch.

    `place` is the test's path within the suite, and so its name, unless that is just ".".

    `skip` says why the test is filtered out by name, if it is.

    A `function` of an MLIR file is named `FILE:FUNCTION`. If it has arguments, `seed` draws them.
    """

    name: str
    path: str
    place: str
    skip: str = ""
    function: str | None = None
    seed: int | None = None

    def reading(self, options: RunOptions) -> RunOptions:
        return options if self.function is None else replace(options, function=self.function)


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


def find_jobs(
    paths: Sequence[PathLike], options: RunOptions | None = None, *, every_graph: bool = False
) -> list[Job]:
    """Every test under the paths, named from their common parent, in an order that is the same
    on every machine.

    A suite of test folders may keep MLIR that is only a graph or its source. So there, a file is
    a test only if it states a result, or if `every_graph` is wanted.
    """
    roots = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    found: dict[Path, Path] = {}
    for given, root in zip(paths, roots, strict=True):
        if Path(given) == STANDARD_INPUT:
            raise InputError(
                "a batch reads its tests from files; `tosapy run -` reads standard input"
            )
        with file_errors("read", Path(given)):
            root.stat()
        tests = dict(_walk(root)) if root.is_dir() else {_named_by(root): root}
        if not tests:
            raise InputError(
                f"no tests under {given}: a test is a folder with a {DESCRIPTOR}, or a .mlir file"
            )
        if not (every_graph or all(map(_is_mlir, tests.values()))):
            tests = {
                t: path for t, path in tests.items() if not _is_mlir(path) or _has_checks(path)
            }
        found |= tests
    if not roots:
        raise InputError("no path to look for tests in")
    base = os.path.commonpath([root if root.is_dir() else root.parent for root in roots])
    places = {test.relative_to(base).as_posix(): str(path) for test, path in found.items()}
    top = Path(base).name if Path(base).name not in ("", *places) else "."
    jobs = [Job(top if place == "." else place, places[place], place) for place in sorted(places)]
    options = options or RunOptions()
    jobs = [each for job in jobs for each in _functions(job, options)]
    if not jobs:
        raise InputError(f"none of these files has a function {options.function!r}")
    return jobs


def _is_mlir(path: Path) -> bool:
    return path.suffix.lower() == ".mlir"


def _has_checks(path: Path) -> bool:
    try:
        return re.search(rb"check\.expect_", read_file(path)) is not None
    except TosaError:
        return True  # so that it fails in its turn


def _functions(job: Job, options: RunOptions) -> list[Job]:
    """A job for each test in an MLIR file. One that cannot be read will fail in its turn."""
    path = Path(job.path)
    try:
        if not _is_mlir(path) or open_case(path).descriptor is not None:
            return [job]
        from ...schema.formats.load_save import tests_in  # which other suites spare this process

        tests, folders = tests_in(path, options.limits, options.function), FileNames()
    except TosaError:
        return [job]
    return [
        Job(
            f"{job.name}:{label}",
            job.path,
            f"{job.place}/{folders.stem(label)}",
            function=label,
            seed=0 if function.takes_arguments else None,
        )
        for label, function in tests.items()
    ]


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

    in_tests: set[Path] = set()  # the folders of tests, and all that lie within those
    for folder, children, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        if DESCRIPTOR in files or DESCRIPTOR in children:
            yield here, here / DESCRIPTOR
            in_tests.add(here)
        elif here.parent in in_tests:
            in_tests.add(here)
        else:
            yield from ((here / file, here / file) for file in files if _is_mlir(here / file))
        children[:] = [child for child in children if not _leads_back(here / child, root)]


def _leads_back(path: Path, root: Path) -> bool:
    """Whether a link points at a folder that the walk is already inside."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    above = [parent.resolve() for parent in path.parents if parent.is_relative_to(root)]
    return any(parent.is_relative_to(target) for parent in above)
