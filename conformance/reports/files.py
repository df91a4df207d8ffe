"""Writing findings to the files that `--json`, `--html` and their like name."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from ...schema.disk.files import PathLike, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import FormatError


def claim_reports(guard: Guard, **paths: PathLike | None) -> None:
    """Claim each file for the flag of its kind, so that no run ends only to lose its report."""
    for kind, path in paths.items():
        if path is not None:
            guard.claim(path, f"--{kind}")


@dataclass(frozen=True)
class Writable:
    """Findings with a method such as `as_json` for each kind of report.

    They keep the guard of the command that made them, so that even a later call cannot write over
    what that command read.
    """

    guard: Guard = field(default_factory=Guard, repr=False, compare=False, kw_only=True)

    def write(self, **paths: PathLike | None) -> None:
        """A file that cannot be written raises `FormatError`, after the others are written."""
        wanted = {kind: Path(path) for kind, path in paths.items() if path is not None}
        claims, problems = Guard(), []
        for kind, path in wanted.items():
            self.guard.check(path, f"--{kind}")
            with contextlib.suppress(FormatError):  # writing will meet it again
                claims.claim(path, f"--{kind}")
        for kind, path in wanted.items():
            try:
                write_file(path, getattr(self, f"as_{kind}")().encode())
            except FormatError as error:
                problems.append(str(error))
        if problems:
            raise FormatError("; ".join(problems))

    def write_json(self, path: PathLike) -> None:
        self.write(json=path)

    def write_html(self, path: PathLike) -> None:
        self.write(html=path)
