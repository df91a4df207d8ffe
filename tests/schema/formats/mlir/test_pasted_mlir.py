"""Test harnesses, glue from other dialects, and text with other text around it."""

import io
import itertools

import numpy as np
import pytest
from mlir_texts import CHECKED, DUMPS, I32, PRINTED, REPORT, const, function, load, run, unary

import tosapy

ABS = unary("tosa.abs %x", I32)
BARE = f"%r = tosa.abs %x : ({I32}) -> {I32}\n"
X = np.array([-6, 11], "i4")


def tensor(shape, element="i32"):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def outside(text):
    return {found.rule for found in tosapy.check(load(text)) if found.kind == "OUTSIDE"}


def test_checks_give_a_verdict():
    assert tosapy.run_test(load(CHECKED)).passed
    assert outside(CHECKED) == {"test_harness", "other_dialect"}


@pytest.mark.parametrize(
    ("right", "wrong", "line"),
    [
        ("0.3333]", "0.3332]", 6),
        ("rtol 2.0e-2", "rtol 1.0e-2", 8),
        ("greater %x, %r", "greater %r, %x", 10),
        ("constant 1 : i32", "constant 0 : i32", 14),
        ("9.0e0", "9.000001e0", 16),
        ("dense<true>", "dense<false>", 19),
        ("expect_eq(%s, %y)", "expect_eq(%s, %r)", 22),
    ],
)
def test_each_check_can_fail(right, wrong, line):
    result = tosapy.run_test(load(CHECKED.replace(right, wrong)))
    assert result.verdict == "failed"
    assert f"(line {line}): " in result.reason


@pytest.mark.parametrize("version", [None, "1.0-pre", "1.1"])
def test_all_true_takes_integers(version):
    text = f"%x = arith.constant dense<[256, 1]> : {I32}\ncheck.expect_all_true(%x) : {I32}"
    assert tosapy.run_test(load(text, version=version)).passed
    assert tosapy.run_test(load(text.replace("1]", "0]"), version=version)).verdict == "failed"


def test_anothers_results_are_held_to_the_checks():
    graph = load(CHECKED)
    results = tosapy.run_test(graph).outputs
    assert tosapy.verify(graph, results).passed
    assert tosapy.verify(graph, results | {"%r": results["%r"] + 1e-3}).verdict == "failed"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("atol 1.0e-3", "atol 0x7F800000 : f32", "must be from 0 up, and finite"),
        ("expect_eq(%s, %y)", "expect_eq(%s, %s)", "two different values"),
        ("0.3333]> : !v", "0.3, 0.1]> : tensor<3xf32>", "its value is tensor<3xf32>"),
        ("check.expect_all_true", "check.expect_none", "check.expect_none is not a TOSA"),
        (
            "check.expect_true(%path) : i32",
            "check.expect_eq(%x, %y) : !v\ncheck.expect_eq(%r, %y) : !v",
            "inside tosa.cond_if",
        ),
    ],
)
def test_a_check_that_cannot_be_made_is_refused(old, new, message):
    with pytest.raises(tosapy.TosaError, match=message):
        load(CHECKED.replace(old, new))


def test_checks_that_may_all_be_passed_over_give_no_verdict():
    text = "\n".join(line for line in CHECKED.split("\n") if not line.startswith("  check"))
    with pytest.raises(tosapy.UnsupportedError, match="may never run"):
        load(text)


