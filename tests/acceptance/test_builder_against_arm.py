"""Arm's model accepts the builder's graphs, and agrees with what we compute from them."""

import json

import arm_tools
import pytest
from every_operator import CASES, built

import tosapy
from tosapy.conformance.tensors.files import write_tensor


@pytest.mark.parametrize(("version", "name"), [case for case in CASES if case[1] != "custom"])
def test_arms_model_agrees(version, name, tmp_path):
    graph, inputs = built(version, name)
    tosapy.save(graph, tmp_path / "test.tosa")
    for tensor in graph.inputs:
        write_tensor(tmp_path / f"{tensor.name}.npy", inputs[tensor.name], tensor.dtype)
    outputs = {tensor.name: tmp_path / f"{tensor.name}.npy" for tensor in graph.outputs}
    stated = {
        "tosa_file": "test.tosa",
        "ifm_name": list(inputs),
        "ifm_file": [f"{name}.npy" for name in inputs],
        "ofm_name": list(outputs),
        "ofm_file": [path.name for path in outputs.values()],
    }
    (tmp_path / "desc.json").write_text(json.dumps(stated))
    arm_tools.call(arm_tools.native("tosa_reference_model"), "--test_desc", tmp_path / "desc.json")
    result = tosapy.verify(tmp_path, outputs)
    assert result.passed, result.reason
