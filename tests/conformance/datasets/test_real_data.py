"""Floats for quantized ports, files of named arrays, and outputs that are carried."""

import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.datasets.samples import model_of
from tosapy.conformance.options import RunOptions

EXAMPLES = Path(__file__).parents[3] / "examples"
IN, OUT = "!quant.uniform<i8:f32, 0.5:-10>", "!quant.uniform<i8:f32, 0.25:4>"
QUANTIZED = f"""
func.func @main(%x: tensor<1x6x{IN}> {{tosa.tensor_name = "x"}})
    -> (tensor<1x6x{OUT}> {{tosa.tensor_name = "y"}}) {{
  %y = tosa.identity %x : (tensor<1x6x{IN}>) -> tensor<1x6x{OUT}>
  return %y : tensor<1x6x{OUT}>
}}"""
REALS = np.float32([[0, 0.25, 0.75, -3.1, 1e9, -np.inf]])
STEPS = [[-10, -10, -8, -16, 127, -128]]  # halves go to even, and the ends saturate
RESULTS = [[-3.5, -3.5, -3, -5, 30.75, -33]]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.mlir").write_text(QUANTIZED)
    np.save("x.npy", REALS)
    b = tosapy.Builder()
    a, state = b.input("a", (2,), "int32"), b.input("state", (2,), "int32")
    tosapy.save(b.build({"gap": b.sub(a, state), "total": b.add(a, state)}), "two.tosa")


def test_floats_go_in_and_come_out_by_the_recorded_scales(cli):
    assert "scale 0.5, zero point -10" in cli("info", "q.mlir")
    assert "add --quantize" in cli("run", "q.mlir", "-i", "x.npy", status=2)
    cli("run", "q.mlir", "-i", "x.npy", "--quantize", "-o", "out", "--dump", "dump")
    assert np.load("out/y.npy").dtype == np.float32 and np.load("out/y.npy").tolist() == RESULTS
    assert np.load("dump/y.npy").tolist() == STEPS


def test_a_stated_scale_converts_only_its_port(cli):
    cli("run", "q.mlir", "-i", "x.npy", "--scale", "TosaInput_0=0.5,-10", "-o", "out")
    assert np.load("out/y.npy").tolist() == STEPS


def test_an_unsigned_port_has_the_unsigned_range():
    b = tosapy.Builder()
    flags = {"input_unsigned": True, "input_zp": 128, "dtype": "int8"}
    signed = b.rescale(b.input("x", (3,), "int8"), 1 << 30, 30, **flags)
    flags = {"output_unsigned": True, "output_zp": 128, "dtype": "int8"}
    graph = b.build({"y": b.rescale(signed, 1 << 30, 30, **flags)})
    result = tosapy.run_test(
        graph, inputs=[[-1.0, 200.0, 300.0]], scale={"x": (1, 0), "y": (2, 200)}
    )
    assert result.outputs["y"].tolist() == [-400, 0, 110]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("q.mlir -i x.npy --scale x=0,0", "a scale above 0"),
        ("q.mlir -i x.npy --scale x=nan,0", "a scale above 0"),
        ("q.mlir -i x.npy --scale y=1e39,0", "within fp32"),
        ("q.mlir -i x.npy --scale x=1,128", "from -128 to 127"),
        ("q.mlir -i x.npy --scale x=0,5,1", "should be like"),
        ("q.mlir -i x.npy --scale z=1,0", "no port 'z'"),
        ("q.mlir -i nan.npy --quantize", "has NaN"),
        ("two.tosa --random 0 --quantize", "records no scales"),
        ("two.tosa -i x.npy", "-i NAME=FILE"),
        ("two.tosa -i typo.npz --random 0", "has the arrays 'a', 'stat'"),
        ("two.tosa -i state=typo.npz --random 0", "no array 'state'"),
        ("two.tosa -i objects.npz --random 0", "pickled objects"),
        ("q.mlir -i x.pt", "a PyTorch pickle"),
        ("q.mlir -i pt.npz", "torch.load("),
        ("q.mlir -i cat.png", "PIL.Image.open("),
        ("q.mlir -i cut.npz", "truncated or damaged"),
        ("q.mlir -i cut.safetensors", "truncated or damaged"),
        ("q.mlir -i huge.npz --max-memory 1M", "--max-memory"),
        ("q.mlir -i x.npy --carry y=x", "add --each"),
        ("two.tosa --each a=x.npy --carry total=a", "takes no -i or --carry"),
        ("two.tosa --each x.npy --carry totl=state", "no output 'totl'"),
        ("two.tosa --each x.npy --carry total=state --carry gap=state", "two outputs"),
    ],
)
def test_bad_data_is_named(words, said, cli):
    np.save("nan.npy", REALS * np.nan)
    np.savez("typo.npz", a=[1, 2], stat=[3, 4])
    np.savez("objects.npz", a=np.array([None, 1]))
    np.savez_compressed("huge.npz", x=np.zeros(1 << 21, np.int8))
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(1))
    files = dict.fromkeys(["x.pt", "pt.npz"], saved.getvalue()) | {"cat.png": b"\x89PNG\r\n"}
    files |= dict.fromkeys(["cut.npz", "cut.safetensors"], b"\x40\0\0\0\0\0\0\0{")
    for name, content in files.items():
        Path(name).write_bytes(content)
    assert said in cli("run", *words.split(), status=2)


