"""A lone sum is judged by its typical error too. Devices are plain loops."""

import ml_dtypes
import numpy as np
import pytest
from verdicts import PASS_FAIL, drawn, f2, f4, f8, judging, verdicts

import tosapy

bf16 = ml_dtypes.bfloat16
A, B = drawn(1, 16, 1024), drawn(1, 1024, 24, seed=1)
TYPICAL = "is several times what ordinary adding in their declared types gives"


def tf32(x):
    return ((x.view(np.int32) + 0x1000) & ~0x1FFF).view(f4)


def in_order(terms, lanes=1):
    """Sums along the last axis, in the terms' own type."""
    partial = np.zeros((*terms.shape[:-1], lanes), terms.dtype)
    for start in range(0, terms.shape[-1], lanes):
        partial += terms[..., start : start + lanes]
    return partial if lanes == 1 else in_order(partial)


@pytest.mark.parametrize(
    ("after", "device"),
    [
        (lambda b, y: y, lambda y: y),
        (lambda b, y: b.transpose(y, perms=(0, 2, 1)), lambda y: y.swapaxes(1, 2)),
        (lambda b, y: b.clamp(y, min_val=0, max_val=6), lambda y: np.clip(y, 0, 6)),
    ],
)
def test_tf32_products_fail_an_fp32_product(after, device):
    judge = judging(lambda b, x, y: after(b, b.matmul(x, y)), A, B)
    ordinary = in_order(A[:, :, None] * B.swapaxes(1, 2)[:, None])[..., 0]
    assert verdicts(judge, device(ordinary), device(tf32(A) @ tf32(B))) == PASS_FAIL
    assert TYPICAL in judge(device(tf32(A) @ tf32(B))).reason


def test_one_channel_fails_but_one_element_keeps_the_specifications_bound():
    judge, right = judging(lambda b, x, y: b.matmul(x, y), A, B), A @ B
    error = 1500 * 2.0**-24 * (np.abs(A) @ np.abs(B))  # of 2048 units
    one, channel = right.copy(), right.copy()
    one[0, 3, 5] += error[0, 3, 5]
    channel[..., 5] += error[..., 5]
    assert verdicts(judge, one, channel) == PASS_FAIL
    assert "at index 5 of axis 2" in judge(channel).reason


def convolution(size):
    x, weight = drawn(1, size, size, 128, dtype=bf16), drawn(4, 3, 3, 128, seed=1) / 16
    weight, bias = weight.astype(bf16), np.full(4, 0.1, bf16)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(f8), (3, 3), (1, 2))
    sums = np.einsum("nhwcyx,oyxc->nhwo", windows, weight.astype(f8))
    return judging(lambda b, x: b.conv2d(x, weight, bias), x), sums, bias.astype(f8)


def test_a_bf16_convolution_needs_its_bias():
    judge, sums, bias = convolution(6)
    twice_rounded = sums.astype(bf16) + bias.astype(bf16)
    assert verdicts(judge, twice_rounded, sums, 0 * sums) == [*PASS_FAIL, "failed"]


def test_sums_too_few_for_a_typical_error_do_not_pass_by_an_empty_bound():
    x, weight = np.zeros((1, 1, 1, 4096), bf16), np.ones((2, 1, 1, 4096), bf16)
    x[..., 0] = 1
    judge = judging(lambda b, x: b.conv2d(x, weight, np.zeros(2, bf16)), x)
    found = verdicts(judge, *(np.full((1, 1, 1, 2), y) for y in (1.01, 0, 1.5)))
    assert found == ["passed", "unchecked", "unchecked"]


@pytest.mark.parametrize("lanes", [1, 2, 8, 32])
@pytest.mark.parametrize("dtype", [f2, f4])
@pytest.mark.parametrize("kind", ["flat", "cancelling", "decaying"])
def test_ordinary_adding_passes_where_its_errors_are_not_independent(kind, dtype, lanes):
    levels = np.abs(drawn(48, 1)) + 0.1
    rows = {
        "flat": np.ones(2048),
        "cancelling": np.repeat([1, -1], 1024) * (1 + drawn(2048) / 100),
        "decaying": np.exp(-np.arange(2048) / 100),
    }
    x = (levels * rows[kind]).astype(dtype)
    assert judging(lambda b, x: b.reduce_sum(x, axis=1), x)(in_order(x, lanes)).passed


