"""The graph of the last test of a batch and its plans, for the next tests if they share it."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from ...interpreter.engine import Engine, Settings
from ...schema.disk.files import file_errors
from ...schema.formats.load_save import load
from ...schema.graph.graph import Graph
from ..options import RunOptions


class _Recent(NamedTuple):
    path: Path
    stamp: tuple[int, ...]
    reading: tuple[str | None, str | None]  # the version and the function
    graph: Graph
    engines: list[Engine]

    def is_in(self, path: Path) -> bool:
        """Suites name one file from many tests, or copy it into each."""
        import filecmp

        filecmp.clear_cache()
        with contextlib.suppress(OSError):
            if _stamp(self.path) == self.stamp and path.suffix == self.path.suffix:
                return path.samefile(self.path) or filecmp.cmp(path, self.path, shallow=False)
        return False


_recent: _Recent | None = None


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_shared(path: Path, options: RunOptions) -> Graph:
    """As `load`, but the same `Graph` again while the bytes are the same."""
    global _recent
    reading = options.version, options.function
    if (last := _recent) and last.reading == reading and last.is_in(path):
        return last.graph
    last = _recent = None  # so that two graphs are never held at once
    with file_errors("read", path):
        stamp = _stamp(path)
    graph = load(path, version=options.version, function=options.function, limits=options.limits)
    _recent = _Recent(path.absolute(), stamp, reading, graph, [])
    return graph


def engine_for(graph: Graph, settings: Settings) -> Engine:
    """An engine with variables of its own, which shares its plans if the graph is shared."""
    last = _recent
    if last is None or last.graph is not graph:
        return Engine(graph, settings)
    engine = next((engine for engine in last.engines if engine.settings == settings), None)
    if engine is None:
        engine = Engine(graph, settings)
        last.engines.append(engine)
    return engine.in_mode(settings)
