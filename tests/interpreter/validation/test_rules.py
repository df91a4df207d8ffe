"""Every rule has a case here that breaks it."""

import dataclasses
import math

import numpy as np
import pytest
from graphs import (
    SCALED,
    WINDOW,
    Block,
    accumulator,
    addition,
    convolution,
    counting_loop,
    one,
    raw,
)

import tosapy
from tosapy.interpreter.op import Call
from tosapy.interpreter.ops import OPS
from tosapy.interpreter.rules import LEVELS, RULES
from tosapy.interpreter.runtime.executor import Execution
from tosapy.interpreter.validation.graph import validate
from tosapy.schema.numerics import dtypes
from tosapy.schema.spec.signatures import SIGNATURES

I8, I16, I32, F32, SHAPE = "INT8", "INT16", "INT32", "FP32", "SHAPE"
IMAGE = np.zeros((1, 4, 4, 1))
ROWS = (np.zeros((1, 2, 1)), I8)


def edited(g, edit):
    edit(g)
    return g


def conv(bias=1, shape=(1, 4, 4, 1), depth=1, **window):
    weight = np.zeros((1, 1, 1, depth))
    return convolution("CONV2D", IMAGE, weight, [0] * bias, shape, [I8, I8, I32], **WINDOW | window)


def old_conv(op, channels, **attribute):
    operands = [(IMAGE, I8), (np.zeros((channels, 1, 1, 1)), I8), ([0], I32)]
    return one(op, operands, I32, [1, 4, 4, channels], "0.60", stride=[1, 1], **attribute)


def pool(**window):
    window = {"kernel": [1, 1], "stride": [1, 1], "pad": [0] * 4} | window
    return one("MAX_POOL2D", [(IMAGE, I8)], I8, [1, -1, -1, 1], **window)


def resize(scale=(1, 1, 1, 1), offset=(0, 0), border=(0, 0), mode="NEAREST", x=IMAGE):
    operands = [(x, I8), (scale, SHAPE), (offset, SHAPE), (border, SHAPE)]
    return one("RESIZE", operands, I8, [1, -1, -1, 1], mode=mode)


def rescale(x=(1,), source=I32, target=I8, multiplier=1, shift=10, **attribute):
    g = Block()
    g.rescale(g.input(x, source), source, target, np.shape(x), [multiplier], [shift], **attribute)
    return g


def clamp(low, high):
    g = Block()
    g.clamp(g.zeros(F32, 1), F32, [1], low, high)
    return g


def fft(height):
    g = Block()
    return g.add(
        "RFFT2D", [g.zeros(F32, 1, height, 1)], [g.tensor(F32, [1, height, 1]) for _ in "ri"]
    )


def nested(depth):
    g = block = Block()
    for level in range(depth):
        condition, name = block.const(True, "BOOL"), f"level{level}"
        block.op("COND_IF", [condition], I32, [], then_graph=name, else_graph=name)
        block = g.child(name)
    block.const(1, I32)
    return g


def declared_twice():
    g = accumulator("VARIABLE")
    return g.add("VARIABLE", [], ["state"]).add("VARIABLE", [], ["state"])


def scaled(size):
    g = Block("1.1")
    return g.add("CAST", [g.zeros(F32, size)], [g.tensor("FP4E2M1", [size], **SCALED)])


def unequal_shapes():
    g = Block("1.1")
    return g.add("ASSERT_EQUAL_SHAPE", [g.shape(1, 2), g.shape(3, 2)], [])


def with_constant(data):
    g = Block()
    return g.add("CONST", [], [g.tensor(I32, [2], data=data)])


def mismatched_variable():
    g = accumulator("VARIABLE")
    g.tensors[0].update(shape=[2], data=raw([1, 2], I32))
    return g


