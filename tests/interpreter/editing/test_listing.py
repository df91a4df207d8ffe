"""`info --operators` and `info --dot`."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from graphs import counting_loop, illegal_addition

import tosapy
from tosapy.cli import main

ODD = 'a "b" \\N &amp;\nc'


@pytest.fixture
def path(tmp_path):
    b = tosapy.Builder()
    y = b.conv2d(b.input(ODD, (1, 4, 4, 1), "fp32"), np.ones((1, 3, 3, 1)), 0.5, name="sums")
    tosapy.save(b.build({"y": b.clamp(y, min_val=0)}), tmp_path / "g.tosa")
    return tmp_path / "g.tosa"


def info(*words):
    result = CliRunner().invoke(main, ["info", *map(str, words)])
    assert result.exit_code == 0, result.output
    return result.output


def test_each_operator_has_one_line(path):
    lines = info(path, "--operators").partition("Block main\n")[2].splitlines()
    assert [re.search(r"= (\w+)\(", line)[1] for line in lines] == ["CONST"] * 4 + [
        "CONV2D",
        "CLAMP",
    ]
    assert lines[4].startswith("  4  sums: fp32 [1, 2, 2, 1] = CONV2D(a ")
    assert "fp32 [1, 3, 3, 1], [0.5], [0], [0], pad=[0, 0, 0, 0], stride=[1, 1]" in lines[4]


def test_the_listing_is_strict_json(path):
    facts = json.loads(info(path, "--operators", "--json"), parse_constant=pytest.fail)
    assert facts["listing"][-1]["attributes"]["max_val"] == "inf"
    assert "listing" not in tosapy.info(path)


def test_called_blocks_and_illegal_graphs_are_listed():
    rows = tosapy.info(counting_loop(3).load(), operators=True)["listing"]
    assert [row["block"] for row in rows] == ["main", "cond", "cond", "body", "body"]
    (row,) = tosapy.info(illegal_addition().load(), operators=True)["listing"]
    assert row["outputs"][0]["shape"] == [3]


def test_the_drawing_follows_the_data_and_keeps_names_as_text(path):
    info(path, "--dot", path.with_suffix(".dot"))
    text = path.with_suffix(".dot").read_text()
    labels = dict(re.findall(r'^  (\w+) \[.*?label="((?:[^"\\]|\\.)*)"', text, re.MULTILINE))
    edges = [(labels[a], labels[b]) for a, b in re.findall(r"(\w+) -> (\w+)", text)]
    first = r"a \"b\" \\N &amp;amp;\\nc"
    assert edges == [(first, r"CONV2D\nsums"), (r"CONV2D\nsums", r"CLAMP\ny"), (r"CLAMP\ny", "y")]


def test_the_drawing_never_replaces_the_graph(path):
    with pytest.raises(tosapy.InputError, match="refusing to overwrite"):
        tosapy.info(path, dot=path)


def test_a_result_has_the_inputs_that_were_drawn(path):
    result = tosapy.run_test(path, random=3)
    window = result.inputs[ODD][0, :3, :3, 0].astype(float).sum()
    assert result.outputs["y"][0, 0, 0, 0] == pytest.approx(max(0, window + 0.5))
    verified = tosapy.verify(path, result.outputs, inputs=result.inputs)
    assert np.array_equal(verified.inputs[ODD], result.inputs[ODD])
