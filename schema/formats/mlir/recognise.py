"""Telling MLIR from other files, by content."""

from __future__ import annotations

import re

from .scanner import SPACE

_FIRST_WORDS = re.compile(
    rb"module\s*(?:[{@]|attributes)"
    rb"|func\s+(?:@|private|public)"
    rb"|[a-z]\w*\.[\w.]+\s+(?:[@{]|private|public|attributes)|func\.func\b"
    rb'|"[a-z]\w*\.[\w.]+"\s*\('
    rb"|[#!%][\w$.:-]+\s*="
    rb"|\{-#"
)


def is_mlir(data: bytes | memoryview) -> bool:
    space = SPACE.match(data)
    return space is not None and _FIRST_WORDS.match(data, space.end()) is not None


def is_bytecode(data: memoryview) -> bool:
    return bytes(data[:4]) == b"ML\xefR"


def is_tflite(data: memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"