CASES = {
    "tensor_declared": lambda: edited(addition(), lambda g: g.tensors.pop(0)),
    "tensor_produced": lambda: edited(addition(), lambda g: g.inputs.pop()),
    "single_source": lambda: addition().add("ADD", ["a", "b"], ["y"]),
    "acyclic": lambda: edited(addition(), lambda g: g.operators[0].update(inputs=["a", "y"])),
    "constant_data": lambda: with_constant([0] * 7),
    "dimension": lambda: one("ABS", [(np.zeros(0), I32)], I32, [0]),
    "operator_version": lambda: one("ARGMIN", [([1], I8)], I32, [], axis=0),
    "attribute_table": lambda: edited(
        addition(), lambda g: g.operators[0].update(attribute_type="MulAttribute")
    ),
    "operand_count": lambda: one("ADD", [(1, I32)], I32, []),
    "operand_types": lambda: addition(dtype=I8),
    "operand_rank": lambda: one("GATHER", [([1], I8), ([[0]], I32)], I8, [1]),
    "attribute_range": lambda: one("NEGATE", [(1, I8)], I8, [], "0.60", input1_zp=128),
    "output_shape": lambda: conv(shape=[1, 4, 4, 2]),
    "zero_point": lambda: one("NEGATE", [(1, I16), ([1], I16), ([0], I16)], I16, []),
    "axis_range": lambda: one("REDUCE_SUM", [([1], I32)], I32, [1], axis=-1),
    "enum_value": lambda: one("MAXIMUM", [(1, F32), (1, F32)], F32, []),
    "shapes_agree": lambda: conv(depth=2),
    "broadcast": lambda: one("ADD", [([1, 2], I32), ([[1, 2]], I32)], I32, [1, 2]),
    "whole_blocks": lambda: scaled(31),
    "vector_length": lambda: conv(stride=[1]),
    "kernel_positive": lambda: pool(kernel=[0, 1]),
    "stride_positive": lambda: conv(stride=[0, 1]),
    "dilation_positive": lambda: conv(dilation=[1, 0]),
    "pad_not_negative": lambda: conv(pad=[-1, 1, 0, 0]),
    "exact_division": lambda: conv(stride=[2, 1], shape=[1, 2, 4, 1]),
    "pad_below_kernel": lambda: pool(pad=[1, 0, 0, 0]),
    "bias_length": lambda: conv(bias=2),
    "bias_per_channel": lambda: old_conv("CONV2D", 2, pad=[0] * 4, dilation=[1, 1]),
    "out_pad_range": lambda: old_conv("TRANSPOSE_CONV2D", 1, out_pad=[-1, 1, 0, 0]),
    "out_shape": lambda: old_conv("TRANSPOSE_CONV2D", 1, out_pad=[0] * 4, output_shape=[1] * 4),
    "equal_batch": lambda: one(
        "MATMUL", [(np.zeros((2, 1, 1)), I8), ([[[1]]], I8), ([0], I8), ([0], I8)], I32, [2, 1, 1]
    ),
    "power_of_two": lambda: fft(3),
    "clamp_bounds": lambda: clamp(math.nan, 1),
    "mul_shift_type": lambda: one("MUL", [(1, I8), (1, I8)], I32, [], "0.60", shift=1),
    "empty_list": lambda: one("CONCAT", [], I8, [1], axis=0),
    "reshape_size": lambda: one("RESHAPE", [(IMAGE, I8), ([-1, -1], SHAPE)], I8, [4, 4]),
    "slice_range": lambda: one("SLICE", [([1, 2], I8), ([1], SHAPE), ([2], SHAPE)], I8, [2]),
    "permutation": lambda: one("TRANSPOSE", [([[1]], I8)], I8, [1, 1], perms=[0, 0]),
    "row_count": lambda: one("ROW_GATHER", [ROWS, ([[0]], I32), ([0], I32)], I8, [1] * 3, "1.1"),
    "resize_size": lambda: resize(x=np.zeros((1, 16384, 1, 1))),
    "resize_scale": lambda: resize(scale=[1, 16, 1, 1]),
    "resize_offset": lambda: resize(offset=[-2, 0]),
    "resize_border": lambda: resize(border=[0, 1]),
    "resize_mode": lambda: resize(mode="BILINEAR"),
    "cast_unsigned": lambda: one("CAST", [(1, F32)], I8, [], "1.1", input_unsigned=True),
    "rescale_zero_point": lambda: rescale(source=I16, zps=(1, 0), input_unsigned=True),
    "scale32_width": lambda: rescale(source="INT48"),
    "double_round_width": lambda: rescale(scale32=False, rounding_mode="DOUBLE_ROUND"),
    "multiplier_type": lambda: edited(
        rescale(), lambda g: g.operators[-1]["attribute"].pop("scale32")
    ),
    "unsigned_width": lambda: rescale(output_unsigned=True),
    "both_unsigned": lambda: rescale(source=I8, input_unsigned=True, output_unsigned=True),
    "per_channel_rank": lambda: rescale(x=1, per_channel=True),
    "block_exists": lambda: edited(counting_loop(3), lambda g: g.children.pop()),
    "block_interface": lambda: edited(counting_loop(3), lambda g: g.children[0].zeros(I32)),
    "loop_carried": lambda: edited(counting_loop(3), lambda g: g.tensors[1].update(type=I8)),
    "condition": lambda: edited(
        counting_loop(3), lambda g: setattr(g.children[0], "outputs", ["i"])
    ),
    "nesting_depth": lambda: nested(7),
    "variable_operand": lambda: one("VARIABLE_READ", [], I32, []),
    "assert_equal_shape": unequal_shapes,
    "integer_overflow": lambda: addition([2**31 - 1], [1]),
    "accumulator_overflow": lambda: one(
        "REDUCE_SUM", [([2**31 - 1, 1, -5], I32)], I32, [1], axis=0
    ),
    "shift_amount": lambda: one("ARITHMETIC_RIGHT_SHIFT", [(1, I8), (8, I8)], I8, []),
    "division_by_zero": lambda: one("INTDIV", [(1, I32), (0, I32)], I32, []),
    "mul_shift": lambda: one("MUL", [(1, I8), (1, I8), ([1], I8)], I32, []),
    "mul_overflow": lambda: one("MUL", [(2**30, I32), (4, I32), ([1], I8)], I32, []),
    "pow_domain": lambda: one("POW", [(-2, F32), (2, F32)], F32, []),
    "table_length": lambda: one("TABLE", [(1, I8), ([0] * 255, I8)], I8, []),
    "table_slope": lambda: one("TABLE", [(0, I16), ([-20000, 20000] * 256 + [0], I16)], I32, []),
    "index_range": lambda: one("GATHER", [ROWS, ([[-1]], I32)], I8, [1, 1, 1]),
    "unique_indices": lambda: one("SCATTER", [ROWS, ([[1, 1]], I32), ROWS], I8, [1, 2, 1]),
    "cast_nan": lambda: one("CAST", [(math.nan, F32)], I32, []),
    "multiplier_sign": lambda: rescale(multiplier=-1),
    "scale_shift": lambda: rescale(shift=63),
    "scale_input": lambda: rescale(x=[512]),
    "scale_result": lambda: rescale(x=[2**30], multiplier=64, shift=2, scale32=False),
    "variable_declared": declared_twice,
    "variable_written": lambda: edited(accumulator(), lambda g: g.tensors[0].pop("data")),
    "variable_matches": mismatched_variable,
    "shape_domain": lambda: one("LOG2_CEIL_SHAPE", [([0], SHAPE)], SHAPE, [1], "1.1"),
    "max_rank": lambda: one("ABS", [(np.zeros([1] * 7), I32)], I32, [1] * 7),
    "max_kernel": lambda: conv(dilation=[8193, 1]),
    "max_stride": lambda: pool(kernel=[4, 4], stride=[8193, 1]),
    "max_scale": lambda: resize(scale=[257, 1, 1, 1]),
    "max_tensor_size": lambda: one("TILE", [([1], I32), ([2**29], SHAPE)], I32, [2**29]),
    "max_tensor_list_size": lambda: one("CONCAT", [([1], I8)] * 65, I8, [65], axis=0),
    "max_shape_length": lambda: one("EXP2_SHAPE", [([0] * 17, SHAPE)], SHAPE, [17], "1.1"),
}


