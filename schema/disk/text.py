"""Text files as people save them: in any usual encoding, under a title, or inside a fence."""

from __future__ import annotations

import math
import re

from ..errors import FormatError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*", re.M)
_MOST_TITLE_LINES = 10


def decode_text(data: bytes | memoryview) -> str:
    """UTF-8, UTF-16 or UTF-32 with a byte-order mark, or else Windows-1252.

    A sample of one byte leaves nothing to statistics, so the first encoding that is valid wins.
    """
    from charset_normalizer import from_bytes

    text = from_bytes(
        bytes(data),
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if text is None:
        raise FormatError("not text: it is neither Unicode nor Windows-1252")
    return str(text)


def unwrapped(text: str, opening: str = "") -> str:
    """The content alone, with empty lines in place of a Markdown fence and of any title.

    The title is what stands above the first line that matches the pattern `opening`. Lines keep
    their numbers, so that an error can name one.
    """
    fences = list(_FENCE.finditer(text)) if "```" in text or "~~~" in text else []
    if len(fences) > 2:
        raise FormatError("it has several fenced blocks; keep only the one to read")
    if len(fences) == 2 or (fences and text[fences[0].end() :].strip()):
        text = _from(fences[0].end(), text[: fences[1].start()] if fences[1:] else text)
    elif fences:
        text = text[: fences[0].start()]
    title = re.match(rf"\s*(?:\S[^\n]*\n\s*){{0,{_MOST_TITLE_LINES}}}?(?={opening})", text)
    return _from(text.rfind("\n", 0, title.end()) + 1, text) if title else text


def _from(start: int, text: str) -> str:
    return "\n" * text.count("\n", 0, start) + text[start:]
