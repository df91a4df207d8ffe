"""The command `info`."""

from __future__ import annotations

from typing import Any

from ...interpreter.engine import machine_limits
from ...interpreter.graphs.summary import summary_of
from ...schema.disk.files import PathLike
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.loaded import open_test


def info(
    graph: PathLike | Graph, *, version: str | None = None, limits: Limits | None = None
) -> dict[str, Any]:
    """The facts that `tosapy info --json` prints."""
    graph, limits = open_test(graph, version)[1], limits or Limits()
    with machine_limits():
        return summary_of(graph, limits)