def test_index_fits():
    """A real case needs an axis of two billion, so the output type is narrowed instead."""
    g = one("ARGMAX", [(range(200), I16)], I32, [], axis=0)
    (node,) = validate(g.load(), LEVELS["none"], tosapy.Limits()).nodes
    node = dataclasses.replace(node, outputs=(dataclasses.replace(node.output, dtype=dtypes.INT8),))
    call = Call(node, Execution(LEVELS["none"], tosapy.Limits()))
    with pytest.raises(tosapy.UnpredictableError, match="index_fits"):
        OPS["ARGMAX"].kernel(call, *g.values.values())


def test_every_rule_has_a_case():
    assert {*CASES, "index_fits"} == set(RULES)


def test_every_operator_has_a_signature_and_a_kernel():
    assert set(OPS) == set(SIGNATURES)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("fast", [True, False])
def test_rule(name, fast):
    kind = RULES[name].kind
    error = tosapy.IllegalGraphError if kind == "ERROR_IF" else tosapy.UnpredictableError
    with pytest.raises(error) as caught:
        CASES[name]().run(level="8k", fast=fast)
    assert name in [violation.rule for violation in caught.value.violations]
    assert all(violation.kind == kind for violation in caught.value.violations)


@pytest.mark.parametrize("name", [name for name in CASES if RULES[name].kind == "REQUIRE"])
def test_a_run_can_keep_going_past_any_require(name):
    g = CASES[name]()
    with pytest.raises(tosapy.UnpredictableError, match=name) as caught:
        tosapy.Interpreter(g.load()).run(g.values, keep_going=True)
    assert list(caught.value.outputs) == g.block()["outputs"]


