"""The four verdicts, the causes of a failure, and what a verdict is about."""

from typing import NamedTuple

TOSAPY = "tosapy"  # the implementation, if no other is named
PASSED, FAILED, SKIPPED, UNCHECKED = VERDICTS = ("passed", "failed", "skipped", "unchecked")

# Why a test failed.
CAUSES = ("wrong", "refused", "crashed", "timeout", "unreadable")
WRONG, REFUSED, CRASHED, TIMEOUT, UNREADABLE = CAUSES

OUTPUT_FOLLOWS = "; its output ends:\n"  # in a reason, before what an implementation printed


class Tool(NamedTuple):
    """A program or a module of the implementation that a verdict is about."""

    path: str
    version: str
    sha256: str
