"""Generated tests are legal, predictable, informative, and the same on every machine."""

import hashlib

import numpy as np
import pytest
from planted import operators_in

import tosapy
from tosapy.conformance.fuzzing.generate.scope import Scope
from tosapy.conformance.fuzzing.generate.suite import random_program
from tosapy.conformance.fuzzing.program import to_graph


@pytest.fixture(scope="module")
def sample():
    drawn = [random_program(Scope(), 11, index) for index in range(40)]
    return [(to_graph(program), program.input_arrays(), results) for program, results in drawn]


def test_the_fast_and_plain_routes_give_the_same_bits(sample):
    for graph, inputs, results in sample:
        for fast in (True, False):
            outputs = tosapy.Interpreter(graph, level="8k", fast=fast).run(inputs)
            for name, expected in results.items():
                assert outputs[name].shape == expected.shape
                assert outputs[name].tobytes() == expected.tobytes()


def test_few_outputs_are_flat(sample):
    outputs = [x.astype(float) for *_, results in sample for x in results.values() if x.size >= 4]
    flat = [x for x in outputs if len(np.unique(x[np.isfinite(x)])) < 2]
    assert len(flat) < 0.06 * len(outputs)


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def test_a_test_depends_on_its_seed_and_number_alone(tmp_path):
    few = tosapy.generate(tmp_path / "few", count=2, seed=3)
    more = tosapy.generate(tmp_path / "more", count=12, seed=3)
    assert list(map(contents, few)) == list(map(contents, more[:2]))
    files = [data for test in more for name, data in contents(test).items() if name != "desc.json"]
    # It changes with what is drawn, and must not with a library's version or the processor.
    assert hashlib.sha256(b"".join(files)).hexdigest()[:16] == "cc4f8a83105d44ec"
    assert tosapy.run_test(more[0]).verdict == "unchecked"  # tosapy computed the results
    with pytest.raises(tosapy.TosaError, match="exists"):
        tosapy.generate(tmp_path / "few", count=3, seed=3)
    assert not (tmp_path / "few" / more[2].name).exists()


@pytest.mark.parametrize(
    "target", [{"profiles": ["PRO-INT"]}, {"profiles": ["fp"], "extensions": ["bf16,controlflow"]}]
)
def test_tests_keep_to_the_target_and_the_size(tmp_path, target):
    for test in tosapy.generate(tmp_path, count=6, size="4-6", **target):
        assert tosapy.check(test, level="8k", **target) == []
        assert 4 <= len(operators_in(test)) <= 6


def test_tests_keep_to_the_operators(tmp_path):
    tests = tosapy.generate(tmp_path, count=5, operators=["conv2d,Rescale"], size=3)
    assert {op for test in tests for op in operators_in(test)} == {"CONV2D", "RESCALE"}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"operators": ["CONV2"]}, "did you mean 'CONV2D'"),
        ({"operators": ["CUSTOM"]}, "drawn with CUSTOM"),
        ({"operators": ["FFT2D"], "profiles": ["PRO-FP"]}, "needs PRO-FP and EXT-FFT"),
        ({"size": "5-2"}, "MIN-MAX"),
        ({"size": 0}, "MIN-MAX"),
        ({"count": 0}, "count"),
    ],
)
def test_choices_that_leave_nothing_are_refused(tmp_path, choices, message):
    with pytest.raises(tosapy.InputError, match=message):
        tosapy.generate(tmp_path, **choices)
    assert not list(tmp_path.iterdir())
