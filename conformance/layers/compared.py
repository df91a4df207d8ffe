"""What `diff` found out about one tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...schema.graph.views import OperatorView, view_of
from ...schema.numerics.dtypes import Array, Shape
from ..judging.mismatch import Finding, Margin, Mismatch, errors_between
from .suspects import Suspects
from .symptoms import symptoms
from .watcher import Pair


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
    _: KW_ONLY
    shape: Shape = ()
    type: str = ""
    position: int | None = None  # of the operator in its block
    relative_error: float = math.inf  # the largest error, over the range of our values
    problem: str = ""  # why the file could not be compared element by element
    margin: Margin | None = None  # of a result that may be rounded
    group: Sequence[OperatorView] = field(default=(), repr=False)
    command: str = ""  # extracts the group
    is_operator: bool = field(default=False, repr=False)

    def details(self) -> list[str]:
        if self.mismatch is None:
            return [str(self.margin) if self.margin else "Both sides agree."]
        lines = [self.source, str(self.mismatch)]
        lines += [f"pattern: {pattern}" for pattern in self.patterns]
        return [*lines, "To cut it out as a test:", f"  {self.command}"] if self.command else lines


def compared(pair: Pair, finding: Finding | None, suspects: Suspects) -> Compared:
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
    return replace(
        item,
        source=suspects.describe(pair, group),
        group=tuple(map(view_of, group.nodes)),
        command="" if item.problem else suspects.command(pair, group),
    )


def _measured(item: Compared, pair: Pair, finding: Finding) -> Compared:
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
