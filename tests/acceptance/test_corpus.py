import csv
import hashlib
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from graphs import Block
from material import SHARED, SIZES, cases, failures
from mutating import both_encodings, exercise, mutate

import tosapy
from tosapy.conformance.cases.loaded import LoadedCase, open_test
from tosapy.conformance.options import RunOptions

MODELS = SHARED / "models"


# Their stored results are wrong: Arm's old models truncate bf16, where half an ulp is allowed.
TRUNCATED = {
    "0.60": [
        "12_bf16_cond0",
        "3x3x2x2x4_bf16_cond0",
        "3x3x2x2x4_bf16_cond1",
        "4x4x2x3x3x4_bf16_cond0",
        "4x4x2x3x3x4_bf16_cond1",
    ],
    "0.70": ["8x5x4_bf16_cond0"],
    "0.80": ["2x1x1x2x4_bf16_cond0", "3x4x6_bf16_cond1"],
    "0.90": ["4x2x1x6_bf16_cond1"],
}


@pytest.mark.parametrize("version", SIZES)
def test_every_right_test_passes(corpus, version):
    report = tosapy.conform(corpus / f"tosa-{version}")
    failed = failures(report)
    wrong = [f"cond_if_binary_{name}" for name in TRUNCATED.get(version, ())]
    assert [name.rpartition("/")[2] for name in sorted(failed)] == wrong
    assert all(reason.startswith("the stored result") for reason in failed.values())
    assert len(report.tests) == SIZES[version]


def test_traps_and_models_pass():
    report = tosapy.conform([SHARED / "traps", MODELS])
    assert (failures(report), len(report.tests)) == ({}, 23)


def test_the_first_test(cli, corpus, tmp_path):
    test = shutil.copytree(corpus / "first-test", tmp_path / "t")
    cli("run", test)
    cli("run", test / "test.json")
    stored = json.loads((test / "Conformance-result-0.json").read_text())
    stored["data"][0][70_000][1][0] += 1
    (test / "Conformance-result-0.json").write_text(json.dumps(stored))
    assert "[0, 70000, 1, 0]" in cli("run", test, status=1)


def test_every_layer_of_every_integer_network():
    files = sorted(MODELS.glob("*/layer_hashes.json"))
    assert len(files) == 8
    for file in files:
        hashes, loaded = json.loads(file.read_text()), open_test(file.parent)
        # Asking only for the tensors that fusion keeps checks the fast route too.
        steps = {}
        loaded.engine.run(loaded.inputs, timings=steps)
        fused = [nodes[-1].output.name for nodes in steps if nodes[-1].output.name in hashes]
        for names, fast in ((list(hashes), False), (list(hashes), True), (fused, True)):
            layers = tosapy.Interpreter(loaded.graph, fast=fast).run(loaded.inputs, outputs=names)
            found = {
                n: hashlib.sha256(x.astype("<i8").tobytes()).hexdigest() for n, x in layers.items()
            }
            assert found == {name: hashes[name]["sha256"] for name in names}, file


def test_the_lstm_keeps_its_state():
    folder = MODELS / "lstm_stateful_fp32"
    interpreter, x = (
        tosapy.Interpreter(tosapy.load(folder / "model.tosa")),
        np.load(folder / "input_0.npy"),
    )
    interpreter.run([x])
    for number in (0, 1):
        state = interpreter.variables[f"Variable_{number}"]
        np.testing.assert_allclose(
            state, np.load(folder / f"expected_state_{number}.npy"), atol=1e-5
        )
    (second,) = interpreter.run([x]).values()
    np.testing.assert_allclose(second, np.load(folder / "expected_0_second_run.npy"), atol=1e-6)


def test_awkward_exports(cli):
    folder = SHARED / "awkward" / "mlperf_kws_dynamic_batch"
    interpreter = tosapy.Interpreter(tosapy.load(folder / "model.tosa"))
    for batch in (1, 5):
        (y,) = interpreter.run([np.load(folder / "input_0.npy").repeat(batch, 0)]).values()
        assert y.tolist() == np.load(folder / "expected_0.npy").tolist() * batch
    assert "scale_input" in cli("run", SHARED / "awkward" / "resnet18_trunk_a16w8", status=4)
    assert "loop_carried" in cli("run", SHARED / "awkward" / "lstm_while_fp32", status=3)


def broken_rules(graph, **options):
    return [found for found in tosapy.check(graph, **options) if found.kind != "OUTSIDE"]


def test_positive_graphs_pass_check_survive_conversion_and_run_alike_on_both_routes(corpus):
    for folder, _ in cases(corpus, negative=False) + cases(MODELS):
        fast = open_test(folder)
        graph = fast.graph
        assert broken_rules(graph) == [], folder
        copy = graph
        if SHARED not in folder.parents:
            as_json, as_binary = both_encodings(graph)
            copy = tosapy.load(as_binary)
            assert (copy.version, both_encodings(copy)[0]) == (graph.version, as_json), folder
        plain = LoadedCase(fast.case, copy, RunOptions(fast=False), fast.inputs)
        fast_bits, plain_bits = (
            [x.tobytes() for x in b.run().outputs.values()] for b in (fast, plain)
        )
        assert fast_bits == plain_bits, folder


def test_check_rejects_negative_tests_unless_the_fault_is_in_an_input(corpus):
    for folder, _ in cases(corpus, negative=True):
        if not broken_rules(folder, level="8k"):
            assert "EXT-DYNAMIC" in tosapy.info(folder)["extensions"], folder


def test_ten_thousand_mutations(corpus):
    generator = random.Random(0)
    paths = [folder / stated["tosa_file"] for folder, stated in cases(corpus)]
    small = [path.read_bytes() for path in paths if path.stat().st_size < 12_000]
    outcomes = Counter(exercise(mutate(generator.choice(small), generator)) for _ in range(10_000))
    assert outcomes["ran"] > 1000


def test_strided_inputs_equal_their_contiguous_copies():
    rows = list(
        csv.DictReader((SHARED / "workloads" / "strided_fp16_scale.csv").read_text().splitlines())
    )
    assert len(rows) == 68
    for row in rows:
        shape, strides = (
            np.array(row[key].split("x"), int) for key in ("shape", "strides_in_elements")
        )
        base = np.random.default_rng(0).standard_normal((shape - 1) @ strides + 1).astype("f2")
        x = np.lib.stride_tricks.as_strided(base, shape, 2 * strides)
        factor = np.full([1] * x.ndim, 1 / float(row["divisor"]), "f2")
        g = Block()
        operands = [
            g.input([0], "FP16", shape=shape.tolist()),
            g.const(factor, "FP16"),
            g.const([0], "INT8"),
        ]
        g.op("MUL", operands, "FP16", shape.tolist(), "y")
        interpreter = tosapy.Interpreter(g.load())
        assert interpreter.run([x])["y"].tobytes() == interpreter.run([x.copy()])["y"].tobytes()
