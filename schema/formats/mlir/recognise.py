"""Telling MLIR from other files, by content."""

from __future__ import annotations

import re

from .scanner import SPACE

FIRST_WORDS = (
    r"module\s*(?:[{@]|attributes)"
    r"|func\s+(?:@|private|public)"
    r"|[a-z]\w*\.[\w.]+\s+(?:[@{]|private|public|attributes)|func\.func\b"
    r'|"[a-z]\w*\.[\w.]+"\s*\('
    r"|[#!%][\w$.:-]+\s*="
    r"|\{-#"
)


def is_mlir(data: bytes | memoryview) -> bool:
    space = SPACE.match(data)
    return (
        space is not None
        and re.match(FIRST_WORDS.encode(), memoryview(data)[space.end() :]) is not None
    )


def is_bytecode(data: memoryview) -> bool:
    return bytes(data[:4]) == b"ML\xefR"


def is_tflite(data: memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"