def test_what_is_printed_is_the_output():
    result = tosapy.run_test(load(PRINTED))
    assert result.verdict == "unchecked"
    assert {name: x.reshape(-1).tolist() for name, x in result.outputs.items()} == {
        "kernel/%6": [2, 4, 10, 12, *range(1, 13)]
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%end, %start : f64", "%x, %x : tensor<3x4xi32>", "arith.subf is not a TOSA"),
        (
            "%c1 = arith.constant 1",
            "%c = arith.constant 1 : index\n%c1 = arith.addi %c, %c",
            "offsets at run time",
        ),
        (
            "%3 : tensor<4x4xi32> to tensor<4x4xi32>",
            "%3 : tensor<4x4xi32> to tensor<4x4xf32>",
            "no meaning",
        ),
        ("[2, 2] [2, 2]", "[2, 2] [2, 3]", "illegal graph: SLICE"),
        ("[2, 2] [2, 2]", "[2, 1] [2, 2]", r"takes the sizes \[2, 1\]"),
        ("%0 [[0, 1]]", "%0 [[1, 0]]", "cannot turn"),
        ("printMemrefI32", "launch", "@launch has no body"),
    ],
)
def test_glue_without_one_meaning_is_refused(old, new, message):
    with pytest.raises(tosapy.TosaError, match=message):
        tosapy.run_test(load(PRINTED.replace(old, new)))


@pytest.mark.parametrize("version", [None, "1.0-pre"])
def test_extract_slice_is_numpys_slicing(version):
    x = np.arange(5 * 7, dtype="i4").reshape(5, 7)
    for rows, columns in itertools.product(
        [(0, 5, 1), (4, 1, 3), (0, 3, 2)], [(1, 2, 5), (2, 1, 1)]
    ):
        expected = x[
            tuple(slice(at, at + n * step, step) for at, n, step in (rows, columns))
        ].squeeze()
        lists = " ".join(str(list(pair)) for pair in zip(rows, columns, strict=True))
        body = f"%r = tensor.extract_slice %x{lists} : tensor<?x7xi32> to {tensor(expected.shape)}"
        graph = load(function("%x: tensor<?x7xi32>", body, tensor(expected.shape)), version=version)
        np.testing.assert_array_equal(
            tosapy.Interpreter(graph).run([x])["TosaOutput_0"], expected, strict=True
        )


@pytest.mark.parametrize(
    "text",
    [
        f"Steps:\n```\n$ mlir-opt a.mlir\n```\nThe file:\n```mlir\n{ABS}```\nThanks!\n",
        f"$ cat <<EOF | mlir-opt -\n{ABS}EOF\nSegmentation fault (core dumped)\n",
        f"{ABS}a.mlir:1:1: error: failed\n{ABS.splitlines()[0]}\n^\n",
        f"a.mlir:2:6: error: no\n{BARE}     ^\na.mlir:2:6: note: see current operation: {BARE}",
        f"a.mlir:2:6: error: no\n{BARE}     ^\n",
        "".join(f"> {line}\n" for line in ABS.splitlines()),
        f"`{BARE.strip()}`",
        f"module {{\n{BARE}}}",
        f"{BARE}%unused = tosa.negate %r : ({I32}) -> {I32}\nreturn %r : {I32}\n}}",
    ],
)
def test_what_surrounds_the_mlir_is_passed_over(text):
    assert run(text, X).tolist() == [6, 11]
    assert run(text.replace("\n", "\r\n"), X).tolist() == [6, 11]


def test_a_report_runs_with_its_undefined_value_as_the_input():
    x = np.arange(12, dtype="i4").reshape(1, 3, 4, 1) << 20
    for fast, name in ((True, "%0"), (False, "TosaInput_0")):
        outputs = tosapy.Interpreter(load(REPORT), fast=fast).run({name: x})
        assert {name: y.item() for name, y in outputs.items()} == {"%4": (5 + 7) << 20}
    assert outside(REPORT) >= {"inexact_stride", "dialect_types"}
    assert load(REPORT).operators[-1].location == "line 11"


def test_a_damaged_operation_is_not_taken_for_other_text():
    with pytest.raises(tosapy.FormatError, match="line 1, column 1"):
        load(BARE[1:] + BARE.replace("%r", "%s").replace("%x", "%r"))


