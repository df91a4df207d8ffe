"""Where along a network the accuracy falls, and stays down."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .fitting import CEILING, Fit
from .network import Network, Vertex

_AMPLE = 40.0  # decibels; a fall from higher up starts here, which is about what 8 bits give
_POOR = 25.0
_SHARP = 10.0
NOTICEABLE = 3.0
_FEWEST_TO_RECOVER = 256  # elements; a few scores or averages can look right by chance


@dataclass(frozen=True)
class Fall:
    """In decibels: of the worst operand, of the tensor, and the best that the loss later allows."""

    before: float
    after: float
    recovered: float

    @property
    def is_sharp(self) -> bool:
        start = min(self.before, _AMPLE)
        is_lasting = start - self.recovered >= _SHARP - NOTICEABLE
        return self.after < _POOR and start - self.after >= _SHARP and is_lasting

    @property
    def is_noticeable(self) -> bool:
        """Enough to blame a tensor whose range is plainly wrong: its noise has doubled."""
        return self.before - self.recovered >= NOTICEABLE


def falls_of(
    network: Network, fits: Mapping[Vertex, Fit], sizes: Mapping[Vertex, int]
) -> dict[Vertex, Fall]:
    """A loss is made good if every way from it to an output meets a better tensor.

    So the mean in a normalisation, noisy only because it is near zero, is no loss.
    """
    before: dict[Vertex, float] = {}
    for vertex in network.vertices:
        levels = (fits[x].sqnr_db if x in fits else before[x] for x in vertex.operands)
        before[vertex] = min(levels, default=CEILING)
    best_on_the_way: dict[Vertex, float] = {}
    falls = {}
    for vertex in reversed(network.vertices):
        ways = [best_on_the_way[reader] for reader in network.readers[vertex]]
        later = 0.0 if vertex in network.outputs else min(ways, default=0.0)
        best_on_the_way[vertex] = later
        if vertex in fits:
            own = fits[vertex].sqnr_db
            falls[vertex] = Fall(before[vertex], own, max(own, later))
            if sizes[vertex] >= _FEWEST_TO_RECOVER:
                best_on_the_way[vertex] = max(own, later)
    return dict(reversed(falls.items()))
