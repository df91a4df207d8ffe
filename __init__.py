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
    from .conformance.datasets.result import DataSetResult
    from .conformance.generate.compare import compare
    from .conformance.generate.fuzz import fuzz
    from .conformance.generate.shrink import shrink
    from .conformance.generate.suite import generate
    from .conformance.judging.mismatch import Mismatch
    from .conformance.judging.result import Result
    from .conformance.layers.diff import Diff, diff
    from .conformance.layers.extract import extract
    from .conformance.reports.report import Report, merge
    from .conformance.runs.single import run_test, verify
    from .conformance.tools.check import check
    from .conformance.tools.convert import convert
    from .conformance.tools.info import info
    from .conformance.twins.report import SqnrReport
    from .conformance.twins.sqnr import sqnr
    from .interpreter.api import Interpreter
    from .interpreter.graphs.builder import Builder
    from .interpreter.graphs.export import save
    from .schema.formats.load_save import load
    from .schema.graph.graph import Graph

__version__ = "0.1.0"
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

# Imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "conformance.batch.conform": ("conform",),
    "conformance.datasets.result": ("DataSetResult",),
    "conformance.generate.compare": ("compare",),
    "conformance.generate.fuzz": ("fuzz",),
    "conformance.generate.shrink": ("shrink",),
    "conformance.generate.suite": ("generate",),
    "conformance.judging.mismatch": ("Mismatch",),
    "conformance.judging.result": ("Result",),
    "conformance.layers.diff": ("Diff", "diff"),
    "conformance.layers.extract": ("extract",),
    "conformance.reports.report": ("Report", "merge"),
    "conformance.runs.single": ("run_test", "verify"),
    "conformance.tools.check": ("check",),
    "conformance.tools.convert": ("convert",),
    "conformance.tools.info": ("info",),
    "conformance.twins.report": ("SqnrReport",),
    "conformance.twins.sqnr": ("sqnr",),
    "interpreter.api": ("Interpreter",),
    "interpreter.graphs.builder": ("Builder",),
    "interpreter.graphs.export": ("save",),
    "schema.formats.load_save": ("load",),
    "schema.graph.graph": ("Graph",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
