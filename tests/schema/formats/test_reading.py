import json
import re

import pytest
from graphs import addition
from hypothesis import given
from hypothesis import strategies as st

import tosapy
from tosapy.schema.disk.json_text import decode_text

CLEAN = addition().text()

DIALECTS = {
    "unquoted keys": lambda t: re.sub(r'"(\w+)":', r"\1:", t).encode(),
    "bare enums": lambda t: t.replace('"ADD"', "ADD").encode(),
    "single quotes": lambda t: t.replace('"', "'").encode(),
    "curly quotes": lambda t: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", t).encode(),
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "UTF-16 without a mark": lambda t: t.encode("utf-16-be"),
    "CRLF": lambda t: ("// it's a graph\n" + t).replace("\n", "\r\n").encode(),
    "comments": lambda t: t.replace("[\n", '[ // "one\n /* two, ] */').encode(),
    "trailing commas": lambda t: re.sub(r'(["\d}\]])(\n *[\]}])', r"\1, /**/\2", t).encode(),
    "lower-case enums": lambda t: t.replace("INT32", "int32").replace("ADD", "Add").encode(),
    "numbered enums": lambda t: t.replace('"INT32"', "5").replace('"ADD"', "15").encode(),
    "title": lambda t: f"Sam's graph {{draft}}\n\n{t}".encode(),
    "Markdown fence": lambda t: f"```json\n{t}\n```\n".encode(),
    "no-break spaces": lambda t: t.replace("  ", "\xa0 ").encode(),
    "UTF-32": lambda t: t.encode("utf-32"),
    "Windows-1252": lambda t: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", t).encode("cp1252"),
    "$schema": lambda t: t.replace("{", '{"$schema": "tosa.json",').encode(),
    "leading zeros": lambda t: t.replace(" 2\n", " 002\n").encode(),
    "quoted numbers": lambda t: t.replace(" 2\n", '" 0x02"').replace('"INT32"', '"+5"').encode(),
    "a number as a bool": lambda t: t.replace("false", '"0x0"').encode(),
    "a table as a list": lambda t: re.sub(r'{\s*"_major"[^}]*}', "[1, 0, 0, false]", t).encode(),
    "JSON5 numbers": lambda t: t.replace(" 2\n", " 0x2\n", 1).replace(" 2\n", " +2.\n").encode(),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_give_the_same_graph(dialect):
    assert tosapy.load(DIALECTS[dialect](CLEAN)).document == tosapy.load(CLEAN.encode()).document


@given(
    st.text(st.sampled_from("aé€Ã©“日本😀\x81~"), min_size=1, max_size=4) | st.text(min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["{}", "  {}\n", "//{}", "// charset=windows-1252\n{}"]),
)
def test_valid_unicode_is_never_taken_for_another_encoding(name, encoding, frame):
    text = frame.format(json.dumps([name], ensure_ascii=False))
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["é", "é,x", "€5", "“a” \u2013 b", "x" * 9000 + "ß", "¿¡±÷"])
def test_short_and_odd_text_reads_as_it_was_written(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("written", "name"),
    [(r"\xC3\xA9", "é"), (r"\x41\xe2\x82\xac", "A€"), (r"\xe9", "é"), (r"\\xC3\xA9", r"\xC3©")],
)
def test_a_hex_escape_is_a_byte_of_utf_8_where_it_can_be(written, name):
    assert tosapy.load(CLEAN.replace('"a"', f'"{written}"').encode()).inputs[0].name == name


