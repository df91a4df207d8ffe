"""MLIR as people paste it: in fences, among messages, and several dumps or tests to a file.

Whatever is left out leaves its line breaks behind, so that lines keep their numbers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...disk.text import FENCE
from .scanner import FIRST_WORDS

_FIRST_LINE = re.compile(rb"^[ \t]*(?:%s)" % FIRST_WORDS.pattern, re.M)
_SEPARATOR = re.compile(rb"%s|^[ \t]*// (?:-----|\*\*\* IR Dump).*" % FENCE.pattern.encode(), re.M)
_QUOTE_MARKS = re.compile(rb"^[ \t]*(?:>[ \t]?)+", re.M)
_INLINE_CODE = re.compile(rb"^[ \t]*`+([^`\n]+)`+[ \t\r]*$", re.M)
# A compiler's message repeats a line of the source above a caret, and then prints the operation.
_CARET = re.compile(rb"\^~*[ \t\r]*$", re.M)
_ECHO = re.compile(rb"^.*\n[ \t]*\^~*[ \t\r]*$", re.M)
_NOTE = rb"^(?![ \t]*//).*note: see current operation:"
_NOTE_ALONE = re.compile(_NOTE, re.M)
_NOTE_WITH_ONE_LINE = re.compile(_NOTE + rb".*[^{\s][ \t\r]*$", re.M)


def parts_of(text: bytes) -> Iterator[bytes]:
    """The stretches between fences and `// -----` lines that hold any MLIR."""
    text, start, lines = _unquoted(text), 0, 0
    has_several = any(mark in text for mark in (b"```", b"~~~", b"// ---", b"// ***"))
    ends = [mark.span() for mark in _SEPARATOR.finditer(text)] if has_several else []
    for end, after in [*ends, (len(text), len(text))]:
        if _FIRST_LINE.search(part := text[start:end]):
            yield b"\n" * lines + part if lines else part
        start, lines = after, lines + (part.count(b"\n") if ends else 0)


def holds_mlir(text: bytes) -> bool:
    return _FIRST_LINE.search(_unquoted(text)) is not None


def _unquoted(text: bytes) -> bytes:
    """What a message quotes is read only if the text has no MLIR of its own."""
    if not _FIRST_LINE.search(text):
        text = _INLINE_CODE.sub(rb"\1", _QUOTE_MARKS.sub(_blank, text))
    has_echo = b"^" in text and _CARET.search(text)
    if not has_echo and b"see current operation" not in text:
        return text
    without_echoes = _ECHO.sub(_blank, text)
    for candidate in (_NOTE_WITH_ONE_LINE.sub(_blank, without_echoes), without_echoes):
        if _FIRST_LINE.search(candidate := _NOTE_ALONE.sub(_blank, candidate)):
            return candidate
    return text


def _blank(match: re.Match[bytes]) -> bytes:
    return re.sub(rb"[^\n]", b" ", match[0])
