"""Commands and Python back ends, each judged many times in one host process."""

import dataclasses
import math
import sys
import types

import numpy as np
import pytest
from graphs import addition, illegal_addition

import tosapy
from tosapy.conformance.backends.command import split_command
from tosapy.conformance.backends.interface import load_backend, run_backend
from tosapy.conformance.backends.target import choose_target
from tosapy.conformance.backends.termination import Implementation
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.judging.mismatch import Tolerance
from tosapy.conformance.runs.external import judge_implementation, run_on
from tosapy.interpreter.engine import Settings

SUMS = np.array([11, 22], np.int32)


def judge(implementation, folder):
    return judge_implementation(implementation, *open_test(folder), Settings(), Tolerance(), None)


@pytest.fixture(scope="module")
def shell():
    """A command that runs the test's own `script`, in the test's folder, with {out} as $1."""
    command = ["sh", "-c", 'cd "$(dirname "$0")" && . ./script', "{desc}", "{out}"]
    with choose_target(sut=command, timeout=math.inf).open() as implementation:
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
    with choose_target(sut=copy, sut_format=form).open() as implementation:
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
    with choose_target(backend=f"{tmp_path}/device.py:Device").open() as device:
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
    assert choose_target(backend=types.ModuleType("lab.npu")).backend == "lab.npu"
    assert choose_target(backend=math.prod).backend == "math:prod"
    with pytest.raises(tosapy.InputError, match="put it in a module"):
        choose_target(backend=lambda graph: None)
