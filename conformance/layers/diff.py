"""Comparing another implementation's tensors with ours, in execution order."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...interpreter.engine import Settings, machine_limits
from ...schema.disk.files import PathLike, write_file
from ...schema.errors import InputError, UnpredictableError, Violation, plural
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.loaded import LoadedCase, open_test
from ..cases.name_maps import read_name_map
from ..judging.mismatch import Tolerance
from ..reports.pages import render
from ..reports.records import printable
from .their_files import TheirFiles
from .watcher import Compared, Comparer

_OTHERS_LISTED = 10


@dataclass(frozen=True)
class Diff:
    compared: Sequence[Compared]
    unmatched: Sequence[str]
    isolated: bool = False
    violations: Sequence[Violation] = ()
    _heat: Any = field(default=None, repr=False)

    @property
    def differing(self) -> list[Compared]:
        return [item for item in self.compared if item.mismatch]

    @property
    def headline(self) -> str:
        total, differing = plural(len(self.compared), "tensor"), self.differing
        if not differing:
            return f"No difference in {total}."
        verb = "wrong given the other side's inputs" if self.isolated else "different"
        return f"{len(differing):,} of {total} {verb}; the first is {differing[0].name!r}."

    def details(self) -> str:
        lines = []
        for item in self.differing[:1]:
            lines += [item.source, str(item.mismatch)]
            lines += [f"pattern: {pattern}" for pattern in item.patterns]
        if later := self.differing[1:]:
            lines.append("Also wrong in themselves:" if self.isolated else "Later differences:")
            lines += [
                f"  {item.name!r} ({item.operator}): largest error {item.largest_error:.6g}"
                for item in later[:_OTHERS_LISTED]
            ]
            if len(later) > _OTHERS_LISTED:
                lines.append(f"  and {len(later) - _OTHERS_LISTED:,} more")
        lines += [f"unpredictable: {violation}" for violation in self.violations]
        if self.unmatched:
            lines.append(f"{plural(len(self.unmatched), 'file')} matched no tensor:")
            lines += [f"  {name}" for name in self.unmatched]
        return printable("\n".join(lines))

    def __str__(self) -> str:
        return f"{printable(self.headline)}\n{self.details()}".rstrip()

    def write_html(self, path: PathLike) -> None:
        tensors = [
            {
                "name": printable(item.name),
                "operator": item.operator,
                "size": item.size,
                "differs": item.mismatch is not None,
                "count": item.mismatch.count if item.mismatch else 0,
                "error": item.largest_error if math.isfinite(item.largest_error) else None,
            }
            for item in self.compared
        ]
        text = {"headline": printable(self.headline), "details": self.details() or "All agree."}
        write_file(
            Path(path), render("diff", text | {"tensors": tensors, "heat": self._heat}).encode()
        )


def diff(
    test: PathLike | Graph,
    folder: PathLike,
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    random: int | None = None,
    names: Mapping[str, str] | PathLike | None = None,
    isolate: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    version: str | None = None,
    limits: Limits | None = None,
) -> Diff:
    """Compare the `.npy` and `.bin` files in `folder` with a run of the test.

    `names` translates their names to ours. `isolate` feeds each operator their inputs.
    """
    case, graph = open_test(test, version)
    mapping = names if isinstance(names, Mapping) else read_name_map(names) if names else {}
    files = TheirFiles(Path(folder), case, mapping)
    with machine_limits():
        loaded = LoadedCase(case, graph, Settings(keep_going=True, limits=limits), inputs, random)
        watcher = Comparer(loaded, files, Tolerance(rtol, atol), isolate)
        ran = loaded.run(watcher=watcher)
    if not watcher.compared:
        found = ", ".join(files.left_over()[:5]) or "no .npy or .bin files"
        raise InputError(
            f"nothing to compare: {folder} has {found}, and none is named after a tensor. "
            "`tosapy run --dump` shows the names, and --map translates yours"
        )
    result = Diff(watcher.compared, files.left_over(), isolate, ran.violations, watcher.heat)
    if ran.violations and not isolate and not result.differing:
        raise UnpredictableError(ran.violations)
    return result
