"""tosapy as a system under test: `tosa_verif_run_tests --sut-module tosapy.conformance.sut`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tosa_tools.runner.tosa_test_runner import TosaTestRunner

from ..schema.errors import TosaError
from .cases.descriptor import read_descriptor
from .dropin.run import run_like_arm, status_of

__all__ = ["TosaSUTRunner"]


class TosaSUTRunner(TosaTestRunner):  # type: ignore[misc]
    def runTestGraph(self) -> tuple[Any, str | None]:
        results = TosaTestRunner.TosaGraphResult
        try:
            case = read_descriptor(Path(self.descFile))
            precise = bool(self.args.precise_mode)
            violations = run_like_arm(case, case.folder, self.args.tosa_level, precise=precise)
        except TosaError as error:
            return results.OTHER_ERROR, str(error)
        return results(status_of(violations)), "\n".join(map(str, violations)) or None
