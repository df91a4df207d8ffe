"""Limits that stop a damaged or runaway graph, and the cores that a process may keep busy."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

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
    advice = f"raise the limit with --max-{limit}, {_variable(limit)} or Limits({limit}=...)"
    error = LimitError(f"{what}; {advice}")
    error.limit = limit
    return error


# The variables by which OpenBLAS, OpenMP, MKL and Accelerate take their number of threads.
THREAD_VARIABLES = (
    *("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)


def cores() -> int:
    """Those that it may run on, or fewer if a container grants it the time of fewer."""
    return min([visible_cores(), *quotas()])


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """The CPU quota, in cores, of this process's control group and of each one above it."""
    try:
        groups = [
            line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().split("\n")
        ]
    except OSError:
        return
    for _, controllers, name in (group for group in groups if len(group) == 3):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers, and keeps both numbers in one file.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            with contextlib.suppress(OSError, ValueError):  # no such group, or the quota "max"
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
