import json
import re

import numpy as np
import pytest
from graphs import Block, array, counting_loop, one
from tracing import traced

import tosapy
from tosapy.conformance.tensors.hex_text import format_hex, parse_hex
from tosapy.schema.numerics.dtypes import DTYPES

EXAMPLE = __file__.rpartition("tests")[0] + "examples/tiny_cnn"


def index_of(folder):
    index = json.loads((folder / "index.json").read_text(), parse_constant=pytest.fail)
    return index, {entry["name"]: entry for entry in index["tensors"]}


@pytest.mark.parametrize(
    ("dtype", "values", "text"),
    [
        ("BOOL", [1, 0], "01 00"),
        ("INT4", [-8, -1, 7], "8 f 7"),
        ("INT8", [-128, -2, 10], "80 fe 0a"),
        ("UINT16", [65535], "ffff"),
        ("INT32", [-(2**31), 0x1234], "80000000 00001234"),
        ("INT48", [-2, 2**47 - 1], "fffffffffffe 7fffffffffff"),
        ("INT64", [-(2**63), -1], "8000000000000000 ffffffffffffffff"),
        ("FP32", [1, -0.0, np.inf], "3f800000 80000000 7f800000"),
        ("FP16", [-2], "c000"),
        ("BF16", [1.5], "3fc0"),
        ("FP4E2M1", [-6, 0.5], "f 1"),
    ],
)
def test_hex_has_each_elements_bits(dtype, values, text):
    values = array(values, dtype)
    assert b"".join(format_hex(values, DTYPES[dtype])).decode() == text.replace(" ", "\n") + "\n"
    assert parse_hex(text, DTYPES[dtype])[0].tobytes() == values.tobytes()


def test_hex_is_read_as_simulators_write_it():
    text = "// 0x00000000\r\n@100 FE 0x7f /* a\nremark */ @102 ffff_ff80 xx 3\n"
    values, unset = parse_hex(text, DTYPES["INT8"])
    assert values[~unset].tolist() == [-2, 127, -128, 3]
    assert unset.tolist() == [False, False, False, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01020304", "too wide"),
        ("ff7f", "too wide"),
        ("-1", "not a hexadecimal"),
        ("01 @5 02", "next address is 1"),
        ("@g", "not an address"),
    ],
)
def test_hex_is_never_misread(text, cause):
    with pytest.raises(tosapy.FormatError, match=cause):
        parse_hex(text, DTYPES["INT8"])


def test_outputs_are_written_in_the_devices_layout(cli, tmp_path):
    x = np.arange(1, 19).reshape(1, 2, 3, 3)
    test = one("IDENTITY", [(x, "INT8")], "INT8", x.shape).write_test(tmp_path / "t")
    wanted = [
        x[0, row, column, channel] if channel < 3 else 0
        for channel in range(4)
        for row in range(2)
        for column in range(3)
    ]
    out = tmp_path / "out"
    for form in ("npy", "bin", "hex", "c"):
        cli("run", test, "-o", out, "--format", form, "--layout", "nchw", "--align-channels", 4)
    files = {path.suffix: path for path in out.iterdir()}
    assert np.load(files[".npy"]).tolist() == np.reshape(wanted, (1, 4, 2, 3)).tolist()
    assert list(files[".bin"].read_bytes()) == wanted
    assert [int(word, 16) for word in files[".hex"].read_text().split()] == wanted
    listed = re.search(r"int8_t tensor_y\[24\] = \{(.*?)\}", files[".h"].read_text(), re.S)[1]
    assert list(map(int, re.findall(r"\d+", listed))) == wanted
    assert "add -o or --dump" in cli("run", test, "--layout", "NCHW", status=2)


@pytest.mark.parametrize(
    "wrong", [{"layout": "CHW"}, {"align_channels": 0}, {"align_channels": 2.5}, {"format": "h"}]
)
def test_wrong_encodings_are_refused(wrong, tmp_path):
    with pytest.raises(tosapy.InputError):
        tosapy.run_test(EXAMPLE, dump=tmp_path, **wrong)


