"""`check` reports what the specification excludes, and the graph still runs."""

import pytest
from graphs import Block, one

import tosapy


def findings(g):
    return [(found.kind, found.rule, found.tensor) for found in tosapy.check(g.load())]


@pytest.mark.parametrize("version", ["0.60", "1.0"])
def test_an_int4_of_minus_8(version):
    for lowest, expected in ((-7, []), (-8, [("OUTSIDE", "int4_range", "t0")])):
        g = Block(version)
        g.const([7, lowest, 0], "INT4")
        assert findings(g) == expected
        assert g.run().tolist() == [7, lowest, 0]


def test_a_shape_as_a_port():
    g = Block()
    g.op(
        "RESHAPE", [g.input([1, 2], "INT8"), g.input([2, 1], "SHAPE", "given")], "INT8", [2, 1], "y"
    )
    g.outputs = ["y", g.shape(3)]
    assert findings(g) == [("OUTSIDE", "shape_port", name) for name in ("given", g.outputs[1])]
    assert g.run().tolist() == [[1], [2]]


def test_a_shape_could_be_a_port_before_1_0():
    assert findings(one("DIM", [([1, 2], "INT8")], "SHAPE", [], "0.80", axis=0)) == []
