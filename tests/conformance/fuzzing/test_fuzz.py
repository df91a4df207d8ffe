"""`fuzz` and the shrinker, on stand-in devices in this process."""

import numpy as np
import pytest
from graphs import addition
from planted import buried, device, operators_in

import tosapy
from tosapy.conformance.fuzzing import fuzz
from tosapy.conformance.fuzzing.finding import Finding
from tosapy.conformance.fuzzing.fuzz import explains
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
        assert explains(finding, Failure(program, None, result, None)) == is_same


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


def test_a_test_that_passed_in_the_baseline_is_news_under_a_known_finding(tmp_path):
    def at_ranks(*ranks):
        def run(descriptor, out):
            (output,) = tosapy.load(descriptor.parent / "test.tosa").outputs
            return spoiling("BITWISE_NOT" * (len(output.shape) in ranks))(descriptor, out)

        return run

    def news(folder, sut, **more):
        scope = {"count": 8, "operators": ["BITWISE_NOT"], "size": 1, "known_failures": known}
        report = tosapy.fuzz(tmp_path / folder, sut=sut, **scope, **more)
        return [test.is_new_failure for test in report.tests if test.verdict == "failed"]

    known = None
    first = news("first", at_ranks(4))
    known = tmp_path / "first" / "report.json"
    assert first and not any(news("again", at_ranks(4)))
    assert not any(news("other tests", at_ranks(4), dynamic=True))
    assert sorted(news("worse", at_ranks(*range(7)))) == [False] * len(first) + [True] * (
        8 - len(first)
    )


def test_a_finding_that_was_not_shrunk_says_so_and_is_no_news_by_its_name(tmp_path, monkeypatch):
    def refusing(descriptor, out):
        return 77 if "CLZ" in operators_in(descriptor.parent) else device()(descriptor, out)

    scope = {"count": 1, "operators": ["CLZ", "ADD"], "size": 8, "sut": refusing}
    monkeypatch.setattr(fuzz, "_SECONDS_TO_FINISH", -1e9)
    for known, is_new in (("refused-clz-int", False), ("refused-abs-int", True)):
        (tmp_path / "known.txt").write_text(known)
        options = {"known_failures": tmp_path / "known.txt", "minutes": 1}
        (test,) = tosapy.fuzz(tmp_path / known, **scope, **options).tests
        note = (tmp_path / known / test.name.partition("/")[0] / "README.txt").read_text()
        assert "ran out of time" in note and "was shrunk" not in note
        assert test.is_new_failure == is_new


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_generated_graph_may_replace_itself(version, tmp_path):
    tests = tosapy.generate(tmp_path, count=9, size="1-6", dynamic=True, version=version)
    graphs = [tosapy.load(test / "test.tosa") for test in tests]
    assert {graph.version for graph in graphs} == {version}
    assert any(-1 in tensor.shape for graph in graphs for tensor in graph.inputs)
    assert all(tosapy.compare(test, test, runs=5) for test in tests)


def test_a_back_end_gets_its_flags_or_says_that_it_takes_none(tmp_path, cli):
    test, module = addition().write_test(tmp_path / "t"), tmp_path / "device.py"
    body = "    assert flags == ['-O3', 'x y']\n    return tosapy.Interpreter(graph).run\n"
    words = "conform", test, "--backend", module, "--backend-flag", "-O3", "--backend-flag", "x y"
    module.write_text(f"import tosapy\ndef prepare(graph, flags):\n{body}")
    assert "1 passed" in cli(*words)
    module.write_text("def prepare(graph): pass\n")
    assert "has no parameter `flags`" in cli(*words, status=2)
