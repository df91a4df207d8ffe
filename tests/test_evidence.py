"""No command is green for an implementation that does nothing, gives junk or cannot start."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import addition, illegal_addition, one

import tosapy
from tosapy.cli import main

SUMS = np.array([11, 22], np.int32)
JUNK = """
import numpy as np
def prepare(graph):
    return lambda inputs: [np.full(t.shape, 77, t.dtype.numpy) for t in graph.outputs]
"""
STAND_INS = {
    "does nothing": ["--sut", "true"],
    "gives junk": ["--backend", "junk.py"],
    "cannot start": ["--sut", shlex.join([sys.executable, "absent.py"])],
}
TESTS = {
    "positive": lambda folder: addition().write_test(folder, SUMS),
    "without results": lambda folder: addition().write_test(folder),
    "negative": lambda folder: illegal_addition().write_test(folder, expected_failure=True),
    "unpredictable": lambda f: addition([2**31 - 1], [1]).write_test(f, expected_return_code=1),
}
every_stand_in = pytest.mark.parametrize("stand_in", STAND_INS)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("junk.py").write_text(JUNK)


def results_of(stand_in, folder):
    """What it leaves for an addition: only the inputs that it was given, junk, or no file."""
    Path(folder).mkdir(exist_ok=True)
    if stand_in != "cannot start":
        name, values = ("a", [1, 2]) if stand_in == "does nothing" else ("y", [77, 77])
        np.save(f"{folder}/{name}.npy", np.array(values, np.int32))


def test_each_command_gives_no_verdict_or_is_tried_here():
    without_verdict = {"check", "convert", "extract", "generate", "info", "shrink", "sqnr"}
    tried = {name for name in main.list_commands(None) for test in globals() if f"_{name}_" in test}
    assert tried | without_verdict == set(main.list_commands(None))


@every_stand_in
def test_conform_and_merge_pass_no_kind_of_test(stand_in, cli):
    for name, write in TESTS.items():
        write(Path("suite", name))
    printed = cli("conform", "suite", "-j1", *STAND_INS[stand_in], "--json", "r.json", status=1)
    assert "0 passed, 4 failed" in printed
    cli("merge", "r.json", status=1)


@every_stand_in
def test_fuzz_has_a_finding(stand_in, cli):
    scope = ["--count", 1, "--size", 1, "--operator", "BITWISE_NOT"]
    assert "0 passed, 1 failed" in cli("fuzz", "-o", "o", *scope, *STAND_INS[stand_in], status=1)


@every_stand_in
def test_diff_finds_a_difference_or_nothing_to_compare(stand_in, cli):
    results_of(stand_in, "device")
    for flags in ([], ["--isolate"]):
        status = 1 if stand_in == "gives junk" else 2
        cli("diff", TESTS["positive"](Path("t")), "device", *flags, status=status)


@every_stand_in
def test_run_does_not_pass_its_stored_result(stand_in, cli):
    stored = "a.npy" if stand_in == "does nothing" else "y.npy"
    results_of(stand_in, addition().write_test(Path("t"), expected_result_file=[stored]))
    cli("run", "t", status=2 if stand_in == "cannot start" else 1)


@pytest.mark.parametrize(("op", "status"), [("IDENTITY", 1), ("CLZ", 1), ("LOGICAL_NOT", 3)])
def test_compare_does_not_take_it_for_the_graph(op, status, cli):
    for name, kind in (("a.json", "ABS"), ("b.json", op)):
        Path(name).write_text(one(kind, [([1, 2], "INT32")], "INT32", [2]).text())
    cli("compare", "a.json", "b.json", status=status)


def test_a_batch_that_judged_no_test_is_not_green_but_an_empty_shard_is(cli):
    addition(version="0.80", dtype="INT8").write_test(Path("t"), expected_failure=True)
    words = ["conform", "t", "--sut", "true", "--sut-format", "mlir"]
    assert "no test was judged" in cli(*words, "--junit", "r.xml", status=1)
    assert 'errors="1"' in Path("r.xml").read_text()
    cli(*words, "--shard", "1/2", status=1)
    cli(*words, "--shard", "2/2")


def test_a_merge_of_empty_shards_is_not_green(cli):
    TESTS["positive"](Path("t"))
    for n in (1, 2):
        cli("conform", "t", "-k", "typo", "--shard", f"{n}/2", "--json", f"{n}.json")
    assert "no test has run" in cli("merge", "1.json", "2.json", status=1)


@pytest.mark.parametrize("flag", ["--rtol", "--atol"])
@pytest.mark.parametrize("value", ["inf", "nan", "1e999"])
@pytest.mark.parametrize("words", ["run t", "conform t", "diff t t", "compare t t"])
def test_a_tolerance_must_be_finite(flag, value, words, cli):
    TESTS["positive"](Path("t"))
    assert "and finite" in cli(*words.split(), flag, value, status=2)


def test_the_verdicts_of_one_fuzzed_back_end_are_not_resumed_on_another():
    def device(descriptor, out):
        raise AssertionError("nothing is run")

    run = {"command": "tosapy fuzz --backend good.py --count 1 -o o", "implementation": ""}
    Path("r.json").write_text(json.dumps({"runs": [run], "tests": []}))
    with pytest.raises(tosapy.InputError, match=r"verdicts on good\.py, not on"):
        tosapy.fuzz("o", sut=device, count=1, resume="r.json")
    assert not Path("o").exists()
