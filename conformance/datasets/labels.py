"""Reading the true class of each sample, from an array or from a table as people save it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.foreign import refuse_foreign
from ...schema.disk.json_text import decode_text, parse_json
from ...schema.errors import FormatError, InputError
from ...schema.numerics.dtypes import Array
from ..cases.tables import parse_table
from ..cases.tensor_files import read_stored

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?[0-9]{1,3})?")
_PRINTED_ARRAY = re.compile(r"\s*\[([0-9.\s]+)\]\s*")  # by NumPy, without commas
_ROW_NUMBER = re.compile(r"(?:(?:sample|image|row)[ _]?)?(?:id|idx|index)|sample")
# A header that has one of the first words wins over one that has only a later word.
_HEADINGS = ("labels?", "targets?|truth|gt|y", "class(es)?|category")

Row = Sequence[str]


def read_labels(labels: PathLike | Iterable[int], classes: int | None, files: Row) -> Array:
    """One class number for each prediction. A table that names the `files` takes their order."""
    if not isinstance(labels, (str, os.PathLike)):
        return _checked(_as_array(labels), classes)
    path = Path(labels)
    if path.suffix.lower() == ".npy":
        array = read_stored(path)
        with naming(path):
            return _checked(array, classes)
    data = read_file(path)
    with naming(path):
        refuse_foreign(data, "a list of labels")
        text = decode_text(data)
        if printed := _PRINTED_ARRAY.fullmatch(text):
            text = " ".join(printed[1].split())
        elif text.lstrip().startswith("["):
            return _checked(_as_array(parse_json(text)), classes)
        return _checked(_from_table(parse_table(text).rows, files), classes)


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


def _numeric_columns(row: Row) -> tuple[int, ...]:
    return tuple(at for at, cell in enumerate(row) if _number(cell) is not None)


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _from_table(rows: Sequence[Row], files: Row) -> Array:
    """Titles and the header are the rows before the first that looks like most others."""
    patterns = [_numeric_columns(row) for row in rows]
    seen = Counter(pattern for pattern in reversed(patterns) if pattern)
    if not seen:
        found = f", but it starts with {', '.join(rows[0])[:60]!r}" if rows else ""
        raise FormatError(f"labels should be class numbers, counted from 0{found}")
    ((columns, _),) = seen.most_common(1)
    start = patterns.index(columns)
    headed = [at for at in range(start) if any(_is_heading(_cell(rows[at], c)) for c in columns)]
    start = headed[-1] + 1 if headed else start  # so a bad first row is not taken for a header
    header, body = rows[start - 1] if start else (), rows[start:]
    if len(body) == 1 and not header:  # all on one line
        return np.array([_label(body[0], at) for at, cell in enumerate(body[0]) if cell])
    chosen = _label_columns(header, body, columns, files)
    labels = np.array([[_label(row, column) for column in chosen] for row in body])
    return labels[_order_of(files, header, body, chosen)]


def _is_heading(cell: str) -> bool:
    return any(re.fullmatch(heading, cell.lower()) for heading in _HEADINGS)


def _label(row: Row, column: int) -> float:
    number = _number(_cell(row, column))
    if number is None:
        raise FormatError(f"the row {', '.join(row)[:80]!r} has no class number where others do")
    return number


def _label_columns(
    header: Row, body: Sequence[Row], numeric: Sequence[int], files: Row
) -> Sequence[int]:
    """One column, or all those of a one-hot table."""
    for heading in _HEADINGS:
        words = re.compile(rf"(?<![a-z])({heading})(?![a-z])")
        headed = [at for at in range(len(header)) if words.search(header[at].lower())]
        if len(named := [at for at in headed if at in numeric]) == 1:
            return named
        if headed and not named and len(header) == len(body[0]):
            example = _cell(body[0], headed[0])
            raise FormatError(f"{header[headed[0]]!r} should hold class numbers, not {example!r}")
    if len(numeric) == 1:
        if _cell(header, numeric[0]).lower() in ("id", "index"):
            raise FormatError("its only numbers are those of the rows; add a column 'label'")
        return numeric
    others = [at for at in numeric if not _numbers_the_rows([_cell(r, at) for r in body], files)]
    if len(others) == 1 or all(_is_one_hot(row, others) for row in body):
        return others
    raise FormatError(
        f"{len(numeric)} columns hold numbers; put the header 'label' above the right one"
    )


def _is_one_hot(row: Row, columns: Sequence[int]) -> bool:
    return Counter(_number(_cell(row, at)) for at in columns) == {0: len(columns) - 1, 1: 1}


def _numbers_the_rows(cells: Row, files: Row) -> bool:
    numbers = list(map(_number, cells))
    is_count = any(numbers == list(range(first, first + len(cells))) for first in (0, 1))
    return is_count or set(cells) == set(map(_stem, files))


def _stem(name: str) -> str:
    """`val/cat.JPEG` in a table stands for the sample `cat.npy`, or `cat.JPEG.npy`."""
    return re.sub(r"(\.[A-Za-z]+)+$", "", PureWindowsPath(name).name)


def _order_of(
    files: Row, header: Row, body: Sequence[Row], label_columns: Sequence[int]
) -> list[int]:
    """The row of each file, if a column names the files. Otherwise the rows are in order."""
    stems = list(map(_stem, files))
    if len(set(stems)) == len(body) == len(files):
        for column in sorted(set(range(len(body[0]))).difference(label_columns)):
            row_of = {_stem(_cell(row, column)): at for at, row in enumerate(body)}
            missing = [file for file, stem in zip(files, stems, strict=True) if stem not in row_of]
            if not missing:
                return [row_of[stem] for stem in stems]
            if len(missing) < len(files) and _number(body[0][column]) is None:
                raise InputError(f"it names some of the samples' files, but not {missing[0]!r}")
    _refuse_shuffled(header, body)
    return list(range(len(body)))


def _refuse_shuffled(header: Row, body: Sequence[Row]) -> None:
    """Row numbers out of order may point at the samples, or have been shuffled along with them."""
    counts = [list(range(first, first + len(body))) for first in (0, 1)]
    for column, heading in enumerate(header):
        cells = [_cell(row, column) for row in body]
        if _ROW_NUMBER.fullmatch(heading.lower()) and all(map(_NUMBER.fullmatch, cells)):
            numbers = [_number(cell) or 0 for cell in cells]
            if numbers not in counts and sorted(numbers) in counts:
                raise InputError(
                    f"its column {heading!r} numbers the rows out of order; sort the rows by it, "
                    "or remove it if they are in the order of the samples"
                )
