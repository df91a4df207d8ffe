import json
import pickle
from unittest import mock

import numpy as np
import pytest
from graphs import Block, addition, one
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from tracing import traced

import tosapy
from tosapy.conformance.tensors import json_text
from tosapy.conformance.tensors.files import read_stored
from tosapy.conformance.tensors.json_text import parse_tensor


def parse(data, dtype="int8"):
    return parse_tensor(memoryview(f'{{"type": "{dtype}", "data": {data}}}'.encode()))


@given(
    hnp.arrays(
        st.sampled_from(["bool", "int8", "int64", "float32"]),
        hnp.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=3),
    ),
    st.sampled_from([None, 2]),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_json_tensors(array, indent, encoding):
    text = json.dumps({"type": array.dtype.name, "data": array.tolist()}, indent=indent)
    np.testing.assert_array_equal(
        parse_tensor(memoryview(text.encode(encoding))), array, strict=True
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("[[1, 2], [3, 1.5]]", r"data\[1\]\[1\] is 1.5"),
        ("[1, 128]", r"data\[1\] is 128.*-128 to 127"),
        ("[1, true]", "is true"),
        ("[1, null]", "is null"),
        ("[1, NaN]", "is NaN"),
        ('["1"]', "should be a number"),
        ("[[1, 2], [3]]", r"data\[1\] should be a list of 2"),
        ("[[1], [2, 3], []]", "should be a list of 1"),
        ("[[1], 2]", "should be a list"),
        ("[1, [2]]", "should be a number"),
        ("[1 2]", "broken JSON"),
        ("[[1], []2]", "broken JSON"),
        ("[1,, 2]", "broken JSON"),
        ('[1], "data": [2]', "repeated"),
    ],
)
def test_unclear_json_tensors_are_refused(data, message):
    with pytest.raises(tosapy.FormatError, match=message):
        parse(data)


def test_hand_edited_json_tensors():
    assert parse("[[1, 2.0,], // row\n [+3, 0x4],]").tolist() == [[1, 2], [3, 4]]
    assert parse("[-Infinity, .5, 1e-1]", "float16").tolist() == [-np.inf, 0.5, np.float16(0.1)]


@pytest.mark.parametrize(
    "stored", [lambda x: x.astype(">i4"), np.asfortranarray, lambda x: x.astype("i8")]
)
def test_npy_in_any_byte_order_layout_or_width(stored, tmp_path):
    x = np.array([[1, 2, 3], [4, 5, 600]], np.int32)
    addition(x, x).write_test(tmp_path, stored(2 * x))
    np.save(tmp_path / "in0.npy", stored(x))
    assert tosapy.run_test(tmp_path).passed


def test_a_descriptor_says_npy_for_a_json_file_and_rank_0_may_be_one_element(tmp_path):
    addition(1, 2).write_test(tmp_path, np.array([7], np.int32))
    (tmp_path / "in0.npy").unlink()
    (tmp_path / "in0.json").write_text('{"type": "int32", "data": [5]}')
    assert tosapy.run_test(tmp_path).passed


def test_pickles_and_truncated_arrays_are_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.array([{}], object))
    with pytest.raises(tosapy.FormatError, match="pickled"):
        read_stored(path)
    path.write_bytes(pickle.dumps([1]))
    with pytest.raises(tosapy.FormatError, match="never unpickles"):
        read_stored(path)
    np.save(path, np.arange(9))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(tosapy.FormatError, match="truncated"):
        read_stored(path)


@pytest.mark.parametrize(
    ("dtype", "descr", "bare"),
    [
        ("INT4", "|i1", "21"),
        ("INT48", "<i8", "010000000000 020000000000"),
        ("BF16", "<V2", "803f 0040"),
        ("FP8E4M3", "<V1", "38 40"),
        ("FP8E5M2", "|u1", "3c 40"),
        ("FP4E2M1", "|u1", "42"),
    ],
)
def test_outputs_are_encoded_as_arm_does_or_as_bare_bytes(dtype, descr, bare, tmp_path):
    g = Block("1.1")
    g.const([1, 2], dtype)
    g.write_test(tmp_path, expected_result_file=["out0.npy"])
    for form in ("npy", "bin"):
        tosapy.run_test(g.load(), output_dir=tmp_path, format=form)
    assert f"'descr': '{descr}'".encode() in (tmp_path / "t0.npy").read_bytes()
    assert (tmp_path / "t0.bin").read_bytes() == bytes.fromhex(bare)
    assert tosapy.verify(g.load(), [tmp_path / "t0.npy"]).passed
    assert tosapy.verify(g.load(), [tmp_path / "t0.bin"]).passed


