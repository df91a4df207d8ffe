"""`compare` tells a sound rewrite from one that is wrong only at the edges."""

import numpy as np
import pytest

import tosapy


def graph_of(function, dtype, names="x"):
    b = tosapy.Builder()
    return b.build({"y": function(b, *(b.input(name, (2, 3), dtype) for name in names))})


def full(number, dtype):
    return np.full((2, 3), number, dtype)


@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("int8", lambda b, x: b.negate(b.negate(x)), lambda b, x: b.identity(x)),
        ("fp32", lambda b, x: b.mul(x, full(0, "f4")), lambda b, x: b.const(full(0, "f4"))),
        ("int32", lambda b, x: b.abs(x), lambda b, x: b.reshape(b.abs(x), (3, 2))),
        ("int8", lambda b, x: b.cast(x, dtype="int32"), lambda b, x: b.cast(x, dtype="int16")),
        ("int32", lambda b, x: b.identity(x), lambda b, x: b.intdiv(x, b.sub(x, x))),
    ],
)
def test_a_wrong_rewrite_leaves_a_counterexample(tmp_path, dtype, before, after):
    a, b = graph_of(before, dtype), graph_of(after, dtype)
    result = tosapy.compare(a, b, output_dir=tmp_path)
    assert result.verdict == "failed"
    assert tosapy.run_test(tmp_path).inputs["x"].tobytes() == result.inputs["x"].tobytes()


def test_rounding_is_no_difference_and_inputs_match_by_name():
    a = graph_of(lambda b, x, z: b.sub(b.tanh(x), b.tanh(z)), "fp32", "xz")
    b = graph_of(lambda b, z, x: b.add(b.negate(b.tanh(z)), b.tanh(x)), "fp32", "zx")
    assert tosapy.compare(a, b, runs=6).passed


def test_inputs_on_which_the_first_is_unpredictable_are_skipped():
    doubled = graph_of(lambda b, x: b.add(x, x), "int32")
    wrapping = graph_of(lambda b, x: b.mul(x, full(2, "i4")), "int32")
    result = tosapy.compare(doubled, wrapping, runs=9)
    assert result.passed and "unpredictable on" in result.reason
    assert tosapy.compare(wrapping, doubled, runs=9).verdict == "failed"


def test_graphs_that_cannot_be_compared_never_pass():
    never = graph_of(lambda b, x: b.intdiv(x, b.sub(x, x)), "int32")
    with pytest.raises(tosapy.UnpredictableError):
        tosapy.compare(never, never, runs=2)
    with pytest.raises(tosapy.InputError, match=r"is int32 .* is fp32"):
        tosapy.compare(never, graph_of(lambda b, x: b.abs(x), "fp32"))
