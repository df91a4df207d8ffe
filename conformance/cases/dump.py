"""Writing every tensor of a run as it is produced."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ...interpreter.runtime.executor import Event
from ...interpreter.validation.graph import Validation
from ...schema.errors import InputError
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ...schema.written.parts import parts_of, split_parts
from .dump_index import INDEX, operator_facts, write_index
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
    """A watcher. On leaving it writes the index, also of a run that failed."""

    def __init__(
        self,
        loaded: LoadedCase,
        vectors: Vectors,
        pattern: str | None = None,
        taken: Iterable[str] = (),
    ) -> None:
        self.vectors = vectors
        self.pattern = pattern
        self.labeller = Labeller(taken)
        self.entries: list[dict[str, Any]] = []
        self.watched: set[str] | None = None
        if pattern is not None:
            graph = loaded.engine.validation
            self.watched = self.labeller.to_watch(graph, lambda name, _: matches(name, pattern))

    def __call__(self, event: Event) -> None:
        for item in self.labeller.label(event):
            names = (item.tensor.name, item.label)
            if self.pattern is None or any(matches(name, self.pattern) for name in names):
                self._write(item, event)

    def _write(self, item: Produced, event: Event) -> None:
        file = self.vectors.file_for(item.stem)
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
            self.vectors.check(self.vectors.folder / INDEX)
            write_index(self.vectors.folder / INDEX, self.vectors.encoding, self.entries)
        elif error_type is None:
            raise InputError(f"no tensor matches {self.pattern!r}, so nothing was dumped")
