"""What `diff` found out about one tensor: in words, for scripts, and as maps for the page."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...schema.graph.views import OperatorView, as_json, view_of
from ...schema.numerics.dtypes import Array, Shape
from ..judging.result import Judgement, Margin, Mismatch, errors_between
from ..reports.terminal import printable
from .pairing import Pair
from .suspects import OPERATORS_LISTED, Suspects

_RANGES_LISTED = 8


def symptoms(expected: Array, actual: Array, wrong: Array) -> list[str]:
    """Hints at the cause. Each is given only where chance is an unlikely explanation."""
    count = int(wrong.sum())
    found = ["a single element"] if count == 1 and wrong.size > 1 else []
    if expected.dtype.kind != "f":
        found += _offsets((actual.astype(np.int64) - expected)[wrong])
    if count > 1:
        found += _places(wrong) + _whole_tensor(expected, actual, wrong)
    return found


def _offsets(differences: Array) -> list[str]:
    low, high = int(differences.min()), int(differences.max())
    if low >= -1 and high <= 1:
        direction = ""
        if low == high and len(differences) > 1:
            direction = ", always too high" if low > 0 else ", always too low"
        return [f"off by one{direction}, which suggests rounding"]
    return [f"always off by {low:+}"] if low == high and len(differences) > 1 else []


def _places(wrong: Array) -> list[str]:
    found = []
    if wrong.ndim > 1 and wrong.shape[-1] > 1:
        found += _channels(wrong.reshape(-1, wrong.shape[-1]).sum(0))
    if wrong.ndim in (4, 5):
        for depth in range(1, min(3, max(wrong.shape[1:-1]) // 3) + 1):
            inner = [
                slice(depth, -depth) if size > 2 * depth else slice(None)
                for size in wrong.shape[1:-1]
            ]
            interior = wrong[(slice(None), *inner)]
            chance = (1 - interior.size / wrong.size) ** int(wrong.any(-1).sum())
            if not interior.any() and chance < 0.05:
                found.append(f"only the border, {depth} deep, which suggests padding")
                break
    return found


def _channels(counts: Array) -> list[str]:
    """`counts` has the number of wrong elements in each channel."""
    (channels,) = np.nonzero(counts)
    if len(channels) == 1:
        return [f"only one channel ({channels[0]}), which suggests a per-channel value"]
    if 2 * len(channels) > len(counts) or counts.sum() < 4 * len(channels):
        return []
    runs = np.split(channels, np.flatnonzero(np.diff(channels) > 1) + 1)
    if len(runs) > _RANGES_LISTED:
        return []
    listed = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return [f"only channels {listed}, which suggests per-channel values or a tile"]


def _whole_tensor(expected: Array, actual: Array, wrong: Array) -> list[str]:
    values = actual[wrong]
    if values.dtype.kind == "f" and np.isnan(values).all():
        return ["all NaN"]
    if len(values) > 4 and (values == values[0]).all():
        return [f"all {values[0]}, which suggests saturation or memory that was never written"]
    if wrong.mean() > 0.25 and np.array_equal(np.sort(expected, None), np.sort(actual, None)):
        return ["the right values in another order, which suggests a different layout"]
    return []


_MOST_CHANNELS = 4096
_LONGEST_SIDE = 64


@dataclass(frozen=True)
class MapAxis:
    """One cell stands for `step` indices along axis `number` of the tensor."""

    number: int
    size: int
    step: int


@dataclass(frozen=True)
class HeatMap:
    """A grid over some axes of a tensor.

    For each cell, the count of wrong elements and the largest error among them.
    """

    axes: tuple[MapAxis, ...]
    counts: Array
    errors: Array


def heat_maps(wrong: Array, errors: Array) -> list[HeatMap]:
    """A map by channel, and maps by position over the other axes that are longer than 1."""
    if wrong.ndim == 0:
        return []
    errors, last = np.where(wrong, errors, 0.0), wrong.ndim - 1
    long = [axis for axis in range(last) if wrong.shape[axis] > 1]
    lines, plane = long[:-2], long[-2:]
    if len(long) == 1:  # such as tokens: a plane alone would put several in one cell
        lines = long if wrong.shape[long[0]] > _LONGEST_SIDE or wrong.shape[last] == 1 else []
        plane = [*long, last] if wrong.shape[last] > 1 else []
    maps = [_over(wrong, errors, (axis,), _MOST_CHANNELS) for axis in (last, *lines)]
    return [*maps, _over(wrong, errors, tuple(plane), _LONGEST_SIDE)] if plane else maps


def _over(wrong: Array, errors: Array, kept: tuple[int, ...], most_cells: int) -> HeatMap:
    others = tuple(number for number in range(wrong.ndim) if number not in kept)
    counts, errors = wrong.sum(others), errors.max(others)
    axes = tuple(MapAxis(n, wrong.shape[n], -(-wrong.shape[n] // most_cells)) for n in kept)
    for place, axis in enumerate(axes):
        starts = np.arange(0, axis.size, axis.step)
        counts = np.add.reduceat(counts, starts, place)
        errors = np.maximum.reduceat(errors, starts, place)
    return HeatMap(axes, counts, errors)


@dataclass(frozen=True)
class Compared:
    """One tensor that both sides have. `mismatch` is None if they agree."""

    name: str
    operator: str
    size: int
    largest_error: float
    mismatch: Mismatch | None = None
    source: str = ""  # the operator or the group that made it, in words
    patterns: Sequence[str] = ()
    shape: Shape = ()
    type: str = ""
    position: int | None = None  # of the operator in its block
    relative_error: float = math.inf  # the largest error, over the range of our values
    problem: str = ""  # why the file could not be compared element by element
    margin: Margin | None = None  # of a result that may be rounded
    group: Sequence[OperatorView] = field(default=(), repr=False)
    command: str = ""  # extracts the group
    halfway: tuple[str, str] | None = None  # the tensor to dump next, and its operator in words
    is_operator: bool = field(default=False, repr=False)

    def details(self) -> list[str]:
        if self.mismatch is None:
            return [str(self.margin) if self.margin else "Both sides agree."]
        finding = [str(self.mismatch), *(f"pattern: {pattern}" for pattern in self.patterns)]
        if self.halfway:
            name, maker = self.halfway
            return [*finding, self.source, f"To halve them, dump {name!r} next, from {maker}."]
        lines = [self.source, *finding]
        return [*lines, "To cut it out as a test:", f"  {self.command}"] if self.command else lines


def compared(pair: Pair, finding: Judgement | None, suspects: Suspects) -> Compared:
    """`finding` is the judge's, if the pair could be judged."""
    ours, node = pair.ours, pair.node
    item = Compared(
        ours.label,
        node.written.op if node else "INPUT",
        ours.array.size,
        math.inf,
        shape=ours.array.shape,
        type=str(ours.tensor.dtype),
        position=node.position if node else None,
        is_operator=node is not None and record_of(node).kind not in (Kind.CONSTANT, Kind.SHAPE),
    )
    if finding is None:
        mismatch = Mismatch(ours.label, pair.reason, item.size, math.inf)
        item = replace(item, mismatch=mismatch, problem=pair.problem)
    else:
        item = _measured(replace(item, margin=finding.margin), pair, finding)
    if item.mismatch is None:
        return item
    group = suspects.behind(pair)
    is_large = len(group.nodes) > OPERATORS_LISTED and not item.problem
    return replace(
        item,
        halfway=suspects.middle(pair, group) if is_large else None,
        source=suspects.describe(pair, group),
        group=tuple(map(view_of, group.nodes)),
        command="" if item.problem else suspects.command(pair, group),
    )