def test_named_arrays_find_their_inputs():
    a, state = np.int32([5, 7]), np.int32([1, 2])
    np.savez("named.npz", labels=[0], state=state, a=a.astype(">i8"))
    np.savez_compressed("in_order.npz", a, state)
    save_file({"state": state, "a": a}, "named.safetensors")
    for file in ("named.npz", "in_order.npz", "named.safetensors"):
        assert tosapy.run_test("two.tosa", inputs=file).outputs["gap"].tolist() == [4, 5]
    inputs = {None: "named.npz", "state": [0, 1]}
    assert tosapy.run_test("two.tosa", inputs=inputs).outputs["gap"].tolist() == [5, 6]


def test_bf16_in_safetensors_is_quantized():
    save_file({"pixels": REALS.astype(ml_dtypes.bfloat16)}, "x.safetensors")
    result = tosapy.run_test("q.mlir", inputs="x.safetensors", quantize=True)
    assert result.outputs["y"].tolist() == RESULTS


def test_a_data_set_of_floats_is_quantized_in_workers_too(cli):
    np.savez("set.npz", x=REALS.repeat(3, 0), labels=[4] * 3)
    cli("run", "q.mlir", "--each", "set.npz", "--quantize", "-o", "out")
    assert np.load("out/y.npy").tolist() == RESULTS * 3
    loaded = open_test("q.mlir", RunOptions(quantize=True))
    sent = pickle.loads(pickle.dumps(model_of(loaded, ["x"])))
    assert sent.run(sent.inputs_of(REALS)).outputs["y"].tolist() == STEPS


def test_a_folder_may_hold_a_bundle_for_each_sample():
    Path("samples").mkdir()
    for n in (2, 10):
        np.savez(f"samples/{n}.npz", a=[n, n], state=[1, 0])
    assert tosapy.run_test("two.tosa", each="samples").outputs["gap"].tolist() == [[1, 2], [9, 10]]


def test_a_carried_output_feeds_the_next_sample(cli):
    np.save("steps.npy", np.int32([[1, 2], [10, 20], [100, 200]]))
    cli("run", "two.tosa", "--each", "steps.npy", "--carry", "total=state", "-o", "out", "-j2")
    assert np.load("out/total.npy").tolist() == [[1, 2], [11, 22], [111, 222]]
    started = {"inputs": {"state": [5, 5]}, "carry": {"total": "state"}}
    result = tosapy.run_test("two.tosa", each="steps.npy", **started)
    assert result.outputs["gap"].tolist() == [[-4, -3], [4, 13], [84, 173]]


def test_a_cache_may_grow():
    b = tosapy.Builder()
    cache = b.concat([b.input("cache", (-1,), "int32"), b.input("token", (1,), "int32")], axis=0)
    graph = b.build({"sum": b.reduce_sum(cache, axis=0), "longer": cache})
    tokens, carry = np.int32([[2], [3], [4]]), {"longer": "cache"}
    result = tosapy.run_test(graph, each=tokens, inputs={"cache": [1]}, carry=carry)
    assert {name: x.tolist() for name, x in result.outputs.items()} == {"sum": [[3], [6], [10]]}
    with pytest.raises(tosapy.InputError, match="first value"):
        tosapy.run_test(graph, each=tokens, carry=carry)


