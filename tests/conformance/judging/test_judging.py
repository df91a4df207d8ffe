import math

import loops
import numpy as np
import pytest
from graphs import NUMPY, WINDOW, Block, accumulator, addition, convolution, illegal_addition, one

import tosapy
from tosapy.conformance.judging.modes import Comparison, check_accuracy
from tosapy.conformance.judging.stated import stated_accuracy
from tosapy.schema.numerics import dtypes

nan, inf, ULP = math.nan, math.inf, 2.0**-10  # of fp16, at 1


def test_a_mismatch_says_how_many_where_and_by_how_much(tmp_path):
    x = np.zeros((2, 4), np.int32)
    addition(x, x).write_test(tmp_path, np.array([[0, 1, 0, 0], [0, 0, -7, 0]], np.int32))
    assert tosapy.run_test(tmp_path).reason.splitlines() == [
        "'y': 2 of 8 elements differ; the largest error is 7 at [1, 2]",
        "  [0, 1]: expected 1, actual 0",
        "  [1, 2]: expected -7, actual 0",
    ]


@pytest.mark.parametrize(
    "expected", [np.array([[11, 22]]), np.array([11.0, 22.0], "f4"), np.array([11, 22 + 2**32])]
)
def test_a_stored_result_of_the_wrong_shape_type_or_range_fails(expected, tmp_path):
    assert tosapy.run_test(addition().write_test(tmp_path, expected)).verdict == "failed"


def test_nothing_to_compare_with_is_unchecked(tmp_path):
    result = tosapy.run_test(addition().write_test(tmp_path))
    assert (result.verdict, bool(result), result.outputs["y"].tolist()) == (
        "unchecked",
        False,
        [11, 22],
    )


def test_stored_results_apply_only_to_the_tests_own_inputs(tmp_path):
    addition().write_test(tmp_path, np.array([11, 22]))
    assert tosapy.run_test(tmp_path, inputs={"a": [1, 2]}).verdict == "passed"
    assert tosapy.run_test(tmp_path, inputs={"a": [0, 0]}).verdict == "unchecked"
    assert tosapy.run_test(tmp_path, random=1).verdict == "unchecked"


def test_only_an_illegal_graph_satisfies_a_negative_test(tmp_path):
    def verdict(g):
        return tosapy.run_test(g.write_test(tmp_path, expected_failure=True)).verdict

    assert verdict(illegal_addition()) == "passed"
    assert verdict(addition(np.zeros([1] * 7), np.zeros([1] * 7))) == "passed"
    assert verdict(addition()) == "failed"
    assert verdict(addition([2**31 - 1], [1])) == "failed"
    (tmp_path / "test.json").write_text("{")
    with pytest.raises(tosapy.FormatError):
        tosapy.run_test(tmp_path)


def test_variable_files_are_read_if_they_exist_and_never_changed(tmp_path):
    accumulator().write_test(tmp_path, variable_name=["state"], variable_file=["state.npy"])
    assert tosapy.run_test(tmp_path).outputs["y"].item() == 101
    np.save(tmp_path / "state.npy", np.array([5], np.int32))
    assert [tosapy.run_test(tmp_path).outputs["y"].item() for _ in range(2)] == [6, 6]


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        ({"expected_results_file": ["x"]}, "did you mean 'expected_result_file'"),
        ({"ifm_file": ["in0.npy"]}, "has 2 entries"),
        ({"expected_failure": "maybe"}, "true or false"),
        ({"ofm_name": ["z"]}, "no tensor 'z'"),
        ({"ofm_file": ["../escaped.npy"]}, "outside"),
        ({"ofm_file": ["in0.npy"]}, "refusing to overwrite"),
    ],
)
def test_bad_descriptors(descriptor, message, tmp_path):
    folder = addition().write_test(tmp_path / "test", **descriptor)
    with pytest.raises(tosapy.TosaError, match=message):
        tosapy.run_test(folder, output_dir=folder)
    assert [path.name for path in tmp_path.iterdir()] == ["test"]


