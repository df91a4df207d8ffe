"""The rows of an operator's table of supported types, and what each needs from a target.

A row lists one type for each type variable of the operator. `a|b` gives alternatives and `=`
repeats the first type. Then come optional flags: `any` (either profile), `+NAME` (the extension
EXT-NAME), `>=VERSION` and `<VERSION`. Whatever follows from the types alone is deduced.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..numerics import dtypes
from ..numerics.dtypes import DType
from .versions import NEWEST, OLDEST, Version, parse_version

PROFILES = ("PRO-INT", "PRO-FP")
EXTENSIONS = tuple(
    f"EXT-{name}"
    for name in (
        *("INT4", "INT16", "INT64", "BF16", "FP8E4M3", "FP8E5M2", "FFT", "VARIABLE"),
        *("CONTROLFLOW", "DYNAMIC", "DOUBLEROUND", "INEXACTROUND", "SHAPE", "ARGMIN", "MXFP-CONV"),
        *("MX-COMMON", "MX-FP4E2M1", "MX-FP6E2M3", "MX-FP6E3M2", "MX-FP8E4M3", "MX-FP8E5M2"),
        "MX-INT8",
    )
)

_GROUPS = {
    "INT": ("INT8", "INT16", "INT32"),
    "FLOAT": ("FP16", "BF16", "FP32"),
    "FP8": ("FP8E4M3", "FP8E5M2"),
    "MXFP": ("FP8E4M3", "FP8E5M2", "FP6E2M3", "FP6E3M2", "FP4E2M1"),
    "SCALED": tuple(scaled.name for scaled in dtypes.BLOCK_SCALED.values()),
}
_EXTENSION_OF = {
    dtypes.INT4: "INT4",
    dtypes.INT48: "INT16",
    dtypes.INT64: "INT64",
    dtypes.BF16: "BF16",
    dtypes.FP8E4M3: "FP8E4M3",
    dtypes.FP8E5M2: "FP8E5M2",
    dtypes.FP6E2M3: "MX-FP6E2M3",
    dtypes.FP6E3M2: "MX-FP6E3M2",
    dtypes.FP4E2M1: "MX-FP4E2M1",
    dtypes.MXINT8: "MX-INT8",
    dtypes.FP8UE8M0: "MX-COMMON",
}


class Row(NamedTuple):
    types: tuple[DType, ...]
    since: Version
    until: Version
    profiles: frozenset[str]  # any one of them
    extensions: frozenset[str]  # all of them


@functools.cache
def parse_rows(
    text: str, version: Version, near: tuple[DType, ...] = ()
) -> Mapping[tuple[DType, ...], Row]:
    """The rows of `text`, separated by semicolons, that hold in `version`.

    A table can have hundreds. With `near`, those that cannot be these types are left out.
    """
    rows = (row for line in text.split(";") for row in _expand(line.split(), near))
    return {row.types: row for row in rows if row.since <= version <= row.until}


def _expand(words: list[str], near: tuple[DType, ...]) -> Iterator[Row]:
    flags = [word for word in words if word[0] in "+<>" or word == "any"]
    choices = [
        [name for part in word.split("|") for name in _GROUPS.get(part, (part,))]
        for word in words
        if word not in flags
    ]
    for choice, wanted in zip(choices, near, strict=False):
        choice[:] = [name for name in choice if name in ("=", wanted.name)]
    for names in itertools.product(*choices):
        yield _row(tuple(dtypes.DTYPES[names[0] if n == "=" else n] for n in names), flags)


def _row(types: tuple[DType, ...], flags: list[str]) -> Row:
    extensions = {flag[1:] for flag in flags if flag[0] == "+"}
    for dtype in types:
        name = _EXTENSION_OF.get(dtype.element or dtype, "")
        if dtype.element or dtypes.FP8UE8M0 in types:
            extensions.add("MX-COMMON")
            name = name.replace("FP8E", "MX-FP8E")
        extensions |= {name} - {""}
    since = [parse_version(flag[2:]) for flag in flags if flag[0] == ">"]
    if any(name.startswith(("MX", "INT64")) for name in extensions):
        since.append(Version.V1_1)
    elif any(name.startswith("FP8") for name in extensions):
        since.append(Version.V1_0_PRE)
    before = [Version(parse_version(flag[1:]) - 1) for flag in flags if flag[0] == "<"]
    if any(dtype.is_float or dtype.element for dtype in types):
        profiles: tuple[str, ...] = ("PRO-FP",)
    else:
        profiles = PROFILES if "any" in flags or dtypes.INT64 in types else ("PRO-INT",)
    return Row(
        types,
        max(since, default=OLDEST),
        min(before, default=NEWEST),
        frozenset(profiles),
        frozenset(f"EXT-{name}" for name in extensions),
    )
