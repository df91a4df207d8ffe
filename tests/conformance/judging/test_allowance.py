"""Graphs of several operators. Devices are NumPy in the graph's own types, with faults put in."""

import json

import ml_dtypes
import numpy as np
import pytest
from edges import either_side
from tracing import traced
from verdicts import PASS_FAIL, drawn, f2, f4, f8, judging, verdicts

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.judging.claims import Claim
from tosapy.conformance.judging.judge import Judge
from tosapy.conformance.options import RunOptions


def test_the_edges_of_the_allowance():
    """The product may be half an ulp of 1 out, and the difference half an ulp of 2^-10."""
    x = np.array([1.1], f4)
    offset = f4(1.209)
    judge = judging(lambda b, x: b.sub(b.mul(x, x), float(offset)), x)
    precise, farthest = float(x[0]) ** 2 - float(offset), 2.0**-24 + 2.0**-34
    for sign in (1, -1):
        inside, _ = either_side(precise, sign * 1.79 * farthest, f4)
        _, outside = either_side(precise, sign * 1.81 * farthest, f4)
        assert verdicts(judge, [inside], [outside]) == PASS_FAIL


def test_a_huge_mask_hides_no_error_beside_it():
    q, mask = drawn(1, 4, 4), np.triu(np.full((1, 4, 4), -1e9, f4), 1)
    judge = judging(lambda b, q: b.add(b.matmul(q, q), mask), q)
    assert verdicts(judge, q @ q + mask, q @ q + f4(1e-4) + mask) == PASS_FAIL


def test_a_cast_at_the_end_keeps_the_allowance_of_the_narrower_type():
    x = drawn(64, dtype=f2)
    judge = judging(lambda b, x: b.cast(b.mul(b.exp(x), x), dtype="fp32"), x)
    assert verdicts(judge, np.exp(x) * x, np.exp(x.astype(f8)) * x, np.exp(x) * x * 1.02) == [
        "passed",
        *PASS_FAIL,
    ]


@pytest.mark.parametrize(
    ("after", "sign"),
    [
        (lambda b, y: b.reshape(y, (1, 1)), 1),
        (lambda b, y: b.clamp(y, min_val=0, max_val=6), 1),
        (lambda b, y: b.reduce_max(b.concat([y, np.zeros(1, f4)], axis=0), axis=0), 1),
        (lambda b, y: b.abs(b.negate(y)), 1),
        (lambda b, y: b.select(np.array([True]), b.negate(y), y), -1),
    ],
)
def test_exact_operators_keep_the_bound_of_the_one_before_them(after, sign):
    judge = judging(lambda b, x: b.reshape(after(b, b.exp(x)), (1,)), np.array([1.5], f4))
    precise = np.exp(1.5)
    for error in (6 * precise * 2.0**-23, -6 * precise * 2.0**-23):
        results = either_side(sign * precise, error, f4)
        assert verdicts(judge, *([x] for x in results)) == PASS_FAIL


def test_special_values_and_flushing_pass_through_exact_operators():
    judge = judging(lambda b, x: b.reverse(b.abs(x), axis=0), np.array([-0.0, np.nan], f4))
    assert verdicts(judge, [np.nan, 0.0], [np.nan, -0.0], [0, 0]) == [*PASS_FAIL, "failed"]
    judge = judging(lambda b, x: b.cast(b.mul(x, x), dtype="fp32"), np.array([2**-8], f2))
    assert verdicts(judge, [2**-16], [0], [2**-17]) == ["passed", *PASS_FAIL]


def test_only_elements_at_a_step_may_go_either_way():
    x = np.array([1, 0.5], f4)
    level = float(np.exp(np.exp(1)))
    judge = judging(lambda b, x: b.greater(b.exp(b.exp(x)), level), x)
    assert verdicts(judge, [0, 0], [1, 0], [0, 1]) == ["passed", *PASS_FAIL]
    assert "except in 1 of 2 elements" in judge([0, 0]).reason
    judge = judging(lambda b, x: b.cast(b.mul(b.exp(x), 40.5 / np.e), dtype="int8"), x)
    assert verdicts(judge, [40, 25], [41, 25], [43, 25], [41, 24]) == [
        "passed",
        *PASS_FAIL,
        "failed",
    ]
    rows = np.array([[1, 1 + 2**-23, 0], [1, 2, 0]], f4)
    judge = judging(lambda b, x: b.argmax(b.exp(x), axis=1), rows)
    assert verdicts(judge, [0, 1], [1, 1], [1, 0]) == ["passed", *PASS_FAIL]


