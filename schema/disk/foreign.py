"""Telling users what a file is when it is not what they thought."""

from __future__ import annotations

import re

from ..errors import FormatError

_ARCHIVES = rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar"
_MLIR_TEXT = (
    rb"(?:\s*(?://|#\w+ = )[^\n]*\n)*\s*"
    rb"(?:module\s*(?:[{@]|attributes)|func\.func\b|\"builtin\.module\")"
)
_SERIALIZE = "serialize it with `tosa-translate` or `tosa-opt --tosa-serialize` first"

_KINDS = (
    (rb"\s*\Z", "empty", "check the step that wrote or copied it"),
    (rb".{4}TFL3", "a TFLite model", "convert it with tosa-converter-for-tflite first"),
    (rb".{4}ET\d\d", "an ExecuTorch program", "have the Arm back end dump its .tosa file"),
    (rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model", "lower it to TOSA first"),
    (rb"ML\xefR", "MLIR bytecode", _SERIALIZE),
    (_MLIR_TEXT, "MLIR text", _SERIALIZE),
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the real file"),
    (rb"(?i)\s*<(?:!doctype|html|head|body|!--)", "a web page (HTML)", "download the raw file"),
    (_ARCHIVES, "an archive", "unpack it first"),
    (rb"\x93NUMPY", "a NumPy array", "give it as an input, with -i NAME=FILE"),
    (rb"\x80[\x02-\x05]", "a Python pickle", "tosapy never unpickles, so save it as .npy"),
)


def refuse_foreign(data: memoryview, wanted: str) -> None:
    head = bytes(data[:4096]).removeprefix(b"\xef\xbb\xbf")
    if head.lstrip()[:1] == b"{" or (len(data) > 4096 and head.isspace()):
        return
    for pattern, kind, next_step in _KINDS:
        if re.match(pattern, head, re.DOTALL):
            raise FormatError(f"this file is {kind}, not {wanted}; {next_step}")