@pytest.mark.parametrize(
    "between", ["// -----", "// -----// IR Dump After CSE //----- //", "After:"]
)
def test_check_reads_every_part_and_run_names_the_choice(between, tmp_path):
    path = tmp_path / "dumps.mlir"
    path.write_text(f"{ABS}{between}\n{unary('tosa.abs %x', I32, 'tensor<3xi32>')}")
    assert ["line 7" in found.message for found in tosapy.check(path)] == [True]
    assert tosapy.check(path, function="main:1") == []
    with pytest.raises(tosapy.InputError, match="'main:1', 'main:6'"):
        tosapy.load(path)


@pytest.mark.parametrize("text", ["{ broken", "no code here", "// only a comment"])
def test_a_mlir_file_is_never_broken_json(text, tmp_path):
    (tmp_path / "a.mlir").write_text(text)
    with pytest.raises(tosapy.FormatError, match=r"an operation of MLIR|no function"):
        tosapy.load(tmp_path / "a.mlir")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CHECKED.encode())))
    assert tosapy.run_test("-").passed


def test_conform_takes_each_function_as_a_test(tmp_path):
    spoilt = CHECKED.replace("@root", "@spoilt").replace("0.3333", "0.4")
    (tmp_path / "a.mlir").write_text(f"{CHECKED}{spoilt}// -----\nfunc.func @cut(\n")
    (tmp_path / "b.mlir").write_text(PRINTED)
    (tmp_path / "c.mlir").write_text(ABS)
    report = tosapy.conform(tmp_path, jobs=1)
    assert {test.name: test.verdict for test in report.tests} == {
        "a.mlir:root": "passed",
        "a.mlir:spoilt": "failed",
        "a.mlir:part 2": "failed",
        "b.mlir:main": "unchecked",
        "c.mlir:main": "unchecked",
    }
    assert any((test.command or "").endswith("--function spoilt") for test in report.tests)


def test_among_test_folders_only_a_file_with_checks_is_a_test(tmp_path):
    (tmp_path / "checked.mlir").write_text(CHECKED.replace("0.3333", "0.4"))
    (tmp_path / "shared.mlir").write_text(PRINTED)
    (tmp_path / "test").mkdir()
    (tmp_path / "test" / "desc.json").write_text('{"tosa_file": "../shared.mlir"}')
    verdicts = {test.name: test.verdict for test in tosapy.conform(tmp_path, jobs=1).tests}
    assert verdicts == {"checked.mlir:root": "failed", "test": "unchecked"}


def test_ports_have_tensorflows_names_and_answer_to_arms(tmp_path):
    text = ABS.replace(
        " {\n", ' attributes {tf.entry_function = {inputs = "a", outputs = "b"}} {\n'
    )
    interpreter = tosapy.Interpreter(load(text))
    assert list(interpreter.run({"TosaInput_0": X})) == ["b"]
    assert list(interpreter.run({"a": X}, ["TosaOutput_0"])) == ["TosaOutput_0"]
    with pytest.raises(tosapy.InputError, match="another name of 'a'"):
        interpreter.run({"a": X, "TosaInput_0": X})
    (tmp_path / "a.mlir").write_text(text)
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "desc.json").write_text(
        '{"tosa_file": "a.mlir", "ifm_name": "TosaInput_0", "ifm_file": "x.npy", '
        '"ofm_name": "TosaOutput_0", "ofm_file": "y.npy", "expected_result_file": "e.npy"}'
    )
    for expected, verdict in ((abs(X), "passed"), (X, "failed")):
        np.save(tmp_path / "e.npy", expected)
        assert tosapy.run_test(tmp_path, inputs={"a": X}).verdict == verdict


def test_ports_keep_the_scales_that_their_types_record():
    assert load(DUMPS).quantization == {"a": (0.5, -3), "b": (0.5, -3)}
    assert load(DUMPS, function="rest").quantization == {"TosaInput_0": (0.25, 0)}


def test_a_port_of_f64_that_nothing_reads_cannot_be_saved(tmp_path):
    with pytest.raises(tosapy.UnsupportedError, match="'%x' is of f64"):
        tosapy.save(load("return %x : tensor<2xf64>"), tmp_path / "a.tosa")


