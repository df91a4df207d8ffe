"""Recognising and selecting tests and tensors by name."""

from __future__ import annotations

import fnmatch

DESCRIPTOR = "desc.json"  # the file that makes a folder a test


def matches(name: str, pattern: str) -> bool:
    """A part of the name or, with wildcards, the whole of it or of its last component."""
    if pattern in name:
        return True
    candidates = (name, name.rpartition("/")[2])
    return any(fnmatch.fnmatchcase(candidate, pattern) for candidate in candidates)
