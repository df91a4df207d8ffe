"""Names of tests and tensors: selecting by them, and making file names of them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

from ...schema.disk.files import file_errors

DESCRIPTOR = "desc.json"  # the file that makes a folder a test
_LONGEST = 150
_WINDOWS_DEVICES = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)"


def escape(name: str) -> str:
    """Percent-encode all but letters, digits, `_`, `-` and inner dots."""

    def encoded(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))

    safe = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", lambda match: encoded(match[0]), name) or "%"
    if re.match(_WINDOWS_DEVICES, safe):
        safe = encoded(safe[0]) + safe[1:]
    if len(safe) > _LONGEST:
        import hashlib  # which loads OpenSSL

        return f"{safe[:_LONGEST]}~{hashlib.sha256(safe.encode()).hexdigest()[:12]}"
    return safe


class FileNames:
    """Gives each key its own name, also on file systems that ignore letter case."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._uses: dict[str, int] = {}

    def stem(self, name: str, key: Hashable = None) -> str:
        key = name if key is None else key
        if key not in self._given:
            safe = escape(name)
            uses = self._uses[safe.lower()] = self._uses.get(safe.lower(), 0) + 1
            self._given[key] = safe if uses == 1 else f"{safe}~{uses}"
        return self._given[key]


def locate(path: Path) -> Path:
    """A descriptor says `x.npy` even when the file on disk is `x.json`."""
    if path.suffix == ".npy" and not path.exists() and path.with_suffix(".json").exists():
        return path.with_suffix(".json")
    return path


def scale_path(path: Path) -> Path:
    """The file of a block-scaled tensor's scales."""
    return path.with_name(f"{path.stem}_scale{path.suffix}")


def files_of_tensor(path: Path) -> list[Path]:
    """All that may be read for the tensor at `path`. A new `x.npy` would hide an `x.json`."""
    with file_errors("read", path):
        parts = [path, scale_path(path)]
        return [*parts, *(found for part in parts if (found := locate(part)) != part)]


def label_prefix(scope: Sequence[tuple[str, int]]) -> str:
    """What tells a tensor from its twins in other runs of its block."""
    return "{}@{}/".format(*scope[-1]) if scope else ""


def matches(name: str, pattern: str) -> bool:
    """A part of the name or, with wildcards, the whole of it or of its last component."""
    if pattern in name:
        return True
    candidates = (name, name.rpartition("/")[2])
    return any(fnmatch.fnmatchcase(candidate, pattern) for candidate in candidates)