def test_a_flat_image_passes_a_pool_and_a_convolution():
    x = np.broadcast_to(np.abs(drawn(16, dtype=f2)), (1, 16, 16, 16)).copy()
    pool = judging(lambda b, x: b.avg_pool2d(x, kernel=(16, 16), acc_type="FP16"), x)
    assert pool(in_order(x.reshape(256, 16).T).reshape(1, 1, 1, 16) / f2(256)).passed
    weight = np.full((2, 8, 8, 16), 0.013, f2)
    judge = judging(lambda b, x: b.conv2d(x, weight, np.zeros(2, f2), acc_type="FP16"), x)
    assert judge(np.full((1, 9, 9, 2), in_order((x[0, :8, :8] * weight[0]).ravel()))).passed


def network(folder, scale):
    """A product and a function of it, and a dump in which the product is scaled."""
    b = tosapy.Builder()
    product = b.matmul(b.input("x", A.shape, "fp32"), B, name="product")
    graph, sums = b.build({"y": b.tanh(product)}), A @ B * f4(scale)
    np.save(folder / "product.npy", sums)
    np.save(folder / "y.npy", np.tanh(sums))
    return graph


@pytest.mark.parametrize("isolate", [False, True])
def test_diff_blames_the_sum_or_states_its_power(isolate, tmp_path):
    found = tosapy.diff(network(tmp_path, 1.0001), tmp_path, inputs=[A], isolate=isolate)
    assert found.differing[0].name == "product"
    found = tosapy.diff(network(tmp_path, 1), tmp_path, inputs=[A], isolate=isolate)
    assert not found.differing and "would have been caught" in str(found)


def test_isolation_never_clears_what_a_plain_diff_blames_first(tmp_path):
    """Two sums are too few for a typical error, but they are far outside the allowance."""
    b, x = tosapy.Builder(), A[:, :1]
    scaled = b.mul(b.input("x", x.shape, "fp32"), 1.1, name="scaled")
    graph = b.build({"y": b.matmul(scaled, B[..., :2])})
    np.save(tmp_path / "scaled.npy", x * f4(1.1))
    np.save(tmp_path / "y.npy", x * f4(1.1) @ B[..., :2] + f4(0.02))
    for isolate in (False, True):
        found = tosapy.diff(graph, tmp_path, inputs=[x], isolate=isolate)
        assert [item.name for item in found.differing] == ["y"]


def test_a_diff_that_could_not_have_failed_is_not_green(cli, tmp_path):
    b, x = tosapy.Builder(), drawn(8, dtype=f2)
    graph = b.build({"y": b.sin(b.mul(b.exp(b.input("x", (8,), "fp16")), 1000.0))})
    tosapy.save(graph, tmp_path / "g.tosa")
    (tmp_path / "device").mkdir()
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "device" / "y.npy", 0 * x)
    words = tmp_path / "g.tosa", tmp_path / "device", "-i", f"x={tmp_path / 'x.npy'}"
    assert cli("diff", *words, status=1).startswith("Unchecked")


def test_a_few_dead_channels_fail_a_layer_of_one_pixel():
    x, weight = drawn(1, 1, 1, 2048, dtype=f2), drawn(500, 1, 1, 2048, dtype=f2, seed=1)
    judge = judging(lambda b, x: b.conv2d(x, weight, np.zeros(500, f2), acc_type="FP32"), x)
    right = x.astype(f8) @ weight[:, 0, 0].T.astype(f8)
    assert verdicts(judge, right, np.where(np.arange(500) < 480, right, 0)) == PASS_FAIL


def test_the_mean_of_a_flat_image_passes():
    x = np.repeat(np.linspace(0.05, 1, 20, dtype=f4)[:, None], 56 * 56, 1)
    judge = judging(lambda b, x: b.mul(b.reduce_sum(x, axis=1), 1 / 56**2), x)
    mean = in_order(x) * f4(1 / 56**2)
    assert verdicts(judge, mean, mean * 1.001) == PASS_FAIL


def test_one_output_that_may_be_anything_is_no_pass_beside_another():
    b, x = tosapy.Builder(), np.full((1, 2, 4), 200, f2)
    value = b.input("x", x.shape, "fp16")
    graph = b.build({"y": b.matmul(value, x.swapaxes(1, 2)), "z": b.abs(value)})
    assert tosapy.verify(graph, [np.zeros((1, 2, 2), f2), x], inputs=[x]).verdict == "unchecked"
