"""`diff --backend` on real networks, with Arm's model, LiteRT and stand-ins."""

import numpy as np
import pytest
import stand_ins
from material import SHARED

import tosapy

MINILM = SHARED / "models/minilm2_fp16"
RESNET = SHARED / "models/mlperf_ic_resnet8_int8"
SPEECH = SHARED / "exports/tflite/micro_speech"


def test_every_operator_of_a_transformer_is_right_on_arms_model():
    found = tosapy.diff(MINILM, backend="arm", isolate=True)
    assert len(found.compared) > 100
    assert not found.differing and not found.is_unchecked


def test_a_convolution_with_one_channel_off_is_named():
    operators = tosapy.load(MINILM / "model.tosa").operators
    place, wrong = [(n, o) for n, o in enumerate(operators) if o.op == "CONV2D"][5]
    backend = {"backend": f"{stand_ins.__file__}:one_channel_off", "backend_flags": [str(place)]}
    found = tosapy.diff(MINILM, isolate=True, **backend)
    assert [item.name for item in found.differing] == list(wrong.outputs)


@pytest.mark.parametrize("number", [4, 8])
def test_a_fused_pair_is_named_though_its_fault_fades_before_the_output(number):
    backend = {"backend": f"{stand_ins.__file__}:wrong_when_fused", "backend_flags": [str(number)]}
    assert tosapy.conform([RESNET], jobs=1, **backend).summary["passed"] == 1
    (wrong,) = tosapy.diff(RESNET, isolate=True, **backend).differing
    sums = [o for o in tosapy.load(RESNET / "model.tosa").operators if o.op == "CONV2D"][number]
    assert [x.op for x in wrong.group] == ["CONV2D", "RESCALE"]
    assert wrong.group[0].outputs == sums.outputs


def test_the_layers_that_litert_saved_need_no_map():
    model = SPEECH / "micro_speech_quantized.tflite"
    found = tosapy.diff(model, SPEECH / "named", inputs=[SPEECH / "x.npy"])
    assert (len(found.compared), found.differing, found.unmatched) == (4, [], [])
    other = [np.load(SPEECH / "x.npy")[:, ::-1]]
    assert len(tosapy.diff(model, SPEECH / "named", inputs=other).differing) == 4


@pytest.mark.parametrize(("name", "layers"), [("vww_96_int8", 31), ("pretrainedResnet_quant", 16)])
def test_a_converted_model_keeps_its_meaning(name, layers):
    found = tosapy.diff(SHARED / f"exports/tflite/{name}.tflite", backend="litert", random=0)
    assert not found.differing
    assert len(found.compared) == layers - 1  # the converter merges two reshapes
    assert found.notes == ["No single tensor stands for the layers 'model/flatten/Reshape'."]


def test_a_conversion_that_changes_a_layer_is_found(monkeypatch):
    from tosapy.schema.formats import converters

    convert = converters._convert
    monkeypatch.setattr(
        converters,
        "_convert",
        lambda *x: convert(*x).replace(b"max_val = 127", b"max_val = -120", 1),
    )
    model = SPEECH / "micro_speech_quantized.tflite"
    found = tosapy.diff(model, backend="litert", inputs=[SPEECH / "x.npy"], isolate=True)
    assert [item.operator for item in found.differing] == ["CLAMP"]
