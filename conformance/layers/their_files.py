"""Matching the files of another implementation with the tensors of a run."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...schema.disk.files import PathLike, file_errors, naming, read_file
from ...schema.disk.json_text import decode_text, parse_json
from ...schema.errors import FormatError, InputError
from ..cases.descriptor import Case
from ..cases.dump import Produced
from ..cases.tensor_files import RAW_SUFFIX

_SUFFIXES = (".npy", RAW_SUFFIX)


def read_name_map(path: PathLike) -> dict[str, str]:
    """Their names to ours: a JSON object, or two columns split by a comma, `;`, tab or space."""
    data = read_file(Path(path))
    with naming(path):
        text = decode_text(data)
        if Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{"):
            stated = parse_json(text)
            if not isinstance(stated, dict) or not all(isinstance(v, str) for v in stated.values()):
                raise FormatError('a name map should be {"their name": "tensor name", ...}')
            return stated
        return _first_two_columns(text)


def _first_two_columns(text: str) -> dict[str, str]:
    """Later columns are remarks. A title, or a name with an empty cell beside it, maps nothing."""
    lines = [line.rstrip(" ") for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t,;"}
    delimiter = max(lines_with, key=lines_with.__getitem__)
    if 2 * lines_with[delimiter] < len(lines):
        delimiter, lines = " ", [line.strip() for line in lines]
    try:
        cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells]
    except csv.Error as error:
        raise FormatError(f"not a table of names: {error}") from None
    while any(rows) and not any(row[0] for row in rows if row):  # an empty first column
        rows = [row[1:] for row in rows]
    names: dict[str, str] = {}
    for row in filter(any, rows):
        shown = repr(delimiter.join(row)[:100])
        if delimiter == " " and len(row) > 2:
            raise FormatError(f"{shown} has {len(row)} words; put a comma between the two names")
        if len(row) == 1 and (names or len(rows) == 1):
            raise FormatError(f"{shown} has one column, but needs their name and then the tensor's")
        if len(row) > 1 and all(row[:2]) and names.setdefault(row[0], row[1]) != row[1]:
            raise FormatError(f"{row[0]!r} is mapped to both {names[row[0]]!r} and {row[1]!r}")
    return names


def _is_tensor_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


class TheirFiles:
    """A file belongs to a tensor by its name in a dump, its plain name, or the descriptor's."""

    def __init__(self, folder: Path, case: Case, names: Mapping[str, str]) -> None:
        with file_errors("read", folder):
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
            paths = sorted(p for p in folder.rglob("*") if _is_tensor_file(p))
        self.folder = folder
        self.unmatched = dict.fromkeys(paths)
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.by_label: dict[str, list[Path]] = defaultdict(list)
        described = {file.removesuffix(".npy"): name for name, file in case.outputs.items()}
        for path in paths:
            file = path.relative_to(folder).as_posix()
            stem = file.removesuffix(path.suffix)
            if mapped := names.get(file) or names.get(stem):
                self.by_label[mapped].append(path)
            else:
                self.by_stem[stem].append(path)
        self.described = {name: stem for stem, name in described.items()}

    def take(self, item: Produced) -> Path | None:
        stems = (item.stem, item.label, self.described.get(item.label, ""))
        for paths in (self.by_label.get(item.label), *map(self.by_stem.get, stems)):
            paths = [path for path in paths or () if path in self.unmatched]
            if len(paths) > 1:
                raise InputError(f"both {paths[0]} and {paths[1]} stand for {item.label!r}")
            if paths:
                del self.unmatched[paths[0]]
                return paths[0]
        return None

    def left_over(self) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in self.unmatched]
