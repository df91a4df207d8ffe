"""Tensors as `{"type": NUMPY_TYPE, "data": NESTED_LIST}`.

Libraries were slower on these (orjson, which also lacks NaN, and pyjson5), and need several times
the file's size in memory.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...schema.disk.json_text import parse_json, too_deep
from ...schema.errors import FormatError, suggestion
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import round_to

_FLOATS = {t.storage: t for t in dtypes.DTYPES.values() if t.is_float and t is not dtypes.MXINT8}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = ("bool", "float64", *_INTEGERS, *_FLOATS)
_HIGHEST_RANK = 32

_TYPE = rb'\s*"type"\s*:\s*"(\w+)"\s*'
_HEAD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?:%b,)?\s*"data"\s*:\s*(?=\[)' % _TYPE)
_TAIL = re.compile(rb"\]\s*(?:,%b)?\}\s*\Z" % _TYPE)
_COMMA = re.compile(b",")
_PIECE = 1 << 17  # bytes of text whose numbers are Python objects at one time
_SPACE = b" \t\r\n"
_NUMBER = b"0123456789+-.eE" + b"NaInfity" + b"truefals"
_NUMBERS_AS_ZERO = bytes.maketrans(_NUMBER, b"0" * len(_NUMBER))
_WITHOUT_BRACKETS = bytes.maketrans(b"[]", b"  ")


def parse_tensor(data: memoryview) -> Array:
    array = _read_plain(data)
    if array is not None:
        return array
    type_name, shape, flat = _read_any(data)
    return _typed(flat, _known_type(type_name), shape).reshape(shape)


def _known_type(type_name: Any) -> str:
    name = str(type_name).lower().removesuffix("_")
    if name not in _TYPES:
        raise FormatError(f"unknown tensor type {type_name!r}{suggestion(name, _TYPES)}")
    return name


def _read_plain(data: memoryview) -> Array | None:
    """Arm's own form, parsed in flat pieces: nested lists cost several times as much."""
    head, tail = _HEAD.match(data), _TAIL.search(data, max(0, len(data) - 256))
    if not head or not tail or bool(head[1]) == bool(tail[1]):
        return None
    body = data[head.end() : tail.start() + 1]
    shape = _regular_shape(body)
    if shape is None:
        return None
    name = _known_type(bytes(head[1] or tail[1]).decode())
    array = np.empty(math.prod(shape), _typed([], name, shape).dtype)
    filled = 0
    for piece in _pieces(body):
        try:
            flat = json.loads(b"[%b]" % piece.translate(_WITHOUT_BRACKETS))
        except ValueError:
            return None
        array[filled : filled + len(flat)] = _typed(flat, name, shape, filled)
        filled += len(flat)
    return array.reshape(shape) if filled == array.size else None


def _pieces(body: memoryview) -> Iterator[bytes]:
    """The text, cut at some of its commas, which are left out."""
    start = 0
    while comma := _COMMA.search(body, start + _PIECE):
        yield bytes(body[start : comma.start()])
        start = comma.end()
    yield bytes(body[start:])


def _regular_shape(body: memoryview) -> Shape | None:
    """From the brackets and commas alone, if they are those of a whole array."""
    skeleton = bytearray()
    for piece in _pieces(body):
        outline = piece.translate(_NUMBERS_AS_ZERO, _SPACE)
        if b"]0" in outline or b"0[" in outline:
            return None
        skeleton += outline.translate(None, b"0") + b","
    del skeleton[-1]
    opening = skeleton[: _HIGHEST_RANK + 1]
    rank = len(opening) - len(opening.lstrip(b"["))
    if not 0 < rank <= _HIGHEST_RANK:
        return None
    shape: Shape = ()
    length = 0  # of the first list at the depth before
    for depth in range(1, rank + 1):
        start, end = rank - depth, skeleton.find(b"]" * depth) + depth
        count, rest = divmod(end - start - 1, length + 1)
        # Each item is like the first, and has a comma after it, if the text repeats at that step.
        items, step = memoryview(skeleton)[start + 1 : end - 1], length + 1
        has_comma = count == 1 or bytes(items[length:step]) == b","
        if rest or count < 1 or not has_comma or not skeleton.startswith(items[step:], start + 1):
            return None
        shape, length = (count, *shape), end - start
    return shape if length == len(skeleton) else None


def _read_any(data: memoryview) -> tuple[Any, Shape, list[Any]]:
    parsed = parse_json(data)
    if not isinstance(parsed, dict) or not parsed.keys() >= {"type", "data"}:
        raise FormatError('a JSON tensor should be {"type": NUMPY_TYPE, "data": NESTED_LIST}')
    shape: Shape = ()
    level = [parsed["data"]]
    while level and type(level[0]) is list:
        if len(shape) == _HIGHEST_RANK:
            raise _too_many_axes(level[0])
        length = len(level[0])
        if set(map(type, level)) != {list} or set(map(len, level)) != {length}:
            odd = next(i for i, r in enumerate(level) if type(r) is not list or len(r) != length)
            raise FormatError(f"{_place(odd, shape)} should be a list of {length}, like the first")
        shape, level = (*shape, length), list(itertools.chain.from_iterable(level))
    return parsed["type"], shape, level


def _too_many_axes(rest: Any) -> Exception:
    depth = _HIGHEST_RANK
    while type(rest) is list and rest:
        depth, rest = depth + 1, rest[0]
    if depth > 2 * _HIGHEST_RANK:
        return too_deep(depth)
    return FormatError(f"the data has more than {_HIGHEST_RANK} dimensions")


def _place(position: int, shape: Shape) -> str:
    return "data" + "".join(f"[{index}]" for index in np.unravel_index(position, shape))


def _typed(flat: list[Any], name: str, shape: Shape, start: int = 0) -> Array:
    """`flat` holds the elements from position `start` on."""

    def refuse(is_wrong: Any, wanted: str) -> FormatError:
        position = next(i for i, value in enumerate(flat) if is_wrong(value))
        value = json.dumps(flat[position])[:40]
        return FormatError(f"{_place(start + position, shape)} is {value}, but should be {wanted}")

    kinds = set(map(type, flat))
    if name == "bool":
        if not kinds <= {bool, int} or not set(flat) <= {0, 1}:
            raise refuse(lambda v: type(v) not in (bool, int) or v not in (0, 1), "true or false")
        return np.array(flat, bool)
    if not kinds <= {int, float}:
        raise refuse(lambda value: type(value) not in (int, float), "a number")
    if name not in _INTEGERS:
        try:
            values = np.array(flat, np.float64)
        except OverflowError:
            raise refuse(lambda v: type(v) is int and abs(v) >> 1023, f"a {name}") from None
        return round_to(values, _FLOATS[name]) if name in _FLOATS else values
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)

    def is_wrong(value: float) -> bool:
        is_inexact = type(value) is float and not (value.is_integer() and abs(value) < 2**53)
        return is_inexact or not low <= value <= high

    fits = not flat or (kinds == {int} and low <= min(flat) and max(flat) <= high)
    if not fits and any(map(is_wrong, flat)):
        raise refuse(is_wrong, f"an integer from {low} to {high}")
    return np.array(flat if fits else list(map(int, flat)), name)
