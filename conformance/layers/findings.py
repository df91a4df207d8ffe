"""The findings of `diff` as data: for scripts, and for the page."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..cases.dump_index import as_json
from ..reports.terminal import printable
from .compared import Compared
from .heat_maps import HeatMap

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
