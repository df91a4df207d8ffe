"""`--through`, with a small script for a compiler."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import tosapy

PASSES = """
import sys
text = open(sys.argv[1]).read() if sys.argv[1].endswith(".mlir") else sys.stdin.read()
for flag in sys.argv[1:]:
    if flag == "--crash" and "tosa.clz" in text:
        sys.exit("Assertion `no CLZ' failed")
    if flag == "--one-only" and text.count("func.func") > 1:
        sys.exit("Assertion `one function' failed")
    if flag == "--prune":
        text = text.partition("func.func private")[0]
    old, new = {
        "--swap": ("tosa.maximum %a, %b", "tosa.maximum %b, %a"),
        "--spoil": ("tosa.greater ", "tosa.greater_equal "),
        "--shrink": ("tensor<4xi1>", "tensor<3xi1>"),
        "--lower": ("tosa.maximum", "linalg.max"),
        "--or": ("tosa.bitwise_xor", "tosa.bitwise_or"),
    }.get(flag, ("", ""))
    text = text.replace(old, new)
print(text)
"""
LIT = """// RUN: opt %s | FileCheck %s
func.func @larger(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %0 = tosa.maximum %a, %b : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
// -----
func.func @above(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi1> {
  %0 = tosa.greater %a, %b : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}
func.func @zeros(%a: tensor<4xi32>) -> tensor<4xi32> {
  %0 = tosa.clz %a : (tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
// -----
func.func @foreign(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = math.exp %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("opt.py").write_text(PASSES)
    Path("lit.mlir").write_text(LIT)


def opt(*flags):
    return shlex.join([sys.executable, "-S", "opt.py", *flags])


def test_each_function_gets_its_own_verdict_though_a_neighbour_crashes(cli):
    command = opt("{graph}", "--swap", "--crash", "--last")
    words = "lit.mlir", "--through", command, "-j1", "--runs", 5
    printed = cli("compare", *words, "-o", "bugs", "--json", "r.json", status=1)
    tests = {test["name"]: test for test in json.loads(Path("r.json").read_text())["tests"]}
    assert {name: test.get("cause", test["verdict"]) for name, test in tests.items()} == {
        "lit.mlir:larger": "passed",
        "lit.mlir:above": "unchecked",
        "lit.mlir:zeros": "crashed",
        "lit.mlir:foreign": "skipped",
    }
    assert (
        "the first guilty pass is --crash" in printed and "tosapy cannot run 1 of them" in printed
    )


def test_the_tests_are_those_that_conform_finds():
    bare = "%0 = tosa.abs %a : (tensor<4xi32>) -> tensor<4xi32>"
    Path("lit.mlir").write_text(f"{LIT}// -----\n{LIT}// -----\n$ opt bug.mlir\n{bare}\n")
    report = tosapy.compare(".", through=opt("--spoil"), jobs=1, runs=5)
    names = [test.name for test in report.tests]
    assert sorted(names) == sorted(test.name for test in tosapy.conform(".", jobs=1).tests)
    failed = {test.name: test.command for test in report.tests if test.verdict == "failed"}
    assert len(names) == 9 and failed.keys() == {"lit.mlir:above:7", "lit.mlir:above:27"}
    assert "--function above:27" in failed["lit.mlir:above:27"]


def test_a_finding_stands_alone_and_fails_again(cli):
    command = opt("--swap", "--spoil", "--last")
    report = tosapy.compare("lit.mlir", through=command, output_dir="bugs", jobs=1, runs=5)
    (failed,) = (test for test in report.tests if test.verdict == "failed")
    assert failed.name == "lit.mlir:above" and "the first guilty pass is --spoil" in failed.reason
    text = Path("bugs/wrong-greater-int/test.mlir").read_text()
    assert text.startswith(f"// RUN: {command} < %s\n")
    assert all(f"// {word} " in text for word in ("input", "expected", "got"))
    cli(*shlex.split(failed.command)[1:], "-j1", status=1)


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (opt("--nothing"), 0, "changed none of them, and left 3 unchanged"),
        (opt("--shrink"), 1, "the command printed an illegal graph"),
        (opt("--lower"), 1, "tosapy cannot run what the command printed"),
        (shlex.join([sys.executable, "-S", "-c", ""]), 1, "it printed nothing"),
        (shlex.join([sys.executable, "-S", "-c", "print('junk')"]), 1, "is no such graph"),
        (shlex.join([sys.executable, "absent.py"]), 2, "fails even on an empty function"),
    ],
    ids=["unchanged", "illegal", "lowered", "nothing", "junk", "absent"],
)
def test_only_a_command_that_was_judged_or_changed_nothing_is_green(command, status, said, cli):
    assert said in cli("compare", "lit.mlir", "--through", command, "-j1", status=status)


def test_fuzz_shrinks_a_wrong_rewrite_and_finds_the_one_crash_in_a_batch():
    scope = {"operators": ["BITWISE_XOR", "CLZ"], "size": "1-2", "profiles": ["PRO-INT"]}
    report = tosapy.fuzz("bugs", through=opt("--or", "--crash"), count=4, jobs=1, **scope)
    names = {test.name.partition("/")[0] for test in report.tests if test.verdict == "failed"}
    assert names == {"wrong-bitwise_xor-int", "crashed-clz-int"}


def test_a_crash_that_no_function_explains_alone_is_a_failure():
    report = tosapy.compare("lit.mlir", through=opt("--one-only"), jobs=1, runs=1)
    crashed = [test.name for test in report.tests if test.cause == "crashed"]
    assert crashed == ["lit.mlir:above", "lit.mlir:zeros"]


def test_a_private_function_is_tested_unless_the_command_removes_it():
    Path("lit.mlir").write_text(
        LIT.partition("func.func @zeros")[0]
        .replace("// -----", "")
        .replace("@above", "private @above")
    )
    for flag, verdict in (("--spoil", "failed"), ("--prune", "unchecked")):
        report = tosapy.compare("lit.mlir", through=opt(flag), jobs=1, runs=5)
        assert {test.name: test.verdict for test in report.tests}["lit.mlir:above"] == verdict


def test_a_command_that_does_nothing_changes_no_generated_graph():
    report = tosapy.fuzz("bugs", through=opt("--nothing"), count=50, jobs=1)
    assert report.summary["unchecked"] == 50


def test_a_test_that_was_left_unchanged_and_now_fails_is_news(cli):
    words = "--operator", "BITWISE_XOR", "--size", 1, "--count", 3, "-j1", "--through"
    cli("fuzz", *words, opt("--nothing"), "-o", "old")
    old = json.loads(Path("old/report.json").read_text())
    old["tests"].append({"name": "wrong-bitwise_xor-int/seed9-1", "verdict": "failed"})
    Path("old.json").write_text(json.dumps(old))
    cli("fuzz", *words, opt("--or"), "-o", "new", "--known-failures", "old.json", status=1)


def test_a_broken_command_is_one_error_and_no_finding(cli):
    broken = shlex.join([sys.executable, "absent.py"])
    assert "fails even" in cli("fuzz", "--through", broken, "--count", 3, "-o", "bugs", status=2)
    assert not Path("bugs").exists()
