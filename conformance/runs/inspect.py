"""`check` and `info`, which look at a graph without running it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...interpreter.editing.check import violations_of
from ...interpreter.editing.summary import summary_of
from ...interpreter.engine import machine_limits
from ...interpreter.rules import level_named
from ...schema.disk.files import PathLike, write_file
from ...schema.errors import Violation
from ...schema.formats.load_save import load_each
from ...schema.graph.graph import Contents, Graph
from ...schema.graph.joining import PartlyTosaError
from ...schema.limits import Limits
from ..cases.descriptor import open_case
from ..cases.loaded import open_test
from ..options import RunOptions
from ..reports.listing import dot_text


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
    Those of the kind OUTSIDE do not stop a run. Of MLIR with several parts, or a choice of
    functions, it checks all unless `function` names one.
    """
    graphs = (
        [graph]
        if isinstance(graph, Graph)
        else load_each(
            open_case(graph).graph_file, version=version, function=function, limits=limits
        )
    )
    target = level_named(level), limits or Limits(), profiles, extensions
    with machine_limits():
        return [violation for each in graphs for violation in violations_of(each, *target)]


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

    `operators` adds a `listing` of them all, and `dot` names a file to draw the graph in. Of a
    deployed program that cannot run whole, it gives only the parts, and why it is `unsupported`.
    """
    try:
        loaded = open_test(graph, RunOptions(version=version, function=function, limits=limits))
    except PartlyTosaError as error:
        if operators or dot is not None:
            raise
        return {"unsupported": error.reason} | _listed(error.contents)
    if dot is not None:
        loaded.guard().claim(dot, "--dot")
    with machine_limits():
        facts = summary_of(loaded.graph, limits or Limits(), listed=operators or dot is not None)
    if dot is not None:
        text = dot_text(facts["listing"], facts["inputs"], facts["outputs"])
        write_file(Path(dot), text.encode())
        if not operators:
            del facts["listing"]
    return facts | _listed(loaded.graph.contents)


def _listed(contents: Contents | None) -> dict[str, Any]:
    if contents is None:
        return {}
    return {
        "methods": list(contents.methods),
        "partitions": [partition._asdict() for partition in contents.partitions],
        "host_operators": dict(contents.host_operators),
        "host_scales": {name: scale._asdict() for name, scale in contents.host_scales.items()},
    }
