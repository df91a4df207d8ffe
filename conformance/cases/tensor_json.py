"""Tensors as `{"type": NUMPY_TYPE, "data": NESTED_LIST}`."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

import numpy as np

from ...schema.disk.json_text import decode_text, parse_json, too_deep
from ...schema.errors import FormatError, suggestion
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import round_to

_FLOATS = {t.storage: t for t in dtypes.DTYPES.values() if t.is_float and t is not dtypes.MXINT8}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = ("bool", "float64", *_INTEGERS, *_FLOATS)
_HIGHEST_RANK = 32

_HEAD = re.compile(rb'\s*\{\s*"type"\s*:\s*"(\w+)"\s*,\s*"data"\s*:\s*(?=\[)')
_SPACE = b" \t\r\n"
_NUMBER = b"0123456789+-.eE" + b"NaInfity" + b"truefals"
_NUMBERS_AS_ZERO = bytes.maketrans(_NUMBER, b"0" * len(_NUMBER))
_WITHOUT_BRACKETS = bytes.maketrans(b"[]", b"  ")


def parse_tensor(data: memoryview) -> Array:
    type_name, shape, flat = _read_plain(data) or _read_any(data)
    name = str(type_name).lower().removesuffix("_")
    if name not in _TYPES:
        raise FormatError(f"unknown tensor type {type_name!r}{suggestion(name, _TYPES)}")
    return _typed(flat, name, shape).reshape(shape)


def _read_plain(data: memoryview) -> tuple[str, Shape, list[Any]] | None:
    """Arm's own form, parsed as one flat list: nested lists cost several times as much."""
    head = _HEAD.match(data)
    tail = re.search(rb"\]\s*\}\s*\Z", bytes(data[-256:]))
    if not head or not tail:
        return None
    body = bytes(data[head.end() : len(data) - len(tail[0]) + 1])
    outline = body.translate(_NUMBERS_AS_ZERO, _SPACE)
    skeleton = outline.translate(None, b"0")
    rank = len(skeleton) - len(skeleton.lstrip(b"["))
    if rank > _HIGHEST_RANK or b"]0" in outline or b"0[" in outline:
        return None
    shape: Shape = ()
    row = b""
    for depth in range(1, rank + 1):
        end = skeleton.find(b"]" * depth) + depth
        count = (end - (rank - depth) - 1) // (len(row) + 1)
        shape, row = (count, *shape), b"[" + (row + b",") * (count - 1) + row + b"]"
    if row != skeleton:
        return None
    try:
        flat = json.loads(b"[%b]" % body.translate(_WITHOUT_BRACKETS))
    except ValueError:
        return None
    return (head[1].decode(), shape, flat) if flat else None


def _read_any(data: memoryview) -> tuple[Any, Shape, list[Any]]:
    parsed = parse_json(decode_text(data))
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
    if depth > Limits().nesting:
        return too_deep(depth)
    return FormatError(f"the data has more than {_HIGHEST_RANK} dimensions")


def _place(position: int, shape: Shape) -> str:
    return "data" + "".join(f"[{index}]" for index in np.unravel_index(position, shape))


def _typed(flat: list[Any], name: str, shape: Shape) -> Array:
    def refuse(is_wrong: Any, wanted: str) -> FormatError:
        position = next(i for i, value in enumerate(flat) if is_wrong(value))
        value = json.dumps(flat[position])[:40]
        return FormatError(f"{_place(position, shape)} is {value}, but should be {wanted}")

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
