"""The shared suites and networks. These tests need them, and fail if they are absent."""

import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("TOSAPY_SHARED", ROOT.parent / "shared")).resolve()
SCRIPTS = Path(sys.executable).parent
SIZES = {"0.60": 1693, "0.70": 742, "0.80": 1153, "0.90": 764, "1.0": 885, "1.1": 614}
HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- &amp; __proto__"


def cases(folder, negative=None):
    """(folder, descriptor) of each test, or of the positive or the negative ones."""
    found = [(p.parent, json.loads(p.read_text())) for p in sorted(folder.rglob("desc.json"))]
    found = [c for c in found if negative in (None, c[1].get("expected_failure", False))]
    assert found, f"no tests under {folder}"
    return found


def failures(report):
    return {r.name: r.reason for r in report.tests if r.verdict != "passed"}
