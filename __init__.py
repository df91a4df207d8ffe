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
    from .conformance.datasets.run import DataSetResult
    from .conformance.diff.diff import diff
    from .conformance.diff.extract import extract
    from .conformance.diff.findings import Diff
    from .conformance.fuzzing.compare import compare
    from .conformance.fuzzing.fuzz import fuzz
    from .conformance.fuzzing.generate.suite import generate
    from .conformance.fuzzing.shrink.shrink import shrink
    from .conformance.judging.result import Mismatch, Result
    from .conformance.reports.report import Report, merge
    from .conformance.runs.convert import convert
    from .conformance.runs.inspect import check, info
    from .conformance.runs.single import run_test, verify
    from .conformance.sqnr.report import SqnrReport
    from .conformance.sqnr.sqnr import sqnr
    from .interpreter.api import Interpreter
    from .interpreter.editing.builder import Builder
    from .interpreter.editing.export import save
    from .schema.formats.load_save import load
    from .schema.graph.graph import Graph

__version__ = "0.2.0"
# Each is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "conformance.batch.conform": ("conform",),
    "conformance.datasets.run": ("DataSetResult",),
    "conformance.diff.diff": ("diff",),
    "conformance.diff.findings": ("Diff",),
    "conformance.diff.extract": ("extract",),
    "conformance.fuzzing.compare": ("compare",),
    "conformance.fuzzing.fuzz": ("fuzz",),
    "conformance.fuzzing.generate.suite": ("generate",),
    "conformance.fuzzing.shrink.shrink": ("shrink",),
    "conformance.judging.result": ("Mismatch", "Result"),
    "conformance.reports.report": ("Report", "merge"),
    "conformance.runs.convert": ("convert",),
    "conformance.runs.inspect": ("check", "info"),
    "conformance.runs.single": ("run_test", "verify"),
    "conformance.sqnr.report": ("SqnrReport",),
    "conformance.sqnr.sqnr": ("sqnr",),
    "interpreter.api": ("Interpreter",),
    "interpreter.editing.builder": ("Builder",),
    "interpreter.editing.export": ("save",),
    "schema.formats.load_save": ("load",),
    "schema.graph.graph": ("Graph",),
}
__all__ = [
    "Builder",
    "DataSetResult",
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
    "SqnrReport",
    "TosaError",
    "UnpredictableError",
    "UnsupportedError",
    "Violation",
    "check",
    "compare",
    "conform",
    "convert",
    "diff",
    "extract",
    "fuzz",
    "generate",
    "info",
    "load",
    "merge",
    "run_test",
    "save",
    "shrink",
    "sqnr",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
