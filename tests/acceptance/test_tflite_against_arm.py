"""A `.tflite` file computes what LiteRT does, or is refused in the user's terms.

`tests/tools/against_litert.py` runs the whole catalogue. These are the models that need a repair.
"""

import contextlib
import random

import numpy as np
import pytest
from against_litert import largest_difference, ports_of, steps_between
from material import SHARED
from tflite_models import catalogue

import tosapy
from tosapy.schema.formats import converters
from tosapy.schema.formats.tflite.model import TfliteModel

FAULTS, EXPORTS = SHARED / "faults" / "tflite", SHARED / "exports" / "tflite"
REPAIRED = [
    *("QUANTIZE-f4-i1", "QUANTIZE-f4-u1", "QUANTIZE-centred-f4-u1", "CAST-f4-i4", "CAST-f4-i1"),
    *("AVERAGE_POOL_2D-0-3-f4", "MAX_POOL_2D-1-3-i1", "ROUND-f4", "FLOOR_DIV-whole-f4"),
    *("LOG_SOFTMAX-f4", "GELU-f4", "GELU-tanh-f4", "POW-3-f4"),
    *("RESIZE_NEAREST_NEIGHBOR--13-f4", "RESIZE_BILINEAR-alignCorners-100-i2"),
    *("CONV_2D-one-int8-weights-f4", "CONV_2D-channels-int8-weights-f4"),
    *("DEPTHWISE_CONV_2D-channels-int8-weights-f4", "TRANSPOSE_CONV-one-int8-weights-f4"),
    *("FULLY_CONNECTED-one-0-int8-weights-f4", "FULLY_CONNECTED-channels-1-int8-weights-f4"),
]
REFUSED = [
    *("ATAN2-f4", "BITWISE_XOR-u1", "BUCKETIZE-i4", "CAST-i4-u1", "FLOOR_MOD-f4", "LOGISTIC-i2"),
    *("NEG-i1", "PRELU-i2", "SCATTER_ND-u1", "SOFTMAX-1.0-i2", "TANH-i2"),
    "DEPTHWISE_CONV_2D-one-int8-weights-f4",
]


@pytest.fixture(scope="module")
def models():
    return catalogue()


def unrepaired_difference(made, monkeypatch):
    monkeypatch.setattr(converters, "repaired", lambda model: model.data)
    with contextlib.suppress(tosapy.UnpredictableError):
        return largest_difference(*made)
    return np.inf


@pytest.mark.parametrize("name", REPAIRED)
def test_a_repair_brings_an_operator_within_one_step(name, models, monkeypatch):
    assert largest_difference(*models[name]) <= 1 < unrepaired_difference(models[name], monkeypatch)


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_differ_is_refused(name, models, monkeypatch):
    with pytest.raises(tosapy.UnsupportedError, match=rf"{name.split('-')[0]} \(y0\) would not"):
        tosapy.load(models[name][0])
    assert unrepaired_difference(models[name], monkeypatch) > 1


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "movenet_single_pose_lightning_ptq", "pretrainedResnet_quant"]
)
def test_a_quantized_network_gives_the_bits_of_litert(name):
    data = (EXPORTS / f"{name}.tflite").read_bytes()
    assert largest_difference(data, ports_of(data)) == 0


def test_quantize_saturates():
    assert tosapy.run_test(FAULTS / "quantize-wraps").passed


def test_a_streaming_model_keeps_its_state_as_in_litert():
    folder = FAULTS / "streaming-cast"
    interpreter = tosapy.Interpreter(graph := tosapy.load(folder / "hey_jarvis.tflite"))
    shape, expected = graph.inputs[0].shape, np.load(folder / "expected_litert.npy")
    steps = [interpreter.run([x.reshape(shape)]) for x in np.load(folder / "steps.npy")]
    ours = np.array([y for outputs in steps for y in outputs.values()])
    assert steps_between(ours.reshape(expected.shape), expected) == 0
    assert [y.tolist() for y in tosapy.run_test(folder / "min.mlir").outputs.values()] == [
        [-128] * 2
    ]


def test_ports_have_the_models_names_and_scales_and_answer_to_arms():
    folder = FAULTS / "port-names"
    graph, x = tosapy.load(folder / "micro_speech_quantized.tflite"), np.load(folder / "x.npy")
    expected = np.load(EXPORTS / "micro_speech" / "named" / "labels_softmax.npy")
    for name in ("Reshape_1", "TosaInput_0"):
        np.testing.assert_equal(
            tosapy.Interpreter(graph).run({name: x}), {"labels_softmax": expected}
        )
    assert graph.quantization.keys() == {"Reshape_1", "labels_softmax"}
    assert graph.quantization["labels_softmax"] == (1 / 256, -128)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("compiled-by-vela", "already compiled by Vela"),
        ("converter-dies", "converter crashed .* signal 11"),
        ("refusal-hides-operator", r"no lowering to TOSA for the TFLite operator \w*LSTM"),
    ],
)
def test_a_refusal_names_its_cause(name, cause):
    with pytest.raises(tosapy.TosaError, match=cause):
        tosapy.load(FAULTS / name / "model.tflite")


def test_a_failed_lowering_names_the_operator(models):
    with pytest.raises(tosapy.UnsupportedError, match=r"the TFLite operator ABS \(y0\)"):
        tosapy.load(models["ABS-i1"][0])


def test_damage_to_a_model_gives_a_tosa_error_or_reaches_the_converter(models, monkeypatch):
    converted, refusals, generator = [], 0, random.Random(0)
    monkeypatch.setattr(
        converters, "_convert", lambda _, data: converted.append(TfliteModel(data)) or b""
    )
    for name in REPAIRED * 40:
        data = bytearray(models[name][0])
        for _ in range(3):
            data[generator.randrange(8, len(data))] = generator.choice([0, 1, 4, 127, 128, 255])
        try:
            converters.from_tflite(memoryview(data))
        except tosapy.TosaError:
            refusals += 1
    assert min(refusals, len(converted)) > 100
