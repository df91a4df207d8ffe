"""Lazy tests with Arm's own generator, and the drop-ins beside Arm's model."""

import hashlib
import json
import shutil
import tarfile

import arm_tools
import numpy as np
import pytest
from material import SCRIPTS, SHARED, cases, failures
from tosa_tools.conformance.model_files import TosaFileType, find_tosa_file

import tosapy
from tosapy.conformance.cases import lazy
from tosapy.conformance.cases.descriptor import open_case
from tosapy.conformance.dropin.command import main

MODEL = [arm_tools.native("tosa_reference_model"), "--operator_fbs", arm_tools.native("tosa.fbs")]
AS_SUT = ["env", "PATH=", *MODEL, "--test_desc", "{desc}", "--output_dir", "{out}"]


@pytest.fixture(scope="module")
def lazy_suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    with tarfile.open(SHARED / "suites" / "lazy.tar.xz") as opened:
        opened.extractall(folder, filter="data")
    return folder


def test_the_bits_are_those_of_arms_generator(lazy_suite):
    for folder, _ in cases(lazy_suite):
        for name, digest in json.loads((folder / "input_hashes.json").read_text()).items():
            array = lazy.generate(open_case(folder), name, tosapy.Limits())
            assert hashlib.sha256(array.tobytes()).hexdigest() == digest, (folder, name)


def test_lazy_tests_run_and_their_folders_stay_untouched(lazy_suite):
    before = sorted(lazy_suite.rglob("*"))
    summary = tosapy.conform(lazy_suite).summary
    assert summary == {"passed": 30, "failed": 0, "skipped": 0, "unchecked": 2}
    assert failures(tosapy.conform(lazy_suite, sut=AS_SUT)) == {}
    assert sorted(lazy_suite.rglob("*")) == before


def test_arms_model_passes_a_fresh_lazy_suite(tmp_path):
    for operators, kind in (("add|exp|conv2d.*|reshape", "positive"), ("add", "negative")):
        arm_tools.call(
            *(SCRIPTS / "tosa_verif_build_tests", "--lazy-data-generation", "-o", tmp_path),
            *("--generate-lib-path", find_tosa_file(TosaFileType.GENERATE_LIBRARY, None)),
            *("--filter", f"^({operators})$", "--test-type", kind, "--target-shape", "1,4,4,2"),
            *("--target-dtype", "fp32", "--conv-kernel", "1,1", "--max-conv-padding", "1"),
            *("--max-conv-dilation", "1", "--max-conv-stride", "1"),
        )
    assert not list(tmp_path.rglob("*.npy"))
    by_operator = [[folder for folder, _ in cases(path)] for path in tmp_path.glob("*/")]
    sample = [folder for folders in by_operator for folder in folders[:: 1 + len(folders) // 20]]
    report = tosapy.conform(sample, sut=AS_SUT)
    assert failures(report) == {}
    assert {test.operator for test in report.tests} == {"ADD", "EXP", "CONV2D", "RESHAPE"}


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ("desc_terminate_early", []),
        ("npy_named_bin", []),
        ("npy_same_size_other_shape", []),
        ("npy_unsigned_bits", []),
        ("ofm_file_outside", ["--ofm_file", "../y.npy"]),
        ("run_dump_intermediates", ["--dump_intermediates", "1"]),
    ],
)
def test_the_drop_in_leaves_what_arms_model_leaves(case, flags, tmp_path):
    def ours(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        return caught.value.code

    def theirs(*arguments):
        return arm_tools.call(*MODEL, *arguments, check=False).returncode

    test = shutil.copytree(SHARED / "faults" / "drop-ins" / case, tmp_path / "test")
    left = []
    for run in (ours, theirs):
        (out := tmp_path / run.__name__ / "out").mkdir(parents=True)
        status = run("--test_desc", test / "desc.json", "--output_dir", out, *flags)
        files = [path for path in out.parent.rglob("*") if path.is_file()]
        left.append((status, {p.relative_to(out.parent): np.load(p).tolist() for p in files}))
    assert left[0] == left[1]
    assert left[0][1] or case == "desc_terminate_early"
