"""What producers emit beyond the specification, and where an operator came from."""

import json

import numpy as np
import pytest
from graphs import addition, one
from mlir_texts import I8, I32, LOOP, OLD_LAYER, WIDE, const, function, load, run, shape, unary

import tosapy
from tosapy.conformance import refmodel
from tosapy.interpreter.editing.export import encode

QUANTIZED = "tensor<2x!quant.uniform<i8<-127:127>:f32:0, {0.1:3, 0.2}>>"
UNSIGNED_RESCALE = function(
    "%x: tensor<2xui8>",
    f"""{const("%m", "dense<1073741824>", "tensor<1xi32>")}
    {const("%s", "dense<30>", "tensor<1xi8>")}
    {const("%in", "dense<-128>", "tensor<1xi8>")}
    {const("%out", "dense<0>", "tensor<1xi8>")}
    %r = tosa.rescale %x, %m, %s, %in, %out scale32(true) rounding_mode<SINGLE_ROUND>
      per_channel(false) input_unsigned(true) output_unsigned(false)
      : (tensor<2xui8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> {I8}""",
    I8,
)
TO_THE_END = function(
    "%x: tensor<3xi8>",
    f"""{shape("%start", [1])}\n{shape("%size", [-1])}
    %r = tosa.slice %x, %start, %size : (tensor<3xi8>, !tosa.shape<1>, !tosa.shape<1>) -> {I8}""",
    I8,
)
LOWER_RANK = function(
    f"%x: {I32}",
    f"""{const("%c", "dense<5>", "tensor<i32>", "value")}
    %r = tosa.sub %c, %x : (tensor<i32>, {I32}) -> {I32}""",
    I32,
)
BORROWED = function(
    "%x: tensor<?xi32>",
    f"""%c = arith.constant dense<[1, 2]> : {I32}
    %0 = tensor.cast %x : tensor<?xi32> to {I32}
    %r = tosa.add %0, %c : ({I32}, {I32}) -> {I32}""",
    I32,
)
# The rule, the text, an input and its result.
CASES = [
    ("dialect_types", UNSIGNED_RESCALE, [0, 255], [-128, 127]),
    ("dialect_types", unary("tosa.cast %x", "tensor<2xui8>", "tensor<2xf32>"), [0, 255], [0, 255]),
    ("dialect_types", unary("tosa.abs %x", "tensor<1xi64>"), [-(2**40)], [2**40]),
    (
        "dialect_types",
        unary("tosa.cast %x", "tensor<3xf32>", "tensor<3xi64>"),
        [2.0**70, -(2.0**70), 2.5],
        [2**63 - 1, -(2**63), 2],
    ),
    (  # through fp64 it would fall on a tie, and round down
        "dialect_types",
        unary("tosa.cast %x", "tensor<1xi64>", "tensor<1xf32>"),
        [2**60 + 2**36 + 1],
        [2**60 + 2**37],
    ),
    ("dialect_types", unary("tosa.reciprocal %x", "tensor<1xf64>"), [3.0], [1 / 3]),
    ("quantized_type", unary("tosa.bitwise_not %x", QUANTIZED), [1, 2], [-2, -3]),
    ("rank_broadcast", LOWER_RANK, [1, 2], [4, 3]),
    ("other_dialect", BORROWED, [10, 20], [11, 22]),
    ("slice_to_end", TO_THE_END, [1, 2, 3], [2, 3]),
]


@pytest.mark.parametrize(("rule", "text", "x", "y"), CASES, ids=[case[0] for case in CASES])
def test_it_runs_and_is_listed_but_a_strict_reader_refuses_it(rule, text, x, y, tmp_path):
    assert run(text, x).tolist() == y
    found = tosapy.check(load(text))
    assert {(violation.kind, violation.rule) for violation in found} == {("OUTSIDE", rule)}
    assert all("line " in v.message and "outside the specification" in v.message for v in found)
    assert refmodel.run(text, [np.array(x)])[1] == refmodel.GraphStatus.TOSA_ERROR
    (tmp_path / "model.mlir").write_text(text)
    (tmp_path / "desc.json").write_text('{"tosa_file": "model.mlir", "expected_failure": true}')
    assert "illegal as expected" in tosapy.run_test(tmp_path).reason


