"""Judging the pairs of a run, and keeping no more of their arrays than that needs."""

from __future__ import annotations

from ...schema.numerics.dtypes import Array
from ..cases.device_layout import MAP_RANKS
from ..judging.claims import Claim
from ..judging.judge import Judge
from ..judging.mismatch import Finding, errors_between
from .compared import Compared, compared
from .heat_maps import HeatMap, heat_maps
from .suspects import Suspects
from .their_tensors import MAPS_SAMPLED, Stored
from .watcher import Pair


class Ledger:
    """Where nothing rounds, each pair is judged as it comes. An allowance needs them together."""

    def __init__(self, judge: Judge, suspects: Suspects, isolate: bool) -> None:
        self.judge = judge
        self.suspects = suspects
        self.isolate = isolate
        self.items: list[Compared] = []
        self.heat: dict[str, list[HeatMap]] = {}
        self.outlines: list[Stored] = []  # of each item's file
        self.samples: list[tuple[Stored, Array]] = []  # the first feature maps, with ours
        self._waiting: list[Pair] = []

    def add(self, pair: Pair) -> None:
        self.suspects.note(pair)
        self.outlines.append(pair.file.outline())
        if pair.ours.array.ndim in MAP_RANKS and len(self.samples) < MAPS_SAMPLED:
            self.samples.append((pair.file, pair.ours.array))
        self._waiting.append(pair)
        if self.judge.is_exact:
            self.settle()

    def settle(self) -> None:
        pairs, self._waiting = self._waiting, []
        claims = {
            pair.ours.label: Claim(pair.ours.tensor, pair.ours.array, pair.theirs)
            for pair in pairs
            if pair.theirs is not None
        }
        findings = self.judge.tensors(claims, isolate=self.isolate)
        for pair in pairs:
            finding = findings.get(pair.ours.label)
            self.items.append(compared(pair, finding, self.suspects))
            self.heat[pair.ours.label] = _heat_of(pair, finding)

    def take_first_fault(self, plain: Ledger) -> None:
        """Blame what a plain comparison blames first, unless isolation blames it or an earlier one.

        All its operands agree in both, so either check may find its fault.
        """
        first = next((item for item in plain.items if item.mismatch), None)
        for at, item in enumerate(self.items):
            if item.mismatch or first is None:
                return
            if item.name == first.name:
                self.items[at], self.heat[item.name] = first, plain.heat[item.name]
                return


def _heat_of(pair: Pair, finding: Finding | None) -> list[HeatMap]:
    if finding is None or finding.wrong is None or not finding.wrong.any():
        return []
    return heat_maps(finding.wrong, errors_between(*pair.numbers()))
