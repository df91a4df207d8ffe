"""`--random` draws inputs on which the graph has a defined result."""

import numpy as np
import pytest
from graphs import Block, addition, one

import tosapy

ROWS = (np.zeros((2, 5, 3)), "INT8")


def pair(op, dtype, **attribute):
    return one(op, [(np.zeros(600), dtype)] * 2, dtype, [600], **attribute)


def narrow_rescale():
    g = Block()
    g.rescale(g.zeros("INT32", 64), "INT32", "INT8", [64], [100], [6])
    return g


def reshaped_indices():
    g = Block()
    indices = g.op("RESHAPE", [g.zeros("INT32", 8), g.shape(2, 4)], "INT32", [2, 4])
    g.op("GATHER", [g.input(*ROWS), indices], "INT8", [2, 4, 3])
    return g


def summed_shift():
    g = Block()
    amount = g.op("ADD", [g.zeros("INT32", 50), g.zeros("INT32", 50)], "INT32", [50])
    g.op("LOGICAL_LEFT_SHIFT", [g.zeros("INT32", 50), amount], "INT32", [50])
    return g


def logarithm_to_integer():
    g = Block()
    g.op("CAST", [g.op("LOG", [g.zeros("FP32", 50)], "FP32", [50])], "INT8", [50])
    return g


AT_RISK = {
    "left shift": pair("LOGICAL_LEFT_SHIFT", "INT8"),
    "right shift": pair("ARITHMETIC_RIGHT_SHIFT", "INT16", round=True),
    "power": pair("POW", "FP16"),
    "division": one("INTDIV", [(np.zeros(300_000), "INT32")] * 2, "INT32", [300_000]),
    "gather": one("GATHER", [ROWS, (np.zeros((2, 9)), "INT32")], "INT8", [2, 9, 3]),
    "scatter": one("SCATTER", [ROWS, (np.zeros((2, 5)), "INT32"), ROWS], "INT8", [2, 5, 3]),
    "zero points": one("NEGATE", [(np.zeros(4), "INT16"), *[([0], "INT16")] * 2], "INT16", [4]),
    "table": one("TABLE", [(np.zeros(600), "INT16"), (np.zeros(513), "INT16")], "INT32", [600]),
    "rescale": narrow_rescale(),
    "reshaped indices": reshaped_indices(),
    "summed shift": summed_shift(),
    "logarithm": logarithm_to_integer(),
}


@pytest.mark.parametrize("name", AT_RISK)
def test_drawn_inputs_are_predictable_and_still_vary(name):
    for seed in range(2):
        (output,) = tosapy.run_test(AT_RISK[name].load(), random=seed).outputs.values()
        assert len(np.unique(output)) > 2


def test_a_graph_without_rules_gets_numpys_own_draw():
    generator = np.random.default_rng(5)
    a, b = (generator.integers(-32768, 32767, 2, endpoint=True) for _ in range(2))
    assert tosapy.run_test(addition().load(), random=5).outputs["y"].tolist() == (a + b).tolist()


def test_a_given_input_is_never_replaced():
    g = pair("INTDIV", "INT32")
    with pytest.raises(tosapy.UnpredictableError, match="division_by_zero"):
        tosapy.run_test(g.load(), random=0, inputs={g.inputs[1]: np.zeros(600, np.int32)})
