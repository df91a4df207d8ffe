"""A sample on each real back end: every type of port, and each way to fail."""

import shutil

import numpy as np
import pytest
from graphs import accumulator, addition, illegal_addition, one
from material import ROOT, SHARED, failures

import tosapy
from tosapy.conformance.cases.writer import write_test


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Results are left to tosapy, whose own are tested against the corpus."""
    root = tmp_path_factory.mktemp("sample")
    shutil.copytree(ROOT / "examples" / "tiny_cnn", root / "network")
    one("LOGICAL_NOT", [([True, False, True], "BOOL")], "BOOL", [3]).write_test(root / "bool")
    one("IDENTITY", [([-7, 7, -1], "INT4")], "INT4", [3]).write_test(root / "int4")
    one("IDENTITY", [([-(1 << 40), 5], "INT48")], "INT48", [2]).write_test(root / "int48")
    one("ABS", [(-2.5, "BF16")], "BF16", []).write_test(root / "scalar")
    addition(version="0.80").write_test(root / "old")
    accumulator().write_test(root / "variable")
    illegal_addition().write_test(root / "illegal", expected_failure=True)
    return root


@pytest.mark.parametrize("backend", ["arm", "iree", "mlir"])
def test_a_back_end_runs_a_sample(backend, sample):
    report = tosapy.conform(sample, backend=backend, jobs=1)
    assert (failures(report), len(report.tests)) == ({}, 8)


def test_vulkan_runs_a_sample_and_refuses_variables(sample):
    report = tosapy.conform(sample, backend="vulkan", jobs=1)
    causes = {test.name: test.cause for test in report.tests if test.verdict != "passed"}
    assert (causes, len(report.tests)) == ({"variable": "refused"}, 8)


def test_vulkan_gives_outputs_that_are_other_ports(tmp_path):
    b = tosapy.Builder()
    b.input("unused", (3,), "int8")
    x = b.input("x", (2,), "int32")
    y = b.negate(x)
    graph = b.build({"same": b.negate(y), "y": y})
    write_test(tmp_path, graph, {"unused": np.int8([1, 2, 3]), "x": np.int32([5, -6])})
    assert tosapy.conform(tmp_path, backend="vulkan").summary["passed"] == 1


def test_vulkan_without_a_driver_is_an_error_before_any_test(sample, monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "absent.json"))
    with pytest.raises(tosapy.InputError, match="no working Vulkan driver"):
        tosapy.conform(sample, backend="vulkan", jobs=1)


@pytest.mark.parametrize("backend", ["arm", "iree", "mlir", "vulkan"])
def test_its_own_results_are_judged(backend, tmp_path):
    addition().write_test(tmp_path / "t", np.array([11, 23], np.int32))
    (record,) = tosapy.conform(tmp_path / "t", backend=backend).tests
    assert (record.cause, "expected 23, actual 22" in record.reason) == ("wrong", True)


@pytest.mark.parametrize("backend", ["iree", "mlir"])
def test_a_refusal_is_no_wrong_answer(backend, corpus):
    """Neither compiler lowers INEXACT_ROUND."""
    tests = sorted(corpus.glob("tosa-1.0/**/rescale_*_rmI_*"))
    test = next(path for path in tests if "ERRORIF" not in path.name)
    (record,) = tosapy.conform(test, backend=backend).tests
    assert (record.cause, "tosa.rescale" in record.reason) == ("refused", True)


@pytest.mark.parametrize(
    ("backend", "case", "verdicts"),
    [
        *((backend, "unsigned-ports/tests", ["passed"] * 2) for backend in ("arm", "iree", "mlir")),
        ("mlir", "unsigned-ports/cast_to_ui8", ["passed"]),
        ("mlir", "mlir-fp8", ["passed"]),
        ("arm", "arm-backend-dynamic-size", ["passed"]),
        ("iree", "unsupported-counts-as-illegal/legal_cast", ["failed"]),
        ("mlir", "unsupported-counts-as-illegal/legal_matmul", ["failed"]),
    ],
)
def test_a_back_end_answers_for_its_own_faults_only(backend, case, verdicts):
    report = tosapy.conform(SHARED / "faults" / "backends" / case, backend=backend, jobs=1)
    assert [test.verdict for test in report.tests] == verdicts


def test_arms_model_is_given_the_level(tmp_path):
    addition(np.zeros([1] * 7), np.zeros([1] * 7)).write_test(
        tmp_path / "rank", expected_failure=True
    )
    window = {"kernel": [1, 1], "stride": [8193, 1], "pad": [0] * 4, "nan_mode": "PROPAGATE"}
    one("MAX_POOL2D", [([[[[1]]]], "INT8")], "INT8", [1] * 4, **window).write_test(tmp_path / "far")
    assert tosapy.conform(tmp_path, backend="arm").summary["passed"] == 2


def test_a_variable_may_have_the_name_of_a_function_that_llvm_needs(tmp_path):
    b = tosapy.Builder()
    reads = [b.variable_read(b.variable(name, np.int32([3]))) for name in ("read", "entry")]
    write_test(tmp_path, b.build({"y": b.add(*reads)}), {})
    assert tosapy.conform(tmp_path, backend="mlir").summary["passed"] == 1
