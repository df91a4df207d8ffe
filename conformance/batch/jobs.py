"""What a batch consists of. It is all plain data, so that it can travel to a worker."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...schema.disk.files import PathLike, file_errors
from ...schema.errors import FormatError, InputError
from ..cases.file_names import DESCRIPTOR


@dataclass(frozen=True)
class Job:
    """`skip` says why the test is filtered out by name, if it is."""

    name: str
    path: str
    skip: str = ""


@dataclass(frozen=True, kw_only=True)
class Options:
    level: str = "none"
    fast: bool = True
    rtol: float | None = None
    atol: float | None = None
    version: str | None = None
    limits: Mapping[str, int] = field(default_factory=dict)
    output_dir: str | None = None
    command: Sequence[str] = ()
    timeout: float | None = None
    profiles: Sequence[str] = ()
    extensions: Sequence[str] | None = None
    operators: Sequence[str] = ()
    tags: Sequence[str] = ()
    kind: str | None = None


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
    jobs = [Job(name.relative_to(base).as_posix(), str(path)) for name, path in found.items()]
    return sorted(jobs, key=lambda job: job.name)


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
