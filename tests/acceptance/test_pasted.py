"""MLIR as people hold it: the reproducers of the shared material."""

import os
import subprocess

import pytest
from material import SCRIPTS, SHARED, failures

import tosapy

PASTED = SHARED / "faults" / "pasted"
WITH_SCRIPTS = [
    *("bare-operation", "iree-check-harness", "pasted-surroundings", "runner-print-call"),
    "several-dumps-in-one-file",
]
WITH_RESULTS = {
    "dialect-integer-types": "dialect_types",
    "int64-values-int32-indices": "dialect_types",
    "old-text-inexact-stride": "inexact_stride",
    "tensor-dialect-glue": "other_dialect",
}


@pytest.mark.parametrize("name", WITH_SCRIPTS)
def test_a_reproducers_script_succeeds(name):
    environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    script = ["sh", PASTED / name / "repro.sh"]
    ended = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_stored_results_are_met_and_the_departures_are_listed():
    report = tosapy.conform([PASTED / name for name in WITH_RESULTS], jobs=1)
    assert (failures(report), len(report.tests)) == ({}, 4)
    for name, rule in WITH_RESULTS.items():
        found = {(v.kind, v.rule) for v in tosapy.check(PASTED / name / "test.mlir")}
        assert found == {("OUTSIDE", rule)}


def test_a_spoilt_expectation_fails_tosapy_and_another_implementation(tmp_path):
    text = (PASTED / "iree-check-harness" / "test.mlir").read_text()
    (tmp_path / "right.mlir").write_text(text)
    (tmp_path / "spoilt.mlir").write_text(text.replace("[4, 9]", "[4, 8]"))
    for target in ({}, {"backend": "mlir"}):
        report = tosapy.conform(tmp_path, jobs=1, **target)
        assert [test.verdict for test in report.tests] == ["passed", "failed"]
