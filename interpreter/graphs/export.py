"""Saving a graph. It lives above `schema` because a change of format can need a checked graph."""

from __future__ import annotations

from ...schema.disk.files import PathLike, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import UnsupportedError
from ...schema.formats import load_save
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import SHAPE
from ...schema.spec.versions import Version
from .rewrite_1_0 import rewrite_as_1_0, within_specification


def save(graph: Graph, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a graph as JSON, a flatbuffer or MLIR text, by the suffix `.json`, `.tosa` or `.mlir`.

    It keeps its version, except that MLIR text, and a graph that came from it, are at least 1.0.
    """
    path = Guard(overwrite=overwrite).claim(path, "the graph")
    write_file(path, *encode(graph, path.suffix))


def encode(graph: Graph, suffix: str) -> list[bytes | memoryview]:
    """The parts of the file that `save` writes."""
    if suffix.lower() == ".mlir":
        graph = rewrite_as_1_0(graph)
    elif suffix.lower() in (".json", ".tosa"):
        graph = within_specification(graph)
    if graph.layout.version >= Version.V1_0:
        _refuse_open_shapes(graph)
    return load_save.encode(graph, suffix)


def _refuse_open_shapes(graph: Graph) -> None:
    for block in graph.blocks:
        for tensor in block.tensors:
            if tensor.dtype is SHAPE and not tensor.is_static:
                raise UnsupportedError(
                    f"the shape {tensor.name!r} has no fixed length, which no file can state"
                )


def mlir_text(graph: Graph) -> str:
    return b"".join(encode(graph, ".mlir")).decode()
