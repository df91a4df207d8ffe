"""Where we draw the line, beside Arm's verifier and model."""

from collections import Counter

import arm_tools
import numpy as np
import pytest
from edges import either_side
from material import SHARED, cases
from stacks import in_a_row
from tosa_tools import tosa_reference_model

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.judging.bounds import Reference, allowed_values
from tosapy.conformance.judging.judge import Judge
from tosapy.conformance.judging.stated import stated_accuracies
from tosapy.conformance.tensors.files import write_tensor


def probes(loaded, tensor, accuracy, stored):
    """The stored result with one element just within 99% of our bound, and just past 101% of it."""
    precise = loaded.run(precise=True).outputs[tensor.name].reshape(-1)
    bounds = loaded.run(bounds=True).outputs[tensor.name].reshape(-1)
    with np.errstate(all="ignore"):
        interval = allowed_values(Reference(tensor.dtype, precise, bounds), accuracy)
        room = np.maximum(np.abs(interval.low), np.abs(interval.high)) * 1.1
    usable = np.flatnonzero(room < tensor.dtype.high)
    for at in usable[len(usable) // 2 :][:1]:
        for end in (interval.low[at], interval.high[at]):
            error = end - precise[at]
            inside, _ = either_side(precise[at], 0.99 * error, stored.dtype)
            _, outside = either_side(precise[at], 1.01 * error, stored.dtype)
            for value in (inside, outside):
                result = stored.copy()
                result.reshape(-1)[at] = value
                yield result


def arm_accepts(folder, tensor, file, result, scratch):
    write_tensor(scratch / "imp.npy", result, tensor.dtype)
    bounds = folder / f"bounds-{file}"
    run = arm_tools.call(
        *(arm_tools.native("tosa_verify"), "--test_desc", folder / "desc.json"),
        *("--ofm_name", tensor.name, "--imp_result_file", scratch / "imp.npy"),
        *("--ref_result_file", folder / f"precise-{file}"),
        *(("--bnd_result_file", bounds) if bounds.exists() else ()),
        check=False,
    )
    return run.returncode == 0


def test_the_line_is_within_two_percent_of_tosa_verifys(corpus, tmp_path):
    outcomes, disagreements = Counter(), []
    for folder, _ in cases(corpus / "tosa-1.0", negative=False):
        loaded = open_test(folder)
        judge, accuracies = Judge(loaded), stated_accuracies(loaded)
        floats = [tensor for tensor in loaded.outputs if tensor.dtype.is_float]
        for tensor in (t for t in floats if accuracies[t.name].mode != "FP_SPECIAL"):
            stored, file = loaded.stored_results(), loaded.case.outputs[tensor.name]
            right = loaded.engine.accept(tensor, stored[tensor.name])
            for result in probes(loaded, tensor, accuracies[tensor.name], right):
                ours = judge.verdict(stored | {tensor.name: result}).passed
                outcomes[ours] += 1
                if ours != arm_accepts(folder, tensor, file, result, tmp_path):
                    disagreements.append((folder.name, ours))
    print(outcomes)
    assert disagreements == []
    assert min(outcomes[True], outcomes[False]) > 500


def test_arms_model_passes_on_mixed_precision():
    model = arm_tools.native("tosa_reference_model")
    command = f"env PATH= {model} --test_desc {{desc}} --output_dir {{out}}"
    folder = SHARED / "faults" / "verdicts" / "mixed_precision_false_fail"
    command += f" --operator_fbs {arm_tools.native('tosa.fbs')}"
    assert [test.verdict for test in tosapy.conform(folder, sut=command, jobs=1).tests] == [
        "passed"
    ] * 2


@pytest.mark.parametrize("name", ["minilm2_fp16", "minilm1_bf16"])
def test_a_transformer_at_its_real_depth(name, tmp_path):
    loaded = open_test(SHARED / "models" / name)
    graph, inputs = in_a_row(loaded.graph, 3), list(loaded.inputs.values())
    tosapy.save(graph, tmp_path / "deep.tosa")
    bits = [x.view(np.uint16) if x.dtype.kind == "V" else x for x in inputs]
    (right,), _ = tosa_reference_model.run((tmp_path / "deep.tosa").read_bytes(), bits)
    (output,), judge = graph.outputs, Judge(open_test(graph, inputs=inputs))
    right = right.view(output.dtype.numpy)
    with_nan = right.copy()
    with_nan.reshape(-1, right.shape[-1])[5] = np.nan
    results = right, with_nan, np.zeros_like(right), right * right.dtype.type(1.5)
    found = [judge.verdict({output.name: result}) for result in results]
    print(found[0].reason, found[-1].reason.splitlines()[0], sep="\n")
    assert [each.verdict for each in found] == ["passed"] + ["failed"] * 3
