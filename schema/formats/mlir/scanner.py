"""A cursor over MLIR text, and telling such text from other files.

It is written by hand because no library reads every age of the dialect. It works on the file's
bytes and never copies a string that it only passes over: weights are most of a model's text.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from ...errors import FormatError, LimitError, UnsupportedError
from ...graph.locations import unescape
from ...limits import past_limit

Item = TypeVar("Item")

SPACE = re.compile(rb"\s*(?://[^\r\n]*\s*)*")
WORD = re.compile(rb"[A-Za-z_][\w$.]*")
_SHOWN = re.compile(rb"[%#!@^]?[\w$.]{1,40}|[\x80-\xff]{1,4}|.", re.DOTALL)
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}", b"<": b">"}
# What matters while a group is passed over. An arrow or `>=` closes nothing.
_LANDMARKS = {
    b")": re.compile(rb'["/()]'),
    b"]": re.compile(rb'["/\[\]]'),
    b"}": re.compile(rb'["/{}]'),
    b">": re.compile(rb'["/<>]'),
}


class Scanner:
    """A cursor over text. `at` is always the start of the next token."""

    def __init__(self, data: bytes, nesting: int) -> None:
        self.data = data
        self.nesting = nesting
        self.at = 0
        self._counted, self._line = 0, 1
        self.move_to(0)

    def move_to(self, end: int) -> None:
        space = SPACE.match(self.data, end)
        assert space is not None
        self.at = space.end()

    @property
    def is_done(self) -> bool:
        return self.at >= len(self.data)

    def sees(self, literal: bytes | tuple[bytes, ...]) -> bool:
        return self.data.startswith(literal, self.at)

    def accept(self, literal: bytes) -> bool:
        if not self.data.startswith(literal, self.at):
            return False
        self.move_to(self.at + len(literal))
        return True

    def expect(self, literal: bytes) -> None:
        if not self.accept(literal):
            raise self.expected(f"`{literal.decode()}`")

    def take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if match := pattern.match(self.data, self.at):
            self.move_to(match.end())
        return match

    def need(self, pattern: re.Pattern[bytes], what: str) -> str:
        if not (match := self.take(pattern)):
            raise self.expected(what)
        return match[0].decode()

    def accept_word(self, word: bytes) -> bool:
        match = WORD.match(self.data, self.at)
        return match is not None and match[0] == word and self.accept(word)

    def items(self, closer: bytes, item: Callable[[], Item]) -> list[Item]:
        """What commas separate, up to and with the closing bracket."""
        found: list[Item] = []
        while not self.accept(closer):
            if found and not self.accept(b","):
                raise self.expected(f"`,` or `{closer.decode()}`")
            found.append(item())
        return found

    def string_span(self) -> slice:
        """Pass over a string, and say where its content is."""
        if not self.sees(b'"'):
            raise self.expected("a string")
        span = slice(self.at + 1, self._closing_quote(self.at))
        self.move_to(span.stop + 1)
        return span

    def string(self) -> bytes:
        return unescape(self.data[self.string_span()])

    def _closing_quote(self, opening: int) -> int:
        end = opening
        while (end := self.data.find(b'"', end + 1)) > 0:
            before = end - 1
            while self.data[before] == ord("\\"):
                before -= 1
            if (end - before) % 2:
                break
        if end < 0 or self.data.find(b"\n", opening, end) >= 0:
            raise self.error("this string has no end", opening)
        return end

    def group(self) -> slice:
        """Pass over brackets and all that they hold, and say where that is."""
        opening, opener = self.at, self.data[self.at : self.at + 1]
        if opener not in _CLOSERS:
            raise self.expected("a bracket")
        end = self.find_closer(_CLOSERS[opener], opening + 1)
        if end == len(self.data):
            raise self.error(f"this `{opener.decode()}` is never closed", opening)
        self.move_to(end + 1)
        return slice(opening + 1, end)

    def find_closer(self, closer: bytes, at: int) -> int:
        """Where the bracket that is open at `at` closes, or else where the text ends."""
        data, depth = self.data, 1
        while match := _LANDMARKS[closer].search(data, at):
            mark, at = match[0], match.end()
            if mark == b'"':
                at = self._closing_quote(at - 1) + 1
            elif mark == b"/":
                if data.startswith(b"/", at):
                    at = data.find(b"\n", at) + 1 or len(data)
            elif mark != closer:
                depth += 1
            elif data[at - 2 : at] != b"->" and data[at - 1 : at + 1] != b">=":
                depth -= 1
                if not depth:
                    return at - 1
        return len(data)

    @property
    def starts_a_line(self) -> bool:
        return not self.data[self.data.rfind(b"\n", 0, self.at) + 1 : self.at].strip()

    def line(self, at: int) -> int:
        """Asked in the order of the text, it counts each line once."""
        if at < self._counted:
            self._counted, self._line = 0, 1
        self._line += self.data.count(b"\n", self._counted, at)
        self._counted = at
        return self._line

    def place(self, at: int) -> str:
        before = self.data[self.data.rfind(b"\n", 0, at) + 1 : at]
        return f"line {self.line(at)}, column {len(before.decode(errors='replace')) + 1}"

    def error(self, problem: str, at: int) -> FormatError:
        return FormatError(f"{self.place(at)}: {problem}")

    def unsupported(self, problem: str, at: int) -> UnsupportedError:
        return UnsupportedError(f"{self.place(at)}: {problem}")

    def expected(self, what: str) -> FormatError:
        shown = _SHOWN.match(self.data, self.at)
        found = repr(shown[0].decode(errors="replace")) if shown else "the end of the file"
        return self.error(f"expected {what}, but found {found}", self.at)

    def too_deep(self, what: str, at: int) -> LimitError:
        problem = f"{what} nest deeper than the limit of {self.nesting}"
        return past_limit("nesting", f"{self.place(at)}: {problem}")


FIRST_WORDS = re.compile(
    rb"module\s*(?:[{@]|attributes)"
    rb"|func\s+(?:@|private|public)|func\.func\b"
    rb"|(?:[a-z]\w*\.[\w.]+|call)\s+(?:@|\{(?!\})|(?:private|public|attributes)\s+[@{\"c])"
    rb"|(?:[a-z]\w*\.[\w.]+|return)[ \t(]+%[\w$.#-]+\s*[,:)]"
    rb'|"[a-z]\w*\.[\w.]+"\s*\('
    rb"|[#!][\w$.-]+\s*=|%[\w$.:-]+(?:\s*,\s*%[\w$.:-]+)*\s*="
    rb"|\{-#"
)


def is_mlir(data: bytes | memoryview) -> bool:
    space = SPACE.match(data)
    return space is not None and FIRST_WORDS.match(data, space.end()) is not None


def is_bytecode(data: memoryview) -> bool:
    return bytes(data[:4]) == b"ML\xefR"


def is_tflite(data: memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"
