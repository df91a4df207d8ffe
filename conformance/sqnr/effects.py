"""What each layer's own error costs: it is put into the float graph, and the output is measured."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...schema.errors import plural
from ...schema.numerics.dtypes import Array
from .measuring import CEILING, decibels, fit, power, sums_of
from .network import changeable
from .own_errors import FLAWED, TABLE_STEP, Isolation, OwnError
from .report import Effect

_POOR = 20.0  # decibels at the output: an error of a tenth
_COARSE = 25.0  # of a layer by itself
_FEW_LEVELS = 40
_TRIED_ALONE = 12  # layers with the largest own errors. The others start in as many groups


def rank_effects(isolation: Isolation, count: int) -> list[Effect]:
    """The layers that were measured alone, costliest first. Bisection finds the first `count`."""
    # A variable that is only read holds the errors of earlier samples, and none of its own.
    layers = [x for x in isolation.layers.values() if x.operands or x.maker.node is None]
    inexact = [x for x in map(isolation.as_written, layers) if x.sqnr_db < CEILING]
    by_error = sorted(inexact, key=lambda layer: layer.sqnr_db)
    worst, rest = by_error[:_TRIED_ALONE], by_error[_TRIED_ALONE:]
    groups = [(x,) for x in worst] + [tuple(rest[n::_TRIED_ALONE]) for n in range(_TRIED_ALONE)]
    costs = {group: _output_db(isolation, group) for group in groups if group}
    while mixed := [x for x in sorted(costs, key=costs.__getitem__)[:count] if len(x) > 1]:
        del costs[mixed[0]]
        costs |= {half: _output_db(isolation, half) for half in (mixed[0][::2], mixed[0][1::2])}
    effects, total = [], sum(10 ** (-cost / 10) for cost in costs.values())
    for (layer, *others), cost in sorted(costs.items(), key=lambda item: item[1]):
        if not others:
            maker, share = layer.maker, 10 ** (-cost / 10) / total
            facts = maker.name, maker.written_op, maker.location, cost, layer.sqnr_db
            matters = cost < _POOR / 2 or not 0.5 < isolation.factors.get(maker, 1) < 2
            if layer.sqnr_db < _COARSE:
                matters |= cost < _POOR or (share > 0.5 and cost < FLAWED)
            else:  # every layer has a fine error, so a poor output alone does not single one out
                matters |= cost < _POOR and share > 0.9
            if layer is inexact[-1] and maker.gain is not None:  # no reader shows it is too weak
                matters |= bool(np.ptp(layer.made.astype(int)) < _FEW_LEVELS)
            effects.append(Effect(*facts, *_cause(layer, isolation), matters))
    return effects


def _output_db(isolation: Isolation, group: Sequence[OwnError]) -> float:
    end, runs = isolation.end, changeable(isolation.probe.theirs)
    for step in isolation.theirs.behind(end.twin):
        isolation.theirs.update(step, runs)
        for x in (x for x in group if x.pair.twin is step):
            errors = np.nan_to_num(x.real(x.made) - x.exact, posinf=0, neginf=0)
            x.pair.set_twin(runs, x.pair.stacked(runs) + errors.reshape(len(runs), -1))
    got = np.nan_to_num(end.stacked(runs), posinf=0, neginf=0)
    return fit(sums_of(got, end.stacked(isolation.probe.theirs)), None).sqnr_db


def _cause(layer: OwnError, isolation: Isolation) -> tuple[str, str]:
    """The kind of error that makes up most of the layer's own, and that in words."""
    vertex, factor = layer.pair.vertex, isolation.factors.get(layer.maker, 1.0)
    before = isolation.layers.get(vertex.operands[0]) if vertex.interpolates else None
    if before and (count := _levels(before.exact / before.scale)) < 2 * TABLE_STEP:
        reason = f"nine in ten of its inputs lie within {plural(count, 'level')} of int16"
        return "too few levels", f"{reason}, and its entries are {TABLE_STEP} levels apart"
    levels = layer.exact / (layer.scale * factor)  # from the zero point, at the scale that it has
    clipped = levels.clip(vertex.ends[0] - layer.zero, vertex.ends[1] - layer.zero)
    noise, times = power(layer.made - layer.zero - levels), max(factor, 1 / factor)
    gain = (
        f"its gain is about {float(f'{times:.2g}'):g} times too {'low' if factor > 1 else 'high'}"
    )
    remark = "" if factor == 1 else f", as {gain}"
    if vertex.dtype.is_integer and not (remark and decibels(noise, power(levels)) > FLAWED):
        if power(levels - clipped) > noise / 2:
            share = f"{100 * np.mean(np.abs(levels - clipped) > 0.5):.3g}%"
            return "saturation", f"{share} of its values lie beyond {vertex.dtype}{remark}"
        if power(np.rint(clipped + layer.zero) - clipped - layer.zero) > noise / 2:
            used = f"{plural(_levels(levels), 'level')} of {vertex.dtype}"
            return "too few levels", f"nine in ten of its values lie within {used}{remark}"
    return ("wrong scale", gain) if remark else ("other", "")


def _levels(levels: Array) -> int:
    """How many nine in ten of the values span. The zeros of a ReLU do not count."""
    levels = levels[np.isfinite(levels) & (levels != 0)]
    return int(np.ptp(np.rint(np.quantile(levels, [0.05, 0.95])))) + 1 if levels.size else 1
