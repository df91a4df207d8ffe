"""A sample on each real back end: every type of port, and each way to fail."""

import shutil

import numpy as np
import pytest
from graphs import accumulator, addition, illegal_addition, one
from material import ROOT, failures

import tosapy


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


@pytest.mark.parametrize("backend", ["arm", "iree", "mlir"])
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
