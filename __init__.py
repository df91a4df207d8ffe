"""tosapy: an interpreter and conformance runner for TOSA. The names in `__all__` are public."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .schema.errors import (
    FormatError,
    IllegalGraphError,
    InputError,
    LimitError,
    TosaError,
    UnpredictableError,
    UnsupportedError,
    Violation,
)
from .schema.limits import Limits

if TYPE_CHECKING:
    from .conformance.batch.conform import conform
    from .conformance.compare import Mismatch
    from .conformance.convert import convert
    from .conformance.debug.check import check
    from .conformance.debug.diff import Diff, diff
    from .conformance.debug.extract import extract
    from .conformance.debug.info import info
    from .conformance.report import Report, merge
    from .conformance.runner import Result, run_test, verify
    from .interpreter.api import Interpreter
    from .schema.graph import Graph
    from .schema.loading import load, save

__version__ = "0.1.0"
__all__ = [
    "Diff",
    "FormatError",
    "Graph",
    "IllegalGraphError",
    "InputError",
    "Interpreter",
    "LimitError",
    "Limits",
    "Mismatch",
    "Report",
    "Result",
    "TosaError",
    "UnpredictableError",
    "UnsupportedError",
    "Violation",
    "check",
    "conform",
    "convert",
    "diff",
    "extract",
    "info",
    "load",
    "merge",
    "run_test",
    "save",
    "verify",
]

# Imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "conformance.batch.conform": ("conform",),
    "conformance.compare": ("Mismatch",),
    "conformance.convert": ("convert",),
    "conformance.debug.check": ("check",),
    "conformance.debug.diff": ("Diff", "diff"),
    "conformance.debug.extract": ("extract",),
    "conformance.debug.info": ("info",),
    "conformance.report": ("Report", "merge"),
    "conformance.runner": ("Result", "run_test", "verify"),
    "interpreter.api": ("Interpreter",),
    "schema.graph": ("Graph",),
    "schema.loading": ("load", "save"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
