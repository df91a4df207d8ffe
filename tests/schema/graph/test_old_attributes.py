"""No attribute of an old graph is ignored: each has a case whose result depends on it."""

import loops
import numpy as np
import pytest
from graphs import counting_loop, one, raw

import tosapy
from tosapy.schema.spec import old_layouts

IMAGE = np.arange(-20, 40, 2).reshape(1, 5, 3, 2)
WEIGHT, BIAS = np.arange(-12, 12).reshape(2, 3, 2, 2), np.array([100, -100])
CONVOLVED = [(IMAGE, "INT8"), (WEIGHT, "INT8"), (BIAS, "INT32")]
ZPS, PAD, STRIDE = {"input_zp": 3, "weight_zp": -2}, [1, 1, 0, 1], [2, 1]
POOL = {"kernel": [3, 2], "pad": PAD, "stride": STRIDE}
ROWS = ([[1, 2], [3, 4]], "INT8")

# Fields that change no result, or that the tests named here cover.
ELSEWHERE = {
    "local_bound",  # only widens the error bounds
    "output_shape",  # repeats the declared shape
    "use_seed",  # its operator was withdrawn
    "inverse",  # test_tensor_ops.py; it has never changed
    *("operator_name", "domain_name", "implementation_attrs"),  # test_interpreter.py
}


def graph(op, operands, dtype, expected, version="0.80", **attribute):
    return one(op, operands, dtype, np.shape(expected), version, **attribute), expected


def zero_points_and_windows(version):
    accumulator = {"acc_type": "INT32"} if version == "1.0-pre" else {}
    expected = loops.convolve(IMAGE, WEIGHT, BIAS, (3, -2), PAD, STRIDE, [1, 2])
    window = {"pad": PAD, "stride": STRIDE, "dilation": [1, 2]} | ZPS | accumulator
    yield graph("CONV2D", CONVOLVED, "INT32", expected, version, **window)
    expected = loops.transpose_convolve(IMAGE, WEIGHT, BIAS, (3, -2), PAD, STRIDE)
    window = {"out_pad": PAD, "stride": STRIDE} | ZPS | accumulator
    yield graph("TRANSPOSE_CONV2D", CONVOLVED, "INT32", expected, version, **window)
    expected = loops.pool(IMAGE, [3, 2], PAD, STRIDE, lambda v: loops.average(v, 3, 9, 8))
    window = POOL | {"input_zp": 3, "output_zp": 9} | (accumulator or {"accum_dtype": "INT32"})
    yield graph("AVG_POOL2D", CONVOLVED[:1], "INT8", expected, version, **window)
    pair = [([[[1, 2]]], "INT8"), ([[[3], [4]]], "INT8")]
    yield graph("MATMUL", pair, "INT32", [[[13]]], version, a_zp=-1, b_zp=1)
    operands = [ROWS, ROWS, ([0, 0], "INT32")]
    yield graph("FULLY_CONNECTED", operands, "INT32", [[-10, -16], [4, 6]], version, **ZPS)
    yield graph("NEGATE", [([5], "INT8")], "INT8", [6], version, input1_zp=1, output_zp=10)


def other_operands(version):
    yield graph("MUL", [([7], "INT32"), ([3], "INT32")], "INT32", [5], version, shift=2)
    shifted = [([7], "INT8"), ([1], "INT8")]
    yield graph("ARITHMETIC_RIGHT_SHIFT", shifted, "INT8", [4], version, round=True)
    yield graph("TABLE", [([-127], "INT8")], "INT8", [9], version, table=[0, 9] * 128)
    yield graph("TRANSPOSE", [ROWS], "INT8", [[1, 3], [2, 4]], version, perms=[1, 0])
    yield graph("REVERSE", [ROWS], "INT8", [[2, 1], [4, 3]], version, axis=1)
    expected = loops.resize(IMAGE, [2, 1, 4, 2], [-1, 2], [1, 11, 5, 2], bilinear=True)
    sampling = {"scale": [2, 1, 4, 2], "offset": [-1, 2], "border": [1, 2], "mode": "BILINEAR"}
    yield graph("RESIZE", CONVOLVED[:1], "INT32", expected, version, **sampling)
    yield counting_loop(3, version=version), 3


