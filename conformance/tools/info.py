"""The command `info`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...interpreter.engine import machine_limits
from ...interpreter.graphs.summary import summary_of
from ...schema.disk.files import PathLike, write_file
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.loaded import open_test
from ..options import RunOptions
from ..reports.listing import dot_text


def info(
    graph: PathLike | Graph,
    *,
    operators: bool = False,
    dot: PathLike | None = None,
    version: str | None = None,
    function: str | None = None,
    limits: Limits | None = None,
) -> dict[str, Any]:
    """The facts that `tosapy info --json` prints.

    `operators` adds a `listing` of them all, and `dot` names a file to draw the graph in.
    """
    loaded = open_test(graph, RunOptions(version=version, function=function, limits=limits))
    if dot is not None:
        loaded.guard().claim(dot, "--dot")
    with machine_limits():
        facts = summary_of(loaded.graph, limits or Limits(), listed=operators or dot is not None)
    if dot is not None:
        text = dot_text(facts["listing"], facts["inputs"], facts["outputs"])
        write_file(Path(dot), text.encode())
        if not operators:
            del facts["listing"]
    return facts
