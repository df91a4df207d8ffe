"""Limits that stop a damaged or runaway graph."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from .errors import InputError, LimitError

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
DEFAULTS = {"memory": 8 << 30, "nesting": 64, "iterations": 200_000}


def parse_amount(text: str) -> int:
    """A positive whole number, with an optional K, M, G or T for powers of 1024."""
    match = re.fullmatch(r"\s*(\d{1,30})\s*(?:([KMGT])I?B?)?\s*", text.upper())
    if not match or int(match[1]) == 0:
        raise InputError(f"{text!r} is not a positive whole number such as 500000 or 16G")
    return int(match[1]) * _UNITS[match[2] or ""]


def format_bytes(count: int) -> str:
    for unit in "TGMK":
        if count >= _UNITS[unit]:
            return f"{min(count, 1 << 200) / _UNITS[unit]:.4g} {unit}iB"
    return f"{count} bytes"


def _variable(limit: str) -> str:
    return f"TOSAPY_MAX_{limit.upper()}"


def _default(limit: str) -> int:
    text = os.environ.get(_variable(limit))
    try:
        return parse_amount(text) if text else DEFAULTS[limit]
    except InputError as error:
        raise InputError(f"{_variable(limit)}: {error}") from None


@dataclass(frozen=True)
class Limits:
    """Bytes of live tensors, depth of nesting, and loop iterations in one run."""

    memory: int = field(default_factory=lambda: _default("memory"))
    nesting: int = field(default_factory=lambda: _default("nesting"))
    iterations: int = field(default_factory=lambda: _default("iterations"))


def past_limit(limit: str, what: str) -> LimitError:
    return LimitError(
        f"{what}; raise the limit with --max-{limit}, {_variable(limit)} or Limits({limit}=...)"
    )
