"""`compare` tells a sound rewrite from one that is wrong only at the edges."""

from functools import partial

import numpy as np
import pytest
from graphs import addition, illegal_addition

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


def one_input(shape, dtype, function):
    b = tosapy.Builder()
    return b.build({"y": function(b, b.input("x", shape, dtype))})


def test_dynamic_sizes_differ_from_each_other_and_are_named():
    same = one_input((None, None), "int32", lambda b, x: b.identity(x))
    for other in (lambda b, x: b.reverse(x, axis=0), lambda b, x: b.transpose(x, perms=(1, 0))):
        result = tosapy.compare(same, one_input((None, None), "int32", other), runs=1)
        assert result.verdict == "failed" and "with 'x' as [2, 3]" in result.reason
    assert (
        "'x' was [7, 1], [1, 7], [1, 1]" in tosapy.compare(same, same, sizes="7,1", runs=3).reason
    )


def test_sizes_suit_the_graph():
    def make(b, x):
        pooled = b.max_pool2d(x, kernel=(3, 2), stride=(3, 2))
        return b.add(pooled, np.ones((1, 1, 5, 1), np.float32))

    graph = one_input((1, None, None, 1), "fp32", make)
    assert tosapy.compare(graph, graph, runs=6).passed
    result = tosapy.run_test(graph, random=0)
    assert f"it ran with 'x' as {list(result.inputs['x'].shape)}" in result.reason
    with pytest.raises(tosapy.InputError, match="no sizes of --sizes"):
        tosapy.compare(graph, graph, sizes=[5, 7])


def accumulator(name, step):
    b = tosapy.Builder()
    b.variable(name, np.zeros(4, np.int8))
    total = b.bitwise_xor(b.variable_read(name), b.input("x", (4,), "int8"))
    b.variable_write(step(b, total), name)
    return b.build({"y": total})


@pytest.mark.parametrize(
    ("name", "shown"), [("sum", "variable 'sum'"), ("other", "call 2 in a row")]
)
def test_state_is_compared_after_a_call_or_shows_in_the_next(name, shown, tmp_path):
    right = accumulator("sum", lambda b, x: x)
    assert tosapy.compare(right, accumulator(name, lambda b, x: b.identity(x)), runs=6).passed
    wrong = accumulator(name, lambda b, x: b.bitwise_not(x))
    result = tosapy.compare(right, wrong, output_dir=tmp_path)
    assert result.verdict == "failed" and shown in result.reason
    assert tosapy.run_test(tmp_path).verdict == "unchecked"  # so it stores what its state gives


@pytest.mark.parametrize(
    ("dtype", "make", "strict", "loose"),
    [
        (
            "int8",
            lambda b, x, mode: b.rescale(
                x, multiplier=1395864371, shift=31, rounding_mode=mode, dtype="int8"
            ),
            "SINGLE_ROUND",
            "INEXACT_ROUND",
        ),
        (
            "fp16",
            lambda b, x, acc: b.conv2d(
                x, np.ones((8, 1, 1, 4096), "f2"), np.zeros(8, "f2"), acc_type=acc
            ),
            "FP32",
            "FP16",
        ),
    ],
)
def test_a_looser_graph_may_not_replace_a_stricter_one(dtype, make, strict, loose):
    a, b = (
        one_input(
            (1, 1, 1, 4096), dtype, partial(make, **{"mode" if dtype == "int8" else "acc": x})
        )
        for x in (strict, loose)
    )
    assert "less accurate" in tosapy.compare(a, b, runs=5).reason
    assert tosapy.compare(b, a, runs=5).passed and tosapy.compare(b, b, runs=5).passed


@pytest.mark.parametrize("dtype", ["int32", "fp32"])
@pytest.mark.parametrize("offset", [0, 37])
def test_a_threshold_is_tried(dtype, offset):
    a, b = (
        one_input((4,), dtype, lambda b, x, op=op: b.call(op, b.add(x, offset), 1000))
        for op in ("GREATER", "GREATER_EQUAL")
    )
    assert tosapy.compare(a, b).verdict == "failed"


