import json

import numpy as np
import pytest
from graphs import accumulator, counting_loop
from mlir_texts import LOOP, OLD_LAYER, WIDE, load, run, unary

import tosapy
from tosapy.interpreter.graphs.export import mlir_text
from tosapy.schema.numerics import dtypes


def results(graph, inputs):
    outputs = tosapy.Interpreter(graph).run(inputs)
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in outputs.items()}


@pytest.mark.parametrize(
    "made", [counting_loop(3), counting_loop(3, version="0.60"), accumulator()]
)
def test_a_flatbuffer_keeps_its_ports_and_results(made):
    assert results(load(mlir_text(made.load())), made.values) == results(made.load(), made.values)


@pytest.mark.parametrize("suffix", [".mlir", ".tosa", ".json"])
@pytest.mark.parametrize(
    ("text", "inputs"), [(OLD_LAYER, [[[11], [21]]]), (LOOP, [3, 7])], ids=["old", "loop"]
)
def test_mlir_is_saved_as_1_0(text, inputs, suffix, tmp_path):
    tosapy.save(load(text), tmp_path / f"saved{suffix}")
    saved = tosapy.load(tmp_path / f"saved{suffix}")
    assert (saved.version, results(saved, inputs)) == ("1.0", results(load(text), inputs))


@pytest.mark.parametrize("size", [64, 256])
@pytest.mark.parametrize("name", ["FP32", "FP16", "BF16", "FP8E4M3", "FP8E5M2", "INT16"])
def test_constants_keep_every_bit(name, size):
    dtype = dtypes.DTYPES[name].numpy
    value = np.frombuffer(np.random.default_rng(0).bytes(size * dtype.itemsize), dtype).copy()
    value[:3] = [0, -0.0, np.nan] if name != "INT16" else 0
    builder = tosapy.Builder()
    graph = load(mlir_text(builder.build({"y": builder.identity(value.reshape(2, -1))})))
    assert tosapy.Interpreter(graph).run()["y"].tobytes() == value.tobytes()


def test_names_survive_whatever_they_hold():
    names = ['a "b" \\ // é\n', "1x", "%0"]
    builder = tosapy.Builder()
    inputs = [builder.input(name, (2,), "int32") for name in names]
    graph = load(mlir_text(builder.build({"0": builder.concat(inputs, axis=0)})))
    assert [tensor.name for tensor in (*graph.inputs, *graph.outputs)] == [*names, "0"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (WIDE, r"'TosaInput_0' is fp32 \[-1, 2\], but every size must be fixed"),
        (WIDE.replace("?", "3"), r"CAST '%1' \(operator 2, line 5\) works on f64"),
        (unary("tosa.cast %x", "tensor<2xf32>", "tensor<2xui8>"), "no unsigned result"),
        (unary("tosa.cast %x", "tensor<2xf32>", "tensor<2xi64>"), "does not support"),
    ],
    ids=["dynamic", "f64", "to ui8", "to i64"],
)
def test_a_flatbuffer_is_refused_what_the_specification_lacks(text, reason, tmp_path):
    with pytest.raises(tosapy.UnsupportedError, match=f"specification cannot express.*{reason}"):
        tosapy.save(load(text), tmp_path / "saved.tosa")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source", "result"), [("ui8", "i32"), ("i32", "i64")])
def test_a_flatbuffer_is_1_1_where_only_that_can_say_it(source, result, tmp_path):
    text = unary("tosa.cast %x", f"tensor<1x{source}>", f"tensor<1x{result}>")
    tosapy.save(load(text), tmp_path / "saved.tosa")
    saved = tosapy.load(tmp_path / "saved.tosa")
    assert saved.version == "1.1"
    assert tosapy.Interpreter(saved).run([[200]])["TosaOutput_0"] == run(text, [200]) == 200


def test_a_converted_test_has_the_sizes_of_its_inputs(tmp_path):
    (tmp_path / "model.mlir").write_text(unary("tosa.abs %x", "tensor<?xi32>", "tensor<*xi32>"))
    np.save(tmp_path / "x.npy", np.array([-1, 2, -3], "i4"))
    np.save(tmp_path / "y.npy", np.array([1, 2, 3], "i4"))
    stated = {"ifm_name": ["TosaInput_0"], "ifm_file": ["x.npy"], "ofm_name": ["TosaOutput_0"]}
    stated |= {"tosa_file": "model.mlir", "ofm_file": ["r.npy"], "expected_result_file": ["y.npy"]}
    (tmp_path / "desc.json").write_text(json.dumps(stated))
    tosapy.convert(tmp_path, tmp_path / "new")
    assert tosapy.load(tmp_path / "new" / "model.tosa").outputs[0].shape == (3,)
    assert tosapy.run_test(tmp_path / "new").verdict == "passed"


def test_extract_gives_mlir(tmp_path):
    tosapy.extract(load(OLD_LAYER), "%6", tmp_path, inputs=[[[11], [21]]])
    text = (tmp_path / "test.mlir").read_text()
    assert '"tosa.conv2d"' in text and 'loc("net/fc")' in text
    assert tosapy.run_test(tmp_path).outputs["%6"].tolist() == [[162, 216]]