def test_names_become_distinct_identifiers(tmp_path):
    g, names = Block(), ["int", "a/b", "a.b", "a_b_2", "*/ é", "?", "n" * 70, "n" * 71]
    for name in names:
        g.op("IDENTITY", [g.const(1, "INT32")], "INT32", [], name)
    tosapy.run_test(g.load(), dump=tmp_path, format="c")
    identifiers = [index_of(tmp_path)[1][name]["identifier"] for name in names]
    assert all(re.fullmatch(r"tensor_[A-Za-z0-9_]{1,56}", name) for name in identifiers)
    assert len(set(identifiers)) == len(names)
    assert "*/ é" not in (tmp_path / "tensors.h").read_text()


def test_the_index_gives_operands_by_role_and_attributes(tmp_path):
    tosapy.run_test(EXAMPLE, dump=tmp_path, format="hex", layout="NCHW", align_channels=8)
    index, entries = index_of(tmp_path)
    assert (index["format_version"], index["layout"], index["align_channels"]) == (2, "NCHW", 8)
    conv = entries["conv1"]
    assert (conv["shape"], conv["stored_shape"]) == ([1, 8, 8, 4], [1, 8, 8, 8])
    assert conv["operands"].items() >= {"weight": "weight1", "bias": "bias1"}.items()
    assert conv["attributes"]["pad"] == [1, 1, 1, 1]
    assert entries["scaled1"]["operands"]["multiplier"] == "multiplier1"
    assert entries["relu"]["attributes"]["min_val"] == 0


def test_the_index_of_old_graphs_loops_and_infinite_limits(tmp_path):
    old = Block("0.60")
    old.op("NEGATE", [old.input([1], "INT8")], "INT8", [1], "y", input1_zp=3, output_zp=-4)
    tosapy.run_test(old.load(), inputs=old.values, dump=tmp_path)
    assert index_of(tmp_path)[1]["y"]["attributes"]["output_zp"] == -4
    g = Block()
    name = g.clamp(g.input([1], "FP32"), "FP32", [1], 0, np.inf)
    tosapy.run_test(g.load(), inputs=g.values, dump=tmp_path)
    assert index_of(tmp_path)[1][name]["attributes"]["max_val"] == "inf"
    g = counting_loop(1)
    tosapy.run_test(g.load(), inputs=g.values, dump=tmp_path)
    assert list(index_of(tmp_path)[1]["end"]["operands"].values()) == [g.inputs]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("0X12 0034", "INT16", [None, 0x34]),
        ("0x12 0x34", "INT16", [None, None]),
        ("0X001234 00000034", "INT32", [None, 0x34]),
        ("0x0012 0xFFFE", "INT16", [0x12, -2]),
        ("0x12 0 0xffffff80", "INT16", [0x12, 0, -128]),
        ("0x12 0X34", "INT8", [0x12, 0x34]),
    ],
)
def test_an_undriven_second_digit_is_no_prefix(text, dtype, expected):
    values, unset = parse_hex(text, DTYPES[dtype])
    assert np.where(unset, None, values).tolist() == expected


def test_hex_takes_memory_by_its_elements_and_not_by_its_words():
    values = np.random.default_rng(0).integers(-(2**31), 2**31, 400_000, np.int32)
    text = "@0\n" + b"".join(format_hex(values, DTYPES["INT32"])).decode()
    with traced() as memory:
        found, _ = parse_hex(text, DTYPES["INT32"])
    assert np.array_equal(found, values)
    assert memory.peak < 20 * values.size


def test_padded_channels_count_against_the_memory_limit(tmp_path):
    g, limits = (
        one("IDENTITY", [(np.zeros((1, 64, 64, 1)), "INT8")], "INT8", [1, 64, 64, 1]),
        tosapy.Limits(memory=1 << 20),
    )
    with pytest.raises(tosapy.LimitError, match="with its channels padded needs 4 MiB"):
        tosapy.run_test(
            g.load(), inputs=g.values, output_dir=tmp_path, align_channels=1024, limits=limits
        )


def test_the_bits_of_a_negative_fp64_are_an_unsigned_literal(tmp_path):
    text = b"func.func @main(%x: tensor<1xf64>) -> tensor<1xf64> { return %x : tensor<1xf64> }"
    tosapy.run_test(tosapy.load(text), inputs=[[-1.0]], output_dir=tmp_path, format="c")
    assert f"{{{0xBFF << 52}u}}" in (tmp_path / "outputs.h").read_text()
