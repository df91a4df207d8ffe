"""`compare` and `--through` on the shared reproducers, on faulty rewrites and on LLVM's passes."""

import pytest
import rewrites
from material import SHARED

import tosapy

FAULTS = SHARED / "faults" / "compare"
CANONICALIZE = "mlir-opt-22 --canonicalize"


@pytest.mark.parametrize(
    "name",
    [
        "dynamic-size-one",
        "ignores-variables",
        "inexact-round",
        "misses-threshold",
        "weaker-accumulator",
    ],
)
def test_a_broken_pass_does_not_agree(name):
    before, after = (FAULTS / f"compare-{name}" / file for file in ("a.mlir", "b.mlir"))
    assert tosapy.compare(before, after).verdict == "failed"
    assert tosapy.compare(before, before, runs=6).verdict == "passed"


@pytest.mark.parametrize("name", ["dynamic-called-illegal", "endless-loop"])
def test_an_awkward_graph_agrees_with_itself(name, cli):
    graph = FAULTS / f"compare-{name}" / "a.mlir"
    assert "PASSED" in cli("compare", graph, graph, "--max-iterations", 1000, "--random", 1)


def test_the_illegal_graph_is_named(cli):
    graphs = [FAULTS / "compare-which-is-illegal" / file for file in ("a.mlir", "b.mlir")]
    for order in (graphs, graphs[::-1]):
        printed = cli("compare", *order, status=3)
        assert "b.mlir" in printed and "a.mlir" not in printed


def test_random_inputs_suit_a_dynamic_pool(cli):
    assert "UNCHECKED" in cli("run", FAULTS / "random-dynamic-size" / "test.mlir", "--random", 0)


def test_a_new_fault_of_an_operator_with_a_known_one_is_news(tmp_path, monkeypatch):
    device = FAULTS / "fuzz-known-hides-regression" / "device.py"
    choices = {"backend": device, "operators": ["RESIZE"], "size": 1, "count": 30, "jobs": 1}
    tosapy.fuzz(tmp_path / "first", **choices)
    choices["known_failures"] = tmp_path / "first" / "report.json"
    assert not any(test.is_new_failure for test in tosapy.fuzz(tmp_path / "same", **choices).tests)
    monkeypatch.setenv("NEW", "1")
    assert any(test.is_new_failure for test in tosapy.fuzz(tmp_path / "new", **choices).tests)


@pytest.mark.parametrize("name", rewrites.REWRITES)
def test_a_faulty_rewrite_is_found_and_shrunk_to_its_operator(name, tmp_path):
    operator = rewrites.REWRITES[name][0]
    scope = {"operators": [operator], "size": "1-2"}
    if operator == "VARIABLE_WRITE":
        scope = {"operators": [operator, "VARIABLE_READ", "ADD"], "size": "3-4"}
    found = rewrites.findings(name, tmp_path, count=100, jobs=1, **scope)
    assert operator in min(found, key=len) and len(min(found, key=len)) <= 2


def test_a_real_miscompilation_is_found_and_its_file_shows_it_again(tmp_path):
    scope = {"operators": ["NEGATE"], "size": 2, "profiles": ["PRO-INT"]}
    report = tosapy.fuzz(tmp_path, through=CANONICALIZE, count=100, jobs=1, **scope)
    assert report.summary["passed"]
    again = tosapy.compare(
        tmp_path / "wrong-negate-negate-int" / "test.mlir", through=CANONICALIZE, jobs=1
    )
    assert [test.cause for test in again.tests] == ["wrong"]
