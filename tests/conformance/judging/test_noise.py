"""Noise does all that a device may do, and nothing that none can."""

import ml_dtypes
import numpy as np
import pytest
from verdicts import PASS_FAIL, drawn, f2, f4, f8, judging, verdicts

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.judging.judge import Judge

bf16 = ml_dtypes.bfloat16


def softmax(b, x):
    powers = b.exp(b.sub(x, b.reduce_max(x, axis=1)))
    return b.mul(powers, b.reciprocal(b.reduce_sum(powers, axis=1)))


def test_a_sum_of_exponentials_never_reaches_the_pole_of_its_reciprocal():
    """The first row's logits are so large that rounding decides which of them wins."""
    x = np.concatenate([np.full((1, 8), 20), drawn(15, 8)]).astype(bf16)
    judge = judging(lambda b, x: softmax(b, b.mul(b.mul(x, 1.01), 3.3)), x)
    powers = np.exp(x.astype(f8) * float(bf16(1.01)) * float(bf16(3.3)))
    right = powers / powers.sum(1, keepdims=True)
    is_first = np.arange(16)[:, None] == 0
    wrong = [np.where(is_first, value, right) for value in (np.nan, np.inf, -1000)]
    assert verdicts(judge, right, *wrong) == ["passed"] + ["failed"] * 3


def test_an_overflow_allows_its_infinity_or_the_wider_result_and_nothing_else():
    judge = judging(lambda b, x: b.mul(b.mul(x, x), 0.001), np.array([300], f2))
    assert verdicts(judge, [np.inf], [90.06]) == ["passed"] * 2
    assert verdicts(judge, [-5], [500], [65.5], [np.nan], [-np.inf]) == ["failed"] * 5


def test_a_sum_that_may_overflow_is_free_only_as_far_as_what_follows_lets_it():
    def make(b, x):
        return b.clamp(b.reduce_sum(b.mul(x, 1.1), axis=1), min_val=0, max_val=6)

    judge = judging(make, np.array([[40000, -40000, 1], [1, 1, 1]], f2))
    assert verdicts(judge, *([[y], [3.3]] for y in (0, 2.5, 6, np.nan))) == ["passed"] * 4
    assert verdicts(judge, *([[y], [3.3]] for y in (-0.5, 6.5, np.inf))) == ["failed"] * 3
    assert judge([[1.1], [3.4]]).verdict == "failed"


def test_a_device_may_flush_in_the_middle():
    """The first product is subnormal, and the second makes it large again."""
    judge = judging(lambda b, x: b.mul(b.mul(x, 0.01), 1000.0), np.array([0.004, 1], f2))
    assert verdicts(judge, [0.04, 10], [0, 10], [0.2, 10]) == ["passed", *PASS_FAIL]


@pytest.mark.parametrize("sign", [1, -1])
def test_functions_may_all_err_one_way(sign):
    """Each EXP is near its bound of (1 + 2|x|) ulp, which independent errors would average out."""
    x = drawn(4, 4096, dtype=f2) / f2(4) + f2(0.5)

    def make(b, x):
        return b.reduce_sum(b.cast(b.mul(b.exp(x), b.exp(b.abs(x))), dtype="fp32"), axis=1)

    def result(share):
        powers = np.exp(x.astype(f8)) * (1 + share * sign * 2.0**-10 * (1 + 2 * x.astype(f8)))
        return (powers**2).sum(1, keepdims=True)

    assert verdicts(judging(make, x), result(0.95), result(4)) == PASS_FAIL


def test_a_cast_may_truncate_every_element():
    x = drawn(2, 1 << 14)

    def make(b, x):
        narrow = b.cast(b.cast(x, dtype="bf16"), dtype="fp32")
        return b.reduce_sum(b.mul(narrow, narrow), axis=1)

    squares = [(x.view(np.int32) & -1 << bits).view(f4).astype(f8) ** 2 for bits in (16, 19)]
    assert verdicts(judging(make, x), *(s.sum(1, keepdims=True) for s in squares)) == PASS_FAIL


def test_a_tensor_fails_whose_elements_all_err_nearly_as_far_as_one_may():
    """Each element is a sum of casts that round up or down at random, or all alike."""
    x = drawn(64, 256) / f4(4) + f4(1.5)

    def make(b, x):
        halves = b.cast(b.cast(x, dtype="bf16"), dtype="fp32")
        return b.reduce_sum(b.mul(halves, np.resize(f4([1, -1]), (1, 256))), axis=1)

    judge, precise = judging(make, x), x.astype(f8) @ np.resize([1, -1], (256, 1))
    deviation = 16 * 0.75 * 2.0**-7
    assert judge(precise + deviation).passed
    assert "over the whole tensor" in judge(precise + 2.3 * deviation).reason


def test_no_result_passes_where_another_scale_would():
    """In fp16, a sine may be off by about a 32nd of its operand."""
    x = drawn(64, dtype=f2) / f2(16) + f2(5.25)
    judge = judging(lambda b, x: b.sin(b.mul(x, 1.5)), x)
    right = np.sin(x.astype(f8) * 1.5)
    assert verdicts(judge, right, right * 1.5, right + 2) == ["unchecked", "unchecked", "failed"]


def test_the_doubt_names_the_wrong_result_that_would_pass():
    """The second element is as precise as any, but it is zero at every scale."""
    x = np.array([5.25, 0], f2)
    result = judging(lambda b, x: b.sin(b.mul(x, 1.5)), x)(np.sin(x.astype(f8) * 1.5))
    assert result.verdict == "unchecked"
    assert "a result half as large again would have passed too" in result.reason


def test_a_clear_verdict_takes_four_runs_and_an_unclear_one_shows_progress():
    b, x = tosapy.Builder(), drawn(256)
    graph = b.build({"y": b.exp(b.exp(b.input("x", x.shape, "fp32")))})
    y = np.exp(np.exp(x))

    def shown(result):
        calls = []
        judge = Judge(open_test(graph, inputs=[x]), lambda *call: calls.append(call))
        return judge.verdict({"y": result}).verdict, calls[-1:]

    assert shown(y) == ("passed", [])
    assert shown(y * f4(1.5)) == shown(np.where(x > 0.9, np.nan, y)) == ("failed", [])
    assert shown(y * f4(1.0001)) == ("failed", [(31, 32)])
