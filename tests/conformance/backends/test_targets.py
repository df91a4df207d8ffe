"""Commands and Python back ends, each judged many times in one host process."""

import dataclasses
import math
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from graphs import addition, illegal_addition

import tosapy
from tosapy.conformance.backends.interface import load_backend, run_backend
from tosapy.conformance.backends.target import Target, split_command
from tosapy.conformance.backends.termination import Implementation
from tosapy.conformance.backends.tools import call
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.options import RunOptions
from tosapy.conformance.runs.external import control_graphs, judge_implementation, run_on
from tosapy.schema.numerics.dtypes import DTYPES

SUMS = np.array([11, 22], np.int32)


def judge(implementation, folder):
    return judge_implementation(implementation, open_test(folder))


@pytest.fixture(scope="module")
def shell():
    """A command that runs the test's own `script`, in the test's folder, with {out} as $1.

    A test without one, such as a control, it runs rightly.
    """
    model = f'exec {Path(sys.executable).with_name("tosapy-refmodel")} --output_dir "$1"'
    script = f'cd "$(dirname "$0")"; test -f script || {model}; . ./script'
    command = ["sh", "-c", script, "{desc}", "{out}"]
    with Target(sut=command, timeout=math.inf).open() as implementation:
        yield implementation


@pytest.mark.parametrize(
    ("script", "cause", "reason"),
    [
        ("cp expected.npy $1/out0.npy", None, ""),
        ("cp in0.npy $1/out0.npy", "wrong", "2 of 2 elements differ"),
        ("echo no int32; exit 77", "refused", "refused the test; its output ends:\nno int32"),
        ("exit 2", "refused", "status 2 (error), but 0 (valid) was expected"),
        ("exit 3", "crashed", "status 3"),
        ("echo 'Traceback (most recent call last):'; exit 1", "crashed", "after an exception"),
        ("kill -SEGV $$", "crashed", "killed by SIGSEGV"),
        ("true", "unreadable", "out0.npy"),
        ("mkfifo $1/out0.npy", "unreadable", "not a regular file"),
        ("yes | head -c 5000000; test -p /dev/stdout && echo a pipe; exit 3", "crashed", "a pipe"),
    ],
)
def test_each_way_to_fail_has_its_cause(script, cause, reason, shell, tmp_path):
    (addition().write_test(tmp_path, SUMS) / "script").write_text(script)
    result = judge(shell, tmp_path)
    assert (result.verdict, result.cause) == ("failed" if cause else "passed", cause)
    assert reason in result.reason
    assert len(result.reason) < 2500
    assert ("output ends" in result.reason) == ("echo" in script)  # no other test's


@pytest.mark.parametrize(
    ("expected", "status", "cause"),
    [(2, 2, None), (2, 77, "refused"), (2, 0, "wrong"), (1, 0, None), (1, 2, None), (1, 9, None)],
)
def test_only_an_error_detects_an_illegal_graph(expected, status, cause, shell, tmp_path):
    test = illegal_addition().write_test(tmp_path, expected_return_code=expected)
    (test / "script").write_text(f"exit {status}")
    result = judge(shell, test)
    assert (result.verdict, result.cause) == ("failed" if cause else "passed", cause)


@pytest.mark.parametrize(
    ("form", "mark"), [("tosa", b"TOSA"), ("json", b'"regions"'), ("mlir", b"tosa.add")]
)
def test_a_command_gets_the_graph_in_the_form_that_it_reads(form, mark, tmp_path):
    copy = ["sh", "-c", 'cp "$0" "$1" "$2"', "{graph}", "{desc}", tmp_path]
    with Target(sut=copy, sut_format=form).open() as implementation:
        judge(implementation, addition().write_test(tmp_path / "test"))
    assert mark in (tmp_path / f"test.{form}").read_bytes()
    assert f'"tosa_file": "test.{form}"' in (tmp_path / "desc.json").read_text()


def test_a_test_that_cannot_be_handed_over_is_unchecked(shell, tmp_path):
    graph = addition(version="0.80", dtype="INT8")  # illegal, so it cannot be upgraded
    test = graph.write_test(tmp_path, expected_failure=True)
    result = judge(dataclasses.replace(shell, graph_formats=["mlir"]), test)
    assert result.verdict == "unchecked"
    assert "cannot be written as mlir" in result.reason