def _measured(item: Compared, pair: Pair, finding: Judgement) -> Compared:
    ours, theirs = pair.ours.array, np.asarray(pair.theirs)
    if finding.mismatch is None and ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
        return replace(item, largest_error=0.0, relative_error=0.0)
    expected, actual = pair.numbers()
    errors = errors_between(expected, actual)
    largest = float(errors.max(initial=0.0))
    item = replace(
        item,
        mismatch=finding.mismatch,
        largest_error=largest,
        relative_error=largest / _range_of(expected),
    )
    if finding.mismatch is None or finding.wrong is None or not finding.wrong.any():
        return item
    return replace(item, patterns=symptoms(expected, actual, np.asarray(finding.wrong)))


def _range_of(values: Array) -> float:
    """A tensor of one value has none, and is measured by that value, or else by 1."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return high - low or abs(high) or 1.0


_BYTES_OF_MAPS = 4_000_000


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _facts(item: Compared) -> dict[str, Any]:
    return {
        "name": item.name,
        "operator": item.operator,
        "position": item.position,
        "type": item.type,
        "shape": item.shape,
        "size": item.size,
        "differs": item.mismatch is not None,
        "problem": item.problem or None,
        "count": item.mismatch.count if item.mismatch else 0,
        "largest_error": _finite(item.largest_error),
        "relative_error": _finite(item.relative_error),
        "unconstrained": item.margin.unconstrained if item.margin else 0,
        "typical_error": _finite(item.margin.error) if item.margin else None,
        "caught_error": _finite(item.margin.caught) if item.margin else None,
        "unchecked": (item.margin.doubt or None) if item.margin else None,
    }


def for_scripts(item: Compared) -> dict[str, Any]:
    if item.mismatch is None:
        return _facts(item)
    keys = ("index", "expected", "actual")
    return _facts(item) | {
        "message": item.mismatch.message,
        "examples": as_json([dict(zip(keys, x, strict=True)) for x in item.mismatch.examples]),
        "patterns": item.patterns,
        "group": [
            {"operator": view.op, "outputs": view.outputs, "location": view.location}
            for view in item.group
        ],
        "command": item.command or None,
        "dump_next": item.halfway[0] if item.halfway else None,
    }


def for_page(
    items: Sequence[Compared], heat: Mapping[str, Sequence[HeatMap]]
) -> list[dict[str, Any]]:
    """Early tensors matter most, so it is the last maps that a full page leaves out."""
    tensors, room = [], _BYTES_OF_MAPS
    for item in items:
        lines = item.details()
        maps = list(map(_drawable, heat.get(item.name, ()))) if room > 0 else []
        room -= sum(len(json.dumps(drawn, separators=(",", ":"))) for drawn in maps)
        if heat.get(item.name) and not maps:
            lines.append("The page has no room for more maps. Compare fewer files to see these.")
        shown = {"name": printable(item.name), "details": printable("\n".join(lines))}
        tensors.append(_facts(item) | shown | {"is_operator": item.is_operator, "maps": maps})
    return tensors


def _drawable(heat: HeatMap) -> dict[str, Any]:
    return {
        "axes": [asdict(axis) for axis in heat.axes],
        "counts": heat.counts.reshape(-1).tolist(),
        "errors": list(map(_short, heat.errors.reshape(-1).tolist())),
    }


def _short(error: float) -> float | None:
    """Whole numbers stay exact, and others keep the four digits that the page shows."""
    if error.is_integer() and error < 2**53:
        return int(error)
    return _finite(float(f"{error:.4g}"))
