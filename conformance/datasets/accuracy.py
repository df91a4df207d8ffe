"""The true class of each sample, and the top-1 and top-5 accuracy of a classifier's output."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ...schema.disk.files import PathLike, naming, read_file, refuse_foreign
from ...schema.disk.json_text import parse_json
from ...schema.disk.text import Table, decode_text, parse_table, unwrapped
from ...schema.errors import FormatError, InputError, plural, quoted
from ...schema.graph.blocks import DYNAMIC, Tensor
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..tensors.bundles import Bundle, is_bundle
from ..tensors.files import read_stored
from .samples import DataSet
from .statistics import numbers_of

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?[0-9]{1,3})?")
_PRINTED_ARRAY = re.compile(r"\s*\[([0-9.\s]+)\]\s*")  # by NumPy, without commas
_LABEL = re.compile("labels?", re.I)
_ROW_NUMBER = re.compile(r"(sample|image|row|file)?[ _]?(id|idx|index)?|unnamed: 0", re.I)
_NAMES_A_CLASS = re.compile("label|class|target|truth|category", re.I)
_SUFFIX = r"\.[0-9]*[A-Za-z][A-Za-z0-9]*"

Row = Sequence[str]


def read_labels(labels: PathLike | Iterable[int], classes: int | None, files: Row) -> Array:
    """One class number for each prediction. A table that names the `files` takes their order."""
    if not isinstance(labels, (str, os.PathLike)):
        return _checked(_as_array(labels), classes)
    path = Path(labels)
    if path.suffix.lower() == ".npy" or is_bundle(path):
        array = Bundle(path).array(["labels", "label"]) if is_bundle(path) else read_stored(path)
        with naming(path):
            return _checked(array, classes)
    data = read_file(path)
    with naming(path):
        refuse_foreign(data, "a list of labels")
        text = unwrapped(decode_text(data))
        if printed := _PRINTED_ARRAY.fullmatch(text):
            text = " ".join(printed[1].split())
        elif text.lstrip().startswith("["):
            return _checked(_as_array(parse_json(data)), classes)
        return _checked(_from_table(parse_table(text), files), classes)


def _as_array(labels: Iterable[int]) -> Array:
    try:
        return np.asarray(labels if hasattr(labels, "__array__") else list(labels))
    except (TypeError, ValueError):
        raise InputError("labels should be a file, or a class number for each sample") from None


def _checked(labels: Array, classes: int | None) -> Array:
    if labels.dtype.kind not in "biuf":
        raise InputError("labels should be class numbers, counted from 0")
    is_one_hot = labels.ndim > 1 and labels.shape[-1] == classes and np.isin(labels, (0, 1)).all()
    if is_one_hot and (labels.sum(-1) == 1).all():
        labels = labels.argmax(-1)
    labels = labels.reshape(-1)
    limit = classes or 1 << 31
    wrong = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels.astype(np.float64))))
    if wrong.any():
        at = int(wrong.argmax())
        allowed = f"from 0 to {classes - 1}" if classes else "from 0"
        hint = "; are they counted from 1?" if labels.max() == classes and labels.min() >= 1 else ""
        raise InputError(
            f"label {at} is {labels[at]:g}, but the classes are whole numbers {allowed}{hint}"
        )
    return labels.astype(np.int64)


def _number(cell: str) -> float | None:
    """A comma is a decimal one, unless it could also be grouping thousands."""
    if not _NUMBER.fullmatch(cell) or re.fullmatch("[1-9][0-9]{0,2},000", cell):
        return None
    return float(cell.replace(",", "."))


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


class _Column(NamedTuple):
    """A column of a table of labels. `numbers` has None for each cell that holds none."""

    position: int
    heading: str
    cells: Row
    numbers: Sequence[float | None]

    @property
    def name(self) -> str:
        return self.heading or f"column {self.position + 1}"

    @property
    def is_numeric(self) -> bool:
        return 2 * self.numbers.count(None) < len(self.numbers)


def _from_table(table: Table, files: Row) -> Array:
    """The labels are the column headed `label`, or else the only column of class numbers."""
    header, body = _header_and_body(table.rows)
    if len(body) == 1 and not header:  # all on one line
        return np.array([_label(body[0], at) for at, cell in enumerate(body[0]) if cell])
    columns = [
        _Column(at, _cell(header, at), cells, list(map(_number, cells)))
        for at in range(max(map(len, body)))
        if any(cells := [_cell(row, at) for row in body])
    ]
    numeric = [column.position for column in columns if column.is_numeric]
    is_short = len(header) <= max(numeric, default=0)
    is_long = table.delimiter == " " and len(header) > len(body[0])
    if len(numeric) > 1 and any(map(_LABEL.fullmatch, header)) and (is_short or is_long):
        raise FormatError(
            f"its header has {len(header)} cells, and its rows {len(body[0])}; give each column "
            "one heading"
        )
    chosen = _label_columns(columns)
    labels = np.array([[_label(row, column.position) for column in chosen] for row in body])
    return labels[_order_of(files, [column for column in columns if column not in chosen], body)]


def _header_and_body(rows: Sequence[Row]) -> tuple[Row, Sequence[Row]]:
    """The header is the row that says `label`, or else the one above the first row of data.

    That is the first row with numbers wherever the last row has them.
    """
    for at in reversed(range(len(rows) - 1)):
        if any(map(_LABEL.fullmatch, rows[at])) and not any(map(_number, rows[at])):
            return rows[at], rows[at + 1 :]
    wanted = [at for at, cell in enumerate(rows[-1] if rows else ()) if _number(cell) is not None]
    if not wanted:
        found = f", but its last row is {', '.join(rows[-1])[:60]!r}" if rows else ""
        raise FormatError(f"labels should be class numbers, counted from 0{found}")
    start = next(
        at for at, row in enumerate(rows) if all(_number(_cell(row, c)) is not None for c in wanted)
    )
    return rows[start - 1] if start else (), rows[start:]


def _label(row: Row, column: int) -> float:
    number = _number(_cell(row, column))
    if number is None:
        raise FormatError(f"the row {', '.join(row)[:80]!r} has no class number where others do")
    return number


def _label_columns(columns: Sequence[_Column]) -> Sequence[_Column]:
    """One column, or all those of a one-hot table."""
    headed = [column for column in columns if _LABEL.fullmatch(column.heading)]
    numeric = [column for column in headed or columns if column.is_numeric]
    for column in headed or columns:
        rivals = [other for other in numeric if _NAMES_A_CLASS.search(other.heading)]
        if _NAMES_A_CLASS.search(column.heading) and not (column.is_numeric or rivals):
            raise FormatError(f"{column.name!r} should hold class numbers, not {column.cells[0]!r}")
    if not numeric:
        raise FormatError("labels should be class numbers, counted from 0")
    found = numeric
    if len(numeric) > 1 or numeric[0].heading:
        found = [column for column in numeric if not _numbers_the_rows(column)]
    if not found:
        raise FormatError("its only numbers are those of the rows; add a column 'label'")
    rows = zip(*(column.numbers for column in found), strict=True)
    is_one_hot = all(row.count(1) == 1 and row.count(0) == len(row) - 1 for row in rows)
    if len(found) > 1 and not is_one_hot:
        names = quoted(column.name for column in found[:6])
        raise FormatError(
            f"{len(found)} columns hold numbers ({names}); head the right one 'label', and no other"
        )
    classes = [int(n) for column in found for n in re.findall("[0-9]{1,9}$", column.heading)]
    if classes != sorted(classes):
        raise FormatError("its one-hot columns are out of order; sort them by their classes")
    if "pred" in found[0].heading.lower():
        raise FormatError(
            f"its only class numbers are {found[0].name!r}; if those are the true ones, head them "
            "'label'"
        )
    return found


def _numbers_the_rows(column: _Column) -> bool:
    """By its heading, such as `id`. Without one, the first column does if no number repeats."""
    if column.heading:
        return bool(_ROW_NUMBER.fullmatch(column.heading))
    return column.position == 0 and len(set(column.numbers)) == len(column.numbers)


def _rows_of(files: Row, column: _Column) -> list[int] | None:
    """The row of each file, if the column names them all.

    `val/cat.JPEG` stands for the sample `cat.npy` or `Cat.jpeg.npy`, and `7` for `007.npy`.
    """

    def exactly(name: str) -> str:
        return re.sub(rf"{_SUFFIX}$", "", PureWindowsPath(name).name)

    def loosely(name: str) -> str:
        return re.sub(r"^0+(?=[0-9]+$)", "", re.sub(rf"({_SUFFIX})+$", "", exactly(name))).lower()

    for key in (exactly, loosely):
        row_of = {key(cell): at for at, cell in enumerate(column.cells)}
        if files and sorted(row_of) == sorted(map(key, files)):
            return [row_of[key(file)] for file in files]
    return None


def _order_of(files: Row, others: Sequence[_Column], body: Sequence[Row]) -> list[int]:
    """The row of each sample: by the column that names the `files`, or else as they stand."""
    names = [c for c in others if not c.is_numeric and len(set(c.cells) - {""}) > len(body) / 2]
    numbers = [c for c in others if c.is_numeric and _numbers_the_rows(c)]
    if len(files) == len(body):
        for column in names or numbers:
            if rows := _rows_of(files, column):
                return rows
        if names:
            raise InputError(
                f"its column {names[0].name!r} should name each sample once, but has names such as "
                f"{names[0].cells[0]!r} for files such as {files[0]!r}; correct it, or remove it "
                "if the rows are in the order of the samples"
            )
    for column in numbers:
        if list(column.numbers) != sorted(number or 0 for number in column.numbers):
            raise InputError(
                f"its column {column.name!r} numbers the rows out of order; sort the rows by it, "
                "or remove it if they are in the order of the samples"
            )
    return list(range(len(body)))


@dataclass(frozen=True)
class TopAccuracy:
    """How often a classifier was right.

    `top5_count` is None if the graph gives a class, and not a score for each.
    """

    output: str
    predictions: int
    top1_count: int
    top5_count: int | None

    @property
    def top1(self) -> float:
        return self.top1_count / self.predictions

    @property
    def top5(self) -> float | None:
        return None if self.top5_count is None else self.top5_count / self.predictions

    def __str__(self) -> str:
        counts = {"top-1": self.top1_count, "top-5": self.top5_count}
        return "\n".join(
            f"{kind} accuracy of {self.output!r}: {count / self.predictions:.2%} "
            f"({count:,} of {self.predictions:,})"
            for kind, count in counts.items()
            if count is not None
        )


def score_rows(scores: Array) -> Array:
    """A row for each prediction. The classes lie along the last axis that is longer than 1."""
    classes = next((size for size in reversed(scores.shape) if size > 1), 1)
    return scores.reshape(-1, classes)


def _predictions_and_classes(loaded: LoadedCase, output: Tensor) -> tuple[int, int | None]:
    shape = (1, *output.shape[1:]) if output.shape[:1] == (DYNAMIC,) else output.shape
    if not output.ranked or DYNAMIC in shape or (math.prod(shape) == 1 and output.dtype.is_float):
        raise InputError(
            f"labels need a score for each class, or a class, but the output {output.name!r} is "
            f"{output.describe()}"
        )
    makers = [node.op for node in loaded.engine.validation.main.nodes if output in node.outputs]
    if math.prod(shape) == 1 or makers == ["ARGMAX"]:
        return math.prod(shape), None
    predictions, classes = score_rows(np.broadcast_to(0, shape)).shape
    return predictions, classes


class Scorer:
    """Counts the hits of the first output. Of equal scores the lower class wins, as in argmax."""

    def __init__(self, loaded: LoadedCase, labels: PathLike | Iterable[int], data: DataSet) -> None:
        if not loaded.outputs:
            raise InputError("labels need an output to be compared with, but the graph has none")
        self.output = loaded.outputs[0]
        self.unsigned = self.output.name in loaded.unsigned
        self.each, self.classes = _predictions_and_classes(loaded, self.output)
        self.labels = read_labels(labels, self.classes, data.files)
        self.predictions = self.top1 = self.top5 = 0
        if data.count is not None:
            self.check_count(data.count)

    def check_count(self, samples: int) -> None:
        if len(self.labels) != samples * self.each:
            found = f"{plural(len(self.labels), 'label')} for {plural(samples, 'sample')}"
            if self.each > 1:
                found += f", each of which gives {self.each:,} predictions in {self.output.name!r}"
            if len(self.labels) == samples * self.each + 1 and self.labels[0] == 0:
                found += "; if the first line is the header '0' of pandas, change it to 'label'"
            raise InputError(f"there are {found}")

    def add(self, index: int, outputs: Mapping[str, Array]) -> None:
        labels = self.labels[index * self.each : (index + 1) * self.each]
        values = numbers_of(outputs[self.output.name], self.output.dtype, self.unsigned)
        if values.size != self.each * (self.classes or 1):
            raise InputError(
                f"{self.output.name!r} is {list(values.shape)}: a batch, for one label"
            )
        self.predictions += len(labels)
        for label, row in zip(labels, values.reshape(self.each, -1), strict=False):
            if self.classes is None:
                self.top1 += int(row[0] == label)
            elif not np.isnan(row).any():
                own = row[label]
                ahead = np.count_nonzero(row[:label] >= own) + np.count_nonzero(row[label:] > own)
                self.top1 += int(ahead == 0)
                self.top5 += int(ahead < 5)

    def accuracy(self) -> TopAccuracy | None:
        if not self.predictions:
            return None
        top5 = None if self.classes is None else self.top5
        return TopAccuracy(self.output.name, self.predictions, self.top1, top5)
