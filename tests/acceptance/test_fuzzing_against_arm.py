"""Generated tests on the real back ends, and known faults of theirs found with no help."""

import pytest
from planted import operators_in

import tosapy


def test_arms_model_runs_generated_tests_and_agrees(tmp_path):
    tosapy.generate(tmp_path, count=60, seed=5)
    report = tosapy.conform(tmp_path, backend="arm")
    assert [(r.name, r.reason) for r in report.tests if r.verdict == "failed"] == []
    assert report.summary["passed"] >= 57


@pytest.mark.parametrize(
    ("backend", "choices", "finding"),
    [
        (
            "mlir",
            {"operators": ["RESIZE"], "profiles": ["PRO-INT"], "count": 17, "size": 1},
            "wrong-resize-int",
        ),
        (
            "iree",
            {"operators": ["SIN"], "profiles": ["PRO-FP"], "count": 8, "size": "1-2"},
            "wrong-sin-float",
        ),
    ],
)
def test_a_real_fault_is_found_and_arms_model_confirms_it(tmp_path, backend, choices, finding):
    report = tosapy.fuzz(tmp_path, backend=backend, **choices)
    assert report.summary["passed"] and len(operators_in(tmp_path / finding)) == 1
    assert tosapy.conform(tmp_path / finding, backend="arm").summary["passed"] == 1