def test_a_carry_between_two_scales_is_requantized_or_refused():
    with pytest.raises(tosapy.InputError, match="different scales"):
        tosapy.run_test("q.mlir", each=[{}] * 2, carry={"y": "x"})
    result = tosapy.run_test("q.mlir", each=[{}] * 2, carry={"y": "x"}, quantize=True)
    assert result.outputs["y"][:, 0, 0].tolist() == [-3.5, -5.25]  # from a real 0, which is -10


def test_sqnr_needs_only_the_float_samples(cli):
    subprocess.run([sys.executable, EXAMPLES / "make_twins.py", "."], check=True)
    both = cli("sqnr", "int8.tosa", "float.tosa", "--each", "int8.npy", "--float-each", "float.npy")
    np.savez("set.npz", image=np.load("float.npy"), labels=[0])
    scale = "--scale", f"pixels={1.2 / 127},0"
    for samples in ("pixels=float.npy", "set.npz"):
        alone = cli("sqnr", "int8.tosa", "float.tosa", "--each", samples, *scale)
        assert alone.splitlines()[0] == both.splitlines()[0] and "'edges'" in alone
    assert "--quantize" in cli("sqnr", "int8.tosa", "float.tosa", "--each", "float.npy", status=2)


@pytest.mark.parametrize(
    ("place", "change", "status"), [(0, 0, 0), (1, 0.25, 1), (4, 100, 1), (2, np.nan, 1)]
)
def test_diff_compares_a_devices_floats_step_by_step(place, change, status, cli):
    np.save("result.npy", np.float32(RESULTS) + np.where(np.arange(6) == place, change, 0))
    cli("diff", "q.mlir", "result.npy", "-i", "x.npy", "--quantize", status=status)


def test_extract_and_a_back_end_get_the_quantized_inputs(cli):
    Path("npu.py").write_text("import tosapy\nprepare = lambda g: tosapy.Interpreter(g).run")
    cli("diff", "q.mlir", "--backend", "npu.py", "-i", "x.npy", "--quantize")
    cli("extract", "q.mlir", "--tensor", "y", "-i", "x.npy", "--quantize", "-o", "cut")
    assert tosapy.run_test("cut").outputs["y"].tolist() == STEPS


def test_a_carried_input_starts_from_its_array_beside_the_samples():
    np.savez("steps.npz", a=np.ones((3, 2), np.int32), state=[100, 200])
    Path("steps").mkdir()
    for n in range(3):
        np.savez(f"steps/{n}.npz", a=[1, 1], state=[100 + 50 * n, 200])
    for each in ("steps.npz", "steps"):
        result = tosapy.run_test("two.tosa", each=each, carry={"total": "state"})
        assert result.outputs["total"].tolist() == [[101, 201], [102, 202], [103, 203]]
    result = tosapy.run_test(
        "two.tosa", each="steps.npz", carry={"total": "state"}, inputs={"state": [0, 0]}
    )
    assert result.outputs["total"].tolist() == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("flag", ["-i", "--each"])
@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_pixels_of_another_integer_type_are_not_taken_for_steps(flag, dtype, cli):
    np.save("dark.npy", np.array([[0, 10, 100, 127, 1, 2]], dtype))
    said = cli("run", "q.mlir", flag, "dark.npy", "--quantize", status=2)
    assert "as float32 or as int8" in said
    np.save("steps.npy", np.int8(STEPS))
    cli("run", "q.mlir", flag, "steps.npy", "--quantize", "-o", "out")
    assert np.load("out/y.npy").tolist() == RESULTS


def test_a_faulty_dequantize_is_not_rounded_away():
    def differs(result):
        np.save("y.npy", result)
        return bool(tosapy.diff("q.mlir", "y.npy", inputs="x.npy", quantize=True).differing)

    assert not differs(np.float32(RESULTS) * np.float32(1.00001))
    assert not differs(np.float16(RESULTS))
    assert differs(np.float32(RESULTS) + np.float32([0, 0.1, 0, 0, 0, 0]))


def test_labels_may_lie_beside_the_samples():
    np.savez("set.npz", x=REALS.repeat(2, 0), labels=[4, 0])
    result = tosapy.run_test("q.mlir", each="set.npz", labels="set.npz", quantize=True)
    assert result.accuracy.top1 == 0.5
