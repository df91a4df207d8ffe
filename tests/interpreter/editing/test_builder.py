"""The public builder, and reading a graph's operators and tensors."""

import inspect
import pydoc

import ml_dtypes
import numpy as np
import pytest
from every_operator import CASES, built
from graphs import Block, accumulator

import tosapy
from tosapy.schema.formats.load_save import encode

TWICE = {"twice": lambda inputs, attrs: inputs[0] * 2}


def run(graph, *inputs):
    return [x.tolist() for x in tosapy.Interpreter(graph).run(list(inputs)).values()]


@pytest.mark.parametrize(("version", "name"), CASES)
def test_every_operator_is_built_legal_with_the_shapes_that_it_computes(version, name):
    graph, inputs = built(version, name)
    graph = tosapy.load(b"".join(encode(graph, ".tosa")))
    assert (graph.version, tosapy.check(graph)) == (version, [])
    used = {operator.op.lower() for operator in graph.operators}
    assert name in used or name.startswith("variable")
    outputs = tosapy.Interpreter(graph, custom_ops=TWICE, fast=False).run(inputs)
    assert [x.shape for x in outputs.values()] == [tensor.shape for tensor in graph.outputs]


def test_a_quantized_layer_gives_the_values_worked_by_hand():
    b = tosapy.Builder()
    x = b.input("x", (1, 1, 2, 1), "int8")
    y = b.conv2d(x, np.full((1, 1, 2, 1), 3, np.int8), [10], input_zp=-1, pad=(0, 0, 0, 1))
    y = b.rescale(y, multiplier=1 << 30, shift=31, output_zp=-3, dtype="int8")
    graph = b.build({"y": b.reshape(y, (-1,))})
    assert (graph.tensors["y"].shape, str(graph.tensors["y"].dtype)) == ((2,), "int8")
    # (3 * 5 + 3 * 7 + 10) / 2 - 3, and (3 * 7 + 10) / 2 rounded up, less 3
    assert run(graph, [[[[4], [6]]]]) == [[20, 13]]