@pytest.mark.parametrize("name", [name for name in CASES if RULES[name].kind == "LEVEL_CHECK"])
def test_level_none_allows_what_8k_does_not(name):
    assert {found.kind for found in tosapy.check(CASES[name]().load())} <= {"OUTSIDE"}


def test_the_graphs_that_cases_spoil_are_valid():
    for g in (conv(), pool(), resize(), rescale(), clamp(0, 1), fft(4), nested(6), scaled(32)):
        assert g.run(level="8k").size


@pytest.mark.parametrize(
    ("zero_point", "rule"),
    [(([0], I16), "operand_types"), (([0, 0], I8), "operand_rank"), (([[0]], I8), "operand_rank")],
)
def test_a_sound_node_does_not_vouch_for_one_that_resembles_it(zero_point, rule):
    def broken_rules(zero_point):
        g = one("NEGATE", [([1], I8), zero_point, ([0], I8)], I8, [1])
        return {violation.rule for violation in tosapy.check(g.load())}

    assert not broken_rules(([0], I8))
    assert broken_rules(zero_point) == broken_rules(zero_point) == {rule}


def test_a_violation_names_operator_tensor_index_and_value():
    g = addition([0, 2**31 - 1, 2**31 - 1], [0, 1, 2])
    with pytest.raises(tosapy.UnpredictableError) as caught:
        tosapy.Interpreter(g.load()).run(g.values, keep_going=True)
    (v,) = caught.value.violations
    assert (v.operator, v.tensor, v.index, v.value, v.count) == ("ADD", "y", (1,), 2**31, 2)
    assert caught.value.outputs["y"].tolist() == [0, -(2**31), 1 - 2**31]
