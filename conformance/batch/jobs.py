"""The jobs of `conform`. They are plain data, so that they can travel to a worker."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...schema.disk.files import PathLike, file_errors
from ...schema.errors import FormatError, InputError
from ...schema.limits import Limits
from ..cases.file_names import DESCRIPTOR
from ..reports.report import parse_shard

Item = TypeVar("Item")


@dataclass(frozen=True)
class Job:
    """`place` is the test's path within the suite, and so its name, unless that is just ".".

    `skip` says why the test is filtered out by name, if it is.
    """

    name: str
    path: str
    place: str
    skip: str = ""


@dataclass(frozen=True, kw_only=True)
class Options:
    level: str = "none"
    fast: bool = True
    rtol: float | None = None
    atol: float | None = None
    version: str | None = None
    limits: Limits | None = None
    output_dir: str | None = None
    profiles: Sequence[str] = ()
    extensions: Sequence[str] | None = None
    operators: Sequence[str] = ()
    tags: Sequence[str] = ()
    kind: str | None = None
    again: Sequence[str] = ()  # the subcommand and flags that run one test alone, if any can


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
