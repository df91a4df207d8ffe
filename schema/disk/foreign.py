"""Telling users what a file is when it is not what they thought."""

from __future__ import annotations

import re

from ..errors import FormatError

_ARCHIVES = rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar"
MLIR_TEXT = "MLIR text"
_MLIR_START = (
    rb"(?:\s*(?://|#\w+ = )[^\n]*\n)*\s*"
    rb"(?:module\s*(?:[{@]|attributes)|func\.func\b|\"builtin\.module\")"
)
_AS_A_GRAPH = "give it as the graph"
_RECIPE = "docs/mlir.md has a recipe"

_KINDS = (
    (rb"\s*\Z", "empty", "check the step that wrote or copied it"),
    (rb".{4}TFL3", "a TFLite model", _AS_A_GRAPH),
    (rb".{4}ET\d\d", "an ExecuTorch program", f"have it dump its .tosa file: {_RECIPE}"),
    (
        rb"VGF\d|\xc3\xd2\xe1\xf0",
        "a VGF file",
        f"use the .tosa file that it was made from: {_RECIPE}",
    ),
    (
        rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model",
        f"lower it to TOSA first: {_RECIPE}",
    ),
    (rb"ML\xefR", "MLIR bytecode", _AS_A_GRAPH),
    (_MLIR_START, MLIR_TEXT, _AS_A_GRAPH),
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the real file"),
    (rb"(?i)\s*<(?:!doctype|html|head|body|!--)", "a web page (HTML)", "download the raw file"),
    (_ARCHIVES, "an archive", "unpack it first"),
    (rb"\x93NUMPY", "a NumPy array", "give it as an input, with -i NAME=FILE"),
    (rb"\x80[\x02-\x05]", "a Python pickle", "tosapy never unpickles, so save it as .npy"),
)


def refuse_foreign(data: memoryview, wanted: str, but: str = "") -> None:
    """Raise if the file is of a known kind other than `but`, and say what to do with it."""
    head = bytes(data[:4096]).removeprefix(b"\xef\xbb\xbf")
    if head.lstrip()[:1] == b"{" or (len(data) > 4096 and head.isspace()):
        return
    for pattern, kind, next_step in _KINDS:
        if kind != but and re.match(pattern, head, re.DOTALL):
            raise FormatError(f"this file is {kind}, not {wanted}; {next_step}")
