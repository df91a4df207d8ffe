"""Every REQUIRE that machine code checks, on both sides of its edge."""

import numpy as np
import pytest
from native import USABLE, ran, running_on

import tosapy
from tosapy.interpreter.catalogue import OPS
from tosapy.interpreter.fast.codegen.chain_kernels import SIMPLE, SIMPLE_IN_INT32
from tosapy.interpreter.fast.lowering.chains import _RECIPES

LOW, HIGH = -(2**31), 2**31 - 1
SHIFTS = [((5, 31), (5, 32)), ((5, 0), (5, -1))]
SCALE = {"multiplier": 1 << 30, "shift": 20, "dtype": "int32"}
# An operator's options, and pairs of operands: the last that is legal, and the first that is not.
EDGES = {
    "ABS": ({}, [((LOW + 1,), (LOW,))]),
    "ADD": ({}, [((HIGH - 7, 7), (HIGH - 7, 8)), ((LOW + 7, -7), (LOW + 7, -8))]),
    "SUB": ({}, [((HIGH - 7, -7), (HIGH - 7, -8)), ((LOW + 7, 7), (LOW + 7, 8))]),
    "MUL": ({"shift": 1}, [((HIGH, 2), (2**30, 4)), ((LOW, 2), (-(2**30) - 1, 4))]),
    "ARITHMETIC_RIGHT_SHIFT": ({"round": False}, SHIFTS),
    "LOGICAL_LEFT_SHIFT": ({}, SHIFTS),
    "LOGICAL_RIGHT_SHIFT": ({}, SHIFTS),
    "RESCALE": (SCALE, [((2**19 - 1,), (2**19,)), ((-(2**19),), (-(2**19) - 1,))]),
}
NO_REQUIRE_ON_VALUES = {*SIMPLE, "CAST", "CLAMP", "CLZ", "IDENTITY", "RESHAPE", "TABLE"}


def test_every_native_operator_has_its_edges_or_no_require():
    assert (
        {*SIMPLE, *SIMPLE_IN_INT32, *_RECIPES} - NO_REQUIRE_ON_VALUES == EDGES.keys() <= OPS.keys()
    )


@pytest.mark.parametrize("target", USABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("op", EDGES)
def test_both_routes_draw_the_line_in_the_same_place(op, target):
    (options, edges), b = EDGES[op], tosapy.Builder()
    operands = [b.input(f"x{n}", (67,), "int32") for n in range(len(edges[0][0]))]
    graph = b.build({"y": b.bitwise_not(b.call(op, *operands, **options))})
    for legal, illegal in edges:
        for place, values in ((3, legal), (3, illegal), (66, illegal)):
            inputs = [np.where(np.arange(67) == place, x, 1).astype(np.int32) for x in values]
            with running_on(target) as calls:
                found = ran(graph, inputs)
            assert calls == [values is legal]
            assert found == ran(graph, inputs, fast=False)
            assert bool(found[1]) == (values is illegal)
