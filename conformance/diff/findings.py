"""What `diff` found, as data, as text, as JSON and as a page."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...schema.errors import Violation, plural
from ..judging.result import number
from ..reports.files import Writable
from ..reports.pages import render
from ..reports.terminal import one_line, printable
from .compared import Compared, HeatMap, for_page, for_scripts

FORMAT_VERSION = 1  # of `--json`

_OTHERS_LISTED = 10


@dataclass(frozen=True)
class Diff(Writable):
    """What `diff` found.

    `notes` qualify the findings: how the files were read, and what could not be judged.
    """

    compared: Sequence[Compared]
    unmatched: Sequence[str]
    isolated: bool = False
    violations: Sequence[Violation] = ()
    _heat: Mapping[str, Sequence[HeatMap]] | None = field(default=None, repr=False, compare=False)
    notes: Sequence[str] = ()
    _misreading: str = field(default="", repr=False)  # why no operator can be blamed

    @property
    def differing(self) -> list[Compared]:
        return [item for item in self.compared if item.mismatch]

    @property
    def is_unchecked(self) -> bool:
        """Whether nothing differs, but no computed tensor was judged well enough to say so."""
        margins = [item.margin for item in self.compared if item.is_operator]
        return not self.differing and all(margin and margin.doubt for margin in margins)

    @property
    def headline(self) -> str:
        total, differing = plural(len(self.compared), "tensor"), self.differing
        if self.is_unchecked:
            return f"Unchecked: no difference in {total}, but a wrong result could have agreed too."
        if not differing:
            return f"No difference in {total}."
        if self._misreading:
            return self._misreading
        verb = "wrong given the other side's inputs" if self.isolated else "different"
        return f"{len(differing):,} of {total} {verb}; the first is {differing[0].name!r}."

    def details(self) -> str:
        lines, differing = list[str](), self.differing
        if self._misreading:
            misfits = [item for item in differing if item.problem] or differing
            lines += [str(item.mismatch).partition("\n")[0] for item in misfits[:3]]
        elif differing:
            lines += [*differing[0].details(), *self._later(differing[1:])]
        return printable("\n".join([*lines, *self.notes, *self._leftovers()]))

    def _later(self, later: Sequence[Compared]) -> list[str]:
        if not later:
            return []
        lines = ["Also wrong in themselves:" if self.isolated else "Later differences:"]
        for item in later[:_OTHERS_LISTED]:
            maker = item.operator
            if self.isolated and len(item.group) > 1:
                first = item.group[0]
                maker = f"{len(item.group)} operators, from {first.op} {first.outputs[0]!r}"
            finding = item.problem or f"largest error {number(item.largest_error)}"
            lines.append(f"  {item.name!r} ({maker}): {finding}")
        if len(later) > _OTHERS_LISTED:
            lines.append(f"  and {len(later) - _OTHERS_LISTED:,} more")
        return lines

    def _leftovers(self) -> list[str]:
        lines = [f"unpredictable: {violation}" for violation in self.violations]
        if self.unmatched:
            lines.append(f"{plural(len(self.unmatched), 'file')} matched no tensor:")
        return lines + [f"  {one_line(name)}" for name in self.unmatched]

    def __str__(self) -> str:
        return f"{printable(self.headline)}\n{self.details()}".rstrip()

    def as_json(self) -> str:
        findings = {
            "format_version": FORMAT_VERSION,
            "headline": self.headline,
            "isolated": self.isolated,
            "first": next((item.name for item in self.differing), None),
            "notes": self.notes,
            "violations": list(map(str, self.violations)),
            "unmatched": self.unmatched,
            "tensors": list(map(for_scripts, self.compared)),
        }
        return json.dumps(findings, indent=1, allow_nan=False) + "\n"

    def as_html(self) -> str:
        data = {
            "headline": printable(self.headline),
            "remarks": printable("\n".join([*self.notes, *self._leftovers()])),
            "tensors": for_page(self.compared, self._heat or {}),
        }
        return render("diff", data, parts=["chart", "heat"])