def test_check_exits_0_on_what_runs(cli, tmp_path):
    (tmp_path / "model.mlir").write_text(WIDE)
    printed = cli("check", tmp_path / "model.mlir")
    assert "0 violations, and 4 uses outside the specification" in printed


def test_f64_keeps_what_f32_would_lose():
    body = """%0 = tosa.cast %x : (tensor<1xf32>) -> tensor<1xf64>
        %c = arith.constant dense<1.0e+10> : tensor<1xf64>
        %1 = tosa.add %0, %c : (tensor<1xf64>, tensor<1xf64>) -> tensor<1xf64>
        %2 = tosa.sub %1, %c : (tensor<1xf64>, tensor<1xf64>) -> tensor<1xf64>
        %r = tosa.cast %2 : (tensor<1xf64>) -> tensor<1xf32>"""
    assert run(function("%x: tensor<1xf32>", body, "tensor<1xf32>"), [1.5]) == 1.5


@pytest.mark.parametrize(
    ("first", "second"), [("i8", "i8"), ("i64", "i32"), ("f64", "f32"), ("ui8", "ui8")]
)
def test_types_with_no_one_meaning_stay_illegal(first, second):
    a, b = f"tensor<2x{first}>", f"tensor<2x{second}>"
    text = function(f"%a: {a}, %b: {b}", f"%r = tosa.add %a, %b : ({a}, {b}) -> {a}", a)
    assert {violation.kind for violation in tosapy.check(load(text))} == {"ERROR_IF"}


def test_a_flatbuffer_slices_to_the_end_only_along_a_dynamic_axis():
    made = one("SLICE", [([1, 2, 3], "INT8"), ([1], "SHAPE"), ([-1], "SHAPE")], "INT8", [-1])
    document = json.loads(b"".join(encode(made.load(), ".json")))
    with pytest.raises(tosapy.IllegalGraphError, match="slice_range"):
        made.run()
    for tensor in document["regions"][0]["blocks"][0]["tensors"]:
        tensor["shape"] = [-1]
    graph = tosapy.load(json.dumps(document).encode())
    assert tosapy.Interpreter(graph).run([[4, 5, 6, 7]])["y"].tolist() == [5, 6, 7]
    assert [violation.rule for violation in tosapy.check(graph)] == ["slice_to_end"]


def test_messages_give_the_line_and_the_layer():
    with pytest.raises(tosapy.UnpredictableError, match=r"line 6, net/sum \+ bias at net.py:7\)"):
        run(LOOP, 1, 2**31 - 1)
    with pytest.raises(tosapy.IllegalGraphError, match=r"FULLY_CONNECTED .*line 10, net/fc\)"):
        run(OLD_LAYER.replace("input_zp = 1", "input_zp = 300"), [[1], [1]])
    timings = tosapy.run_test(load(OLD_LAYER), random=0, fast=False).timings
    assert any(timing.label.endswith("line 10, net/fc)") for timing in timings)


EXECUTORCH = {
    "aten_info": {"node_name": "aten_add_tensor", "operator_name": "aten.add.Tensor"},
    "torch_info": {"nn_module_stack": {"L__self__": ["", "Net"], "L_b": ["block.1", "Block"]}},
}


@pytest.mark.parametrize(
    ("recorded", "shown"),
    [
        ("loc(unknown)", None),
        ('loc("model.mlir":86:11)', "model.mlir:86"),
        ('loc("net/add \\22a\\22"("model.tflite":0:0))', 'net/add "a"'),
        (json.dumps(EXECUTORCH), "block.1, aten_add_tensor"),
        ("two\nlines", "two lines"),
    ],
)
def test_a_flatbuffers_location_is_shown(recorded, shown):
    made = addition([2**31 - 1], [1])
    document = json.loads(b"".join(encode(made.load(), ".json")))
    document["regions"][0]["blocks"][0]["operators"][-1]["location"] = {"text": recorded}
    graph = tosapy.load(json.dumps(document).encode())
    assert graph.operators[-1].location == shown
    with pytest.raises(tosapy.UnpredictableError) as caught:
        tosapy.Interpreter(graph).run(made.values)
    assert f"{shown or 'operator 0'})" in str(caught.value)
