"""The literals of constants and numbers, as tensors and values."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...graph.blocks import Filling, Tensor
from ...graph.locations import unescape
from ...limits import format_bytes, past_limit
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType, Shape
from ...numerics.floats import round_to, widen
from ...numerics.packing import pack, packed_size, unpack
from .attribute_parser import Source
from .syntax import ELEMENT_NAMES, HIGHEST_RANK, Elements, Number

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_NOISE = re.compile(rb"//[^\r\n]*|:\s*[!\w.]+")  # comments, and the type after each element
_INTEGER = re.compile(rb"-?(?:\d{1,30}|0x[0-9A-Fa-f]{1,30})")
_FLOAT = re.compile(rb"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_BITS = re.compile(rb"0x[0-9A-Fa-f]{1,16}")
_SPARSE = re.compile(rb'\s*("[^"]*"|\[.*?\]\s*\]|\[[^\[\]]*\]|\w+)\s*,(.*)', re.DOTALL)
_CHUNK = 1 << 18  # bytes of a list that are turned into Python objects at a time
_ALIGNMENT_DIGITS = 8  # at the start of a resource


class LiteralError(Exception):
    """What is wrong with a literal. Whoever asked for it knows where it is."""


class Constants:
    """Decodes the constants of one graph, each once."""

    def __init__(self, source: Source, memory: int) -> None:
        self.source = source
        self.view = memoryview(source.scanner.data)
        self.memory = memory
        self.implied_bytes = 0  # of elements that the text does not spell out
        self.decoded: dict[int, Tensor] = {}  # by the place of the literal
        self.blobs: dict[str, bytes] = {}

    def tensor(self, literal: Elements, name: str) -> Tensor:
        if literal.at not in self.decoded:
            try:
                self.decoded[literal.at] = self._tensor(literal)
            except LiteralError as problem:
                raise self.source.scanner.error(str(problem), literal.at) from None
        return replace(self.decoded[literal.at], name=name)

    def _tensor(self, literal: Elements) -> Tensor:
        dtype, shape = literal.type.dtype, literal.type.shape
        if shape is None or min(shape, default=0) < 0 or literal.type.is_element:
            raise LiteralError(f"a constant needs a fixed shape, but this is {literal.type.text}")
        is_vast_but_empty = 0 in shape and math.prod(filter(None, shape)) > dtypes.INT32.high
        if dtype is dtypes.UNKNOWN or len(shape) > HIGHEST_RANK or is_vast_but_empty:
            raise self.source.scanner.unsupported(f"TOSA has no {literal.type.text}", literal.at)
        tensor, element = Tensor("", shape, dtype), dtype.element or dtype
        if literal.form == "sparse":
            self._count_implied(tensor, literal)
            data, count = _sparse(self.view[literal.span], element, shape), tensor.size
        elif literal.form == "dense":
            data, count = _dense(self.view[literal.span], element, shape)
        elif (blob := self._resource(literal)) is not None:
            data, count = _from_bytes(blob, element, tensor.size)
            if count != tensor.size:
                raise LiteralError(f"the resource has one element, too few for {literal.type.text}")
        else:
            return replace(tensor, filling=Filling.ELIDED)
        if dtype.element:
            tensor = replace(tensor, scale_data=memoryview(self._scales(literal, tensor.size)))
            if count != tensor.size:
                data = pack(np.full(shape, unpack(data, element, ())), element)
        elif count != tensor.size:
            self._count_implied(tensor, literal)
            tensor = replace(tensor, filling=Filling.SPLAT)
        return replace(tensor, data=memoryview(data))

    def _count_implied(self, tensor: Tensor, literal: Elements) -> None:
        self.implied_bytes += tensor.size * tensor.dtype.numpy.itemsize
        if self.implied_bytes > self.memory:
            raise past_limit(
                "memory",
                f"{self.source.scanner.place(literal.at)}: {literal.type.text} brings the "
                f"constants to {format_bytes(self.implied_bytes)}, past the limit of "
                f"{format_bytes(self.memory)}",
            )

    def _resource(self, literal: Elements) -> bytes | None:
        """A key without a blob was elided, as `__elided__` itself is."""
        key = unescape(bytes(self.view[literal.span]).strip().strip(b'"')).decode(errors="replace")
        if key not in self.source.resources:
            return None
        digits = self.view[self.source.resources[key]]
        if bytes(digits[:2]) != b"0x" or len(digits) < 2 + _ALIGNMENT_DIGITS:
            raise LiteralError(f"the resource {key!r} does not start with 0x and an alignment")
        if key not in self.blobs:
            self.blobs[key] = _from_hex(digits[2 + _ALIGNMENT_DIGITS :])
        return self.blobs[key]

    def _scales(self, literal: Elements, size: int) -> bytes:
        stated = bytes(self.view[literal.type.scales or slice(0)])
        words = [word.strip() for word in _NOISE.sub(b"", stated).split(b",") if word.strip()]
        if len(words) * dtypes.BLOCK_SIZE != size:
            raise LiteralError(f"{len(words)} scales do not suit {literal.type.text}")
        # A NaN is printed as its own 8 bits, and parsed from the 64 of a double.
        words = [b"0x7FF8000000000000" if word == b"0xFF" else word for word in words]
        return pack(round_to(_array(words, dtypes.FP64), dtypes.FP8UE8M0), dtypes.FP8UE8M0)


def number_value(number: Number) -> int | float:
    """A typed number is what its type makes of it: `255 : i8` is -1."""
    text = b"".join(number.text.split())
    dtype = number.type.dtype if number.type else dtypes.UNKNOWN
    if not (dtype.is_float or dtype.is_integer):
        dtype = dtypes.INT64 if _INTEGER.fullmatch(text) else dtypes.FP64
    if dtype.is_float:
        return float(widen(_array([text], dtype), dtype)[0])
    return _integer(text, dtype)


def _dense(text: memoryview, dtype: DType, shape: Shape) -> tuple[bytes, int]:
    """Packed elements, and how many they are: all of them, or one that stands for all."""
    size = math.prod(shape)
    if bytes(text[:1]) == b'"':
        end = len(text) - bytes(text[-64:])[::-1].find(b'"') - 1
        if bytes(text[1:3]) != b"0x" or end < 3:
            raise LiteralError("the string of a constant must be hex digits after 0x")
        return _from_bytes(_from_hex(text[3:end]), dtype, size)
    listed = bytes(text)
    if b":" in listed or b"/" in listed:
        listed = _NOISE.sub(b"", listed)
    structure = listed.translate(None, _NOT_STRUCTURE)
    if not size and not listed.strip(b"[], \t\r\n"):
        return b"", 0
    if not structure:
        return pack(_array([listed.strip()], dtype), dtype), 1
    if structure.count(b",") + 1 != size or structure != _structure_of(shape):
        count = structure.count(b",") + 1
        raise LiteralError(f"this list of {count:,} does not have the shape {list(shape)}")
    return pack(np.concatenate([_array(words, dtype) for words in _words(listed)]), dtype), size


def _structure_of(shape: Shape) -> bytes:
    structure = b""
    for size in reversed(shape):
        structure = b"[" + b",".join([structure] * size) + b"]"
    return structure


def _words(listed: bytes) -> Iterator[list[bytes]]:
    start = 0
    while start <= len(listed):
        end = listed.find(b",", start + _CHUNK)
        end = len(listed) if end < 0 else end
        yield [word.strip(b"[] \t\r\n") for word in listed[start:end].split(b",")]
        start = end + 1


def _sparse(text: memoryview, dtype: DType, shape: Shape) -> bytes:
    """`indices, values`, where either may be one number that stands for all of its kind."""
    array = np.zeros(shape, dtype.numpy)
    if not bytes(text).strip():
        return pack(array, dtype)
    if not (parts := _SPARSE.fullmatch(_NOISE.sub(b"", bytes(text)))) or not shape:
        raise LiteralError("a sparse constant is a list of indices and a list of values")
    stated, rank = parts[1], len(shape)
    if stated.startswith(b'"'):
        index_shape: Shape = (len(stated) // (16 * rank), rank)
    else:
        count = (stated.count(b",") + 1) // rank or 1
        index_shape = (count,) if stated.count(b"[") == 1 and rank == 1 else (count, rank)
    indices = _whole(stated, dtypes.INT64, index_shape).reshape(-1, rank)
    if ((indices < 0) | (indices >= shape)).any():
        raise LiteralError(f"an index lies outside the shape {list(shape)}")
    array[tuple(indices.T)] = _whole(parts[2].strip(), dtype, (len(indices),))
    return pack(array, dtype)


def _whole(text: bytes, dtype: DType, shape: Shape) -> Array:
    data, count = _dense(memoryview(text), dtype, shape)
    return np.broadcast_to(unpack(data, dtype, shape if count != 1 else ()), shape)


def _from_hex(digits: memoryview) -> bytes:
    try:
        return binascii.unhexlify(digits)
    except binascii.Error:
        raise LiteralError("its data is not pairs of hex digits") from None


def _from_bytes(data: bytes, dtype: DType, size: int) -> tuple[bytes, int]:
    """An element narrower than a byte takes a whole one, but up to LLVM 22 an i1 takes a bit."""
    width = packed_size(1, dtype)
    if dtype is dtypes.BOOL and len(data) != size:
        if len(data) == (size + 7) // 8:
            bits = np.unpackbits(np.frombuffer(data, np.uint8), count=size, bitorder="little")
            return bits.tobytes(), size
        if len(data) == 1 and data not in (b"\x00", b"\x01", b"\xff"):
            raise LiteralError(f"one byte of data cannot fill {size:,} elements of i1")
    if len(data) not in (size * width, width):
        raise LiteralError(
            f"its data has {len(data):,} bytes, but {size:,} elements of "
            f"{ELEMENT_NAMES[dtype]} take {size * width:,}"
        )
    count = len(data) // width
    if dtype.bits < 8:
        data = pack(np.frombuffer(data, dtype.numpy), dtype)
    return data, count


def _array(words: list[bytes], dtype: DType) -> Array:
    if dtype is dtypes.MXINT8:  # LLVM 22 lists its bytes as strings
        dtype, words = dtypes.INT8, [word.strip(b'"') for word in words]
    if not dtype.is_float:
        return np.array([_integer(word, dtype) for word in words], dtype.numpy)
    patterns = {at: word for at, word in enumerate(words) if not _FLOAT.fullmatch(word)}
    numbers = [0.0 if at in patterns else float(word) for at, word in enumerate(words)]
    array = round_to(np.array(numbers), dtype)
    for at, word in patterns.items():
        if not _BITS.fullmatch(word) or int(word, 16) >> dtype.bits:
            raise _not_an_element(word, dtype)
        dtypes.as_unsigned(array)[at] = int(word, 16)
    return array


def _integer(word: bytes, dtype: DType) -> int:
    """Signless types take the values of both signs, so 255 and -1 are the same i8."""
    if dtype is dtypes.BOOL:
        if word not in (b"true", b"false", b"1", b"0", b"-1"):
            raise _not_an_element(word, dtype)
        return word not in (b"false", b"0")
    if not _INTEGER.fullmatch(word):
        raise _not_an_element(word, dtype)
    value = int(word, 16 if b"x" in word else 10)
    if not dtype.low <= value < 1 << dtype.bits:
        raise _not_an_element(word, dtype)
    return value - (1 << dtype.bits) if value > dtype.high else value


def _not_an_element(word: bytes, dtype: DType) -> LiteralError:
    shown = word[:40].decode(errors="replace")
    return LiteralError(f"{shown!r} is not a value of {ELEMENT_NAMES[dtype]}")
