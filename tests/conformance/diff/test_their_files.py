"""Name maps and dumps as spreadsheets and devices write them."""

import numpy as np
import pytest
from graphs import Block

import tosapy


@pytest.fixture
def compare(tmp_path):
    g = Block()
    g.op("ABS", [g.input([-1, 2], "INT32")], "INT32", [2], "y")
    (tmp_path / "device").mkdir()
    np.array([1, 3], "<i4").tofile(tmp_path / "device" / "layer_0.BIN")

    def with_map(text):
        (tmp_path / "map.csv").write_text(text)
        names = tmp_path / "map.csv"
        return tosapy.diff(g.load(), tmp_path / "device", inputs=g.values, names=names)

    return with_map


@pytest.mark.parametrize(
    "text",
    [
        "layer_0,y,\n",
        'device,tosa,Remarks\nlayer_0,y,"the sum,\nrounded"\n',
        "Names, by layer\n\nlayer_0;y;one, two\n;;\nlayer_1;;fused away\n",
        "```csv\nlayer_0,y\n```\n",
        "sep=;\nlayer_0;y\n",
        "\tlayer_0\ty\n",
        "  layer_0    y\n",
    ],
)
def test_a_map_is_its_first_two_columns(compare, text):
    assert [(item.name, item.mismatch.count) for item in compare(text).compared] == [("y", 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("layer 0 y\n", "3 words"),
        ("layer_0,y\nlayer_1\n", "one column"),
        ("layer_0,y\nlayer_0,z\n", "both 'y' and 'z'"),
        ("layer_0,Y\n", "no tensor has that name; did you mean 'y'"),
        ("layer_0,y\nlayer_1,z\n", "takes 'layer_1' to 'z', but no tensor"),
        ('{"layer_0": "body@3/y"}', "computes no such tensor"),
        ("Layer_0,y\n", "the file is called 'layer_0.BIN'"),
    ],
)
def test_an_unclear_map_is_refused_with_the_cause(compare, text, cause):
    with pytest.raises(tosapy.TosaError, match=cause):
        compare(text)


@pytest.mark.parametrize("format", ["npy", "bin"])
def test_a_dump_with_a_scalar_and_its_empty_shape_agrees_with_itself(tmp_path, format):
    g = Block()
    g.op("RESHAPE", [g.input([7], "INT32"), g.shape()], "INT32", [])
    tosapy.run_test(g.load(), inputs=g.values, dump=tmp_path, format=format)
    for isolate in (False, True):
        found = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=isolate)
        assert (len(found.compared), found.differing) == (3, [])
