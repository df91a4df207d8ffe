"""Finding a RESCALE that is too strong or too weak, by trying other gains.

A fitted scale hides such a fault at the RESCALE itself. It shows as own errors of the layers that
read it, and the right gain removes those.
"""

from __future__ import annotations

import math
from collections import ChainMap
from functools import cache

import numpy as np

from .network import Vertex
from .own_errors import FLAWED, Isolation

_AMPLE = 40.0  # decibels, which is about what 8 bits give
_MARKED = 7.0  # decibels: more than twice the levels would bring
_NEARBY = 16  # layers after a RESCALE, by which its gain is chosen


def find_wrong_gain(isolation: Isolation) -> tuple[Vertex, float] | None:
    """The first RESCALE whose repair does marked good, and the factor that its gain lacks."""
    places, suspects = {layer: at for at, layer in enumerate(isolation.layers.values())}, {}
    for layer in places:
        if layer.maker.gain is not None and layer.maker not in isolation.factors:
            near = isolation.after(layer.maker)[:_NEARBY]
            if signs := [x for x in near if x.is_at_odds or (x is layer and x.sqnr_db < FLAWED)]:
                suspects[layer.maker] = places[signs[0]]
    best_factor = cache(lambda vertex: _best_factor(isolation, vertex))
    # A wrong scale spreads, so the earliest sign goes first.
    for first in filter(best_factor, sorted(suspects, key=suspects.__getitem__)):
        # A sound RESCALE can partly make up for a wrong one, but the wrong one does it best.
        rivals = [x for x in suspects if 0 <= suspects[x] - suspects[first] < _NEARBY / 2]
        benefits = {x: _benefit(isolation, x, f, None) for x in rivals if (f := best_factor(x))}
        if (most := max(benefits.values())) > _MARKED:
            best = [(x, best_factor(x)) for x in reversed(benefits) if benefits[x] > most - 1]
            return max(best, key=lambda repair: _plausibility(isolation, *repair))
    return None


def _plausibility(isolation: Isolation, vertex: Vertex, factor: float) -> tuple[int, float]:
    """Of two RESCALEs in a row only the product shows.

    But a slip is seldom repeated in another, and a narrow type is meant to be filled.
    """
    own = np.asarray(vertex.gain)
    others = [x.gain for x in isolation.ours.vertices if x.gain is not None and x is not vertex]
    now, repaired = (
        any(x.size == own.size and np.allclose(x, own * n, 1e-6, 0) for x in others)
        for n in (1, factor)
    )
    return repaired - now, math.log(factor) * vertex.is_narrow


def _best_factor(isolation: Isolation, vertex: Vertex) -> float:
    """Zero if none helps."""
    benefit = cache(lambda doublings: _benefit(isolation, vertex, 2**doublings, _NEARBY))
    best = max((-0.5, 0.5, -2, 2, -3, 3), key=benefit)
    for stride in (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16):
        if benefit(best) < (1 if stride == 1 else _MARKED / 2):
            return 0.0
        while benefit(near := max(best - stride, best + stride, key=benefit)) > benefit(best) + 0.1:
            best = near
    return float(2**best)


def _benefit(isolation: Isolation, vertex: Vertex, factor: float, count: int | None) -> float:
    """The decibels that `count` layers from the RESCALE on gain. A loss ends the trial."""
    layers, total = ChainMap({}, isolation.layers), 0.0
    factors = {**isolation.factors, vertex: factor}
    for before in isolation.after(vertex)[:count]:
        after = layers[before.pair.vertex] = isolation.layer(before.pair, layers, factors)
        total += min(after.sqnr_db, _AMPLE) - min(before.sqnr_db, _AMPLE)
        if total < -_MARKED / 2:
            return -math.inf
    return total
