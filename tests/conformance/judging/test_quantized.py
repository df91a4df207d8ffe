"""Integers stay exact behind a float quantize. The device is NumPy, with each rounding chosen."""

import numpy as np
import pytest
from verdicts import PASS_FAIL, drawn, f2, f4, f8, judging, verdicts

import tosapy

SCALE, ZERO_POINT = f4(37.3), 3
WEIGHTS = np.random.default_rng(1).integers(-127, 128, (1, 64, 16)).astype(np.int8)


def network(b, x):
    quantized = b.cast(b.add(b.mul(x, float(SCALE)), float(ZERO_POINT)), dtype="int8", name="q")
    return b.matmul(quantized, WEIGHTS)


def with_ties(count, rows=4):
    """An input, and its quantized values with the first `count` of them rounded down from a tie."""
    whole = np.rint(drawn(1, rows, 64) * 30)
    steps = whole + np.where(np.arange(whole.size).reshape(whole.shape) < count, 0.5, 0.25)
    steps.flat[:count] = 30.5
    x = ((steps - ZERO_POINT) / SCALE).astype(f4)
    return x, np.floor(steps).astype(np.int32)


def raised(quantized, *places):
    quantized = quantized.copy()
    quantized.flat[list(places)] += 1
    return quantized


def test_each_legal_rounding_passes_and_nothing_else():
    x, low = with_ties(3)
    judge = judging(network, x)
    legal = [raised(low, *places) @ WEIGHTS for places in ([], [0], [1, 2], [0, 1, 2])]
    assert verdicts(judge, *legal) == ["passed"] * 4
    wrong = [
        legal[1] + 1,
        raised(legal[2], 5),
        (legal[0] + legal[1]) // 2,
        raised(low, 9) @ WEIGHTS,
    ]
    assert verdicts(judge, *wrong) == ["failed"] * 4


def test_an_exact_tie_goes_to_the_even_neighbour():
    x = np.full((1, 1, 64), 0.5, f4)
    x[0, 0, 0] = 1.25

    def make(b, x):
        return b.matmul(b.cast(b.add(b.mul(x, 2.0), 4.0), dtype="int8"), WEIGHTS)

    even = np.rint(2 * x + 4).astype(np.int32)
    assert verdicts(judging(make, x), even @ WEIGHTS, raised(even, 0) @ WEIGHTS) == PASS_FAIL


def test_floats_after_the_integers_keep_their_own_bound():
    x, low = with_ties(2)
    judge = judging(lambda b, x: b.tanh(b.mul(b.cast(network(b, x), dtype="fp32"), 1e-5)), x)
    sums = raised(low, 1) @ WEIGHTS
    assert verdicts(judge, *(np.tanh(s * 1e-5) for s in (sums, sums + 1))) == PASS_FAIL


@pytest.mark.parametrize("rounded", ["separate", "fused", "wider"])
def test_ordinary_devices_pass_however_many_roundings_are_in_doubt(rounded):
    x = drawn(1, 16, 64, dtype=f2) * f2(3)
    exact = x.astype(f8) * float(f2(SCALE)) + ZERO_POINT
    steps = {"separate": x * f2(SCALE) + f2(ZERO_POINT), "fused": exact.astype(f2), "wider": exact}
    sums = np.rint(steps[rounded]).astype(np.int32) @ WEIGHTS
    assert verdicts(judging(network, x), sums, sums + 1, sums + 10**6) == [
        "passed",
        "unchecked",
        "failed",
    ]


def test_too_many_doubts_ask_for_the_quantized_input_which_decides(tmp_path):
    x, low = with_ties(40)
    quantized = raised(low, *range(0, 40, 3))
    result = judging(network, x)(quantized @ WEIGHTS)
    assert result.verdict == "unchecked"
    assert "40 roundings in doubt" in result.reason
    assert "dump the quantized input 'q'" in result.reason
    b = tosapy.Builder()
    graph = b.build({"y": network(b, b.input("x", x.shape, "fp32"))})
    np.save(tmp_path / "q.npy", quantized.astype(np.int8))
    for isolate in (False, True):
        for error, wrong in ((0, []), (1, ["y"])):
            np.save(tmp_path / "y.npy", quantized @ WEIGHTS + error)
            found = tosapy.diff(graph, tmp_path, inputs=[x], isolate=isolate)
            assert [item.name for item in found.differing] == wrong


def test_a_doubt_before_a_second_quantize_never_gives_a_false_verdict():
    x, low = with_ties(1)

    def make(b, x):
        floats = b.mul(b.cast(network(b, x), dtype="fp32"), 0.00337)
        return b.matmul(b.cast(floats, dtype="int8"), WEIGHTS[:, :16])

    def device(quantized):
        return np.rint(quantized @ WEIGHTS * 0.00337).astype(np.int32) @ WEIGHTS[:, :16]

    legal = device(low), device(raised(low, 0))
    found = verdicts(judging(make, x), *legal, sum(legal) // 2, legal[0] + 1000)
    assert found == ["passed", "passed", "unchecked", "failed"]
