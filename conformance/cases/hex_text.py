"""The text that Verilog's `$readmemh` reads and `$writememh` writes: a word for each element."""

from __future__ import annotations

import re

import numpy as np

from ...schema.errors import FormatError
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType

HEX_SUFFIXES = (".hex", ".mem")

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.S)
_UNSET_DIGITS = re.compile("[xz]")


def format_hex(array: Array, dtype: DType) -> bytes:
    """Each element's bits on a line, in as many digits as its type needs."""
    words = dtypes.as_unsigned(np.ascontiguousarray(array, dtype.numpy).reshape(-1))
    words = words & words.dtype.type((1 << dtype.bits) - 1)
    digits = _digits(dtype)
    lines = np.full((len(words), digits + 1), ord("\n"), np.uint8)
    for place in range(digits):
        shift = words.dtype.type(4 * (digits - 1 - place))
        lines[:, place] = _DIGITS[(words >> shift).astype(np.uint8) & 15]
    return lines.tobytes()


def parse_hex(text: str, dtype: DType) -> tuple[Array, Array]:
    """The elements, and which of them a simulator left unset (`x` or `z`)."""
    words = _COMMENTS.sub(" ", text).lower().replace("_", "").split()
    if "@" in text:
        words = _without_addresses(words)
    bits_of = {word: _bits(word, dtype) for word in dict.fromkeys(words)}
    unset = np.fromiter((bits_of[word] is None for word in words), bool, len(words))
    bits = np.fromiter((bits_of[word] or 0 for word in words), np.uint64, len(words))
    if dtype.is_integer and dtype.low < 0:
        spare = 64 - dtype.bits
        return ((bits.view(np.int64) << spare) >> spare).astype(dtype.numpy), unset
    if dtype is dtypes.BOOL:
        return bits != 0, unset
    return bits.astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy), unset


def _digits(dtype: DType) -> int:
    return (dtype.bits + 3) // 4


def _bits(word: str, dtype: DType) -> int | None:
    """A word may be wider than its element, if zeros or the sign fill the rest."""
    if not (match := re.fullmatch("(?:0x(?=.))?([0-9a-fxz]+)", word)):
        raise FormatError(f"{word[:40]!r} is not a hexadecimal word")
    digits = match[1]
    if _UNSET_DIGITS.search(digits):
        return None
    value = int(digits, 16)
    negative = value - 16 ** len(digits)
    if value >> dtype.bits == 0:
        return value
    if dtype.is_integer and negative >= dtype.low:
        return int(negative + 2**dtype.bits)
    raise FormatError(
        f"the word {word[:40]!r} is too wide for {dtype}; hex text has one element in each word"
    )


def _without_addresses(words: list[str]) -> list[str]:
    """The tensor may start at any address, and must be whole and in order from there."""
    data: list[str] = []
    start = None
    for word in words:
        if not word.startswith("@"):
            start = 0 if start is None else start
            data.append(word)
            continue
        if not re.fullmatch("@[0-9a-f]{1,16}", word):
            raise FormatError(f"{word[:40]!r} is not an address")
        address = int(word[1:], 16)
        start = address if start is None else start
        if address != start + len(data):
            raise FormatError(f"{word} breaks the order: the next address is {start + len(data):x}")
    return data
