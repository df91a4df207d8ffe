"""The range, mean and saturation of each tensor over a data set."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...interpreter.validation.graph import Validation
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor
from ...schema.numerics.dtypes import BOOL, SHAPE, Array, DType, as_unsigned
from ...schema.numerics.floats import widen
from ..reports.report import spreadsheet_text
from ..tensors.names import matches

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TensorStatistics:
    """One tensor's values over a data set.

    `min`, `max` and `mean` are of the finite values, and None if there were none.
    """

    name: str
    operator: str
    type: str
    count: int
    min: float | None
    max: float | None
    mean: float | None
    saturated: float  # the share of values at either end of the type's range, or infinite
    at_lowest: float
    at_highest: float
    not_finite: int


class Tally(NamedTuple):
    operator: str
    type: str
    values: int
    low: float
    high: float
    total: float
    at_lowest: int
    at_highest: int
    not_finite: int

    def plus(self, other: Tally) -> Tally:
        return Tally(
            operator=self.operator,
            type=self.type,
            values=self.values + other.values,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            total=self.total + other.total,
            at_lowest=self.at_lowest + other.at_lowest,
            at_highest=self.at_highest + other.at_highest,
            not_finite=self.not_finite + other.not_finite,
        )


def numbers_of(array: Array, dtype: DType, unsigned: bool) -> Array:
    """What the elements stand for. Integers stay narrow."""
    if dtype.is_float or dtype.element:
        return widen(array, dtype)
    return as_unsigned(array) if unsigned and dtype.is_integer else array


def ends_of(dtype: DType, unsigned: bool) -> tuple[float, float]:
    if dtype is BOOL or dtype.element:
        return -math.inf, math.inf
    return (0, (1 << dtype.bits) - 1) if unsigned and dtype.is_integer else (dtype.low, dtype.high)


def _tally(operator: str, dtype: DType, array: Array, unsigned: bool) -> Tally:
    values = finite = numbers_of(array, dtype, unsigned).reshape(-1)
    lowest, highest = ends_of(dtype, unsigned)
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=math.inf)), float(finite.max(initial=-math.inf))
    else:
        low, high = int(values.min()), int(values.max())
    has_others = finite.size < values.size
    return Tally(
        operator=operator,
        type=str(dtype),
        values=values.size,
        low=low,
        high=high,
        total=finite.sum(dtype=np.float64 if values.itemsize == 8 else np.int64).item(),
        at_lowest=int(np.count_nonzero(values <= lowest)) if low <= lowest or has_others else 0,
        at_highest=int(np.count_nonzero(values >= highest)) if high >= highest or has_others else 0,
        not_finite=values.size - finite.size,
    )


def _label(block: str | None, tensor: Tensor) -> str:
    return tensor.name if block is None else f"{block}/{tensor.name}"


def tensors_to_count(graph: Validation, pattern: str | None) -> frozenset[str]:
    """The inputs and what the graph computes. Constants and shapes say nothing about the data."""
    found = [(None, tensor) for tensor in graph.main.inputs] + [
        (None if block is graph.main else block.name, tensor)
        for block in graph.blocks.values()
        for node in block.nodes
        if record_of(node).kind is not Kind.CONSTANT
        for tensor in node.outputs
        if tensor.dtype is not SHAPE
    ]
    if pattern is not None:
        found = [(block, t) for block, t in found if matches(_label(block, t), pattern)]
        if not found:
            raise InputError(f"no tensor matches {pattern!r}, so there would be no statistics")
    return frozenset(tensor.name for _, tensor in found)


class Counter:
    """A watcher of one run. A tensor `x` of the block `body` is `body/x`, in every iteration."""

    def __init__(self, names: Collection[str], unsigned: Collection[str]) -> None:
        self.names = names
        self.unsigned = unsigned
        self.tallies: dict[str, Tally] = {}

    def __call__(self, event: Event) -> None:
        block = event.scope[-1][0] if event.scope else None
        operator = event.node.written.op if event.node else "INPUT"
        if event.node and record_of(event.node).kind is Kind.CONSTANT:
            return  # it shares its name with a tensor of another block
        for tensor, array in zip(event.tensors, event.outputs, strict=True):
            if tensor.name in self.names and array.size:
                tally = _tally(operator, tensor.dtype, array, tensor.name in self.unsigned)
                add_tallies(self.tallies, {_label(block, tensor): tally})


def add_tallies(totals: dict[str, Tally], more: Mapping[str, Tally]) -> None:
    for name, tally in more.items():
        totals[name] = totals[name].plus(tally) if name in totals else tally


def summary_of(name: str, tally: Tally) -> TensorStatistics:
    finite = tally.values - tally.not_finite
    return TensorStatistics(
        name=name,
        operator=tally.operator,
        type=tally.type,
        count=tally.values,
        min=tally.low if finite else None,
        max=tally.high if finite else None,
        mean=tally.total / finite if finite else None,
        saturated=(tally.at_lowest + tally.at_highest) / tally.values,
        at_lowest=tally.at_lowest / tally.values,
        at_highest=tally.at_highest / tally.values,
        not_finite=tally.not_finite,
    )


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"cannot tell the format of {path} from its suffix; use .json or .csv")


def statistics_text(path: Path, rows: Sequence[TensorStatistics], samples: int) -> str:
    if path.suffix.lower() == ".json":
        lines = ",\n".join(json.dumps(asdict(row), allow_nan=False) for row in rows)
        head = f'"format_version": {FORMAT_VERSION}, "samples": {samples}'
        return f'{{{head}, "tensors": [\n{lines}\n]}}\n'
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(column.name for column in fields(TensorStatistics))
    writer.writerows((spreadsheet_text(row.name), *astuple(row)[1:]) for row in rows)
    return text.getvalue()
