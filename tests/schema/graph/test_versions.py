import json

import numpy as np
import pytest
from graphs import Block, accumulator, addition, counting_loop, one, raw

import tosapy
from tosapy.schema.formats import binary_writer
from tosapy.schema.spec.signatures import parse_rows, signature_for
from tosapy.schema.spec.versions import LABELS, Version


def binary(g, stamp):
    """The graph in its own layout, under any stamp."""
    graph = g.load()
    return bytes(binary_writer.write_binary(graph.document | {"version": stamp}, graph.layout)[0])


def stamp(major, minor, draft=False):
    return {"_major": major, "_minor": minor, "_patch": 0, "_draft": draft}


def run(graph, values):
    return [x.tolist() for x in tosapy.Interpreter(graph).run(values).values()]


@pytest.mark.parametrize("version", LABELS)
def test_json_to_binary_to_json(version, tmp_path):
    tosapy.save(counting_loop(5, version=version).load(), tmp_path / "a.json")
    tosapy.convert(tmp_path / "a.json", tmp_path / "b.tosa", version=version)
    tosapy.convert(tmp_path / "b.tosa", tmp_path / "c.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "c.json").read_text()
    graph = tosapy.load(tmp_path / "c.json")
    assert (graph.version, run(graph, [0])) == (version, [5])


def test_nothing_is_overwritten_unless_asked(tmp_path):
    (tmp_path / "g.json").write_text("mine")
    with pytest.raises(tosapy.InputError, match="exists"):
        tosapy.save(addition().load(), tmp_path / "g.json")
    assert (tmp_path / "g.json").read_text() == "mine"
    tosapy.save(addition().load(), tmp_path / "g.json", overwrite=True)
    assert tosapy.load(tmp_path / "g.json").version == "1.0"


def test_constants_after_the_flatbuffer(tmp_path, monkeypatch):
    monkeypatch.setattr(binary_writer, "INLINE_LIMIT", 0)
    g = Block()
    g.op("ADD", [g.const([1, 2, 3], "INT32"), g.const([40], "INT32")], "INT32", [3])
    tosapy.save(g.load(), tmp_path / "g.tosa")
    assert (tmp_path / "g.tosa").read_bytes()[-16:-12] == bytes(raw([40], "INT32"))
    assert run(tosapy.load(tmp_path / "g.tosa"), []) == [[41, 42, 43]]


@pytest.mark.parametrize(
    ("g", "written"),
    [
        (addition(version="0.60"), {}),
        (one("MATMUL", [([[[2]]], "INT8")] * 2, "INT32", [1] * 3, "0.60", accum_dtype="INT32"), {}),
        (one("ERF", [(0, "FP32")], "FP32", [], "0.80"), {}),
        (one("TILE", [([1], "INT8"), ([2], "SHAPE")], "INT8", [2], "0.90"), {}),
        (one("TILE", [([1], "INT8"), ([2], "SHAPE")], "INT8", [2], "0.90"), stamp(0, 80)),
        (addition(dtype="FP32", version="1.0-pre"), stamp(1, 0, draft=True)),
        (addition(dtype="FP32", version="1.0-pre"), stamp(1, 1, draft=True)),
        (addition(dtype="FP32", version="1.0"), stamp(1, 0, draft=True)),
        (addition(version="1.1"), {}),
        (addition(version="1.1"), stamp(1, 7)),
    ],
)
def test_the_content_decides_where_the_stamp_does_not(g, written):
    graph = tosapy.load(binary(g, written))
    assert graph.version == g.version
    assert run(graph, g.values) == [g.run().tolist()]


def test_an_ambiguous_file_says_so():
    data = binary(one("SIGMOID", [(0, "FP32")], "FP32", [], "1.0-pre"), stamp(1, 0, draft=True))
    with pytest.raises(
        tosapy.FormatError, match=r"ERF in TOSA 1\.0 and as SIGMOID.*--tosa-version"
    ):
        tosapy.load(data)
    assert run(tosapy.load(data, version="1.0-pre"), [np.float32(0)]) == [0.5]


def test_a_newer_file_names_what_is_unknown():
    document = addition(version="1.1").document() | {"version": stamp(1, 2)}
    with pytest.raises(tosapy.UnsupportedError, match="operator 'SOFTMAX'"):
        tosapy.load(json.dumps(document).replace("ADD", "SOFTMAX").encode())
    with pytest.raises(tosapy.UnsupportedError, match="features 0x8"):
        tosapy.load(json.dumps(document | {"compatibility": {"features": 10}}).encode())


def test_types_are_legal_by_the_graphs_own_version():
    assert addition(dtype="INT64", version="1.1").run().tolist() == [11, 22]
    with pytest.raises(
        tosapy.IllegalGraphError, match=r"1\.0 does not support .*int64, but 1\.1 does"
    ):
        addition(dtype="INT64", version="1.0").run()


def test_old_bf16_takes_four_bytes_and_old_shapes_six():
    g = Block("0.80")
    g.outputs = [
        g.tensor("BF16", [2], data=raw([1.5, -2], "FP32")),
        g.tensor("SHAPE", [2], data=raw([3, -4], "INT48")),
    ]
    for name in g.outputs:
        g.add("CONST", [], [name])
    assert run(g.load(), []) == [[1.5, -2], [3, -4]]


BYTES = ([[-1, 2], [3, -128]], "INT8")
OLD_RESCALE = {"multiplier": [1 << 30], "shift": [30], "scale32": True}


def rescaled_int48_product():
    operands = [([[1000]], "INT16"), ([[3]], "INT8"), ([0], "INT48")]
    g = one("FULLY_CONNECTED", operands, "INT48", [1, 1], "0.60")
    g.op("RESCALE", ["y"], "INT16", [1, 1], multiplier=[1], shift=[2])
    return g


@pytest.mark.parametrize(
    ("g", "expected"),
    [
        (
            one(
                "FULLY_CONNECTED",
                [BYTES, BYTES, ([1, 1], "INT32")],
                "INT32",
                [2, 2],
                "0.60",
                input_zp=1,
            ),
            [[5, -133], [-259, 16519]],
        ),
        (
            one(
                "FULLY_CONNECTED",
                [([[3]], "BF16"), ([[85.5]], "BF16"), ([0], "FP32")],
                "FP32",
                [1, 1],
                "0.60",
            ),
            [[256.5]],
        ),
        (
            one("LOGICAL_RIGHT_SHIFT", [BYTES, ([[1, 9]], "INT8")], "INT8", [2, 2], "0.60"),
            [[127, 0], [1, 0]],
        ),
        (one("RESHAPE", [BYTES], "INT8", [-1], "0.70", new_shape=[-1]), [-1, 2, 3, -128]),
        (
            one(
                "PAD",
                [([1], "FP16")],
                "FP16",
                [2],
                "0.80",
                padding=[0, 1],
                pad_const_fp=raw(2.5, "FP32"),
            ),
            [1, 2.5],
        ),
        (one("CLAMP", [BYTES], "INT8", [2, 2], "0.60", min_int=0, max_int=999), [[0, 2], [3, 0]]),
        (
            one("RESCALE", [([0, 255], "UINT8")], "INT8", [2], "0.60", input_zp=128, **OLD_RESCALE),
            [-128, 127],
        ),
        (one("ARGMAX", [([np.nan, -np.inf], "FP32")], "INT32", [], "0.60", axis=0), 0),
        (rescaled_int48_product(), [[750]]),
        (counting_loop(4, version="0.60"), 4),
        (accumulator(version="0.80"), [101]),
    ],
)
def test_upgrading_keeps_the_result(g, expected, tmp_path):
    g.write_test(tmp_path / "old", np.array(expected, g.run().dtype))
    tosapy.convert(tmp_path / "old", tmp_path / "new", upgrade=True)
    assert tosapy.load(tmp_path / "new" / "test.tosa").version == "1.0"
    assert tosapy.run_test(tmp_path / "old").passed
    assert tosapy.run_test(tmp_path / "new").passed


@pytest.mark.parametrize(
    ("g", "reason"),
    [
        (one("POW", [(-2, "FP32"), (2, "FP32")], "FP32", [], "0.60"), "base of 0 or less"),
        (one("DIM", [BYTES], "SHAPE", [], "0.80", axis=0), "is a shape"),
        (one("ARGMAX", [([1], "FP32")], "INT32", [], "0.80", axis=0), "after a NaN"),
    ],
)
def test_what_1_0_cannot_express_is_refused(g, reason, tmp_path):
    g.write_test(tmp_path)
    with pytest.raises(tosapy.UnsupportedError, match=reason):
        tosapy.convert(tmp_path / "test.json", tmp_path / "new.tosa", upgrade=True)
    assert not (tmp_path / "new.tosa").exists()


@pytest.mark.parametrize("op", ["CONV2D", "CONV3D", "TRANSPOSE_CONV2D"])
def test_a_mixed_convolution_keeps_to_one_16_bit_float(op):
    """The rows are (input, weight, output, accumulator), as the official 1.1 suite has them."""
    rows = parse_rows(signature_for(op, Version.V1_1, 5).rows, Version.V1_1)
    names = {" ".join(map(str, row)) for row in rows}
    assert {"fp8e5m2 bf16 bf16 fp32", "bs32_mxint8 fp8e4m3 bf16 bf16"} <= names
    assert {"fp8e4m3 bs32_fp6e3m2 fp16 fp16", "fp16 fp8e4m3 fp16 fp32"} <= names
    assert not {"bf16 fp8e4m3 fp16 fp32", "fp16 fp16 fp16 bf16"} & names
