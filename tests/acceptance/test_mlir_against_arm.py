"""What we write, before LLVM's verifiers and Arm's model, and what the converters give us."""

import subprocess

import arm_tools
import numpy as np
import pytest
from material import SCRIPTS, SHARED, cases, failures
from mlir_suite import positive_graphs, unpacked

import tosapy
from tosapy.interpreter.editing.export import mlir_text

ARMS_MODEL = [
    *("env", "PATH=", arm_tools.native("tosa_reference_model")),
    *("--test_desc", "{desc}", "--output_dir", "{out}"),
]
TRUNK, RELEASED = SCRIPTS / "tosa-opt", "mlir-opt-22"
# The other parts of the suite hold such graphs as these do, in other syntax.
DISTINCT = ("llvm19", "llvm22", "trunk-draft", "variants", "networks", "awkward")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("suite"))


def verify(graphs, *tools):
    text = "// -----\n".join(map(mlir_text, graphs))
    for tool in tools:
        command = [tool, "--split-input-file", "--mlir-disable-threading"]
        ended = subprocess.run(command, input=text, capture_output=True, text=True)
        assert (ended.returncode, ended.stderr) == (0, "")
        assert ended.stdout.count("func.func @main") == len(graphs)


def test_both_releases_verify_what_we_write_for_1_0(corpus, suite):
    graphs = [graph for _, graph in positive_graphs(corpus, "1.0")]
    for part in set(DISTINCT) - {"trunk-draft"}:
        graphs += map(tosapy.load, sorted((suite / part).rglob("*.mlir")))
    verify(graphs, TRUNK, RELEASED)


def test_trunk_verifies_what_we_write_for_1_1(corpus):
    verify([graph for _, graph in positive_graphs(corpus, "1.1")], TRUNK)


def test_arms_model_runs_every_converted_test_that_is_not_refused(suite, tmp_path):
    refused = set()
    for folder, _ in (case for part in DISTINCT for case in cases(suite / part)):
        try:
            tosapy.convert(folder, tmp_path / folder.relative_to(suite))
        except tosapy.UnsupportedError as error:
            assert "cannot express" in str(error)
            refused.add(folder.name)
    assert refused == {"torch_layer_norm_f64"}
    assert failures(tosapy.conform(tmp_path, sut=ARMS_MODEL, jobs=1)) == {}


def test_bytecode_gives_what_its_text_does(suite):
    files = list(suite.rglob("*.mlirbc"))
    for file in files:
        expected = tosapy.run_test(file.parent)
        outputs = tosapy.Interpreter(tosapy.load(file)).run(expected.inputs, list(expected.outputs))
        np.testing.assert_equal(outputs, expected.outputs)
    assert len(files) == 3


def test_a_tflite_model_runs_as_its_flatbuffer_does():
    model = SHARED / "faults" / "files" / "dynamic_batch_tflite" / "dyn_slice.tflite"
    ours, theirs = (tosapy.run_test(path, random=0) for path in (model, model.with_suffix(".tosa")))
    np.testing.assert_equal(list(ours.outputs.values()), list(theirs.outputs.values()))


@pytest.mark.parametrize(
    "data", [b"\xff\xff\0\0TFL3" + bytes(50), b"ML\xefR" + bytes(50)], ids=["tflite", "bytecode"]
)
def test_a_damaged_file_is_refused(data):
    with pytest.raises(tosapy.FormatError, match=r"truncated or damaged|tosa-opt says"):
        tosapy.load(data)