@pytest.mark.parametrize("dtype", ["FP32", "FP16", "BF16"])
def test_a_convolution_passes_rounding_but_not_a_wrong_pad_or_a_dropped_bias(dtype, tmp_path):
    rng = np.random.default_rng(0)
    x, weight, bias = (
        rng.uniform(-1, 1, s).astype(NUMPY[dtype]) for s in ((1, 5, 5, 4), (3, 3, 3, 4), 3)
    )
    g = convolution(
        "CONV2D", x, weight, bias, [1, 5, 5, 3], [dtype] * 3, **WINDOW | {"pad": [1] * 4}
    )

    def verdict(pad, bias, error=0.0, **tolerance):
        floats = (a.astype(float) for a in (x, weight, bias))
        stored = loops.convolve(*floats, (0, 0), pad, (1, 1), (1, 1)).astype(float) * (1 + error)
        return tosapy.run_test(
            g.write_test(tmp_path, stored.astype(NUMPY[dtype])), **tolerance
        ).verdict

    one_ulp = 2.0 ** (-dtypes.DTYPES[dtype].fraction_bits)
    assert verdict([1] * 4, bias, one_ulp) == "passed"
    assert verdict([1] * 4, bias, one_ulp, rtol=0) == "failed"
    assert verdict([2, 0, 1, 1], bias) == "failed"
    assert verdict([1] * 4, 0 * bias) == "failed"
    assert verdict([1] * 4, 0 * bias, atol=1.1) == "passed"


def test_compliance_data_judges_the_stored_result_too(tmp_path):
    meta = {"compliance": {"tensors": {"y": {"mode": "ULP", "ulp_info": {"ulp": 0.5}}}}}
    g = addition([1], [ULP / 2], "FP16")
    for stored, verdict in ((1, "passed"), (1 + ULP, "passed"), (1 + 2 * ULP, "failed")):
        result = tosapy.run_test(g.write_test(tmp_path, np.array([stored], "f2"), meta=meta))
        assert result.verdict == verdict
    assert "stored result" in result.reason
    assert (
        "[0]: expected 1.00048828, actual 1.00195312 (allowed 1 to 1.00097656, missed by"
        in result.reason
    )


@pytest.mark.parametrize(
    ("mode", "info", "precise", "bounds", "good", "bad"),
    [
        ("EXACT", {}, 1e-6, 0, [1e-6, 0], [2e-6, nan]),
        ("EXACT", {}, nan, 0, [nan], [0]),
        ("ULP", {"ulp": 2}, -1, 0, [-1 - 2 * ULP, -1 + 2 * ULP], [-1 - 3 * ULP, 1]),
        ("ULP", {"ulp": 0.5, "ulp_lower": 1}, -1.5, 0, [-1.5 + ULP], [-1.5 - ULP]),
        ("ULP", {"ulp": 1}, 65504, 0, [65472, inf], [-inf, nan]),
        ("ABS_ERROR", {"base_bound": 1}, 2, 2, [2 + 6 * ULP], [2 + 8 * ULP]),
        ("ABS_ERROR", {"lower_bound": 0.5}, 0, 5, [ULP / 2], [ULP]),
        (
            "ABS_ERROR",
            {"bound_as_magnitude": True, "normal_divisor": 2, "base_bound": 2},
            0,
            -4,
            [0.25],
            [0.26],
        ),
        ("PRECOMPUTED", {}, 1, 0.25, [0.75, 1.25], [1.26]),
        ("REDUCE_PRODUCT", {"n": 4}, 1, 0, [1 + 2 * ULP], [1 + 3 * ULP]),
        ("MAX_RELATIVE", {"max": 1024, "scale": 0.006, "ulp_bound": 20}, 0, 0, [-20], [21]),
        ("FROM_BLOCK", {}, 8, 4, [8 + 8 * ULP], [8 + 16 * ULP]),
        ("FP_SPECIAL", {}, inf, inf, [inf], [-inf, 65504, nan]),
        ("FP_SPECIAL", {}, 3, nan, [9, nan], [-3, inf]),
        (
            "DOT_PRODUCT",
            {"s": 0, "ksb": 1, "variance_error_bound": 9},
            1,
            2,
            [1 + 2 * ULP],
            [1 + 2.5 * ULP, nan],
        ),
        ("DOT_PRODUCT", {"s": 0, "ksb": 1}, 1, 2, [1 + ULP], [1 + 2 * ULP]),
        ("DOT_PRODUCT", {"s": 0, "ksb": 1}, 1, 70000, [nan, -inf], []),
        ("DOT_PRODUCT", {"s": 0, "ksb": 1}, 0, 0, [0], [1e-7]),
    ],
)
def test_the_edges_of_each_mode(mode, info, precise, bounds, good, bad):
    accuracy = stated_accuracy({"mode": mode, f"{mode.lower()}_info": info})
    for actual in good + bad:
        comparison = Comparison(
            "y", dtypes.FP16, *(np.array([x], float) for x in (actual, precise, bounds))
        )
        assert (check_accuracy(comparison, accuracy).mismatch is None) == (actual in good), actual


