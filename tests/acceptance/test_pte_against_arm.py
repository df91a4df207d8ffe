"""Programs that ExecuTorch exported give PyTorch's results, or say what they need."""

import numpy as np
import pytest
from material import SHARED

import tosapy

EXPORTS = SHARED / "exports" / "pte"
STEP = 0.0032032360322773457  # of cnn_int8's output


@pytest.mark.parametrize(
    ("name", "tolerance"), [("cnn_fp32", 1e-6), ("cnn_vgf_pte", 1e-6), ("cnn_int8", STEP)]
)
def test_a_program_gives_pytorchs_result(name, tolerance, tmp_path):
    folder = EXPORTS / name
    tosapy.convert(folder / "model.pte", tmp_path / "whole.tosa")
    for path in (folder / "model.pte", tmp_path / "whole.tosa"):
        (y,) = (
            tosapy.Interpreter(tosapy.load(path))
            .run([np.load(folder / "input_float.npy")])
            .values()
        )
        np.testing.assert_allclose(y, np.load(folder / "expected_torch.npy"), 0, tolerance)


@pytest.mark.parametrize(
    ("name", "need"),
    [("cnn_split_fp32", "aten::sort"), ("kv_buffer_fp32", "index_put"), ("cnn_ethosu", "Ethos-U")],
)
def test_another_program_says_what_it_needs(name, need):
    with pytest.raises(tosapy.UnsupportedError, match=need):
        tosapy.load(EXPORTS / name / "model.pte")


def test_the_partitions_around_a_sort_give_pytorchs_result():
    folder = EXPORTS / "cnn_split_fp32"
    first, second = (
        tosapy.Interpreter(tosapy.load(folder / "model.pte", function=partition["name"]))
        for partition in tosapy.info(folder / "model.pte")["partitions"]
    )
    (x,) = first.run([np.load(folder / "input_float.npy")]).values()
    (y,) = second.run([np.sort(x)]).values()
    np.testing.assert_allclose(y, np.load(folder / "expected_torch.npy"), 0, 1e-6)
