"""A device that fuses ResNet-8's layers, with a fault in each convolution in turn."""

import shlex
import subprocess

import arm_tools
import numpy as np
import pytest
from material import SHARED

import tosapy

RESNET = SHARED / "models/mlperf_ic_resnet8_int8"
ACTIVATIONS = [85, 88, 96, 99, 110, 113, 124, 128]
# Each convolution, and the operators between the activations around it, read off the graph.
GROUPS = {
    83: range(83, 86),
    86: range(86, 89),
    89: range(89, 97),
    97: range(97, 100),
    100: range(100, 111),
    103: range(100, 111),
    111: range(111, 114),
    114: range(114, 125),
    117: range(114, 125),
    127: range(125, 129),
}


def faulty_activations(convolution):
    """Those of a copy of the graph in which this convolution's bias is wrong."""
    content = (RESNET / "model.tosa").read_bytes()
    graph = tosapy.load(content)
    (operator,) = (o for o in graph.operators if o.outputs == (f"layer_{convolution}",))
    bias = graph.tensors[operator.inputs[2]].value
    assert (operator.op, content.count(bias.tobytes())) == ("CONV2D", 1)
    faulty = tosapy.load(content.replace(bias.tobytes(), (bias + 3000).tobytes()))
    names = [f"layer_{number}" for number in ACTIVATIONS]
    return tosapy.Interpreter(faulty).run([np.load(RESNET / "input_0.npy")], outputs=names)


def test_every_convolution_is_covered():
    operators = tosapy.load(RESNET / "model.tosa").operators
    assert [o.outputs[0] for o in operators if o.op == "CONV2D"] == [f"layer_{n}" for n in GROUPS]


@pytest.mark.parametrize("convolution", GROUPS)
def test_the_group_is_named_and_arms_model_runs_it(cli, convolution, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "device").mkdir()
    for name, values in faulty_activations(convolution).items():
        np.save(f"device/{name}.npy", values.transpose(0, 3, 1, 2))
    printed = cli("diff", RESNET, "device", "--isolate", "--layout", "NCHW", status=1)
    group = [f"layer_{number}" for number in GROUPS[convolution]]
    assert printed.startswith("1 of 8 tensors wrong")
    assert [line.split("'")[1] for line in printed.splitlines() if "(operator " in line] == group

    words = shlex.split(printed.splitlines()[-1])
    cli(*words[1:])
    bug = tmp_path / words[-1]
    operators = tosapy.load(bug / "test.tosa").operators
    assert [o.outputs[0] for o in operators if not o.op.startswith("CONST")] == group
    model = [arm_tools.native("tosa_reference_model"), "--test_desc", bug / "desc.json"]
    subprocess.run(model, check=True)
    assert np.array_equal(np.load(bug / "result-0.npy"), np.load(bug / "expected-result-0.npy"))