def test_rounding_may_land_exactly_on_a_point_that_the_precise_result_misses():
    x = np.array([1.5, 0.5], f4)
    near = float(np.nextafter(f4(np.exp(1.5)), f4(9)))  # within the bound of EXP, but not nearest
    judge = judging(lambda b, x: b.equal(b.exp(x), near), x)
    assert verdicts(judge, [0, 0], [1, 0], [0, 1]) == ["passed", *PASS_FAIL]
    judge = judging(lambda b, x: b.reciprocal(b.sub(b.exp(x), near)), x)
    assert verdicts(judge, [np.inf, 1 / (np.exp(0.5) - near)], [np.inf, np.inf]) == PASS_FAIL


def test_an_overflow_is_not_taken_for_a_pole():
    x = np.array([30, 1], f2)
    judge = judging(lambda b, x: b.reciprocal(b.add(b.exp(x), 1.0)), x)
    assert verdicts(judge, [0, 1 / (np.e + 1)], [0.5, 1 / (np.e + 1)]) == PASS_FAIL


@pytest.mark.parametrize(("op", "sign"), [("ARGMAX", 1), ("ARGMIN", -1)])
def test_a_near_tie_frees_only_the_indices_that_are_in_it(op, sign):
    def make(b, x):
        return b.reshape(b.call(op, b.tanh(x), axis=0), (2, 1))

    columns = sign * np.array([[1, 0], [0, 1], [1, 0], [0.9, 0]], f2)
    judge = judging(make, columns, version="1.1")
    passing = [index for index in range(-1, 5) if judge([[index], [1]]).passed]
    assert passing == [0, 2]


def test_integers_after_an_inexact_rescale():
    def make(b, x):
        half = b.rescale(
            x, multiplier=1 << 30, shift=31, rounding_mode="INEXACT_ROUND", dtype="int32"
        )
        return b.add(half, half)

    judge = judging(make, np.array([5, 40], np.int32))
    assert verdicts(judge, [4, 40], [6, 40], [9, 40], [6, 41]) == ["passed", *PASS_FAIL, "failed"]


def test_an_allowance_that_constrains_nothing_is_no_pass():
    judge = judging(lambda b, x: b.sin(b.mul(b.exp(x), 1000.0)), drawn(8, dtype=f2))
    result = judge(np.zeros(8))
    assert result.verdict == "unchecked"
    assert "rounding could explain any result" in result.reason
    assert "diff --isolate" in result.reason


def test_a_result_that_cancels_to_nothing_is_still_constrained():
    judge = judging(lambda b, x: b.sub(b.exp(x), b.exp(x)), drawn(8))
    assert verdicts(judge, np.zeros(8), np.full(8, 1e-4)) == PASS_FAIL


def test_a_pass_says_how_close_it_came_and_what_would_have_been_caught():
    x = drawn(100)
    judge = judging(lambda b, x: b.exp(b.exp(x)), x)
    precise = np.exp(np.exp(x.astype(f8)))
    (close,), (far,) = (judge(precise * factor).margins for factor in (1, 1 + 4e-7))
    assert close.mean_used < close.used < far.used < 1
    assert far.error / far.magnitude == pytest.approx(4e-7, rel=0.05)
    assert "'y' is off by 4.0e-07 of its size; an error of about" in str(far)
    caught = far.caught / far.magnitude
    assert verdicts(judge, precise * (1 + caught / 4), precise * (1 + 2 * caught)) == PASS_FAIL


def test_fp8_in_the_middle():
    x = drawn(1, 8, 8) + f4(2)

    def make(b, x):
        narrow = b.cast(x, dtype="fp8e4m3")
        return b.matmul(narrow, narrow)

    nearest = x.astype(ml_dtypes.float8_e4m3fn).astype(f4)
    truncated = (x.view(np.int32) & ~0xFFFFF).view(f4)
    results = nearest @ nearest, truncated @ truncated, x @ x, 1.6 * nearest @ nearest
    assert verdicts(judging(make, x), *results) == ["passed", "passed", *PASS_FAIL]


