"""Writing every tensor of a run, and an `index.json` that tells a test bench of the files."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...interpreter.runtime.executor import Event
from ...interpreter.validation.graph import Validation
from ...schema.disk.files import file_errors, path_inside, write_file
from ...schema.disk.guard import Guard
from ...schema.disk.json_text import read_json_file
from ...schema.errors import InputError, TosaError
from ...schema.graph.blocks import Tensor, parts_of, split_parts
from ...schema.graph.nodes import Literal, Node
from ...schema.graph.views import as_json, view_of
from ...schema.numerics.dtypes import Array
from ..tensors.device_layout import DeviceLayout
from ..tensors.names import FileNames, label_prefix, matches
from .loaded import LoadedCase
from .vectors import Encoding, Vectors

INDEX = "index.json"
FORMAT_VERSION = 2
_SUFFIXES = (".npy", ".bin", ".hex", ".h")


def write_index(folder: Path, encoding: Encoding, entries: Sequence[Mapping[str, Any]]) -> None:
    """A line for each tensor, with a checksum that tells its file from one written over it."""
    facts = {
        "format_version": FORMAT_VERSION,
        "format": encoding.format,
        "layout": encoding.layout.order,
        "align_channels": int(encoding.layout.align),
    }
    sums = {file: _checksum(folder / file) for file in {entry["file"] for entry in entries}}
    lines = ",\n".join(json.dumps({**entry, "crc32": sums[entry["file"]]}) for entry in entries)
    write_file(folder / INDEX, f'{json.dumps(facts)[:-1]}, "tensors": [\n{lines}\n]}}\n'.encode())


def _checksum(path: Path) -> int:
    total = 0
    with file_errors("read", path), path.open("rb") as file:
        while piece := file.read(1 << 20):
            total = zlib.crc32(piece, total)
    return total


def _read_index(folder: Path) -> Mapping[str, Any]:
    """Empty unless the folder has an index that is a JSON object. A device may write its own."""
    with contextlib.suppress(TosaError):
        if (folder / INDEX).is_file():
            index = read_json_file(folder / INDEX, "an index")
            return index if isinstance(index, dict) else {}
    return {}


def stated_layout(folder: Path) -> DeviceLayout:
    """The layout of a dump that tosapy wrote. Format 1 states none."""
    index = _read_index(folder)
    with contextlib.suppress(KeyError, TosaError):
        return DeviceLayout(index["layout"], index["align_channels"])
    return DeviceLayout()


def dumped_files(folder: Path) -> dict[Path, bool]:
    """The files that remain of a dump that tosapy wrote, and whether each is still as written."""
    index, files = _read_index(folder), {}
    try:
        if index["format_version"] > FORMAT_VERSION:
            return {}
        listed = {entry["file"]: entry.get("crc32") for entry in index["tensors"]}
        if not all(entry.keys() >= {"order", "operator", "scope"} for entry in index["tensors"]):
            return {}
        for file, stated in listed.items():
            path = path_inside(folder, file)
            if path.is_file() and path.suffix in _SUFFIXES:
                files[path] = stated is None or stated == _checksum(path)
    except (KeyError, TypeError, AttributeError):
        return {}
    return files | {folder / INDEX: True}


def operator_facts(node: Node | None) -> dict[str, Any]:
    """Operands by their role in the specification, and attributes by their names in TOSA 1.0.

    A value that an old file holds as an attribute, such as a zero point, is one here too.
    """
    if node is None:
        return {"operands": {}, "attributes": {}}
    operands: dict[str, Any] = {}
    for role, tensor in (node.operands or ())[: len(node.inputs)]:
        if role.is_list:
            operands.setdefault(role.name, []).append(tensor.name)
        elif not isinstance(tensor, Literal):
            operands[role.name] = tensor.name
    return {"operands": operands, "attributes": as_json(view_of(node).attributes)}


class Produced(NamedTuple):
    """One array of a run. `label` tells it from its twins in other iterations."""

    tensor: Tensor
    array: Array
    label: str
    stem: str  # its file in a dump, without the suffix


class Labeller:
    """Names the arrays of a run. `x` in the third run of the block `body` is `body@2/x`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        """`taken` are the stems of other files in the dump's folder."""
        self.folders = FileNames()
        self.files: dict[str | None, FileNames] = {None: FileNames()}
        for stem in taken:
            self.files[None].stem(stem)

    def to_watch(self, graph: Validation, wants: Callable[[str, str], bool]) -> set[str]:
        """The tensors to watch for those that `wants(name, stem)`. Call it before `label`.

        The main block's files are named here, so that each is named as in a whole dump. Other
        blocks are watched whole, as their labels depend on the run.
        """
        main, names = graph.main, self.files[None]
        inner = [block for block in graph.blocks.values() if block is not main]
        watched = {name for block in inner for name in block.tensors}
        for tensor in [*main.inputs, *(t for node in main.nodes for t in node.outputs)]:
            for part in parts_of(tensor):
                if wants(part.name, names.stem(part.name, (tensor.name, part.name))):
                    watched.add(tensor.name)
        return watched

    def label(self, event: Event) -> Iterator[Produced]:
        block, count = event.scope[-1] if event.scope else (None, 0)
        prefix = label_prefix(event.scope)
        folder = "" if block is None else f"{self.folders.stem(block)}@{count}/"
        names = self.files.setdefault(block, FileNames())
        for tensor, whole in zip(event.tensors, event.outputs, strict=True):
            for part, array in split_parts(tensor, whole):
                stem = names.stem(part.name, (tensor.name, part.name))
                yield Produced(part, array, prefix + part.name, folder + stem)


