"""The version stamp of a file, and the generation that it proposes."""

from __future__ import annotations

from ..spec.versions import Version
from .layout import Document

STAMPS = {
    Version.V0_60: (0, 60),
    Version.V0_70: (0, 70),
    Version.V0_80: (0, 80),
    Version.V0_90: (0, 90),
    Version.V1_0_PRE: (1, 0),
    Version.V1_0: (1, 0),
    Version.V1_1: (1, 1),
}


_PROPOSED = {stamp: version for version, stamp in STAMPS.items()} | {
    (-1, -1): Version.V0_60,  # 0.60 stores no stamp, because 0.60.0 was the default
    (0, 100): Version.V1_0_PRE,
}


def proposed_version(stamp: tuple[int, int]) -> Version:
    return _PROPOSED.get(stamp, Version.V1_1)


def stamp_of(version: Version) -> Document:
    major, minor = STAMPS[version]
    is_draft = version in (Version.V1_0_PRE, Version.V1_1)
    return {"_major": major, "_minor": minor, "_patch": 0, "_draft": is_draft}
