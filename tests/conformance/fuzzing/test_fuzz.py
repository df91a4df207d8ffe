"""`fuzz` and the shrinker, on stand-in devices in this process."""

import numpy as np
from planted import buried, device, operators_in

import tosapy
from tosapy.conformance.fuzzing.fuzz import Finding
from tosapy.conformance.fuzzing.generate.scope import Scope
from tosapy.conformance.fuzzing.generate.suite import random_program
from tosapy.conformance.fuzzing.shrink.shrinker import Failure, complaint


def spoiling(*operators):
    """A device whose results are wrong wherever the graph has one of these operators."""
    right = device()

    def run(descriptor, out):
        status = right(descriptor, out)
        if set(operators) & set(operators_in(descriptor.parent)):
            for path in out.glob("*.npy"):
                np.save(path, ~np.load(path))
        return status

    return run


def test_wrong_results_are_one_finding_only_if_they_shrink_to_the_same_operators(tmp_path):
    def alone_or_together(descriptor, out):
        """BITWISE_NOT is wrong at rank 4, and beside BITWISE_XOR at any rank."""
        graph = tosapy.load(descriptor.parent / "test.tosa")
        is_four = any(len(t.shape) == 4 for t in graph.outputs)
        has_xor = "BITWISE_XOR" in operators_in(descriptor.parent)
        return spoiling("BITWISE_XOR" if has_xor else "BITWISE_NOT" * is_four)(descriptor, out)

    scope = {"operators": ["BITWISE_NOT", "BITWISE_XOR"], "size": "1-4", "profiles": ["PRO-INT"]}
    report = tosapy.fuzz(tmp_path, count=14, sut=alone_or_together, **scope)
    failed = [test for test in report.tests if test.verdict == "failed"]
    assert {test.name.partition("/")[0] for test in failed} == {
        "wrong-bitwise_not-int",
        "wrong-bitwise_xor-int",
    }
    for test in failed:
        assert operators_in(tmp_path / test.name.partition("/")[0]) == [test.operator]


def test_a_wrong_result_is_always_shrunk_before_it_joins_a_finding():
    program, _ = random_program(Scope(), 0, 0)
    for cause, is_same in (("wrong", False), ("crashed", True)):
        result = tosapy.Result("failed", "it fell over", cause=cause)
        finding = Finding("name", cause, complaint(result), [program.steps[0].op], "int8")
        assert finding.explains(Failure(program, None, result, None)) == is_same


def test_a_right_device_has_no_finding(tmp_path):
    report = tosapy.fuzz(tmp_path, count=4, size=3, profiles=["PRO-INT"], sut=device())
    assert report.summary["passed"] == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "report.json"]


def test_shrinking_keeps_the_cause_though_smaller_tests_fail_for_another(tmp_path):
    """Only the whole graph is refused, so the shrinker stops minding the message."""

    def run(descriptor, out):
        is_whole = len(operators_in(descriptor.parent)) > 5
        return 2 if is_whole else spoiling(*operators_in(descriptor.parent))(descriptor, out)

    graph, inputs = buried()
    assert tosapy.shrink(graph, tmp_path, inputs=inputs, sut=run).cause == "refused"
    assert len(operators_in(tmp_path)) == 6
