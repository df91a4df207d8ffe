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
        if Path(path).suffix == ".json" or text.lstrip().startswith("{"):
            stated = parse_json(text)
            if not isinstance(stated, dict) or not all(isinstance(v, str) for v in stated.values()):
                raise FormatError('a name map should be {"their name": "tensor name", ...}')
            return stated
        lines = [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
        delimiter = next((mark for mark in "\t,;" if lines and mark in lines[0]), " ")
        names: dict[str, str] = {}
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            if len(row) != 2 or names.setdefault(row[0].strip(), row[1].strip()) != row[1].strip():
                raise FormatError(f"{delimiter.join(row)!r} should map a new name to one tensor")
        return names


class TheirFiles:
    """A file belongs to a tensor by its name in a dump, its plain name, or the descriptor's."""

    def __init__(self, folder: Path, case: Case, names: Mapping[str, str]) -> None:
        with file_errors("read", folder):
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
            paths = sorted(p for p in folder.rglob("*") if p.suffix in _SUFFIXES and p.is_file())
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
