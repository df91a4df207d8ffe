"""Matching the files of another implementation with the tensors of a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...schema.disk.files import file_errors
from ...schema.errors import InputError
from ..cases.descriptor import Case
from ..cases.dump import Produced
from ..cases.hex_text import HEX_SUFFIXES
from .their_tensors import SUFFIXES


def _is_tensor_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


class TheirFiles:
    """A file belongs to a tensor by its name in a dump, its plain name, or the descriptor's."""

    def __init__(self, folder: Path, case: Case, names: Mapping[str, str]) -> None:
        with file_errors("read", folder):
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
            paths = sorted(p for p in folder.rglob("*") if _is_tensor_file(p))
        self.folder = folder
        self.unmatched = dict.fromkeys(paths)
        self.copies: list[Path] = []  # hex files that gave way to a binary one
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

    def _candidates(self, label: str, stem: str) -> list[list[Path] | None]:
        stems = (stem, label, self.described.get(label, ""))
        return [self.by_label.get(label), *map(self.by_stem.get, stems)]

    def has(self, label: str, stem: str) -> bool:
        return any(self._candidates(label, stem))

    def take(self, item: Produced) -> Path | None:
        for paths in self._candidates(item.label, item.stem):
            paths = [path for path in paths or () if path in self.unmatched]
            # Hex text beside a binary file of the same name is a copy for a simulator.
            if binary := [path for path in paths if path.suffix.lower() not in HEX_SUFFIXES]:
                self.copies += [path for path in paths if path not in binary]
                paths = binary
            if len(paths) > 1:
                raise InputError(f"both {paths[0]} and {paths[1]} stand for {item.label!r}")
            if paths:
                del self.unmatched[paths[0]]
                return paths[0]
        return None

    def left_over(self) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in self.unmatched]
