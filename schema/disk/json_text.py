"""JSON as flatc prints it and as people save it."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

from ..errors import FormatError, LimitError
from .files import naming, read_file
from .foreign import refuse_foreign
from .text import decode_text, unwrapped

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
        from .json_dialects import OPENING, as_strict_json, syntax_error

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