class Dump:
    """A watcher that writes tensors. On leaving it writes the index, also of a run that failed.

    It takes the place of an earlier dump in its folder, and of no other file unless `overwrite`.
    """

    def __init__(
        self,
        loaded: LoadedCase,
        vectors: Vectors,
        guard: Guard,
        pattern: str | None = None,
        *,
        taken: Iterable[str] = (),
        overwrite: bool = False,
    ) -> None:
        self.vectors, self.guard, self.pattern, self.overwrite = vectors, guard, pattern, overwrite
        self.labeller = Labeller(taken)
        self.entries: list[dict[str, Any]] = []
        self._stale = dumped_files(vectors.folder)
        self._claimed: set[Path] = set()
        for path in [*self._stale, vectors.folder / INDEX]:
            self._claim(path)
        watched = self.labeller.to_watch(loaded.engine.validation, self._claims)
        self.watched = None if pattern is None else watched

    def _claims(self, name: str, stem: str) -> bool:
        if is_wanted := self.pattern is None or matches(name, self.pattern):
            self._claim(self.vectors.folder / self.vectors.file_for(stem))
        return is_wanted

    def _claim(self, path: Path) -> None:
        if path not in self._claimed:
            self.guard.claim(path, "the dump", overwrite=True)
            if path.exists() and not (self.overwrite or self._stale.get(path)):
                raise InputError(
                    f"{path} is not as an earlier dump left it, and would be lost; move it, or "
                    "dump into another folder"
                )
            self._claimed.add(path)

    def __call__(self, event: Event) -> None:
        for item in self.labeller.label(event):
            names = (item.tensor.name, item.label)
            if self.pattern is None or any(matches(name, self.pattern) for name in names):
                self._write(item, event)

    def _write(self, item: Produced, event: Event) -> None:
        file = self.vectors.file_for(item.stem)
        self._claim(self.vectors.folder / file)
        if not self.entries:
            remove_dump(self.vectors.folder, self._stale)
        self.entries.append(
            {
                "order": len(self.entries),
                "name": item.tensor.name,
                **self.vectors.write(file, item.label, item.array, item.tensor.dtype),
                "operator": event.node.written.op if event.node else "INPUT",
                "type": str(item.tensor.dtype),
                "shape": list(item.array.shape),
                "scope": [list(level) for level in event.scope],
                **operator_facts(event.node),
            }
        )

    def __enter__(self) -> Dump:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        if self.entries:
            self.vectors.finish()
            write_index(self.vectors.folder, self.vectors.encoding, self.entries)
        elif error_type is None:
            raise InputError(f"no tensor matches {self.pattern!r}, so nothing was dumped")


def remove_dump(folder: Path, files: Iterable[Path]) -> None:
    for path in files:
        with file_errors("write", path):
            path.unlink(missing_ok=True)
        if path.parent != folder:
            with contextlib.suppress(OSError):  # a block's folder, until it is empty
                path.parent.rmdir()
