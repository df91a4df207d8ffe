"""Matching the files of another implementation with the tensors of a run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...schema.disk.files import PathLike, file_errors
from ...schema.errors import InputError
from ...schema.written.parts import all_parts
from ..cases.dump import Produced
from ..cases.loaded import LoadedCase
from ..cases.name_maps import read_name_map
from .their_tensors import SUFFIXES


class _Labels(frozenset[str]):
    """The names of a graph's tensors, which `BLOCK@N/` may stand before."""

    def __contains__(self, label: object) -> bool:
        name = re.sub(r"^.*?@\d+/", "", str(label))
        return super().__contains__(label) or super().__contains__(name)


class TheirFiles:
    """The tensor files in a folder, and the tensor that each belongs to.

    That is the one which the map gives it. Otherwise a file has a tensor's name in a dump, its
    plain name, or its name in the descriptor.
    """

    def __init__(
        self, folder: Path, loaded: LoadedCase, names: Mapping[str, str] | PathLike | None
    ) -> None:
        with file_errors("read", folder):
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
            paths = [p for p in folder.rglob("*") if p.suffix.lower() in SUFFIXES and p.is_file()]
        self.folder = folder
        self.unmatched = {path: path.relative_to(folder).as_posix() for path in sorted(paths)}
        stems = {path: file.removesuffix(path.suffix) for path, file in self.unmatched.items()}
        blocks = loaded.engine.validation.blocks.values()
        ours = _Labels(part.name for block in blocks for part in all_parts(block.tensors.values()))
        theirs = {*stems.values(), *self.unmatched.values()}
        mapping = read_name_map(names, theirs, ours)
        absent = {_loosely(name): name for name in mapping.keys() - theirs}
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.by_label: dict[str, list[Path]] = defaultdict(list)
        for path, file in self.unmatched.items():
            if mapped := mapping.get(file) or mapping.get(stems[path]):
                self.by_label[mapped].append(path)
            elif near := absent.get(_loosely(file)) or absent.get(_loosely(stems[path])):
                raise InputError(f"the map has {near!r}, but the file is called {file!r}")
            else:
                self.by_stem[stems[path]].append(path)
        self.described = {n: file.removesuffix(".npy") for n, file in loaded.case.outputs.items()}

    def paths_for(self, label: str, stem: str) -> list[Path]:
        own = self.by_stem.get(stem) or self.by_stem.get(label, [])
        found = self.by_label.get(label) or own + self.by_stem.get(
            self.described.get(label, ""), []
        )
        return [path for path in dict.fromkeys(found) if path in self.unmatched]

    def take(self, item: Produced) -> list[Path]:
        """Every file that stands for the tensor, such as hex text beside a binary file."""
        paths = self.paths_for(item.label, item.stem)
        for path in paths:
            del self.unmatched[path]
        return paths

    def left_over(self) -> list[str]:
        """The files that matched no tensor, once the run is over."""
        for label, paths in self.by_label.items():
            if paths[0] in self.unmatched:
                found = f"the map takes {self.unmatched[paths[0]]!r} to {label!r}"
                raise InputError(f"{found}, but this run computes no such tensor")
        return list(self.unmatched.values())


def _loosely(name: str) -> str:
    """A name without what a spreadsheet may change: letter case, and zeros at its start."""
    return name.casefold().lstrip("0")
