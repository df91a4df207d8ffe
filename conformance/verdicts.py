"""The four verdicts, and the causes of a failure."""

from __future__ import annotations

PASSED, FAILED, SKIPPED, UNCHECKED = VERDICTS = ("passed", "failed", "skipped", "unchecked")

# Why a test failed.
CAUSES = ("wrong", "refused", "crashed", "timeout", "unreadable")
WRONG, REFUSED, CRASHED, TIMEOUT, UNREADABLE = CAUSES

OUTPUT_FOLLOWS = "; its output ends:\n"  # in a reason, before what an implementation printed
