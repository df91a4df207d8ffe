"""The four verdicts."""

from __future__ import annotations

PASSED, FAILED, SKIPPED, UNCHECKED = VERDICTS = ("passed", "failed", "skipped", "unchecked")
