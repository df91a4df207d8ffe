"""Verdicts on the bed of legal and wrong results, on real networks, and on Arm's corpus."""

import shutil
import tarfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from material import SHARED, cases

import tosapy
from tosapy.conformance.cases.loaded import LoadedCase, open_test
from tosapy.conformance.judging.claims import given_as_numbers
from tosapy.conformance.judging.judge import Judge
from tosapy.conformance.judging.replay import Replay
from tosapy.conformance.judging.stated import stated_accuracy
from tosapy.conformance.tensors.files import read_tensor
from tosapy.schema.numerics.floats import round_to

FAULTS = SHARED / "faults" / "verdicts"
NETWORKS = [*SHARED.glob("models/*_[fb][pf]*"), SHARED / "twins" / "dinov2_1_fp32"]


def test_the_bed(tmp_path):
    with tarfile.open(SHARED / "suites" / "verdict-bed.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    total, misjudged = Counter(), Counter()
    for folder, _ in cases(tmp_path):
        loaded = open_test(folder)
        judge = Judge(loaded)
        for device in filter(lambda path: path.is_dir(), sorted(folder.iterdir())):
            kind = "edge" if device.name.startswith("legal-edge") else device.name.split("-")[0]
            results = {t.name: read_tensor(path, t) for t, path in loaded.output_paths(device)}
            expected = "failed" if kind == "wrong" else "passed"
            total[kind] += 1
            misjudged[kind] += judge.verdict(results).verdict != expected
    print(misjudged, "of", total)
    for kind, most in {"legal": 0.002, "edge": 0.03, "wrong": 0.005}.items():
        assert total[kind] > 500
        assert misjudged[kind] <= most * total[kind], kind


def test_the_reproducers(cli, tmp_path):
    devices = sorted(FAULTS.glob("*/device.npy"))
    assert len(devices) >= 10
    for device in devices:
        expected = (
            "failed" if "gives failed" in device.with_name("README.md").read_text() else "passed"
        )
        folder = shutil.copytree(device.parent, tmp_path / device.parent.name)
        command = f"cp {folder / device.name} {{out}}/out0.npy"
        (record,) = tosapy.conform(folder, sut=command, jobs=1).tests
        assert record.verdict == expected, folder.name
    cli("run", FAULTS / "all_terms_cancel")
    cli("run", FAULTS / "stored_tanh_small")
    masked = FAULTS / "masked_false_pass"
    assert tosapy.verify(masked / "test", [masked / "device" / "masked.npy"]).verdict == "failed"
    cli("diff", masked / "test", masked / "device", status=1)


@pytest.mark.parametrize("folder", NETWORKS, ids=lambda folder: folder.name)
def test_arms_results_pass_on_every_float_network(folder):
    assert tosapy.run_test(folder).verdict == "passed"


def faulty_versions(node, operands):
    """A convolution without its bias, and with its padding moved by one."""
    if operands[2].astype(float).any():
        yield "bias", node, [*operands[:2], np.zeros_like(operands[2]), *operands[3:]]
    top, bottom, *sides = node.attrs["pad"]
    if bottom:
        yield (
            "pad",
            replace(node, attrs={**node.attrs, "pad": (top + 1, bottom - 1, *sides)}),
            operands,
        )


def planted_faults(folder):
    """Each fault, how far it moves the output in Arm's largest errors, and the verdict."""
    loaded = open_test(folder)
    judge, replay, (output,) = Judge(loaded), Replay(loaded), loaded.outputs

    def numbers(results):
        return given_as_numbers(output, results[output.name], False)

    events = []
    own = numbers(loaded.run(watcher=events.append).outputs)
    rounding = np.abs(numbers(loaded.stored_results()) - own).max()
    for event in events:
        if not event.node or "CONV" not in event.node.op:
            continue
        for fault, node, operands in faulty_versions(event.node, event.inputs):
            wrong = [round_to(replay.evaluate(node, operands)[0], node.output.dtype)]

            def watcher(other, event=event, wrong=wrong):
                return wrong if other.node is event.node else None

            results = loaded.run(watcher=watcher).outputs
            moved = np.abs(numbers(results) - own).max() / rounding
            yield f"{fault} of {node.output.name}", moved, judge.verdict(results).verdict


@pytest.mark.parametrize("name", ["mlperf_ic_resnet8_fp32", "minilm1_bf16"])
def test_a_dropped_bias_or_a_shifted_pad_fails(name):
    found = [fault for fault in planted_faults(SHARED / "models" / name) if fault[1] > 8]
    assert len(found) >= 3
    assert [fault for fault in found if fault[2] != "failed"] == []


def without_stated_modes(folder):
    loaded = open_test(folder)
    return LoadedCase(loaded.case._replace(stated={}), loaded.graph)


def float_tests(corpus, version):
    for folder, stated in cases(corpus / f"tosa-{version}", negative=False):
        entries = stated.get("meta", {}).get("compliance", {}).get("tensors", {})
        if any("F" in entry["data_type"] for entry in entries.values()):
            yield folder, entries


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_arms_results_pass_by_our_own_bounds_too(corpus, version):
    found = {}
    for folder, _ in float_tests(corpus, version):
        loaded = without_stated_modes(folder)
        found[folder.name] = Judge(loaded).verdict(loaded.stored_results())
    assert len(found) > 150
    assert {name: result.reason for name, result in found.items() if not result} == {}


def why_they_differ(loaded, ours, arms):
    """The places where Arm's generator departs from the text of 1.0.2. None if it is elsewhere."""
    node = loaded.engine.validation.main.nodes[-1]
    changed = {k for k in {*ours.info, *arms.info} - {"s"} if ours.info.get(k) != arms.info.get(k)}
    if arms.mode == "FP_SPECIAL":
        return "a mode for its own special data"
    if ours.mode != arms.mode:
        return None
    if not changed:
        return "the same"
    if changed == {"ulp"} and (str(node.dtype), ours.info["ulp"], arms.info["ulp"]) == (
        "bf16",
        0.5,
        1,
    ):
        return "the bf16 bound of 1.1"
    if changed == {"ulp_lower"} and node.dtype.is_integer and ours.info["ulp_lower"] == 0.5:
        return "an integer cast towards zero"
    if changed == {"max"} and ours.info["max"] < arms.info["max"]:
        return "the type's largest value for the input's"
    if ours.mode != "DOT_PRODUCT" or ours.info["abs_bound"] != 2 * ours.info["ksb"]:
        return None
    if "CONV" in node.op and ours.info["ksb"] == arms.info["ksb"] + 1:
        return "no term for a bias of zeros"
    if changed == {"abs_bound"} and arms.info["abs_bound"] == 3 * ours.info["abs_bound"]:
        return "the fp32 bound of 1.1" if str(node.dtype) == "fp32" else None
    return None


def test_our_bounds_are_those_of_arms_generator_unless_the_text_differs(corpus):
    reasons = Counter()
    for folder, entries in float_tests(corpus, "1.0"):
        loaded = without_stated_modes(folder)
        ours = Judge(loaded).compliance().get("meta", {}).get("compliance", {}).get("tensors", {})
        for name, entry in ours.items():
            reason = why_they_differ(loaded, stated_accuracy(entry), stated_accuracy(entries[name]))
            reasons[reason or folder.name] += 1
    assert reasons == {
        "the same": 272,
        "no term for a bias of zeros": 14,
        "the bf16 bound of 1.1": 9,
        "the fp32 bound of 1.1": 6,
        "a mode for its own special data": 4,
        "the type's largest value for the input's": 2,
        "an integer cast towards zero": 2,
    }
