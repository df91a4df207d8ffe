"""JSON as flatc prints it and as people save it.

A few regular expressions do it, so that bulk data always goes through the C parser. `json5` reads
only the odd strings and numbers, one token at a time. No library reads flatc's dialect: pyjson5
refuses `nan` and bare enums, and accepts repeated keys.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

from ..errors import FormatError, LimitError
from .files import naming, read_file, refuse_foreign
from .text import decode_text, unwrapped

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


_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'


class _RepeatedKeyError(Exception):
    pass


def read_json_file(path: Path, what: str) -> Any:
    data = read_file(path)
    with naming(path):
        refuse_foreign(data, what)
        return parse_json(data)


def parse_json(data: bytes | memoryview) -> Any:
    """Strict JSON goes straight to the C parser. Anything else is first rewritten as that."""
    text = ""
    try:
        with contextlib.suppress(json.JSONDecodeError, UnicodeError, _RepeatedKeyError):
            return json.loads(bytes(data), object_pairs_hook=_unique_keys)

        text = unwrapped(decode_text(data), OPENING)
        for odd_numbers in (False, True):
            strict = as_strict_json(text, odd_numbers=odd_numbers)
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(strict, object_pairs_hook=_unique_keys)
        raise syntax_error(text)
    except _RepeatedKeyError:
        raise _repeated_key_error(strict) from None
    except RecursionError:
        raise too_deep(_depth(text or decode_text(data))) from None
    except ValueError as error:  # an integer of thousands of digits
        raise FormatError(f"broken JSON: {str(error).partition(';')[0]}") from None


def wrong_value(place: str, wanted: str, value: Any) -> FormatError:
    found = {"dict": "an object", "list": "a list"}.get(type(value).__name__) or repr(value)[:60]
    return FormatError(f"{place} should be {wanted}, not {found}")


def boolean(value: Any, place: str) -> bool:
    spelling = str(value).lower() if isinstance(value, (str, int)) else ""
    if spelling not in ("true", "false", "1", "0"):
        raise wrong_value(place, "true or false", value)
    return spelling in ("true", "1")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise _RepeatedKeyError
    return members


def _repeated_key_error(strict: str) -> FormatError:
    open_objects: list[set[str]] = []
    for token in re.finditer(rf"[{{}}]|({_STRING})(\s*:)?", strict):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1])
            if key in open_objects[-1]:
                line = strict.count("\n", 0, token.start()) + 1
                return FormatError(f"the key {key!r} is repeated at line {line}; keep only one")
            open_objects[-1].add(key)
    return FormatError("a key is repeated; keep only one")


def _depth(text: str) -> int:
    brackets = re.sub(rf"{_STRING}|[^\[\]{{}}\"]+", "", text)
    return max(itertools.accumulate(1 if mark in "[{" else -1 for mark in brackets), default=0)


def too_deep(depth: int) -> LimitError:
    return LimitError(f"the JSON nests {depth:,} deep, far past what any TOSA file needs")
