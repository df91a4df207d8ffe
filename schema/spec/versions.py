"""The generations of TOSA whose rules or file layout differ."""

from __future__ import annotations

from enum import IntEnum

from ..errors import InputError


class Version(IntEnum):
    V0_60 = 0
    V0_70 = 1
    V0_80 = 2
    V0_90 = 3
    V1_0_PRE = 4
    V1_0 = 5
    V1_1 = 6

    @property
    def label(self) -> str:
        return LABELS[self]


LABELS = ("0.60", "0.70", "0.80", "0.90", "1.0-pre", "1.0", "1.1")
OLDEST, NEWEST = Version.V0_60, Version.V1_1


def parse_version(text: str) -> Version:
    """A label, or a full release number such as 1.0.2."""
    for candidate in (text, ".".join(text.split(".")[:2])):
        if candidate in LABELS:
            return Version(LABELS.index(candidate))
    raise InputError(f"unknown TOSA version {text!r}; choose from {', '.join(LABELS)}")
