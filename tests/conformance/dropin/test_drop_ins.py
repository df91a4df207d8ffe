import subprocess
import sys

import numpy as np
import pytest
from graphs import accumulator, addition, counting_loop, illegal_addition, one

import tosapy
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


@pytest.mark.parametrize("flag", ["--custom_op_lib_path", "--debugmask", "--bogus"])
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


def test_the_descriptor_can_ask_to_terminate_early(tmp_path, monkeypatch):
    monkeypatch.setenv("TOSAPY_MAX_ITERATIONS", "50")
    never_ends = counting_loop(2**31 - 1, step=2**30)
    assert status(never_ends.write_test(tmp_path)) == ABORTED
    assert status(never_ends.write_test(tmp_path, terminate_early=True)) == 1


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [
        ("INT32", np.array([1, 2], np.int32), [[1, 2]]),
        ("INT8", np.array([[200, 1]], np.uint8), [[-56, 1]]),
        ("INT8", np.array([[65480, 1]], np.uint16), [[-56, 1]]),
        ("INT16", np.array([[200, 1]], np.uint8), None),
    ],
)
def test_the_command_reads_what_arms_does_and_tosapy_stays_strict(
    dtype, stored, expected, tmp_path, cli
):
    one("IDENTITY", [([[0, 0]], dtype)], dtype, [1, 2]).write_test(tmp_path)
    np.save(tmp_path / "in0.npy", stored)
    assert status(tmp_path) == 0
    assert np.load(tmp_path / "out0.npy").tolist() == (expected or stored.tolist())
    cli("run", tmp_path, status=2 if expected else 0)


def test_an_input_of_another_size_is_refused(tmp_path):
    addition().write_test(tmp_path)
    np.save(tmp_path / "in0.npy", np.zeros(3, np.int32))
    assert status(tmp_path) == ABORTED


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("INT32", np.array([1, 2], np.int32), [[1, 2]]),
        ("INT32", np.array([1, 2], np.float32), [[0x3F800000, 0x40000000]]),
        ("INT16", np.array([1, 0, 0, 1], np.uint8), [[1, 256]]),
        ("INT32", np.array([1, 2], np.int64), [[1, 2]]),
        ("INT32", np.array([1, 2], ">i4"), [[1, 2]]),
        ("BOOL", np.array([0, 2], np.uint8), [[False, True]]),
    ],
)
def test_the_module_takes_any_array_of_the_right_size(dtype, given, expected):
    graph = one("IDENTITY", [([[0, 0]], dtype)], dtype, [1, 2]).text().encode()
    (y,), found = refmodel.run(graph, [given])
    assert (found, y.tolist()) == (refmodel.GraphStatus.TOSA_VALID, expected)


def test_files_are_npy_whatever_their_suffix(tmp_path):
    accumulator().write_test(
        tmp_path,
        ifm_file=["x.bin"],
        ofm_file=["y.bin"],
        variable_name="state",
        variable_file="s.bin",
    )
    (tmp_path / "in0.npy").rename(tmp_path / "x.bin")
    for from_file in "01":
        assert status(tmp_path, "--initialize_variable_tensor_from_numpy", from_file) == 0
    assert [np.load(tmp_path / file).item() for file in ("y.bin", "s.bin")] == [102, 102]
    with pytest.raises(tosapy.InputError, match="bytes"):
        tosapy.run_test(tmp_path)


def test_only_the_command_line_may_write_outside_the_folder(tmp_path):
    test = addition().write_test(tmp_path / "test", ofm_file=["../y.npy"])
    assert (status(test), (tmp_path / "y.npy").exists()) == (ABORTED, False)
    for given, file in (("../y.npy", "y.npy"), (tmp_path / "z.npy", "z.npy")):
        assert status(test, f"--ofm_file={given}") == 0
        assert np.load(tmp_path / file).tolist() == [11, 22]


def test_intermediates_are_logged(tmp_path, capsys):
    g = addition([[1.5, 2]], [[1, 1]], "FP32")
    tensor = "Name: y DType=FP32 isValid=1 Rank=2 Shape=[1, 2, ]\n"
    _, found = refmodel.run(g.text().encode(), list(g.values.values()), dump_intermediates=1)
    assert found == refmodel.GraphStatus.TOSA_VALID
    assert f"{tensor}[[ 2.50000  3.00000 ]\n]\n" in capsys.readouterr().err
    flags = ("--dump_intermediates=1", "--fp_format=0.1", f"--logfile={tmp_path}/log")
    assert status(g.write_test(tmp_path), *flags) == 0
    assert f"{tensor}[[ 2.5  3.0 ]" in (tmp_path / "log").read_text()
    assert status(tmp_path, "--dump_intermediates=1", "--fp_format=s%") == ABORTED


def test_the_command_checks_level_8k_unless_told_otherwise(tmp_path):
    test = RANK_7.write_test(tmp_path)
    assert (status(test), status(test, "--tosa_level", "NONE")) == (2, 0)
