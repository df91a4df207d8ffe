"""Planted faults are found and shrunk, in generated tests and in a real network."""

import functools
import json
import signal
import subprocess
import sys
from pathlib import Path

import planted
import pytest
from graphs import Block
from material import SHARED
from planted import buried, device, operators_in

import tosapy
from tosapy.conformance.fuzzing.generate.scope import Scope
from tosapy.schema.spec.signatures import SIGNATURES, signature_for
from tosapy.schema.spec.versions import Version

NEGATIONS = "two_negations_cancel"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return planted.generated(tmp_path_factory.mktemp("generated"), 400, seed=0)


def test_every_operator_but_custom_is_used(suite):
    known = {op for op in SIGNATURES if (s := signature_for(op, Version.V1_0, 0)) and s.inputs}
    assert known - set().union(*suite.values()) == {"CUSTOM", "VARIABLE_WRITE"}  # an IDENTITY
    assert any(t.variable for test in suite for t in tosapy.load(test / "test.tosa").main.tensors)


def test_planted_faults_are_exposed_and_shrink_to_their_operators(suite, tmp_path):
    shrunk = {}
    for name in planted.FAULTS:
        if test := next(planted.exposing(suite, name), None):
            tosapy.shrink(test, tmp_path / name, sut=device(name))
            shrunk[name] = operators_in(tmp_path / name)
    assert len(shrunk) >= 11
    assert shrunk == {name: list(planted.FAULTS[name][0]) for name in shrunk}


def test_each_operator_can_be_asked_for_alone(tmp_path):
    for op in Scope().forms:
        for test in tosapy.generate(tmp_path / op, count=1, operators=[op], size="1-3"):
            assert op in operators_in(test) or op == "VARIABLE"
            assert tosapy.run_test(test, level="8k").verdict == "unchecked"


def test_a_real_network_shrinks_to_the_fused_pair(tmp_path):
    network = SHARED / "models" / "mlperf_kws_dscnn_int8"
    tosapy.shrink(network, tmp_path, sut=device("a_fused_layer_has_one_multiplier"))
    assert operators_in(tmp_path) == ["DEPTHWISE_CONV2D", "RESCALE"]
    assert sum(tensor.size for tensor in tosapy.load(tmp_path / "test.tosa").inputs) <= 8


def test_a_fault_of_an_old_version_alone_keeps_that_version(tmp_path):
    def crashes_on_old_clz(descriptor, out):
        graph = tosapy.load(descriptor.with_name(json.loads(descriptor.read_text())["tosa_file"]))
        if graph.version == "0.80" and "CLZ" in operators_in(descriptor):
            return 139
        return device()(descriptor, out)

    g = Block("0.80")
    x = g.input([1, -2], "INT32")
    for op in ("ABS", "BITWISE_NOT", "CLZ", "ABS", "IDENTITY"):
        x = g.op(op, [x], "INT32", [2])
    tosapy.shrink(g.write_test(tmp_path / "old"), tmp_path / "small", sut=crashes_on_old_clz)
    assert operators_in(tmp_path / "small") == ["CLZ"]
    assert tosapy.load(tmp_path / "small" / "test.tosa").version == "0.80"


def test_shrinking_does_not_slip_to_another_cause(tmp_path):
    def refuses_small_graphs(descriptor, out):
        return 77 if len(operators_in(descriptor)) < 3 else device(NEGATIONS)(descriptor, out)

    graph, inputs = buried()
    assert tosapy.shrink(graph, tmp_path, inputs=inputs, sut=refuses_small_graphs).cause == "wrong"
    assert len(operators_in(tmp_path)) == 3


def test_fuzz_keeps_one_folder_for_a_fault_and_knows_it_again(tmp_path):
    choices = {"sut": device("division_rounds_down"), "operators": ["INTDIV", "ABS"], "size": 2}
    report = tosapy.fuzz(tmp_path / "a", count=8, **choices)
    assert len(report.tests) == 8 and report.summary["failed"] > 1
    kept = sorted(path.name for path in (tmp_path / "a").iterdir())
    assert kept == ["report.html", "report.json", "wrong-intdiv-int"]
    assert operators_in(tmp_path / "a" / "wrong-intdiv-int") == ["INTDIV"]

    known = tmp_path / "a" / "report.json"
    again = tosapy.fuzz(
        tmp_path / "b", count=6, seed=1, shard="1/2", known_failures=known, **choices
    )
    assert len(again.tests) == 3 and again.summary["failed"]
    assert not any(record.is_new_failure for record in again.tests)
    with pytest.raises(tosapy.TosaError, match="exists"):
        tosapy.fuzz(tmp_path / "a", count=8, **choices)


HANGING = """
import os, time, planted

def prepare(graph):
    ops = {operator.op for operator in graph.operators}
    if "CLZ" in ops:
        time.sleep(600)
    if "BITWISE_NOT" in ops:
        os.abort()
    return lambda inputs: planted.run(graph, inputs, [])
"""


def test_a_hang_and_a_crash_are_findings_and_the_rest_still_runs(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    operators = ["CLZ", "BITWISE_NOT", "ABS"]
    choices = {"backend": tmp_path / "hanging.py", "operators": operators, "size": 1, "jobs": 2}
    report = tosapy.fuzz(tmp_path / "out", count=8, timeout=4, **choices)
    found = {path.name for path in (tmp_path / "out").iterdir() if path.is_dir()}
    assert found == {"timeout-clz-int", "crashed-bitwise_not-int"}
    assert len(report.tests) == 8 and report.summary["passed"]


def test_ctrl_c_leaves_a_whole_report_and_no_scratch(tmp_path):
    command = [sys.executable, "-m", "tosapy.cli", "fuzz", "--minutes", "5", "-j1", "-o", "out"]
    command += ["--backend", str(Path(planted.__file__))]
    # A shell's background job, such as a lane of CI, inherits an ignored SIGINT.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True, "preexec_fn": heed}
    with subprocess.Popen(command, **options) as process:
        while not (tmp_path / "out" / "report.json").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
        process.send_signal(signal.SIGINT)
        assert "incomplete" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert not json.loads((tmp_path / "out" / "report.json").read_text())["complete"]
    assert not list((tmp_path / "out").glob(".*"))
