import json
import re

import numpy as np
import pytest
from graphs import accumulator, counting_loop
from mlir_texts import LOOP, OLD_LAYER, WIDE, const, function, load, run, unary

import tosapy
from tosapy.interpreter.editing.export import mlir_text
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


@pytest.mark.parametrize(
    ("bits", "bounds", "low", "high"),
    [
        (8, "min_val = 10 : ui8, max_val = 100 : ui8", 10, 100),
        (16, "min_val = 10 : ui16, max_val = 40000 : ui16", 10, 40000),
        (8, "min_int = 130, max_int = 999, min_fp = 0.0 : f32, max_fp = 0.0 : f32", 130, 255),
    ],
)
def test_an_unsigned_clamp_keeps_its_order_in_a_flatbuffer(bits, bounds, low, high, tmp_path):
    x = np.arange(1 << bits, dtype=f"uint{bits}")
    text = unary(f"tosa.clamp %x {{{bounds}}}", f"tensor<{x.size}xui{bits}>")
    tosapy.save(load(text), tmp_path / "saved.tosa")
    (y,) = (
        tosapy.Interpreter(tosapy.load(tmp_path / "saved.tosa"))
        .run([x.view(f"int{bits}")])
        .values()
    )
    assert np.array_equal(y.view(x.dtype), x.clip(low, high))


def test_an_old_unsigned_pad_keeps_its_value():
    body = const("%p", "dense<1>", "tensor<1x2xi64>", "value") + (
        "\n%r = tosa.pad %x, %p {quantization_info = #tosa.pad_quant<input_zp = 200>}"
        " : (tensor<1xui8>, tensor<1x2xi64>) -> tensor<3xui8>"
    )
    written = mlir_text(load(function("%x: tensor<1xui8>", body, "tensor<3xui8>")))
    assert run(written, [7]).tolist() == [200, 7, 200]


@pytest.mark.parametrize("element", ["f32", "bf16", "i32", "i64", "i1"])
def test_a_cast_to_its_own_type_changes_nothing(element, tmp_path):
    text = unary("tosa.cast %x", f"tensor<9x{element}>")
    result = tosapy.run_test(load(text), random=0)
    assert result.outputs["TosaOutput_0"].tobytes() == result.inputs["TosaInput_0"].tobytes()
    tosapy.save(load(text), tmp_path / "saved.tosa")
    saved = tosapy.load(tmp_path / "saved.tosa")
    assert results(saved, result.inputs) == results(load(text), result.inputs)


def test_extract_says_what_a_returned_value_is_called(tmp_path):
    graph = load(unary("tosa.abs %x", "tensor<2xi32>"))
    with pytest.raises(tosapy.InputError, match=r"no tensor '%r'.*'TosaOutput_0'"):
        tosapy.extract(graph, ["%r"], tmp_path / "cut", random=0)


def unranked(element, operation, constants="", more=""):
    any_rank = f"tensor<*x{element}>"
    body = f"{constants}\n%r = {operation} : ({any_rank}{more}) -> {any_rank}"
    return load(function(f"%x: {any_rank}", body, any_rank))


def test_an_unranked_operator_that_must_become_several_is_refused():
    constants = const("%w", "dense<1.0>", "tensor<4x7xf32>", "value")
    constants += "\n" + const("%b", "dense<1.0>", "tensor<4xf32>", "value")
    more = ", tensor<4x7xf32>, tensor<4xf32>"
    graph = unranked("f32", "tosa.fully_connected %x, %w, %b", constants, more)
    with pytest.raises(tosapy.UnsupportedError, match="has a rank"):
        mlir_text(graph)


def test_an_old_unranked_rescale_stays_per_channel():
    scaling = (
        "{input_zp = 0 : i32, output_zp = 0 : i32, multiplier = array<i32: 1073741824, 1073741824>,"
        " shift = array<i8: 30, 31>, scale32 = true, double_round = false, per_channel = true}"
    )
    written = mlir_text(unranked("i32", f"tosa.rescale %x {scaling}"))
    assert run(written, [8, 8]).tolist() == [8, 4]


def test_a_variable_does_not_take_the_symbol_of_the_function(tmp_path):
    b = tosapy.Builder()
    values = {"main": np.int32([1]), "main_": np.int32([2])}
    reads = [b.variable_read(b.variable(name, value)) for name, value in values.items()]
    tosapy.save(b.build({"y": b.add(*reads)}), tmp_path / "g.mlir")
    symbols = re.findall(r'@"?(\w+)', (tmp_path / "g.mlir").read_text())
    assert len(set(symbols)) == len(symbols) == 3
    assert tosapy.Interpreter(tosapy.load(tmp_path / "g.mlir")).variables == values