def test_a_function_that_expects_nothing_never_passes(tmp_path):
    without_checks = "\n".join(line for line in CHECKED.split("\n") if "check." not in line)
    (tmp_path / "a.mlir").write_text(without_checks)
    assert [test.verdict for test in tosapy.conform(tmp_path, jobs=1).tests] == ["unchecked"]


def test_a_file_is_parsed_once_for_all_its_functions(tmp_path, monkeypatch):
    from tosapy.schema.formats.mlir import entries

    (tmp_path / "a.mlir").write_text("".join(ABS.replace("@main", f"@f{n}") for n in range(5)))
    texts, parse = [], entries.parse
    monkeypatch.setattr(entries, "parse", lambda *given: texts.append(given) or parse(*given))
    assert [tosapy.load(tmp_path / "a.mlir", function=f"f{n}").function for n in (3, 1)] == [
        "f3",
        "f1",
    ]
    assert len(texts) == 1


def test_int32_products_are_exact_until_they_overflow():
    a, one = tensor((1, 1, 2)), tensor((1,))
    types = f"({a}, {tensor((1, 2, 1))}, {one}, {one}) -> {tensor((1, 1, 1))}"
    matmul = f"%r = tosa.matmul %a, %b, %z, %z : {types}"
    text = function(
        f"%a: {a}, %b: {tensor((1, 2, 1))}",
        f"{const('%z', 'dense<0>', one)}\n{matmul}",
        tensor((1, 1, 1)),
    )
    assert run(text, [[[46340, 3]]], [[[46341], [-7]]]).item() == 46340 * 46341 - 21
    product = unary("tosa.reduce_product %x {axis = 0 : i32}", I32, one)
    assert run(product, [-65536, 32768]).item() == -(2**31)
    low = -(2**31)
    for graph, inputs in ((text, ([[[low, low]]], [[[low], [low]]])), (product, ([65536, 32768],))):
        with pytest.raises(tosapy.UnpredictableError, match="accumulator_overflow"):
            run(graph, *inputs)


def test_a_branch_may_give_one_value_twice_on_every_run():
    body = f"""{const("%c", "dense<true>", "tensor<i1>")}
    %a, %b, %r = tosa.cond_if %c : tensor<i1> -> ({I32}, {I32}, {I32}) {{
      %0 = tosa.abs %x : ({I32}) -> {I32}
      tosa.yield %x, %x, %0 : {I32}, {I32}, {I32}
    }} else {{
      tosa.yield %x, %x, %x : {I32}, {I32}, {I32}
    }}"""
    interpreter = tosapy.Interpreter(load(function(f"%x: {I32}", body, I32)))
    assert [interpreter.run([X], ["%b"])["%b"].tolist() for _ in range(3)] == [[-6, 11]] * 3


def test_two_functions_of_one_name_are_a_choice():
    with pytest.raises(tosapy.InputError, match="'main:1', 'main:5'"):
        load(ABS + ABS)


def test_an_inexact_stride_is_illegal_from_1_0():
    pool = "tosa.max_pool2d %x {kernel = [2, 2], pad = [0, 0, 0, 0], stride = [2, 2]}"
    text = unary(pool, tensor((1, 3, 2, 1), "i8"), tensor((1, 1, 1, 1), "i8"))
    assert [found.rule for found in tosapy.check(load(text))] == ["exact_division"]
    x = np.arange(6, dtype="i1").reshape(1, 3, 2, 1)
    assert tosapy.Interpreter(load(text, version="1.0-pre")).run([x])["TosaOutput_0"].item() == 3


@pytest.mark.parametrize("prefix", ["+ ", "- ", "12 | ", "[INFO] ", "Repro: "])
def test_an_operation_after_other_text_is_not_passed_over(prefix):
    line = "%{} = tosa.abs %{} : (tensor<2xi32>) -> tensor<2xi32>\n"
    with pytest.raises(tosapy.FormatError, match=r"line 2.*MLIR after other text"):
        tosapy.load((line.format(1, 0) + prefix + line.format(2, 1)).encode())