def test_a_backslash_belongs_to_a_path_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = split_command(r'C:\tools\sim.exe "D:\my tests\#1" --out={out}')
    assert words == (r"C:\tools\sim.exe", r"D:\my tests\#1", "--out={out}")


def in_this_process(prepare):
    return Implementation(lambda test: run_backend(prepare, test), ["tosa"])


def raising(error):
    def prepare(graph):
        raise error

    return prepare


@pytest.mark.parametrize(
    ("prepare", "cause", "reason"),
    [
        (lambda graph: tosapy.Interpreter(graph).run, None, ""),
        (lambda graph: lambda inputs: [sum(inputs.values())], None, ""),
        (lambda graph: lambda inputs: [SUMS + 1], "wrong", "2 of 2 elements differ"),
        (lambda graph: lambda inputs: [SUMS.astype(float)], "wrong", "should be int32"),
        (lambda graph: lambda inputs: None, "unreadable", "must be a dict or a list"),
        (lambda graph: lambda inputs: {"other": SUMS}, "unreadable", "no output 'other'"),
        (lambda graph: lambda inputs: [object()], "unreadable", "malformed"),
        (raising(tosapy.UnsupportedError("no ADD")), "refused", "refused the test: no ADD"),
        (raising(NotImplementedError()), "refused", "refused the test"),
        (raising(KeyError("k")), "crashed", "raised KeyError: 'k'"),
        (raising(SystemExit(0)), "crashed", "SystemExit"),
    ],
)
def test_what_a_back_end_returns_or_raises(prepare, cause, reason):
    graph = addition()
    result = run_on(in_this_process(prepare), graph.load(), graph.values)
    assert (result.verdict, result.cause) == ("failed" if cause else "passed", cause)
    assert reason in result.reason


def test_a_back_end_gets_lazy_constants_as_constants(tmp_path):
    graph, seen = addition(), []
    x, constant = graph.inputs
    graph.add("CONST", [], [constant])
    graph.operators.reverse()

    def prepare(graph):
        seen.append(([tensor.name for tensor in graph.inputs], graph.tensors[constant].value))
        return tosapy.Interpreter(graph).run

    assert judge(in_this_process(prepare), graph.write_test(tmp_path, SUMS)).passed
    assert [(inputs, value.tolist()) for inputs, value in seen] == [([x], [10, 20])]


def test_a_back_end_must_find_an_illegal_graph_itself(tmp_path):
    test = illegal_addition().write_test(tmp_path, expected_failure=True)
    assert judge(in_this_process(lambda graph: tosapy.Interpreter(graph).run), test).passed
    assert judge(in_this_process(lambda graph: lambda inputs: []), test).cause == "wrong"


BACK_END = """
import os

class Device:
    def prepare(self, graph):
        def run(inputs):
            a, b = inputs.values()
            print("got", a[0])
            if a[0] == 2:
                os.abort()
            return a + b
        return run
"""


