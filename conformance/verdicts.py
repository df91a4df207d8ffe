"""The four verdicts, the causes of a failure, and what a verdict is about."""

from typing import NamedTuple

TOSAPY = "tosapy"  # the implementation, if no other is named
PASSED, FAILED, SKIPPED, UNCHECKED = VERDICTS = ("passed", "failed", "skipped", "unchecked")

# Why a test failed.
CAUSES = ("wrong", "refused", "crashed", "timeout", "unreadable", "illegal")
WRONG, REFUSED, CRASHED, TIMEOUT, UNREADABLE, ILLEGAL = CAUSES

# Reasons, and the starts of their lines, that summaries count or repeat.
UNCHANGED = "the command left it unchanged"
CANNOT_READ = "tosapy cannot run it: "
GUILTY = "the first guilty pass is "
CUT_SHORT = "shrinking ran out of time, so the finding may have more operators than it needs"

OUTPUT_FOLLOWS = "; its output ends:\n"  # in a reason, before what an implementation printed


class Tool(NamedTuple):
    """A program or a module of the implementation that a verdict is about."""

    path: str
    version: str
    sha256: str
