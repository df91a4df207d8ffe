"""Arm's model, verifier and flatc as oracles."""

import csv
import json
import shutil
from collections import Counter

import arm_tools
import numpy as np
import pytest
from graphs import convolution, one
from material import ROOT, SCRIPTS, SHARED, cases, failures
from tosa_tools import tosa_reference_model

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.tensors.files import write_tensor
from tosapy.schema.formats.load_save import encode

MODEL = arm_tools.native("tosa_reference_model")
SCHEMA = arm_tools.native("tosa.fbs")
AS_SUT = [
    "env",
    "PATH=",
    MODEL,
    "--operator_fbs",
    SCHEMA,
    "--test_desc",
    "{desc}",
    "--output_dir",
    "{out}",
]


def copy_tests(tests, target, edit=lambda folder, stated: stated):
    for folder, stated in tests:
        copy = shutil.copytree(folder, target / folder.name)
        (copy / "desc.json").write_text(json.dumps(edit(copy, stated)))
    return target


def without_results(folder, stated):
    return {key: value for key, value in stated.items() if key != "expected_result_file"}


@pytest.fixture(scope="module")
def binary_tests(corpus):
    return [case for case in cases(corpus / "tosa-1.0") if case[1]["tosa_file"].endswith(".tosa")]


def test_arms_model_passes_with_and_without_stored_results(binary_tests, tmp_path):
    for suite in (
        copy_tests(binary_tests, tmp_path / "a"),
        copy_tests(binary_tests, tmp_path / "b", without_results),
    ):
        report = tosapy.conform(suite, sut=AS_SUT)
        assert (failures(report), len(report.tests)) == ({}, 602)


def test_one_spoiled_element_fails_every_integer_test(binary_tests, tmp_path):
    def spoil(descriptor, out):
        arm_tools.call(MODEL, "--test_desc", descriptor, "--output_dir", out)
        path = next(out.iterdir())
        result = np.load(path)
        result.reshape(-1)[-1] ^= True if result.dtype == bool else 4
        np.save(path, result)

    is_integer = {"BOOL", "INT4", "INT8", "INT16", "INT32", "INT48"}.issuperset
    tests = [
        c
        for c in binary_tests
        if not c[1]["expected_failure"] and is_integer(c[1]["test_details"]["output_types"])
    ]
    report = tosapy.conform(copy_tests(tests, tmp_path, without_results), sut=spoil)
    assert len(tests) > 100
    assert all(r.verdict == "failed" and ": 1 of " in r.reason for r in report.tests)


def test_the_verifiers_agree_on_arms_results_and_on_nudged_ones(corpus, tmp_path):
    outcomes, disagreements = Counter(), []
    for folder, stated in cases(corpus / "tosa-1.0", negative=False):
        if not list(folder.glob("precise-*")) or "_rmI_" in folder.name:
            continue
        loaded = open_test(folder)
        stored = {
            t.name: loaded.engine.accept(t, x)
            for t, x in zip(loaded.outputs, loaded.stored_results().values(), strict=True)
        }
        for tensor, file in zip(loaded.outputs, stated["ofm_file"], strict=True):
            for ulps in (0, 1, 2, 8, 1000):
                results = stored | {tensor.name: nudged(stored[tensor.name], ulps)}
                write_tensor(tmp_path / "imp.npy", results[tensor.name], tensor.dtype)
                bounds = folder / f"bounds-{file}"
                theirs = arm_tools.call(
                    *(arm_tools.native("tosa_verify"), "--test_desc", folder / "desc.json"),
                    *("--ofm_name", tensor.name, "--imp_result_file", tmp_path / "imp.npy"),
                    *("--ref_result_file", folder / f"precise-{file}"),
                    *(("--bnd_result_file", bounds) if bounds.exists() else ()),
                    check=False,
                )
                ours = tosapy.verify(folder, results).passed
                outcomes[ours] += 1
                disagreements += [(folder.name, ulps)] * (ours != (theirs.returncode == 0))
    print(outcomes)
    assert disagreements == []
    assert min(outcomes[True], outcomes[False]) > 300


