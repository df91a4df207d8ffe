"""Rewriting what flatc prints and what people type as strict JSON.

A few regular expressions do it, so that bulk data always goes through the C parser. `json5` reads
only the odd strings and numbers, one token at a time. No library reads flatc's dialect: pyjson5
refuses `nan` and bare enums, and accepts repeated keys.
"""

from __future__ import annotations

import json
import re

from ..errors import FormatError

_STRING_OR_COMMENT = re.compile(
    # The leading class lets the engine skip runs of numbers quickly.
    r"""(["'/\u201c](?:(?<=")[^"\\\n]*(?:\\\r?.[^"\\\n]*)*"|(?<=')[^'\\\n]*(?:\\\r?.[^'\\\n]*)*'"""
    r"""|(?<=\u201c)[^\u201c\u201d\n]*\u201d|(?<=/)/[^\n]*|(?<=/)\*.*?(?:\*/|\Z)))""",
    re.DOTALL,
)
_WORD = re.compile(r"([A-Za-z_$](?<![\w.$].)[\w$]*)(\s*:)?")
_TRAILING_COMMA = re.compile(r",(?=\s*[\]}])")
_EMPTY_ITEM = re.compile(r"[\[{]\s*,")
_ODD_NUMBER = re.compile(
    r"(?<![\w.+-])(?:[+-]?(?:0[xX][0-9a-fA-F]{1,32}|\.\d+(?:[eE][+-]?\d+)?|\d+\.(?:[eE][+-]?\d+)?)"
    r"|[+-]?0\d{1,32}|\+(?:\d[\d.]*(?:[eE][+-]?\d+)?|Infinity|NaN))(?![\w.])"
)
_ESCAPES = re.compile(r"\\\\|((?:\\x[89a-fA-F][0-9a-fA-F])+)")
_ODD_SPACES = "\v\f\xa0\u2002\u2003\u2009\u200b\u2028\u2029\u202f\u3000\ufeff"
# A first line that is no title. It may also be the second of a file that has lost its first.
OPENING = r"""[{\]"']|\[\s*["'\d\[\]]|/\*|\w+:\s*[\[{]"""
_LITERALS = {word: word for word in ("true", "false", "null", "NaN", "Infinity")}
_LITERALS |= {"True": "true", "False": "false", "nan": "NaN", "inf": "Infinity"}
_HOLE = "\0"


def as_strict_json(text: str, *, odd_numbers: bool = False, in_place: bool = False) -> str:
    """Rewrite a dialect as JSON on the same lines.

    With `in_place`, odd tokens become dummies of their own length, so columns hold as well.
    """
    text = text if "\n" in text else text.replace("\r", "\n")
    pieces = _STRING_OR_COMMENT.split(text.replace(_HOLE, "\1"))
    strings = []
    for position in range(1, len(pieces), 2):
        token = pieces[position]
        if not token.startswith("/"):
            strings.append(_strict_string(token, in_place))
            pieces[position] = _HOLE
        elif token[1] == "/" or token.endswith("*/"):
            pieces[position] = _blank(token)
    code = _strict_code("".join(pieces), odd_numbers, in_place)
    gaps = code.split(_HOLE)
    return "".join(gap + string for gap, string in zip(gaps, [*strings, ""], strict=True))


def _blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


def _strict_string(token: str, in_place: bool) -> str:
    if token[0] == '"' and "\\" not in token and "\t" not in token:
        return token
    if in_place:
        return '""' + _blank(token)[2:]
    if "\\" not in token or token[0] == "\u201c":
        return json.dumps(token[1:-1])
    return _through_json5(_ESCAPES.sub(_escaped_utf8, token))


def _escaped_utf8(match: re.Match[str]) -> str:
    r"""To flatc, `\xNN` is a byte of UTF-8. One that cannot be stays JSON5's code point."""
    if not match[1]:
        return match[0]
    return bytes.fromhex(match[1].replace("\\x", "")).decode(errors="backslashreplace")


def _through_json5(token: str) -> str:
    import json5

    try:
        return json.dumps(json5.loads(token)) if len(token) < 10_000 else token
    except ValueError:
        return token  # the strict parser then reports where it is


def _strict_code(code: str, odd_numbers: bool, in_place: bool) -> str:
    """Rewrite the text that lies outside strings and comments."""

    def word(match: re.Match[str]) -> str:
        name, colon = match[1], match[2] or ""
        if name in _LITERALS and not colon:
            return name if in_place and name == "Infinity" else literal(name)
        return ('""'.ljust(len(name)) if in_place else f'"{name}"') + colon

    def literal(token: str) -> str:
        if in_place:
            return "0".ljust(len(token))
        if token.lstrip("+-").isdigit():  # flatc reads 010 as ten
            return str(int(token))
        return _LITERALS.get(token) or _through_json5(token)

    for space in _ODD_SPACES:
        code = code.replace(space, " ")
    if odd_numbers:
        code = _ODD_NUMBER.sub(lambda match: literal(match[0]), code)
    if not _EMPTY_ITEM.search(code):
        code = _TRAILING_COMMA.sub(" ", code)
    return _WORD.sub(word, code)


def syntax_error(text: str) -> FormatError:
    for in_place in (True, False):
        try:
            json.loads(as_strict_json(text, odd_numbers=True, in_place=in_place))
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            if error.pos >= len(error.doc.rstrip()):
                cause = "the file ends too early"
            place = f"line {error.lineno}, column {error.colno}"
            return FormatError(f"broken JSON at {place}: {cause[0].lower()}{cause[1:]}")
    return FormatError("broken JSON")
