"""The text that Verilog's `$readmemh` reads and `$writememh` writes: a word for each element.

Both directions work on a piece of the text at a time, so that memory follows the tensor's size.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...schema.errors import FormatError
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType

HEX_SUFFIXES = (".hex", ".mem")

_DIGITS = b"0123456789abcdef"
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.S)
_WORDS_AT_ONCE = 1 << 16
_PIECE = re.compile(r"(?s).{1,65536}\S*")
_ADDRESS = re.compile(r"(@\S*)")
_LONGEST_WORD = 256  # digits

_UNSET, _OTHER = 16, 17
_VALUE_OF = np.full(256, _OTHER, np.uint8)  # by character
_VALUE_OF[list(_DIGITS)] = range(16)
_VALUE_OF[list(b"xz")] = _UNSET


def format_hex(array: Array, dtype: DType) -> Iterator[bytes]:
    """Each element's bits on a line, in as many digits as its type needs."""
    elements = dtypes.as_unsigned(np.ascontiguousarray(array, dtype.numpy).reshape(-1))
    kind, digits = elements.dtype.type, _digits(dtype)
    for start in range(0, elements.size, _WORDS_AT_ONCE):
        words = elements[start : start + _WORDS_AT_ONCE] & kind((1 << dtype.bits) - 1)
        lines = np.full((len(words), digits + 1), ord("\n"), np.uint8)
        for place in range(digits):
            nibbles = (words >> kind(4 * (digits - 1 - place))).astype(np.uint8) & 15
            lines[:, place] = np.frombuffer(_DIGITS, np.uint8)[nibbles]
        yield lines.tobytes()


class _Words(NamedTuple):
    """A run of words. One that `has_prefix` starts with `0x`, which was read as C's prefix."""

    elements: Array
    is_unset: Array
    has_prefix: Array
    widths: set[int]


def parse_hex(text: str, dtype: DType) -> tuple[Array, Array]:
    """The elements, and which of them a simulator left unset (`x` or `z`).

    `$writememh` gives all words one width, and prints `0X12` if a bit of the second digit was never
    driven. So in a file of one width, `0x` is C's prefix only if every word has it and is too long
    for an element's digits alone.
    """
    runs = [_parse(words, dtype) for words in _runs_of_words(text)] or [_parse([], dtype)]
    elements, is_unset, has_prefix = (np.concatenate([run[at] for run in runs]) for at in range(3))
    widths = set().union(*(run.widths for run in runs))
    if len(widths) == 1 and (widths == {_digits(dtype)} or not has_prefix.all()):
        is_unset |= has_prefix
    return elements, is_unset


def _digits(dtype: DType) -> int:
    return (dtype.bits + 3) // 4


def _runs_of_words(text: str) -> Iterator[list[str]]:
    """The tensor may start at any address, and must be whole and in order from there."""
    following = None  # the next word's address
    for piece in _PIECE.finditer(_COMMENTS.sub(" ", text) if "/" in text else text):
        words: list[str] = []
        for part in _ADDRESS.split(piece[0].lower().replace("_", "")):
            if not part.startswith("@"):
                words += (more := part.split())
                following = (following or 0) + len(more) if more else following
            elif not re.fullmatch("@[0-9a-f]{1,16}", part):
                raise FormatError(f"{part[:40]!r} is not an address")
            elif following not in (None, address := int(part[1:], 16)):
                raise FormatError(f"{part} breaks the order: the next address is {following:x}")
            else:
                following = address
        yield words


def _parse(words: list[str], dtype: DType) -> _Words:
    widths = np.fromiter(map(len, words), np.int64, len(words))
    bits = np.zeros(len(words), np.uint64)
    is_unset, has_prefix = np.zeros((2, len(words)), bool)
    for width in np.unique(widths).tolist():
        (places,) = np.nonzero(widths == width)
        alike = words if len(places) == len(words) else [words[at] for at in places]
        bits[places], is_unset[places], has_prefix[places] = _of_one_width(alike, width, dtype)
    if dtype.is_integer and dtype.low < 0:
        spare = 64 - dtype.bits
        elements = ((bits.view(np.int64) << spare) >> spare).astype(dtype.numpy)
    else:
        elements = bits.astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    return _Words(elements, is_unset, has_prefix, set(np.unique(widths).tolist()))


def _of_one_width(words: list[str], width: int, dtype: DType) -> tuple[Array, Array, Array]:
    """A word may be wider than its element, if zeros or the sign fill the rest."""
    text = np.frombuffer("".join(words).encode("ascii", "replace"), np.uint8).reshape(-1, width)
    digits = _VALUE_OF[text]
    if (is_bad := (digits == _OTHER).any(1) | (width > _LONGEST_WORD)).any():
        raise FormatError(f"{words[is_bad.argmax()][:40]!r} is not a hexadecimal word")
    has_prefix = np.zeros(len(words), bool)
    if width > 2:
        has_prefix = (text[:, 0] == ord("0")) & (text[:, 1] == ord("x"))
        digits[has_prefix, 1] = 0
    is_unset = (digits == _UNSET).any(1)
    binary = np.unpackbits(digits[:, :, np.newaxis], axis=2)[:, :, 4:].reshape(len(words), -1)
    spare = max(0, 4 * width - dtype.bits)
    fits = is_unset | ~binary[:, :spare].any(1)
    if dtype.is_integer and dtype.low < 0:
        fits |= binary[:, : spare + 1].all(1)
        fits |= has_prefix & (spare >= 8) & binary[:, 8 : spare + 1].all(1)
    if not fits.all():
        raise FormatError(
            f"the word {words[fits.argmin()][:40]!r} is too wide for {dtype}; hex text has one "
            "element in each word"
        )
    bits = np.zeros(len(words), np.uint64)
    for column in digits.T[-16:]:
        bits = bits << np.uint64(4) | (column & 15)
    return bits & np.uint64((1 << dtype.bits) - 1), is_unset, has_prefix
