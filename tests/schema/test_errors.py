"""However large the cause, its message fits on a screen, and keeps both of its ends."""

import pytest
from graphs import Block, addition

import tosapy

HUGE = "x" * 3000


def many_inputs():
    g = Block()
    inputs = [g.input([1], "INT32", f"serving_default/input_{n}") for n in range(60)]
    g.op("CONCAT", inputs, "INT32", [60], axis=0)
    return g.load()


def edited(old, new):
    return tosapy.load(addition().text().replace(old, new, 1).encode())


@pytest.mark.parametrize(
    ("fail", "start", "end"),
    [
        (lambda: tosapy.load(HUGE), "cannot read xxx", "file name too long"),
        (lambda: edited('"shape"', f'"{HUGE}"'), "unknown in TOSA 1.0: the key", "tensors[0]"),
        (lambda: tosapy.Interpreter(edited('"a"', f'"{HUGE}"')), "illegal", "tensor_declared]"),
        (lambda: tosapy.Interpreter(many_inputs()).run({}), "missing inputs", "59' (int32 [1])"),
        (lambda: tosapy.run_test(many_inputs()), "the graph needs inputs", "59: int32 [1]"),
    ],
)
def test_a_message_is_short(fail, start, end):
    with pytest.raises(tosapy.TosaError) as caught:
        fail()
    message = str(caught.value)
    assert (message[: len(start)], message[-len(end) :]) == (start, end)
    assert len(message) < 700