def nudged(array, ulps):
    """Each finite value moved away from zero, as far as the largest finite one."""
    bits = array.view(f"u{array.itemsize}").astype(np.int64)
    sign = 1 << (8 * array.itemsize - 1)
    top = {
        "float32": 0x7F7F_FFFF,
        "float16": 0x7BFF,
        "bfloat16": 0x7F7F,
        "float8_e4m3fn": 0x7E,
        "float8_e5m2": 0x7B,
    }[array.dtype.name]
    moved = (bits & sign) | np.minimum((bits & (sign - 1)) + ulps, top)
    return (
        np.where(bits & (sign - 1) > top, bits, moved)
        .astype(f"u{array.itemsize}")
        .view(array.dtype)
    )


def sweep_graph(row, dtype, rng):
    """One row of the sweep, less any padding or input that no window reaches."""
    op, n = row["op"], {key: int(value) for key, value in row.items() if key != "op"}
    sizes, counts, pad = [], [], []
    for hw, yx in ("hy", "wx"):
        size, kernel, before, stride = n[f"i{hw}"], n[f"k{hw}"], n[f"pad_{yx}"], n[f"stride_{yx}"]
        steps, spare = divmod(size + 2 * before - (kernel - 1) * n[f"dilation_{yx}"] - 1, stride)
        if op == "TRANSPOSE_CONV2D":
            steps, spare, before = (size - 1) * stride - 2 * before + kernel - 1, 0, -before
        trimmed = max(0, min(spare - before, size - 1)) if spare else 0
        sizes.append(size - trimmed)
        counts.append(steps + 1)
        pad += [before, before - spare + trimmed]

    def draw(*shape):
        return rng.integers(-128, 128, shape) / (1 if dtype == "INT8" else 37)

    x, window = draw(n["batch"], *sizes, n["ic"]), {"stride": [n["stride_y"], n["stride_x"]]}
    wide, zp = ("INT32", -7) if dtype == "INT8" else ("FP32", 0)
    if "POOL" in op:
        operands = [(x, dtype), *[([zp], dtype)] * 2 * (op == "AVG_POOL2D")]
        window |= {"acc_type": wide} if op == "AVG_POOL2D" else {"nan_mode": "PROPAGATE"}
        return one(
            op,
            operands,
            dtype,
            [n["batch"], *counts, n["ic"]],
            kernel=[n["kh"], n["kw"]],
            pad=pad,
            **window,
        )
    window |= (
        {"out_pad": pad}
        if op[0] == "T"
        else {"pad": pad, "dilation": [n["dilation_y"], n["dilation_x"]]}
    )
    weight = (
        draw(n["kh"], n["kw"], n["ic"], n["oc"] // n["ic"])
        if op[0] == "D"
        else draw(n["oc"], n["kh"], n["kw"], n["ic"])
    )
    return convolution(
        op,
        x,
        weight,
        draw(n["oc"]),
        [n["batch"], *counts, n["oc"]],
        [dtype, dtype, wide],
        (zp, 0),
        **window,
    )


@pytest.mark.parametrize("dtype", ["INT8", "FP32"])
def test_the_window_sweep(dtype, monkeypatch):
    monkeypatch.setenv("PATH", str(SCRIPTS))
    rng, outcomes = np.random.default_rng(0), Counter()
    for row in csv.DictReader((SHARED / "workloads" / "window_sweep.csv").read_text().splitlines()):
        g = sweep_graph(row, dtype, rng)
        graph = g.load()
        try:
            theirs, status = tosa_reference_model.run(
                b"".join(encode(graph, ".tosa")), list(g.values.values())
            )
            is_legal = status == tosa_reference_model.GraphStatus.TOSA_VALID
        except ValueError:
            is_legal = False
        assert is_legal == (not tosapy.check(graph)), row
        if is_legal:
            assert tosapy.verify(graph, theirs, inputs=g.values), row
            np.testing.assert_allclose(
                g.run(), theirs[0], rtol=0, atol=1e-5 * np.abs(theirs[0]).max() * (dtype == "FP32")
            )
        outcomes[is_legal] += 1
    print(outcomes)
    assert outcomes.total() == 957


def test_flatc_reads_our_binaries_as_we_do(corpus, tmp_path):
    tests = cases(corpus / "tosa-1.0", negative=False) + cases(corpus / "tosa-1.1", negative=False)
    for number, (folder, stated) in enumerate(tests):
        tosapy.convert(folder / stated["tosa_file"], tmp_path / f"{number}.tosa")
    flags = "--json", "--strict-json", "-o", tmp_path, SCHEMA, "--"
    arm_tools.call(arm_tools.native("flatc"), *flags, *tmp_path.glob("*.tosa"))
    for path in tmp_path.glob("*.tosa"):
        assert tosapy.load(path).document == tosapy.load(path.with_suffix(".json")).document


def test_arms_model_gets_the_stored_results_of_upgraded_integer_tests(corpus, tmp_path):
    refusals = Counter()
    for version in ("0.60", "0.70", "0.80", "0.90"):
        for folder, stated in cases(corpus / f"tosa-{version}", negative=False):
            graph = tosapy.load(folder / stated["tosa_file"])
            if any(t.dtype.is_float for block in graph.blocks for t in block.tensors):
                continue
            try:
                tosapy.convert(folder, tmp_path / version / folder.name, upgrade=True)
            except tosapy.UnsupportedError as error:
                refusals[str(error).rpartition(", ")[2]] += 1
    report = tosapy.conform(tmp_path, sut=AS_SUT)
    print(report.summary, refusals)
    assert failures(report) == {}
    assert set(refusals) <= {"and only tensors can be", "which RESHAPE cannot bring back to rank 2"}


def test_the_example_stores_what_arms_model_computes():
    assert tosapy.conform(ROOT / "examples", sut=AS_SUT).summary["passed"] == 1


def test_a_changed_element_is_found_and_its_operator_runs_in_arms_model(cli, tmp_path):
    test, name = SHARED / "models" / "resnet50_int8", "tosa_conv2d_default_20"
    cli("run", test, "--dump", tmp_path / "dump")
    layer = np.load(tmp_path / "dump" / f"{name}.npy")
    layer[0, 3, 4, 5] += 1
    np.save(tmp_path / "dump" / f"{name}.npy", layer)
    assert [item.name for item in tosapy.diff(test, tmp_path / "dump").differing] == [name]
    cli("extract", test, "--tensor", name, "-o", tmp_path / "cut")
    assert tosapy.conform(tmp_path / "cut", sut=AS_SUT).summary["passed"] == 1


def test_with_tosapy_as_its_reference_arms_harness_passes_arms_model(corpus, tmp_path, monkeypatch):
    """One float and one other test of each operator."""
    sample = {
        (stated["test_details"]["operator"], bool(list(folder.glob("precise-*")))): (folder, stated)
        for folder, stated in cases(corpus / "tosa-1.0", negative=False)
    }
    suite = copy_tests(
        sample.values(),
        tmp_path / "suite",
        lambda *case: without_results(*case) | {"tosa_file": "ours.tosa"},
    )
    for folder, stated in sample.values():
        tosapy.convert(folder / stated["tosa_file"], suite / folder.name / "ours.tosa")
    (tmp_path / "real_model.py").write_text(f"""
import copy
from tosa_tools.runner import tosa_refmodel_sut_run
class TosaSUTRunner(tosa_refmodel_sut_run.TosaSUTRunner):
    def runTestGraph(self):
        self.args = copy.copy(self.args)
        self.args.ref_model_path = {str(MODEL)!r}
        return super().runTestGraph()
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    reference = "--ref-model-path", SCRIPTS / "tosapy-refmodel"
    arm_tools.harness([suite], tmp_path / "results.xml", "real_model", "-j2", *reference)
    print(len(sample), len({operator for operator, _ in sample}))
    assert arm_tools.verdicts(tmp_path / "results.xml") == ({"passed": len(sample)}, [])
