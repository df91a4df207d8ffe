"""Command lines for a report: the one that made it, and one to run a test again."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import tosapy

from ...schema.disk.files import PathLike
from ..backends.command import join_command
from ..reports.records import Run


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


def describe_run(words: Sequence[str], suite: Sequence[PathLike] = ()) -> Run:
    """`words` are those after `tosapy`."""
    return Run(
        suite=tuple(os.path.abspath(path) for path in suite),  # noqa: PTH100 (links keep their names)
        command=join_command(["tosapy", *words]),
        folder=str(Path.cwd()),
        version=tosapy.__version__,
    )
