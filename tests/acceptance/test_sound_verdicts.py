"""Deep, 16-bit and quantized networks: no wrong result passes, and no legal one fails."""

import tarfile

import numpy as np
import pytest
from material import SHARED, cases
from stacks import behind_a_quantize

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.judging.judge import Judge
from tosapy.conformance.tensors.files import read_tensor

FALSE_PASSES = SHARED / "faults" / "false-passes"
EXPECTED = {
    "legal": {"passed"},
    "wrong": {"failed"},
    "within": {"failed", "unchecked"},
    "disputed": {"failed"},  # a departure from Arm's model
}


def misjudged(test, results):
    loaded = open_test(test)
    judge, found = Judge(loaded), {}
    for device in filter(lambda path: path.is_dir(), sorted(results.iterdir())):
        arrays = {t.name: read_tensor(path, t) for t, path in loaded.output_paths(device)}
        verdict = judge.verdict(arrays).verdict
        found[f"{results.name}/{device.name}"] = verdict not in EXPECTED[device.name.split("-")[0]]
    return found


def test_the_false_passes(cli):
    found = {}
    for folder in FALSE_PASSES.iterdir():
        found |= misjudged(folder, folder)
    assert len(found) > 40
    assert [name for name, is_wrong in found.items() if is_wrong] == []
    assert "PASSED" in cli("run", FALSE_PASSES / "fft-of-infinities-false-fail")


def test_the_second_bed(tmp_path):
    with tarfile.open(SHARED / "suites" / "verdict-bed-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    found = {}
    for folder, _ in cases(tmp_path):
        found |= misjudged(folder, folder)
    for folder in tmp_path.glob("*/networks/*"):
        found |= misjudged(SHARED / "models" / folder.name, folder)
    assert len(found) > 200
    assert [name for name, is_wrong in found.items() if is_wrong] == []


@pytest.mark.parametrize("folder", SHARED.glob("models/*_int8"), ids=lambda folder: folder.name)
def test_integers_behind_a_quantize_with_a_tie(folder):
    loaded = open_test(folder)
    graph, floats, choices = behind_a_quantize(loaded.graph, loaded.inputs)
    judge = Judge(open_test(graph, inputs=floats))
    for choice in choices:
        right = tosapy.Interpreter(loaded.graph).run(choice)
        assert judge.verdict(right).passed
        for name, array in right.items():
            wrong = array.copy()
            wrong.flat[0] ^= 1
            assert judge.verdict(right | {name: wrong}).verdict == "failed"


def test_isolation_finds_each_dropped_bias_of_a_bf16_network(tmp_path):
    loaded = open_test(FALSE_PASSES / "classifier-all-zeros-bf16")
    dropped = []

    def device(event):
        if event.node and event.node.op == "CONV2D":
            dropped.append(event.node.output.name)
            sums = event.outputs[0].astype(float) - event.inputs[2].astype(float)
            event = event._replace(outputs=[sums.astype(event.outputs[0].dtype)])
        if event.inputs:
            np.save(tmp_path / f"{len(names)}.npy", event.outputs[0])
            names[str(len(names))] = event.node.output.name
        return event.outputs

    names = {}
    loaded.run(watcher=device)
    found = tosapy.diff(loaded.case.folder, tmp_path, names=names, isolate=True)
    assert [item.name for item in found.differing] == dropped
