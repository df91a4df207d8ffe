"""Ending a process together with everything that it started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep this process the ancestor of all that it starts, even of a daemon. Only Linux can."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_group(pid: int) -> None:
    """`pid` must have been started in a session of its own."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def end_tree(pid: int) -> None:
    """As `end_group`, and also the descendants that have moved to groups of their own."""
    try:
        if sys.platform != "win32":
            _send(pid, signal.SIGSTOP)  # it starts no more, and stays to adopt the orphans
            end_descendants(pid)
    finally:
        end_group(pid)


def end_descendants(pid: int) -> None:
    if sys.platform == "win32":
        return  # `end_group` reaches them there
    ended: set[int] = set()
    while found := _descendants(pid) - ended:  # one may fork while the others are being ended
        for descendant in found:
            _send(descendant, signal.SIGKILL)
        ended |= found


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _descendants(root: int) -> set[int]:
    children = defaultdict(list)
    for pid, parent in _parents():
        children[parent].append(pid)
    found, pending = set(), [root]
    while pending:
        below = children.pop(pending.pop(), [])
        found.update(below)
        pending += below
    return found


def _parents() -> Iterator[tuple[int, int]]:
    """Each process and its parent. A small Linux image has no `ps`."""
    if sys.platform == "linux":
        for entry in Path("/proc").iterdir():
            if entry.name.isdigit():
                with contextlib.suppress(OSError, IndexError):  # it has just ended
                    after_name = (entry / "stat").read_bytes().rpartition(b")")[2]
                    yield int(entry.name), int(after_name.split()[1])
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
            rows = [tuple(map(int, line.split())) for line in ps.communicate()[0].splitlines()]
        yield from ((pid, parent) for pid, parent in rows if pid != ps.pid)
