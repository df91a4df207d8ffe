"""Graph files in and out."""

from __future__ import annotations

import codecs
import contextlib
from functools import partial
from pathlib import Path
from typing import cast

from ..disk.files import PathLike, naming, read_file
from ..disk.foreign import refuse_foreign
from ..disk.json_text import decode_text, parse_json
from ..errors import FormatError, InputError
from ..graph.graph import Graph
from ..layouts.current import V1_1
from ..layouts.layout import Document
from ..layouts.stamps import STAMPS, stamp_of
from ..limits import Limits
from ..spec.versions import Version, parse_version
from . import binary_reader
from .detect import detect
from .unsupported import refuse_before_0_60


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
    from .mlir.recognise import is_bytecode, is_tflite

    text = _mlir_text(data)
    if text is None and not (is_tflite(data) or is_bytecode(data)):
        if function is not None:
            raise InputError("only MLIR has functions to choose from, and this file is not MLIR")
        data = binary_reader.without_size_prefix(data)
        return (_from_binary if binary_reader.is_binary(data) else _from_json)(data, forced)
    from .mlir.reader import read_mlir

    if text is not None:
        return read_mlir(text, limits or Limits(), forced, function)
    from .mlir.converters import from_bytecode, from_tflite

    text = from_tflite(data) if is_tflite(data) else from_bytecode(data)
    with naming("converted to MLIR text"):
        return read_mlir(text, limits or Limits(), forced, function, has_lines=False)


def _mlir_text(data: memoryview) -> bytes | None:
    """The text as UTF-8, if the file is MLIR."""
    from .mlir.recognise import is_mlir

    if is_mlir(data):
        is_whole = isinstance(data.obj, bytes) and len(data.obj) == len(data)
        return cast(bytes, data.obj) if is_whole else bytes(data)
    if bytes(data[:3]).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(FormatError):
            text = decode_text(data).encode(errors="replace")
            return text if is_mlir(text) else None
    return None


def _from_binary(data: memoryview, forced: Version | None) -> Graph:
    stamp = binary_reader.read_stamp(data, V1_1)
    try:
        return detect(partial(binary_reader.read_binary, data), stamp, forced, numbered=True)
    except FormatError:
        refuse_before_0_60(data)
        raise


def _from_json(data: memoryview, forced: Version | None) -> Graph:
    from . import json_reader

    refuse_foreign(data, "a TOSA graph")
    try:
        text = decode_text(data)
    except FormatError:
        text = "\0"
    if "\0" in text[:64]:
        refuse_before_0_60(data)
        raise FormatError(
            "not a TOSA graph: it is not JSON or MLIR, and lacks the binary identifier TOSA"
        )
    parsed = parse_json(text)
    stamp = json_reader.read_stamp(parsed, V1_1)
    return detect(partial(json_reader.read_json, parsed), stamp, forced, numbered=False)


def encode(graph: Graph, suffix: str) -> list[bytes | memoryview]:
    """The graph as it stands. `interpreter.graphs.export` first fits it to the format."""
    from .binary_writer import write_binary
    from .json_writer import write_json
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
