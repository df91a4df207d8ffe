"""How many cores this process may keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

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
