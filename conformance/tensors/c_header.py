"""A C header with a typed array for each tensor."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterator

import numpy as np

from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from .names import escape

_SIGNIFICANT = 48  # C promises to tell identifiers apart by their first 63 characters
_PER_LINE = 16
_PER_CHUNK = _PER_LINE << 12


class Header:
    """A C header being written.

    For C99 and C++17. The prefixes keep a graph's names from keywords and library functions.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: dict[str, int] = {}
        self._parts: list[bytes] = []

    def add(self, name: str, array: Array, dtype: DType) -> str:
        """Define `tensor_NAME` and `shape_NAME`, and return the first identifier."""
        safe = self._unused("_".join(re.findall("[A-Za-z0-9]+", name))[:_SIGNIFICANT] or "unnamed")
        elements = np.ascontiguousarray(array, dtype.numpy).reshape(-1)
        remark = f"{escape(name)}: {dtype} {list(array.shape)}"
        if dtype is dtypes.BOOL or (dtype.is_float and dtype not in (dtypes.FP32, dtypes.MXINT8)):
            elements = dtypes.as_unsigned(elements)
            remark += ", as bit patterns"
        self._parts.append(f"\n/* {remark} */\n".encode())
        self._parts += _definition(f"shape_{safe}", np.array(array.shape, np.int32))
        self._parts += _definition(f"tensor_{safe}", elements)
        return f"tensor_{safe}"

    def _unused(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._uses[wanted] = self._uses.get(wanted, 1) + 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._taken.add(name)
        return name

    def content(self) -> list[bytes]:
        """The guard follows from the content, so that a program can include several headers."""
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(part)
        guard = f"TOSAPY_{digest.hexdigest()[:12].upper()}_H"
        start = f"#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n"
        if any(b"INFINITY" in part or b"NAN" in part for part in self._parts):
            start += "#include <math.h>\n"  # only then, as firmware may have no C library
        return [start.encode(), *self._parts, b"\n#endif\n"]


def _definition(identifier: str, elements: Array) -> Iterator[bytes]:
    c_type = "float" if elements.dtype == np.float32 else f"{elements.dtype.name}_t"
    if not elements.size:
        yield f"static const {c_type} {identifier}[1] = {{0}}; /* empty */\n".encode()
        return
    start = f"static const {c_type} {identifier}[{elements.size}] = {{"
    if elements.size <= _PER_LINE:
        yield f"{start}{', '.join(_literals(elements))}}};\n".encode()
        return
    yield f"{start}\n".encode()
    for first in range(0, elements.size, _PER_CHUNK):
        literals = _literals(elements[first : first + _PER_CHUNK])
        rows = (literals[at : at + _PER_LINE] for at in range(0, len(literals), _PER_LINE))
        yield "".join(f"  {', '.join(row)},\n" for row in rows).encode()
    yield b"};\n"


def _literals(elements: Array) -> list[str]:
    if elements.dtype == np.float32:
        return list(map(_float_literal, elements.tolist()))
    if elements.dtype == np.int64:  # the digits of the lowest value overflow before the minus
        return ["INT64_MIN" if x == dtypes.INT64.low else str(x) for x in elements.tolist()]
    suffix = "u" if elements.dtype == np.uint64 else ""  # no signed type holds the largest
    return [f"{x}{suffix}" for x in elements.tolist()]


def _float_literal(value: float) -> str:
    """Nine digits tell every fp32 value from its neighbours."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{value:.8e}f"