def test_a_crash_of_a_back_end_costs_one_run(tmp_path):
    (tmp_path / "device.py").write_text(BACK_END)
    graphs = [addition(a=(first, 0)) for first in (2, 1)]
    with Target(backend=f"{tmp_path}/device.py:Device").open() as device:
        crash, fine = (run_on(device, graph.load(), graph.values) for graph in graphs)
    assert (crash.cause, fine.verdict) == ("crashed", "passed")
    assert "killed by SIGABRT; its output ends:\ngot 2" in crash.reason
    assert [x.tolist() for x in fine.outputs.values()] == [[11, 20]]


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("ireee", "unknown back end 'ireee'; did you mean 'iree'"),
        ("json", "has no function prepare"),
        ("json:Absent", "has no attribute 'Absent'"),
        ("absent.py", "absent.py"),
        ("mlir", "apt install mlir-22-tools"),
    ],
)
def test_a_missing_back_end_or_tool_is_a_clear_error(name, problem, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(tosapy.InputError, match=problem):
        load_backend(name)


def test_a_back_end_is_anything_that_a_worker_can_import():
    assert Target(backend=types.ModuleType("lab.npu")).backend == "lab.npu"
    assert Target(backend=math.prod).backend == "math:prod"
    with pytest.raises(tosapy.InputError, match="put it in a module"):
        Target(backend=lambda graph: None)


def calls_all_illegal(graph):
    raise tosapy.IllegalGraphError([tosapy.Violation("any", "ERROR_IF", "no")])


def limited_to(is_supported):
    """A device that knows what is illegal, but says the same of all that it does not support."""
    return in_this_process(
        lambda graph: (
            tosapy.Interpreter(graph).run if is_supported(graph) else calls_all_illegal(graph)
        )
    )


@pytest.mark.parametrize(
    ("is_supported", "passes"),
    [
        (lambda graph: True, True),
        (lambda graph: False, False),
        (lambda graph: graph.version == "0.80", False),
        (lambda graph: graph.inputs[0].dtype.is_float, False),
        (lambda graph: graph.operators[0].op != "ADD", True),
    ],
)
def test_illegal_is_believed_only_from_what_runs_such_a_legal_graph(is_supported, passes, tmp_path):
    test = illegal_addition().write_test(tmp_path, expected_failure=True)
    result = judge(limited_to(is_supported), test)
    assert (result.passed, "fails a legal control graph" in result.reason) == (passes, not passes)


@pytest.mark.parametrize("version", ["0.60", "0.70", "0.80", "0.90", "1.0-pre", "1.0", "1.1"])
def test_every_version_has_control_graphs(version):
    for dtype in (None, *DTYPES.values()):
        assert {graph.version for graph, _ in control_graphs(version, dtype)} == {version}


def test_a_device_need_not_support_the_wrong_type_that_it_detects(tmp_path):
    test = addition(dtype="BOOL").write_test(tmp_path, expected_failure=True)
    assert judge(limited_to(lambda graph: graph.inputs[0].dtype.is_float), test).passed


def test_a_legal_graph_is_never_found_illegal(tmp_path):
    test = addition(a=[1], b=[2]).write_test(tmp_path, expected_failure=True)
    result = judge(limited_to(lambda graph: graph.inputs[0].shape != (1,)), test)
    assert (result.cause, result.reason[-18:]) == ("refused", "the graph is legal")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("'tosa.add' op operands don't have broadcast-compatible shapes", None),
        ("'tosa.add' op attribute x requires version 1.1.draft (got 1.0)", "refused"),
        ("'tosa.add' op illegal: requires [bf16] but not enabled in target", "refused"),
        ("'tosa.add' op with this layout is not supported", "refused"),
        ("'tosa.add' op operand #0 must be tosa-conformant tensor of number values", "refused"),
    ],
)
def test_what_a_compiler_lacks_is_a_refusal(message, cause, tmp_path):
    def prepare(graph):
        if tosapy.check(graph):
            call(["sh", "-c", 'echo "error: $0" >&2; exit 1', message], tmp_path)
        return tosapy.Interpreter(graph).run

    graph = addition()
    graph.add("ABS", ["a"], ["y"])  # a second producer, so its types are all legal
    assert (
        judge(in_this_process(prepare), graph.write_test(tmp_path, expected_failure=True)).cause
        == cause
    )


UNSIGNED = """func.func @main(%x: tensor<3xui8>) -> tensor<3xui8> {
  %0 = tosa.reverse %x {axis = 0 : i32} : (tensor<3xui8>) -> tensor<3xui8>
  return %0 : tensor<3xui8>
}"""


@pytest.mark.parametrize("error", [0, 1])
def test_unsigned_ports_keep_their_bits(error):
    def prepare(graph):
        return lambda inputs: [x[::-1] + error for x in inputs.values()]

    graph, x = tosapy.load(UNSIGNED.encode()), np.array([1, 129, 200], np.uint8)
    result = run_on(in_this_process(prepare), graph, {"TosaInput_0": x}, graph_name="g.mlir")
    assert result.passed != error
    assert result.outputs["TosaOutput_0"].tolist() == [200 + error, 129 + error, 1 + error]


def test_a_back_end_that_asks_is_told_the_level(tmp_path):
    def prepare(graph, level):
        levels.append(level)
        return tosapy.Interpreter(graph).run

    levels, test = [], addition().write_test(tmp_path)
    for level in ("none", "8k"):
        judge_implementation(in_this_process(prepare), open_test(test, RunOptions(level=level)))
    assert levels == ["none", "8k"]


def test_the_program_on_path_is_the_one_that_runs_and_is_recorded(tmp_path, monkeypatch):
    for name in ("iree-compile", "iree-run-module"):
        (tmp_path / name).write_text("#!/bin/sh\necho my own version 9.9")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    compiler, _ = Target(backend="iree").tools()
    assert compiler[:2] == (str(tmp_path / "iree-compile"), "my own version 9.9")