def test_strings_are_never_rewritten():
    name = "a, ] // /* b: ' é"
    text = "/* */" + CLEAN.replace('"a"', json.dumps(name, ensure_ascii=False))
    assert tosapy.load(text.encode()).inputs[0].name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n  version: {},\n  regions: [1 2]}", "line 3, column 15"),
        ('{"regions": [,]}', "line 1, column 14"),
        (CLEAN[:-9], "ends too early"),
        (CLEAN + CLEAN, "extra data"),
        (CLEAN.replace('"op": "ADD"', '"op": "ADD", op: "SUB"'), "'op' is repeated at line 16"),
        (CLEAN.replace(" 2\n", " 1.5\n"), r"tensors\[0\].shape\[0\] should be an integer.*1.5"),
        (CLEAN.replace(" 2\n", " true\n"), "should be an integer"),
        (CLEAN.replace('"shape"', '"shpae"'), r"'shpae' at .*tensors\[0\]; did you mean 'shape'"),
        (CLEAN.replace("ADD", "ADDD"), "operator 'ADDD'.*did you mean 'ADD'"),
        (CLEAN.replace('"ADD"', "200"), "operator 200"),
        (CLEAN.replace('"shape"', '"data": [256], "shape"'), r"data\[0\] should be an integer"),
        (CLEAN.replace('"shape"', '"data": [true], "shape"'), r"data\[0\] should be an integer"),
        ('{"tosa_file": "x"}', "a test descriptor"),
        ('{"regions": []}', "no blocks"),
        ("[1]", "not a TOSA graph"),
    ],
    ids=lambda value: value[:20],
)
def test_unclear_json_is_refused_with_its_place(text, message):
    with pytest.raises(tosapy.FormatError, match=message):
        tosapy.load(text.encode())


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"", "empty"),
        (b"\x1c\0\0\0TFL3\0\0", "TFLite"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"// exported\nmodule {\n func.func @main() {}\n}", "MLIR text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04", "archive"),
        (b"\xfd7zXZ\0", "archive"),
        (b"\x93NUMPY", "NumPy array"),
        (bytes(range(256)), "binary identifier"),
    ],
)
def test_other_files_are_called_what_they_are(data, kind):
    with pytest.raises(tosapy.FormatError, match=kind):
        tosapy.load(data)


def test_deep_nesting_is_past_a_limit():
    with pytest.raises(tosapy.LimitError, match=r"100,001 deep"):
        tosapy.load(b'{"regions":' + b"[" * 100_000 + b"]" * 100_000 + b"}")


def test_content_decides_not_the_suffix(tmp_path):
    tosapy.save(addition().load(), tmp_path / "g.tosa")
    path = (tmp_path / "g.tosa").rename(tmp_path / "modèle un.json")
    assert [tensor.name for tensor in tosapy.load(path).inputs] == ["a", "b"]


def test_a_truncated_binary_says_so(tmp_path):
    tosapy.save(addition().load(), tmp_path / "g.tosa")
    data = (tmp_path / "g.tosa").read_bytes()
    for length in range(8, len(data) - 4):
        with pytest.raises(tosapy.FormatError, match="truncated"):
            tosapy.load(data[:length])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(tosapy.FormatError, match=r"absent\.tosa: no such file"):
        tosapy.load(tmp_path / "absent.tosa")


def test_a_size_prefix_is_skipped_and_checked(tmp_path):
    tosapy.save(addition().load(), tmp_path / "g.tosa")
    data = (tmp_path / "g.tosa").read_bytes()
    prefixed = len(data).to_bytes(4, "little") + data
    assert tosapy.load(prefixed).document == tosapy.load(data).document
    with pytest.raises(tosapy.FormatError, match="truncated"):
        tosapy.load(prefixed[:-1])


def test_a_large_graph_does_not_follow_its_file(tmp_path):
    g = addition()
    g.outputs = [g.const([0x77777777], "INT32")]
    path = tmp_path / "g.tosa"
    tosapy.save(g.load(), path)
    data = path.read_bytes()
    with path.open("r+b") as file:
        file.truncate(65 << 20)
        graph = tosapy.load(path)
        file.write(data.replace(b"wwww", bytes(4)))
    assert graph.tensors[g.outputs[0]].value.tolist() == [0x77777777]