def test_block_scaling_in_the_middle_and_at_the_end():
    x = drawn(2, 32)
    y = np.exp(x)
    b = tosapy.Builder(version="1.1")
    blocks = b.cast(b.exp(b.input("x", x.shape, "fp32")), dtype="bs32_fp8e4m3")
    whole, cut = b.build({"y": b.cast(blocks, dtype="fp32")}), b.build({"y": blocks})

    def stored(scale):
        scales = np.full((2, 1), scale).astype(ml_dtypes.float8_e8m0fnu)
        return (y / scale).astype(ml_dtypes.float8_e4m3fn), scales

    def passes(graph, *results):
        return tosapy.verify(graph, list(results), inputs=[x]).passed

    values, scales = stored(2.0**-7)
    back = values.astype(f4) * f4(2.0**-7)
    assert [passes(whole, back), passes(whole, back * f4(1.4))] == [True, False]
    assert [passes(cut, values, scales), passes(cut, *stored(2.0**-6))] == [True, True]
    assert not passes(cut, values, stored(2.0**-6)[1])


def test_a_transform_in_the_middle():
    x = drawn(1, 8, 8)

    def make(b, x):
        real, imaginary = b.rfft2d(x)
        return b.add(b.mul(real, real), b.mul(imaginary, imaginary))

    spectrum = np.fft.rfft2(x).astype(np.complex64)
    power = spectrum.real**2 + spectrum.imag**2
    assert verdicts(judging(make, x), power, power * 1.001) == PASS_FAIL


def repeated(b, x, goes_on):
    def body(b, count, x):
        return [b.add(count, 1), b.mul(x, 1.1)]

    return b.while_loop([b.const(0, "int32"), x], cond_graph=goes_on, body_graph=body)


def test_a_loop_gathers_the_error_of_each_iteration():
    x = device = drawn(16, dtype=f2)
    for _ in range(20):
        device = device * f2(1.1)
    judge = judging(lambda b, x: repeated(b, x, lambda b, count, x: b.greater(20, count))[1], x)
    assert verdicts(judge, device, device * 1.05) == PASS_FAIL


@pytest.mark.parametrize(("limit", "expected"), [(2.0, "failed"), (float(f4(1.1)) ** 8, "passed")])
def test_a_loop_may_end_one_iteration_later_only_if_its_condition_is_close(limit, expected):
    def make(b, x):
        return repeated(b, x, lambda b, count, x: b.greater(limit, x))[0]

    assert verdicts(judging(make, np.ones(1, f4)), 8, 9, 12) == ["passed", expected, "failed"]


def test_one_operator_inside_a_branch_keeps_its_bound():
    def make(b, x):
        branches = {"then_graph": lambda b, x: [b.reciprocal(x)], "else_graph": lambda b, x: [x]}
        return b.cond_if(np.array(True), [x], **branches)

    results = either_side(1 / 3, 2.0**-25, f4)
    assert verdicts(judging(make, np.array([3], f4)), *([x] for x in results)) == PASS_FAIL


def test_a_variable_holds_the_error_of_what_was_written_to_it():
    def make(b, x):
        b.variable("state", np.zeros(8, f2))
        b.variable_write(b.exp(b.exp(x)), "state")
        return b.variable_read("state")

    x = drawn(8, dtype=f2)
    y = np.exp(np.exp(x))
    assert verdicts(judging(make, x), y * 1.001, y * 1.03) == PASS_FAIL


def cube(b, x):
    return b.custom([x], operator_name="cube", outputs=[(x.shape, x.dtype)])


def counting(calls):
    def function(inputs, attributes):
        calls.append(inputs[0].dtype)
        return inputs[0] ** 3

    return {"cube": function}


def test_custom_gets_its_own_types_and_a_right_result_takes_few_runs():
    x, calls = drawn(32), []
    judge = judging(lambda b, x: b.exp(cube(b, b.exp(x))), x, custom_ops=counting(calls))
    y = np.exp(np.exp(x) ** 3)
    assert judge(y).passed
    assert set(calls) == {np.dtype(f4)}
    assert len(calls) <= 10
    assert judge(y * 1.001).verdict == "failed"


def test_an_integer_graph_runs_once():
    x, calls = np.arange(4, dtype=np.int32), []
    judge = judging(lambda b, x: b.abs(cube(b, x)), x, custom_ops=counting(calls))
    assert (verdicts(judge, x**3, x**3 + 1), len(calls)) == (PASS_FAIL, 2)


def test_without_its_function_a_custom_is_compared_with_the_stored_result():
    b, x = tosapy.Builder(), drawn(8)
    judge = Judge(open_test(b.build({"y": cube(b, b.input("x", (8,), "fp32"))}), inputs=[x]))
    found = [judge.verdict({"y": y}, {"y": x**3}).verdict for y in (x * x * x, x**3 * f4(1.001))]
    assert found == PASS_FAIL