def rescales(version):
    def rescale(source, target, expected, multiplier, shift, **attribute):
        scaling = {"multiplier": multiplier, "shift": shift}
        operands = [source]
        if version == "1.0-pre":
            operands, scaling = [source, (multiplier, "INT32"), (shift, "INT8")], {}
        return graph(
            "RESCALE", operands, target, expected, version, scale32=True, **scaling, **attribute
        )

    zps = {"input_zp": -2, "output_zp": 1}
    yield rescale(
        ([4, 4], "INT8"), "INT8", [7, 4], [1 << 30] * 2, [30, 31], per_channel=True, **zps
    )
    yield rescale(([1], "INT32"), "INT8", [1], [1 << 30], [32], double_round=True)
    yield rescale(([-1], "INT8"), "INT16", [255], [1 << 30], [30], input_unsigned=True)
    yield rescale(([200], "INT16"), "INT8", [-56], [1 << 30], [30], output_unsigned=True)


def before_the_pre_release():
    yield graph("PAD", [([1], "INT8")], "INT8", [7, 1], padding=[1, 0], pad_const_int=7)
    yield graph("PAD", [([1], "FP32")], "FP32", [1, 7], padding=[0, 1], pad_const_fp=raw(7, "FP32"))
    yield graph("RESHAPE", [ROWS], "INT8", [1, 2, 3, 4], new_shape=[4])
    yield graph("SLICE", [ROWS], "INT8", [[4]], start=[1, 1], size=[1, 1])
    yield graph("TILE", [([1, 2], "INT8")], "INT8", [1, 2, 1, 2], multiples=[2])
    yield graph("CLAMP", [([-9, 9], "INT8")], "INT8", [-2, 3], min_int=-2, max_int=3)
    bounds = {"min_fp": raw(-2, "FP32"), "max_fp": raw(3, "FP32")}
    yield graph("CLAMP", [([-9, 9], "FP16")], "FP16", [-2, 3], **bounds)


def in_the_pre_release():
    padded = [([1], "INT8"), ([1, 0], "SHAPE")]
    yield graph("PAD", padded, "INT8", [7, 1], "1.0-pre", pad_const=raw(7, "INT8"))
    ignoring = {"version": "1.0-pre", "nan_mode": "IGNORE"}
    bounds = {"min_val": raw(-2, "FP16"), "max_val": raw(3, "FP16")}
    yield graph("CLAMP", [([np.nan, 9], "FP16")], "FP16", [-2, 3], **bounds, **ignoring)
    yield graph("MAXIMUM", [([np.nan], "FP32"), ([2], "FP32")], "FP32", [2], **ignoring)
    yield graph("REDUCE_MAX", [([np.nan, 2], "FP32")], "FP32", [2], **ignoring)
    window = {"kernel": [1, 2], "stride": [1, 1], "pad": [0] * 4}
    image = ([[[[np.nan], [2]]]], "FP32")
    yield graph("MAX_POOL2D", [image], "FP32", [[[[2]]]], **window, **ignoring)


def branches(version):
    names = ("then_graph", "else_graph") if version == "1.0-pre" else ("then_branch", "else_branch")
    blocks = dict(zip(names, ("yes", "no"), strict=True))
    g, expected = graph("COND_IF", [(True, "BOOL")], "INT32", 1, version, **blocks)
    g.child("yes").const(1, "INT32")
    g.child("no").const(2, "INT32")
    yield g, expected


CASES = [*before_the_pre_release(), *in_the_pre_release()] + [
    case
    for version in ("0.80", "1.0-pre")
    for family in (zero_points_and_windows, other_operands, rescales, branches)
    for case in family(version)
]


def result(g):
    try:
        return g.run(fast=False).tolist()
    except tosapy.TosaError:
        return None


@pytest.mark.parametrize(
    ("g", "expected"), CASES, ids=[f"{g.operators[-1]['op']}-{g.version}" for g, _ in CASES]
)
def test_the_result_is_right_and_depends_on_each_attribute(g, expected):
    expected = np.asarray(expected).tolist()
    assert g.run().tolist() == expected
    attribute = g.operators[-1]["attribute"]
    for name in list(attribute):
        value = attribute.pop(name)
        without = result(g)
        attribute[name] = value
        assert without != expected, name


@pytest.mark.parametrize(
    ("layout", "version"), [(old_layouts.V0_80, "0.80"), (old_layouts.V1_0_PRE, "1.0-pre")]
)
def test_every_attribute_has_a_case(layout, version):
    operators = [g.operators[-1] for g, _ in CASES if g.version == version]
    stated = {(layout.attribute_of[o["op"]], name) for o in operators for name in o["attribute"]}
    fields = {
        (table, name)
        for table, names in layout.tables.items()
        for name in names
        if table.endswith("Attribute") and name not in ELSEWHERE
    }
    assert fields == stated