def test_every_value_of_a_narrow_type_is_tried():
    """The two differ only where x * x is 12,345 squared, which no constant hints at."""

    def make(b, x, is_spoiled):
        square = b.mul(x, x)
        rare = b.equal(b.bitwise_xor(square, 0x55555555), 12345**2 ^ 0x55555555)
        return b.select(rare, b.bitwise_not(square), square) if is_spoiled else square

    a, b = (one_input((2,), "int16", partial(make, is_spoiled=x)) for x in (False, True))
    result = tosapy.compare(a, b, runs=2)
    assert result.verdict == "failed" and 12345 in np.abs(result.inputs["x"])
    assert "equal on all inputs: 65,536 cases" in tosapy.compare(b, b, runs=1).reason
    assert (
        "all inputs in the range: 201 cases"
        in tosapy.compare(a, b, runs=1, range="-100:100").reason
    )


def test_a_proof_covers_each_constant_and_leaves_out_what_is_unpredictable():
    def shifted(b, x, last):
        return b.logical_right_shift(np.array([77, -1, last], np.int8), x)

    a, b = (one_input((3,), "int8", partial(shifted, last=n)) for n in (64, 65))
    assert "on which the first is predictable: 768 cases" in tosapy.compare(a, a, runs=1).reason
    assert tosapy.compare(a, b, runs=1).verdict == "failed"


def test_agreement_within_rounding_is_no_proof():
    a = one_input((2,), "fp16", lambda b, x: b.mul(b.mul(x, 0.7), 0.5))
    b = one_input((2,), "fp16", lambda b, x: b.mul(b.mul(x, 0.5), 0.7))
    result = tosapy.compare(a, b, runs=2)
    assert result.passed and "equal" not in result.reason


def test_an_endless_input_is_skipped_unless_only_the_second_is_endless():
    def counted(b, x, end):
        blocks = {
            "cond_graph": lambda b, x: b.greater(end, x),
            "body_graph": lambda b, x: [b.add(x, 1.0)],
        }
        return b.while_loop([x], **blocks)

    a, b = (one_input((), "fp32", partial(counted, end=end)) for end in (4.0, np.inf))
    limits = tosapy.Limits(iterations=50)
    assert "does not end soon" in tosapy.compare(a, a, limits=limits).reason
    assert "only the second stops" in tosapy.compare(a, b, limits=limits).reason


def test_a_range_lets_ports_be_narrower():
    def make(b, x, factor=3):
        return b.mul(b.add(x, x), factor)

    wide, narrow = (one_input((8,), dtype, make) for dtype in ("fp32", "fp16"))
    with pytest.raises(tosapy.InputError, match="give --range or --finite"):
        tosapy.compare(wide, narrow)
    assert tosapy.compare(wide, narrow, range=(-100, 100), runs=10).passed
    wrong = one_input((8,), "fp16", partial(make, factor=3.1))
    assert tosapy.compare(wide, wrong, finite=True, runs=10).verdict == "failed"


def test_an_error_says_which_graph_it_is_about(tmp_path, cli):
    legal, illegal = (
        addition().write_test(tmp_path / "a"),
        illegal_addition().write_test(tmp_path / "b"),
    )
    assert f"the second graph, {illegal}: illegal" in cli("compare", legal, illegal, status=3)
    assert f"the first graph, {illegal}: illegal" in cli("compare", illegal, legal, status=3)


def of_two(dtype, shape, compute):
    b = tosapy.Builder()
    return b.build({"r": compute(b, b.input("x", shape, dtype), b.input("y", shape, dtype))})


def test_one_dynamic_input_is_tried_at_size_1_beside_a_larger_one():
    broadcast = of_two("int32", (-1,), lambda b, x, y: b.bitwise_or(x, b.bitwise_and(y, 0)))
    result = tosapy.compare(
        broadcast, of_two("int32", (-1,), lambda b, x, y: b.identity(x)), runs=6
    )
    assert "expected the shape" in result.reason


def test_two_inputs_are_tried_with_the_same_infinity():
    by_difference = of_two("fp32", (1,), lambda b, x, y: b.equal(b.sub(x, y), 0))
    result = tosapy.compare(of_two("fp32", (1,), lambda b, x, y: b.equal(x, y)), by_difference)
    assert result.verdict == "failed"


def test_removed_rounding_is_said_and_no_tolerance_means_none_for_integers_too():
    rounded = of_two("int16", (9,), lambda b, x, y: b.cast(b.cast(x, dtype="fp16"), dtype="int16"))
    same = of_two("int16", (9,), lambda b, x, y: b.identity(x))
    assert "only to within rounding" in tosapy.compare(rounded, same, runs=3).reason
    assert tosapy.compare(rounded, same, runs=3, atol=0).verdict == "failed"
