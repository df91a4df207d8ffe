"""The files that a command writes its report to."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...schema.disk.files import PathLike, file_errors, standard_stream
from ...schema.errors import FormatError, InputError
from .report import Report


class ReportFiles:
    """Making one checks every path, so that no batch runs only to lose its report."""

    def __init__(self, paths: Mapping[str, PathLike | None]) -> None:
        self.paths = {kind: Path(path) for kind, path in paths.items() if path is not None}
        self.regular: dict[str, Path] = {}
        for kind, path in self.paths.items():
            with file_errors("write", path):
                if not (standard_stream(path) or path.is_char_device() or path.is_fifo()):
                    self._add_regular(kind, path)

    def _add_regular(self, kind: str, path: Path) -> None:
        real = path.resolve()
        if real.is_dir():
            raise FormatError(f"cannot write {path}: it is a folder")
        for other, taken in self.regular.items():
            if taken.resolve() == real:
                raise InputError(f"--{other} and --{kind} would both write {path}")
        tempfile.TemporaryFile(dir=next(filter(os.path.exists, real.parents))).close()
        self.regular[kind] = path

    @property
    def uses_stdout(self) -> bool:
        return any(standard_stream(path) == 1 for path in self.paths.values())

    def checkpoint(self, report: Report) -> None:
        """A pipe or a terminal cannot be rewritten, so it gets only the last report."""
        report.write(**self.regular)

    def write(self, report: Report) -> None:
        report.write(**self.paths)