def test_biased_errors_fail_only_on_unbiased_data_sets():
    comparison = Comparison("y", dtypes.FP16, np.full(99, 1 + ULP), np.ones(99), np.full(99, 2.0))
    found = [
        check_accuracy(
            comparison,
            stated_accuracy({"mode": "DOT_PRODUCT", "dot_product_info": {"s": s, "ksb": 1}}),
        ).mismatch
        for s in (2, 3)
    ]
    assert found[0] is None
    assert "bias bound" in str(found[1])


def test_verify_takes_its_bounds_from_the_specification():
    g = one("RSQRT", [([1], "FP16")], "FP16", [1])
    verdicts = [
        tosapy.verify(g.load(), [np.array([1 + n * ULP], "f2")], inputs=g.values) for n in (2, 3)
    ]
    assert list(map(bool, verdicts)) == [True, False]


@pytest.mark.parametrize(("version", "allowed"), [("1.0", False), ("1.1", True)])
def test_since_1_1_a_product_may_overflow_on_the_way(version, allowed):
    g = one("REDUCE_PRODUCT", [([6e4, 100, 1e-4], "FP16")], "FP16", [1], version, axis=0)
    found = [tosapy.verify(g.load(), [[y]], inputs=g.values).passed for y in (inf, -inf)]
    assert found == [allowed, False]


def test_inexact_rounding_may_go_either_way_at_a_tie():
    g = Block()
    g.rescale(
        g.input([5, 4], "INT32"),
        "INT32",
        "INT8",
        [2],
        [1 << 30],
        [31],
        rounding_mode="INEXACT_ROUND",
    )
    results = ([2, 2], [3, 2], [4, 2], [3, 1])
    assert [tosapy.verify(g.load(), [r], inputs=g.values).passed for r in results] == [
        True,
        True,
        False,
        False,
    ]


def test_only_tosapy_itself_must_detect_an_unpredictable_test(tmp_path):
    def folder(g):
        return g.write_test(tmp_path, expected_return_code=1)

    assert tosapy.run_test(folder(addition())).verdict == "failed"
    assert tosapy.run_test(folder(addition([2**31 - 1], [1]))).verdict == "passed"
    assert tosapy.verify(tmp_path, [[42]]).verdict == "unchecked"


def two_functions():
    g = Block()
    g.op("TANH", [g.op("EXP", [g.input([0.25, -1], "FP32")], "FP32", [2], "e")], "FP32", [2], "y")
    return g


@pytest.mark.parametrize(("error", "verdict"), [(5e-7, "passed"), (2e-5, "failed")])
def test_stored_results_and_a_devices_get_the_same_verdict(error, verdict, tmp_path):
    g, y = two_functions(), (np.tanh(np.exp([0.25, -1])) + error).astype("f4")
    assert tosapy.verify(g.write_test(tmp_path), [y]).verdict == verdict
    assert tosapy.run_test(g.write_test(tmp_path, y)).verdict == verdict
    assert tosapy.verify(tmp_path, [y]).verdict == verdict


def test_agreeing_with_its_own_results_is_no_pass(cli, tmp_path):
    layer = tmp_path / "layer"
    tosapy.extract(two_functions().write_test(tmp_path), "y", layer)
    assert "UNCHECKED" in (text := cli("run", layer))
    assert "tosapy computed the stored results" in text
    (stored,) = layer.glob("expected*")
    right = np.load(stored)
    assert [tosapy.verify(layer, [y]).verdict for y in (right, right * 2)] == ["passed", "failed"]
    np.save(stored, right * 2)
    cli("run", layer, status=1)


def test_an_extracted_operator_keeps_its_special_values(tmp_path):
    tosapy.extract(
        one("SIGMOID", [([inf], "FP32")], "FP32", [1]).write_test(tmp_path), "y", tmp_path / "t"
    )
    assert [tosapy.verify(tmp_path / "t", [[y]]).passed for y in (1.0, 42.0)] == [True, False]


def test_a_stated_sine_bound_divides_the_fraction_bits_exactly():
    info = {"bound_as_magnitude": True, "normal_divisor": 2, "base_bound": 2}
    accuracy = stated_accuracy({"mode": "ABS_ERROR", "abs_error_info": info})
    for error, passes in ((0.17, True), (0.18, False)):  # 2 * 2^-3.5
        comparison = Comparison("y", dtypes.BF16, np.array([error]), np.zeros(1), np.ones(1))
        assert (check_accuracy(comparison, accuracy).mismatch is None) == passes