def test_isolating_blames_only_the_group_with_the_fault():
    b, x = tosapy.Builder(), drawn(16)
    first = b.exp(b.exp(b.input("x", (16,), "fp32")), name="first")
    graph = b.build({"second": b.tanh(b.log(first))})
    spoiled = np.exp(np.exp(x)) + f4(0.01)
    theirs = {"first": spoiled, "second": np.tanh(np.log(spoiled))}
    ours = tosapy.Interpreter(graph).run([x], outputs=list(theirs))
    judge = Judge(open_test(graph, inputs=[x]))
    tensors = judge.loaded.engine.validation.main.tensors

    def wrong(ours, **options):
        claims = {name: Claim(tensors[name], ours[name], theirs[name]) for name in theirs}
        return [name for name, found in judge.tensors(claims, **options).items() if found.mismatch]

    assert wrong(ours) == ["first", "second"]
    assert wrong(ours | {"second": theirs["second"]}, isolate=True) == ["first"]


@pytest.mark.parametrize("dtype", [np.int8, f4])
def test_large_results_are_compared_in_tiles(dtype):
    b, x = tosapy.Builder(), np.ones(1 << 21, dtype)
    graph = b.build({"y": b.identity(b.input("x", x.shape, x.dtype))})
    wrong = x.copy()
    wrong[[3, 70_000, -1]] = 2, 9, 2
    judge = Judge(open_test(graph, RunOptions(atol=0), [x]))
    with traced() as memory:
        (mismatch,) = judge.verdict({"y": wrong}, {"y": x}).mismatches
    assert "3 of 2,097,152 elements" in mismatch.message
    assert "the largest error is 8 at [70000]" in mismatch.message
    assert memory.peak < 4 * x.size


def test_a_bound_is_carried_through_every_tile():
    x = drawn(3, 50_000)
    b = tosapy.Builder()
    total = b.add(b.input("x", x.shape, "fp32"), b.const(np.full((1, 1), 0.1, f4)))
    graph = b.build({"y": b.abs(b.clamp(total, min_val=-0.5, max_val=2))})
    right = np.abs(np.maximum(x + f4(0.1), f4(-0.5)))
    assert tosapy.verify(graph, [right], inputs=[x])
    right[2, -1] *= f4(1 + 2**-21)
    (mismatch,) = tosapy.verify(graph, [right], inputs=[x]).mismatches
    assert [index for index, _, _ in mismatch.examples] == [(2, 49_999)]


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.add(x, x),
        lambda b, x: b.clamp(b.add(x, x), min_val=0, max_val=1),
        lambda b, x: b.reverse(b.exp(x), axis=0),
        lambda b, x: b.mul(b.tanh(x), x),
    ],
    ids=["one bound", "carried", "moved", "allowance"],
)
def test_the_memory_limit_holds_for_judging_within_a_factor_of_two(make):
    b, x = tosapy.Builder(), drawn(1 << 20)
    graph = b.build({"y": make(b, b.input("x", x.shape, "fp32"))})
    results = tosapy.Interpreter(graph).run([x])
    results["y"][0] = np.nextafter(results["y"][0], f4(9))

    def judge(memory):
        tosapy.verify(graph, results, inputs=[x], limits=tosapy.Limits(memory=memory))

    with traced() as memory:
        judge(1 << 30)
    taken = memory.peak + 2 * x.nbytes
    judge(2 * taken)
    with pytest.raises(tosapy.LimitError, match="judging the floats needs"):
        judge(taken // 2)


def test_every_run_of_the_judge_starts_from_the_tests_own_variables(tmp_path):
    b, x = tosapy.Builder(), drawn(8)
    b.variable("state", np.zeros(8, f4))
    total = b.add(b.variable_read("state"), b.exp(b.input("x", (8,), "fp32")))
    b.variable_write(total, "state")
    tosapy.save(b.build({"y": total}), tmp_path / "g.tosa")
    np.save(tmp_path / "state.npy", np.full(8, 5, f4))
    stated = {"tosa_file": "g.tosa", "variable_name": ["state"], "variable_file": ["state.npy"]}
    (tmp_path / "desc.json").write_text(json.dumps(stated))
    found = [tosapy.verify(tmp_path, [np.exp(x) + f4(start)], inputs=[x]) for start in (5, 0)]
    assert [result.verdict for result in found] == PASS_FAIL
