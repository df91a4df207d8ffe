"""Graph files in and out."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import cast

from ..disk.files import MLIR_TEXT, PathLike, naming, read_file, refuse_foreign
from ..disk.json_text import parse_json
from ..disk.text import decode_text, unwrapped
from ..errors import FormatError, InputError
from ..graph.graph import Graph
from ..limits import Limits
from ..spec.layout import STAMPS, Document, stamp_of
from ..spec.layouts import V1_1
from ..spec.versions import Version, parse_version
from . import binary_reader
from .detect import detect, refuse_before_0_60

_NO_GRAPH = "not a TOSA graph, as it lacks the binary identifier TOSA"


def load(
    source: PathLike | bytes | bytearray | memoryview,
    *,
    version: str | None = None,
    function: str | None = None,
    limits: Limits | None = None,
) -> Graph:
    """Read a graph from a path or from bytes: JSON, binary or MLIR, of any TOSA version.

    `version` overrides what the file says about itself. `function` picks one in MLIR. A TFLite
    model or MLIR bytecode is read where the tool that turns it into text is installed.
    """
    forced = None if version is None else parse_version(version)
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _read(memoryview(bytes(source)), forced, function, limits)
    data = read_file(Path(source))
    with naming(source):
        return _read(data, forced, function, limits)


def _read(
    data: memoryview, forced: Version | None, function: str | None, limits: Limits | None
) -> Graph:
    if function is None and binary_reader.is_binary(data):
        return _from_binary(data, forced)
    from .mlir.scanner import is_bytecode, is_tflite

    if is_tflite(data) or is_bytecode(data):
        from .mlir.converters import from_bytecode, from_tflite
        from .mlir.reader import read_mlir

        converted = from_tflite(data) if is_tflite(data) else from_bytecode(data)
        with naming("converted to MLIR text"):
            return read_mlir(converted, limits or Limits(), forced, function, has_lines=False)
    data = binary_reader.without_size_prefix(data)
    is_binary = binary_reader.is_binary(data)
    if not is_binary and (text := _mlir_text(data)) is not None:
        from .mlir.reader import read_mlir

        return read_mlir(text, limits or Limits(), forced, function)
    if function is not None:
        raise InputError("only MLIR has functions to choose from, and this file is not MLIR")
    return (_from_binary if is_binary else _from_json)(data, forced)


def _mlir_text(data: memoryview) -> bytes | None:
    """The text as UTF-8 if the file is MLIR, and None if it may be JSON."""
    from .mlir.scanner import FIRST_WORDS, is_mlir

    if is_mlir(data):
        is_whole = isinstance(data.obj, bytes) and len(data.obj) == len(data)
        return cast(bytes, data.obj) if is_whole else bytes(data)
    if re.match(rb"[\s\0]*\{", data):
        return None
    refuse_foreign(data, "a TOSA graph", but=MLIR_TEXT)
    refuse_before_0_60(data)
    with naming(_NO_GRAPH):
        text = decode_text(data)
        if "\0" in text[:64]:
            raise FormatError("not text")
    content = unwrapped(text, FIRST_WORDS).encode(errors="replace")
    return content if is_mlir(content) else None


def _from_binary(data: memoryview, forced: Version | None) -> Graph:
    stamp = binary_reader.read_stamp(data, V1_1)
    try:
        return detect(partial(binary_reader.read_binary, data), stamp, forced, numbered=True)
    except FormatError:
        refuse_before_0_60(data)
        raise


def _from_json(data: memoryview, forced: Version | None) -> Graph:
    from . import flatc_json

    parsed = parse_json(data)
    stamp = flatc_json.read_stamp(parsed, V1_1)
    return detect(partial(flatc_json.read_json, parsed), stamp, forced, numbered=False)


def encode(graph: Graph, suffix: str) -> list[bytes | memoryview]:
    """The graph as it stands. `interpreter.editing.export` first fits it to the format."""
    from .binary_writer import write_binary
    from .flatc_json import write_json
    from .mlir.writer import write_mlir

    if suffix.lower() == ".mlir":
        return write_mlir(graph)
    writers = {".json": write_json, ".tosa": write_binary}
    if suffix.lower() not in writers:
        raise InputError(
            f"cannot tell the format from the suffix {suffix!r}; use .json, .tosa or .mlir"
        )
    assert not graph.layout.is_dialect
    return writers[suffix.lower()](_self_describing(graph), graph.layout)


def _self_describing(graph: Graph) -> Document:
    """The document, with what a reader needs to recognise its version again."""
    layout, document = graph.layout, dict(graph.document)
    stated, own = document.get("version", {}), stamp_of(layout.version)
    release = stated.get("_major", -1), stated.get("_minor", -1)
    is_newer = layout.version == Version.V1_1 and release > STAMPS[Version.V1_1]
    if release != STAMPS[layout.version] and not is_newer:
        document["version"] = own
    if layout.version < Version.V1_0:
        return document

    def block(stated: Document) -> Document:
        operators = [
            {"attribute_type": layout.attribute_of[operator["op"]], "attribute": {}} | operator
            if operator.get("attribute_type") != "NONE"
            else operator
            for operator in stated.get("operators", ())
        ]
        return {"shapes": []} | stated | {"operators": operators}

    document["regions"] = [
        region | {"blocks": [block(stated) for stated in region.get("blocks", ())]}
        for region in document["regions"]
    ]
    return document
