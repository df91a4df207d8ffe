"""Graph files in and out."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from ..disk.files import (
    MLIR_TEXT,
    PTE_START,
    STANDARD_INPUT,
    VGF_START,
    PathLike,
    naming,
    read_file,
    read_standard_input,
    refuse_foreign,
)
from ..disk.json_text import parse_json
from ..disk.text import decode_text
from ..errors import FormatError, InputError, UnsupportedError
from ..graph.graph import Graph, Quantization
from ..limits import Limits
from ..spec.layout import STAMPS, Document, stamp_of
from ..spec.layouts import V1_1
from ..spec.versions import Version, parse_version
from . import binary_reader
from .detect import detect, refuse_before_0_60

_NO_GRAPH = "not a TOSA graph, as it lacks the binary identifier TOSA"
_NO_MLIR = "no line of this text starts a module, a function or an operation of MLIR"


def load(
    source: PathLike | bytes | bytearray | memoryview,
    *,
    version: str | None = None,
    function: str | None = None,
    limits: Limits | None = None,
) -> Graph:
    """Read a graph from a path or from bytes: JSON, binary or MLIR, of any TOSA version.

    `version` overrides what the file says about itself. `function` picks one in MLIR, or a method
    or a partition of an ExecuTorch program or a VGF file. VGF, TFLite and MLIR bytecode are read
    where the tool for them is installed. The path `-` is standard input.
    """
    forced = None if version is None else parse_version(version)
    return _read(source, forced, limits or Limits(), function)[0]


def load_each(
    source: PathLike, *, version: str | None, function: str | None, limits: Limits | None
) -> list[Graph]:
    """As `load`, but where MLIR has several parts or leaves a choice of functions, all of them."""
    forced = None if version is None else parse_version(version)
    return _read(source, forced, limits or Limits(), function, each=function is None)


class Function(NamedTuple):
    """A test in an MLIR file.

    `part` is the stretch of the file that holds it, if a compiler could read that as it stands.
    """

    name: str
    takes_arguments: bool = False
    part: bytes = b""
    is_private: bool = False


def tests_in(path: Path, limits: Limits | None, wanted: str | None) -> dict[str, Function]:
    """The functions of an MLIR file that are tests, or those of a `wanted` name, by their labels.

    A part that cannot be read is listed too, so that loading it gives the reason.
    """
    from .mlir.reader import read_entries

    text = _mlir_text(read_file(path), is_named_mlir=True)
    if text is None:
        raise FormatError(_NO_MLIR)
    entries = read_entries(text, limits or Limits(), keep=True)
    chosen = entries.tests() if wanted is None else [e for e in entries.all if e.answers_to(wanted)]
    tests = {
        entry.label: Function(
            entry.name,
            entry.takes_arguments,
            entry.source.scanner.data if entry.source.is_plain else b"",
            entry.is_private,
        )
        for entry in chosen
    }
    return tests | {label: Function(label) for label in entries.broken if wanted in (None, label)}


def _read(
    source: PathLike | bytes | bytearray | memoryview,
    forced: Version | None,
    limits: Limits,
    function: str | None,
    each: bool = False,
) -> list[Graph]:
    def from_mlir(text: bytes, has_lines: bool) -> list[Graph]:
        from .mlir.reader import read_entries, read_mlir

        entries = read_entries(text, limits, keep=has_lines and function is not None)
        chosen = entries.of_each_part() if each else [entries.chosen(function)]
        return [read_mlir(entry, limits, forced, has_lines) for entry in chosen]

    data, name = _content(source)
    with naming(name):
        if function is None and binary_reader.is_binary(data):
            return [_from_binary(data, forced)]
        if re.match(PTE_START, data, re.DOTALL) or re.match(VGF_START, data):
            return [_from_deployed(data, forced, function, limits)]
        from .mlir.scanner import is_bytecode, is_tflite

        if is_tflite(data) or is_bytecode(data):
            from .converters import from_bytecode, from_tflite

            converted, ports = from_tflite(data) if is_tflite(data) else (from_bytecode(data), {})
            with naming("converted to MLIR text"):
                return [_with_ports(g, ports) for g in from_mlir(converted, has_lines=False)]
        data = binary_reader.without_size_prefix(data)
        is_binary = binary_reader.is_binary(data)
        is_named_mlir = name is not None and name.lower().endswith(".mlir")
        if not is_binary and (text := _mlir_text(data, is_named_mlir)) is not None:
            return from_mlir(text, has_lines=True)
        if function is not None:
            raise InputError("only MLIR, .pte and .vgf files have functions to choose from")
        return [(_from_binary if is_binary else _from_json)(data, forced)]


def _from_deployed(
    data: memoryview, forced: Version | None, function: str | None, limits: Limits
) -> Graph:
    from ..graph.joining import Budget, PartlyTosaError
    from .pte.reader import read_pte
    from .vgf.reader import read_vgf

    budget = Budget(limits)

    def partition(blob: memoryview) -> Graph:
        budget.spend(len(blob))
        if re.match(VGF_START, blob):
            try:
                return read_vgf(blob, None, None, budget)
            except PartlyTosaError as error:  # `function` cannot name its segments
                raise UnsupportedError(error.reason) from None
        if not binary_reader.is_binary(blob):
            raise FormatError("its data is neither a TOSA flatbuffer nor a VGF file")
        return _from_binary(blob, forced)

    if re.match(VGF_START, data):
        return read_vgf(data, forced, function, budget)
    return read_pte(data, function, partition, budget)


def _with_ports(graph: Graph, recorded: dict[str, Quantization]) -> Graph:
    """The TFLite converter strips the scales from the types."""
    ports = {*graph.main.inputs, *graph.main.outputs}
    own = {name: quantization for name, quantization in recorded.items() if name in ports}
    return replace(graph, quantization=own) if own else graph


def _content(source: PathLike | bytes | bytearray | memoryview) -> tuple[memoryview, str | None]:
    """The bytes, and what messages call them."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return memoryview(bytes(source)), None
    if Path(source) == STANDARD_INPUT:
        return read_standard_input(), "standard input"
    return read_file(Path(source)), str(source)


def _mlir_text(data: memoryview, is_named_mlir: bool) -> bytes | None:
    """The text as UTF-8 if the file is MLIR, and None if it may be JSON."""
    from .mlir.scanner import is_mlir

    if is_mlir(data):
        is_whole = isinstance(data.obj, bytes) and len(data.obj) == len(data)
        return cast(bytes, data.obj) if is_whole else bytes(data)
    if not is_named_mlir and re.match(rb"[\s\0]*\{", data):
        return None
    from .mlir.pasted import holds_mlir

    refuse_foreign(data, "a TOSA graph", but=MLIR_TEXT)
    refuse_before_0_60(data)
    with naming(_NO_GRAPH):
        text = decode_text(data)
        if "\0" in text[:64]:
            raise FormatError("not text")
    if holds_mlir(content := text.encode(errors="replace")):
        return content
    if is_named_mlir:
        try:
            parse_json(data)
        except FormatError:
            raise FormatError(_NO_MLIR) from None
    return None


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
