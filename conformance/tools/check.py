"""The command `check`."""

from __future__ import annotations

from collections.abc import Sequence

from ...interpreter.engine import machine_limits
from ...interpreter.graphs.check import violations_of
from ...interpreter.rules import level_named
from ...schema.disk.files import PathLike
from ...schema.errors import Violation
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.loaded import open_test
from ..options import RunOptions


def check(
    graph: PathLike | Graph,
    *,
    level: str = "none",
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    version: str | None = None,
    function: str | None = None,
    limits: Limits | None = None,
) -> list[Violation]:
    """The rules that a graph breaks. It is empty if the graph is legal on the target.

    Naming `profiles` or `extensions` describes a target, which has no other extension.
    Those of the kind OUTSIDE do not stop a run.
    """
    graph = open_test(graph, RunOptions(version=version, function=function, limits=limits)).graph
    with machine_limits():
        return violations_of(graph, level_named(level), limits or Limits(), profiles, extensions)
