"""Writing every tensor of a run as it is produced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...interpreter.runtime.executor import Event
from ...interpreter.validation.graph import Validation
from ...schema.disk.files import file_errors
from ...schema.disk.guard import Guard
from ...schema.errors import InputError
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ...schema.written.parts import parts_of, split_parts
from .dump_index import INDEX, dumped_files, operator_facts, write_index
from .file_names import FileNames, label_prefix, matches
from .loaded import LoadedCase
from .vectors import Vectors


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
