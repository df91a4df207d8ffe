"""The guard that keeps a command from writing over what it reads."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Hashable, Iterable, Iterator
from pathlib import Path

from ..errors import FormatError, InputError
from .files import PathLike, file_errors, is_stream, standard_stream


class Guard:
    """The files that one command reads, and those that it is going to write.

    A command lists its inputs and claims each output before its work starts, so that a refusal
    costs neither a file nor time. Without `overwrite`, a file that exists cannot be claimed.
    """

    def __init__(self, reads: Iterable[object] = (), *, overwrite: bool = True) -> None:
        self.overwrite = overwrite
        self._read: dict[Hashable, str | None] = {}  # each with the one writer that may update it
        self._folders: dict[str, Collection[str]] = {}
        self._writers: dict[str, str] = {}  # by the real path of each claimed file
        self._parents: dict[str, str] = {}  # the same for the folders that hold those
        self._streams: dict[int, str] = {}
        self.protect(*reads)

    def protect(self, *sources: object, updated_by: str | None = None) -> None:
        """Note files that are read. A source that is no path, such as an array, is passed over."""
        paths = [source for source in sources if isinstance(source, (str, os.PathLike))]
        for key in (key for path in paths for key in _identities(path)):
            self._read[key] = updated_by and self._read.get(key, updated_by)

    def protect_folder(self, folder: Path, suffixes: Collection[str]) -> None:
        """Note a folder in which any new file with one of the `suffixes` would be read too."""
        self._folders[os.path.realpath(folder)] = suffixes

    def claim(self, file: PathLike, writer: str, *, overwrite: bool | None = None) -> Path:
        """Reserve a file for `writer`, which messages name."""
        path = Path(file)
        with file_errors("write", path):
            if is_stream(path):
                stream = None if str(path) == os.devnull else standard_stream(path)
                if stream and self._streams.setdefault(stream, writer) != writer:
                    raise InputError(
                        f"{self._streams[stream]} and {writer} would both write {path}"
                    )
                return path
            self.check(path, writer)
            real = os.path.realpath(path)
            if self._writers.get(real) == writer:
                return path
            parents = list(map(str, Path(real).parents))
            check_folder(Path(real).parent, path)
            if read := next((parent for parent in parents if parent in self._read), None):
                raise InputError(f"refusing to make a folder of {read}, which is read as an input")
            others = [self._parents.get(real), *map(self._writers.get, [real, *parents])]
            if other := next(filter(None, others), None):
                raise InputError(f"{other} and {writer} would both write {path}")
            if path.is_dir():
                raise FormatError(f"cannot write {path}: it is a folder")
            if path.exists() and not (self.overwrite if overwrite is None else overwrite):
                raise InputError(f"{path} exists; to replace it, give --force or overwrite=True")
        self._writers[real] = writer
        self._parents |= dict.fromkeys(parents, writer)
        return path

    def check(self, file: PathLike, writer: str = "") -> Path:
        """The path, unless writing it would change what the command reads."""
        path = Path(file)
        is_read = any(self._read.get(key, writer) != writer for key in _identities(path))
        if is_read and not is_stream(path):
            raise InputError(f"refusing to overwrite {path}, which is read as an input")
        folder, name = os.path.split(os.path.realpath(path))
        if Path(name).suffix.lower() in self._folders.get(folder, ()):
            raise InputError(f"refusing to write {path} into a folder whose files are inputs")
        return path

    def within(self, folder: Path) -> Guard:
        """A small guard for the workers that write the files of `-o` in `folder`."""
        inside = os.path.realpath(folder) + os.sep
        reports = [path for path, writer in self._writers.items() if writer != "-o"]
        return Guard(key for key in [*self._read, *reports] if str(key).startswith(inside))


def _identities(path: PathLike) -> Iterator[Hashable]:
    """Its path without links, and its inode, which also tells hard links and other spellings."""
    with contextlib.suppress(OSError, ValueError):
        yield os.path.realpath(path)
        status = Path(path).stat()
        if status.st_ino:
            yield status.st_dev, status.st_ino


def check_folder(folder: Path, target: Path | None = None) -> None:
    """Refuse a folder that could neither be made nor take new files."""
    with file_errors("write", folder):
        existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise FormatError(
                f"cannot write {target or folder}: {existing} is no folder that takes new files"
            )
