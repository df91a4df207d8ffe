import subprocess
import sys

import numpy as np
import pytest
from graphs import accumulator, addition, illegal_addition, one

from tosapy.conformance import refmodel
from tosapy.conformance.dropin.command import ABORTED, main

RANK_7 = addition(np.zeros([1] * 7), np.zeros([1] * 7))
STATUSES = [(addition(), 0), (addition([2**31 - 1], [1]), 1), (illegal_addition(), 2), (RANK_7, 2)]


def status(folder, *flags):
    with pytest.raises(SystemExit) as caught:
        main([f"--test_desc={folder}/desc.json", *flags])
    return caught.value.code


@pytest.mark.parametrize(("g", "expected"), STATUSES)
def test_statuses_and_outputs(g, expected, tmp_path):
    assert status(g.write_test(tmp_path), "--tosa_level", "EIGHTK") == expected
    assert (tmp_path / "out0.npy").exists() == (expected == 0)
    outputs, found = refmodel.run(g.text().encode(), list(g.values.values()), tosa_level="EIGHTK")
    assert (found, len(outputs)) == (refmodel.GraphStatus(expected), expected < 2)


def test_precise_mode_writes_bounds(tmp_path):
    one("EXP", [([1], "FP16")], "FP16", [1]).write_test(
        tmp_path, test_requirements={"bounds_file_required": True}
    )
    assert status(tmp_path, "--precise_mode=1", "--output_dir", tmp_path / "o") == 0
    assert [np.load(tmp_path / "o" / f).item() for f in ("out0.npy", "bounds_out0.npy")] == [
        np.e,
        2,
    ]


def test_variables_are_updated_in_place(tmp_path):
    accumulator().write_test(tmp_path, variable_name=["state"], variable_file=["s.npy"])
    for from_file, expected in (("0", 101), ("1", 102), ("0", 101)):
        assert status(tmp_path, "--initialize_variable_tensor_from_numpy", from_file) == 0
        assert np.load(tmp_path / "s.npy").item() == expected


def test_flags_override_the_descriptor(tmp_path):
    addition().write_test(tmp_path)
    assert status(tmp_path, "--validate_only", "1") == 0
    assert status(tmp_path, "--ifm_file", "in1.npy,in1.npy", "--ofm_file", "sum.npy") == 0
    assert np.load(tmp_path / "sum.npy").tolist() == [20, 40]
    assert not (tmp_path / "out0.npy").exists()


@pytest.mark.parametrize("flag", ["--custom_op_lib_path", "--dump_intermediates", "--bogus"])
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(flag, tmp_path, capsys):
    assert status(addition().write_test(tmp_path), flag, "1") == ABORTED
    assert flag in capsys.readouterr().err


def test_the_python_module_takes_bits_and_raises_value_error():
    graph = one("ABS", [([0], "BF16")], "BF16", [1]).text().encode()
    (y,), _ = refmodel.run(graph, [np.array([0xBFC0], np.uint16)])
    assert (y.dtype, y.tobytes()) == (np.dtype("V2"), b"\xc0\x3f")
    for arguments in ((b"junk", []), (graph, [])):
        with pytest.raises(ValueError):
            refmodel.run(*arguments)


def test_install_answers_to_both_of_arms_names():
    script = """
from tosapy.conformance import refmodel
refmodel.install()
import tosa_reference_model, tosa_tools.tosa_reference_model
from tosa_reference_model import tosa_reference_model as inner
assert tosa_reference_model.run is tosa_tools.tosa_reference_model.run is inner.run is refmodel.run
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