def test_bare_bytes_must_have_the_exact_size(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(5))
    with pytest.raises(tosapy.InputError, match=r"has 5 bytes.*takes 4"):
        tosapy.run_test(
            one("ABS", [([0], "INT32")], "INT32", [1]).load(), inputs=[tmp_path / "x.bin"]
        )


def test_bare_bytes_need_their_suffix_in_any_case(tmp_path):
    graph = one("ABS", [([0], "INT32")], "INT32", [1]).load()
    for file in ("x.BIN", "x.raw"):
        (tmp_path / file).write_bytes(b"\xfe\xff\xff\xff")
    assert tosapy.run_test(graph, inputs=[tmp_path / "x.BIN"]).outputs["y"].tolist() == [2]
    with pytest.raises(tosapy.FormatError, match=r"need the suffix \.bin"):
        tosapy.run_test(graph, inputs=[tmp_path / "x.raw"])


@pytest.mark.parametrize("piece", [1, 7])
@given(st.lists(st.sampled_from(["[", "]", ",", ",", "1", "[2,3]", "[[4],[5]]", " "]), max_size=7))
def test_reading_in_pieces_agrees_with_reading_whole(piece, tokens):
    def outcome(text):
        try:
            return parse(text).tolist()
        except tosapy.FormatError as error:
            return str(error).partition(" at ")[0]

    text = f"[{''.join(tokens)}]"
    with mock.patch.object(json_text, "_PIECE", piece):
        assert outcome(text) == outcome(f"{text} /* not the plain form */")


def test_a_wrong_element_in_a_later_piece_is_placed(monkeypatch):
    monkeypatch.setattr(json_text, "_PIECE", 4)
    with pytest.raises(tosapy.FormatError, match=r"data\[2\]\[1\] is 300"):
        parse("[[1, 2], [3, 4], [5, 300]]")


@pytest.mark.parametrize("form", ['{"type": "int32", "data": %s}', '{"data": %s, "type": "int32"}'])
def test_a_json_tensor_is_read_in_less_memory_than_its_text(form, monkeypatch):
    monkeypatch.setattr(json_text, "_PIECE", 1 << 12)
    array = np.arange(10**8, 10**8 + 30_000).reshape(-1, 3)
    data = memoryview((form % array.tolist()).encode())
    with traced() as memory:
        parsed = parse_tensor(data)
    assert np.array_equal(parsed, array)
    assert memory.peak < len(data)


@pytest.fixture
def listed_twice(tmp_path):
    g = addition()
    g.outputs = ["y", "y"]
    files = ["expected.npy", "again.npy"]
    test = g.write_test(tmp_path / "test", np.array([11, 22], "i4"), expected_result_file=files)
    np.save(test / "again.npy", np.array([11, 22], "i8"))
    return test


def test_one_tensor_may_fill_two_output_slots(listed_twice, tmp_path):
    tosapy.convert(listed_twice, tmp_path / "copy")
    for test in (listed_twice, tmp_path / "copy"):
        assert tosapy.run_test(test, output_dir=test / "o").passed
        assert [np.load(test / "o" / f"out{n}.npy").tolist() for n in (0, 1)] == [[11, 22]] * 2
    np.save(listed_twice / "again.npy", [11, 23])
    with pytest.raises(tosapy.FormatError, match=r"again\.npy differs"):
        tosapy.run_test(listed_twice)


@pytest.mark.parametrize(
    ("slots", "verdict"),
    [((22, 22), "passed"), ((22, 0), "failed"), ((0, 22), "failed"), ((22,), "failed")],
)
def test_a_device_must_fill_both_slots(listed_twice, slots, verdict):
    def device(descriptor, out):
        for number, last in enumerate(slots):
            np.save(out / f"out{number}.npy", np.array([11, last], "i4"))
        return 0

    assert tosapy.conform(listed_twice, sut=device).tests[0].verdict == verdict


def test_a_json_file_without_an_object_is_not_taken_for_bare_bytes(tmp_path):
    (tmp_path / "x.json").write_text("[1, 2]")
    with pytest.raises(tosapy.FormatError) as raised:
        read_stored(tmp_path / "x.json")
    assert "bare bytes" not in str(raised.value)