WRONG_CALLS = {
    "did you mean 'stride'": lambda b, x: b.max_pool2d(x, kernel=(1, 1), strides=(1, 1)),
    "needs 'kernel'": lambda b, x: b.max_pool2d(x),
    "attributes go by name: perms=": lambda b, x: b.transpose(x, (0, 1, 2, 3)),
    "'input1' twice": lambda b, x: b.abs(x, input1=x),
    "ERROR_IF operand_types": lambda b, x: b.conv2d(x, np.ones((1, 1, 1, 2), np.float32), [0]),
    "ERROR_IF shapes_agree": lambda b, x: b.conv2d(x, np.ones((1, 1, 1, 3), np.int8), [0]),
    "ERROR_IF operand_rank": lambda b, x: b.matmul(x, x),
    "ERROR_IF axis_range": lambda b, x: b.reverse(x, axis=4),
    "ERROR_IF reshape_size": lambda b, x: b.reshape(x, (5,)),
    "ERROR_IF operator_version": lambda b, x: b.argmin(x, axis=0),
    "ERROR_IF dimension": lambda b, x: b.input("z", (0,), "int8"),
    "graph: TOSA 1.0 has no tensors of uint8": lambda b, x: b.input("z", (1,), "uint8"),
    "ERROR_IF block_interface": lambda b, x: b.cond_if(
        True, x, then_graph=lambda b, v: v, else_graph=lambda b, v: b.reduce_max(v, axis=1)
    ),
    "ERROR_IF condition": lambda b, x: b.while_loop(
        x, cond_graph=lambda b, v: v, body_graph=lambda b, v: v
    ),
    "another block": lambda b, x: b.cond_if(True, then_graph=lambda b: x, else_graph=lambda b: x),
    "outside the range of int8": lambda b, x: b.negate(x, input1_zp=128),
    "should be int8, not float64": lambda b, x: b.bitwise_and(x, 0.5),
    "an integer that fits int8": lambda b, x: b.clamp(x, max_val=300),
    "PROPAGATE or IGNORE": lambda b, x: b.argmax(x, axis=0, nan_mode="skip"),
    "a sequence of integers": lambda b, x: b.max_pool2d(x, kernel=2),
    "needs the type of its result": lambda b, x: b.cast(x),
    "did you mean 'fp32'": lambda b, x: b.cast(x, dtype="f32"),
    "gives int8 here, so dtype cannot be int16": lambda b, x: b.identity(x, dtype="int16"),
    "go by name: .*dtype=": lambda b, x: b.cast(x, "int32"),
    "called 'x' already": lambda b, x: b.identity(x, name="x"),
    "must be a value, an array or numbers": lambda b, x: b.identity("x"),
    "no variable 'state'": lambda b, x: b.variable_read("state"),
    "an input has that one": lambda b, x: b.build({"x": b.const(1)}),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_call_raises_at_once_and_adds_nothing(message):
    b = tosapy.Builder()
    x = b.input("x", (1, 2, 2, 2), np.int8)
    with pytest.raises(tosapy.TosaError, match=message):
        WRONG_CALLS[message](b, x)
    graph = b.build(x)
    assert len(graph.blocks) == 1
    assert len(graph.tensors) == (2 if "an input has" in message else 1)


def test_acc_type_is_spelt_like_any_type():
    b = tosapy.Builder()
    y = b.avg_pool2d(b.input("x", (1, 2, 2, 1), np.float16), kernel=(2, 2), acc_type=np.float32)
    assert b.build(y).operators[-1].attributes["acc_type"] == "FP32"


def test_help_shows_operands_attributes_and_defaults():
    b = tosapy.Builder()
    parameters = inspect.signature(b.conv2d).parameters
    assert list(parameters)[:5] == ["input", "weight", "bias", "input_zp", "weight_zp"]
    assert (parameters["input_zp"].default, parameters["stride"].default) == (0, (1, 1))
    assert "dilation" in pydoc.render_doc(b.conv2d)
    assert "conv2d" in dir(b) and "argmin" not in dir(b)
    with pytest.raises(AttributeError, match="did you mean 'conv2d'"):
        b.conv_2d  # noqa: B018


def test_outputs_take_any_name_and_the_builder_goes_on():
    b = tosapy.Builder()
    x = b.input("x", (1,), "int32")
    first = b.add(x, 1, name="y")
    second = b.add(first, 10)
    graph = b.build({"y": second, "again": second, "copy": x, "x": x})
    assert [tensor.name for tensor in graph.outputs] == ["y", "again", "copy", "x"]
    assert run(graph, [5]) == [[16], [16], [5], [5]]
    assert run(b.build([first, b.negate(second), first]), [5]) == [[6], [-16], [6]]


def test_a_constant_is_a_copy_that_is_rounded_once():
    b = tosapy.Builder()
    given = np.array([1 + 2**-8 + 2**-30])  # fp32 would round it to a tie
    value = b.const(given, ml_dtypes.bfloat16)
    given[0] = 0
    assert b.build(value).tensors[value.name].value.tolist() == [1 + 2**-7]


def test_a_dynamic_size_stays_dynamic():
    b = tosapy.Builder()
    y = b.conv2d(b.input("x", (None, 3, 3, 1), "int8"), np.ones((2, 3, 3, 1), np.int8), [0, 1])
    y = b.reshape(y, (-1, 2))
    assert y.shape == (-1, 2)
    assert run(b.build(y), np.ones((3, 3, 3, 1), np.int8)) == [[[9, 10]] * 3]


def test_nested_control_flow_shares_a_variable():
    def body(b, i):
        def count(b):
            b.variable_write(b.add(b.variable_read("odd"), 1), "odd")

        b.cond_if(b.equal(b.bitwise_and(i, 1), 1), then_graph=count, else_graph=lambda b: None)
        return b.add(i, 1)

    b = tosapy.Builder()
    b.variable("odd", 0)
    end = b.while_loop(
        b.input("i", (), "int32"), cond_graph=lambda b, i: b.greater(6, i), body_graph=body
    )
    interpreter = tosapy.Interpreter(b.build({"end": end, "count": b.variable_read("odd")}))
    assert [interpreter.run([start])["count"] for start in (0, 4)] == [3, 4]


def test_operators_come_in_running_order_with_decoded_attributes():
    g = Block()
    clamped = g.clamp(g.input([1.0], "FP16", "x"), "FP16", [1], -1.5, 2)
    g.outputs = [g.op("ADD", [clamped, g.const([0.25], "FP16")], "FP16", [1], "y")]
    g.operators[0]["location"] = {"text": 'loc("relu")'}
    g.operators.reverse()
    graph = g.load()
    clamp, const, add = graph.operators
    assert (clamp.op, const.op, add.op, add.outputs) == ("CLAMP", "CONST", "ADD", ("y",))
    assert clamp.attributes == {"min_val": -1.5, "max_val": 2, "nan_mode": "PROPAGATE"}
    assert "relu" in clamp.location and add.location is None
    assert [graph.tensors[name].value for name in add.inputs] == [None, [0.25]]
    assert not graph.tensors[add.inputs[1]].value.flags.writeable


def test_variables_add_no_operators_to_the_list():
    graph = accumulator().load()
    assert [operator.op for operator in graph.operators] == ["IDENTITY", "ADD", "IDENTITY"]
    assert graph.tensors["state"].value is None


def test_an_old_operator_can_be_given_to_the_builder():
    g = Block("0.60")
    scaling = {"multiplier": [1 << 30], "shift": [31], "scale32": True, "double_round": True}
    g.op("RESCALE", [g.input([9], "INT32", "x")], "INT8", [1], "y", output_zp=2, **scaling)
    (operator,) = g.load().operators
    assert operator.attributes["rounding_mode"] == "DOUBLE_ROUND"
    b = tosapy.Builder()
    y = b.call(operator.op, b.input("x", (1,), "int32"), dtype="int8", **operator.attributes)
    assert run(b.build(y), [9]) == [[7]]


@pytest.mark.parametrize("suffix", [".tosa", ".json", ".mlir"])
def test_a_dimension_of_an_unranked_tensor_is_one_number(suffix, tmp_path):
    b = tosapy.Builder(version="1.1")
    x = b.input("x", (-1, 4), "int8")
    y = b.reshape(x, b.concat_shape([b.dim(x, axis=1), b.dim(x, axis=0)]))
    graph = b.build({"y": b.reshape(y, b.concat_shape([b.dim(y, axis=1), b.dim(y, axis=0)]))})
    tosapy.save(graph, tmp_path / f"graph{suffix}")
    interpreter = tosapy.Interpreter(tosapy.load(tmp_path / f"graph{suffix}"))
    assert interpreter.run([np.ones((3, 4), np.int8)])["y"].shape == (3, 4)


def test_a_shape_of_unknown_length_is_not_saved(tmp_path):
    b = tosapy.Builder(version="1.1")
    graph = b.build(b.reshape(b.input("x", (4,), "int8"), b.input("s", (-1,), "shape")))
    with pytest.raises(tosapy.UnsupportedError, match="'s' has no fixed length"):
        tosapy.save(graph, tmp_path / "graph.tosa")
