"""ExecuTorch programs: the host's kernels, the wiring of partitions, and what is refused."""

import random
from collections import Counter

import numpy as np
import pytest
from graphs import NUMPY, accumulator, counting_loop
from mutating import exercise, mutate
from programs import Program

import tosapy
from tosapy.conformance.reports.console import info_text


def run(program, *inputs, **options):
    graph = tosapy.load(program.bytes(), **options)
    return [x.tolist() for x in tosapy.Interpreter(graph).run(list(inputs)).values()]


def difference_and_sum(shape=(2,), dtype="int32"):
    b = tosapy.Builder()
    x, y = b.input("x", shape, dtype), b.input("y", shape, dtype)
    return b.build({"difference": b.sub(x, y), "sum": b.add(x, y)})


def converted(kernel, values, source, target, *parameters):
    p = Program()
    x, y = (p.tensor(dtype, [len(values)]) for dtype in (source, target))
    getattr(p, kernel)(x, y, *parameters)
    array = np.array(values, NUMPY[source])
    return run(p.method([x], [y]), array.view("i1") if source == "UINT8" else array)[0]


def test_quantize_rounds_to_even_before_it_adds_the_zero_point_and_clamps():
    values = [0.25, 0.75, 1.25, -0.25, 49.0, 50.0, -60.0, 3e38, -np.inf]
    found = converted("quantize", values, "FP32", "INT8", 0.5, 1, -100, 100)
    assert found == [1, 3, 3, 1, 99, 100, -100, 100, -100]
    assert converted("quantize", [200, -9], "FP16", "UINT8", 1.0, 3, 0, 255) == [203 - 256, 0]


def test_quantize_multiplies_by_the_reciprocal():
    scale = np.float32(0.0168)
    halves = (np.arange(-120, 120, dtype="f4") + np.float32(0.5)) * scale
    expected = np.rint(halves * (np.float32(1) / scale))
    assert (expected != np.rint(halves / scale)).any()
    assert converted("quantize", halves, "FP32", "INT8", 0.0168, 0, -128, 127) == list(expected)


def test_quantizing_nan_is_unpredictable():
    with pytest.raises(tosapy.UnpredictableError, match="quantize_per_tensor"):
        converted("quantize", [np.nan], "FP32", "INT8", 1.0, 0, -128, 127)


def test_dequantize_does_not_clamp_and_knows_unsigned_types():
    assert converted("dequantize", [-128, 127], "INT8", "FP32", 0.5, 27, -5, 50) == [-77.5, 50]
    assert converted("dequantize", [255, 0], "UINT8", "FP16", 2.0, 128, 0, 255) == [254, -256]


def two_partitions(between=None):
    p = Program()
    a, b, difference, total, last, unused = (p.tensor("INT32", [2]) for _ in range(6))
    p.delegate(difference_and_sum(), b, a, difference, total)
    if between:
        total = p.kernel(between, total, p.tensor("INT32", [2]))
    p.delegate(difference_and_sum(), total, p.tensor("INT32", [2], data=[5, 7]), last, unused)
    return p.method([a, b], [last, difference, a, last])


def test_ports_and_their_order_are_the_programs():
    results = run(two_partitions(), np.int32([1, 2]), np.int32([10, 20]))
    assert results == [[6, 15], [9, 18], [1, 2], [6, 15]]


def test_a_partition_gets_memory_in_the_order_of_its_axes():
    b = tosapy.Builder()
    partition = b.build({"y": b.reverse(b.input("x", (3, 4, 2), "int32"), axis=0)})
    p = Program()
    x, y = (p.tensor("INT32", [2, 3, 4], order=[1, 2, 0]) for _ in range(2))
    p.delegate(partition, x, y)
    values = np.arange(24, dtype="i4").reshape(2, 3, 4)
    assert run(p.method([x], [y]), values) == [values[:, ::-1].tolist()]


def test_each_partition_keeps_its_own_blocks():
    p, expected, inputs, outputs, arrays = Program(), [], [], [], []
    for loop in (counting_loop(3), counting_loop(20, step=7)):
        graph = loop.load()
        ports = [p.tensor(t.dtype.name, t.shape) for t in (*graph.inputs, *graph.outputs)]
        p.delegate(graph, *ports)
        inputs += ports[: len(graph.inputs)]
        outputs += ports[len(graph.inputs) :]
        arrays += loop.values.values()
        expected += [x.tolist() for x in tosapy.Interpreter(graph).run(loop.values).values()]
    assert run(p.method(inputs, outputs), *arrays) == expected


def test_another_host_operator_is_named_and_each_partition_still_runs(tmp_path):
    program = two_partitions(between="aten::cumsum")
    with pytest.raises(tosapy.UnsupportedError, match=r"aten::cumsum.out.*--function partition_0"):
        run(program)
    (tmp_path / "m.pte").write_bytes(program.bytes())
    words = info_text(tosapy.info(tmp_path / "m.pte")).split()
    assert {"partition_0", "partition_1", "aten::cumsum.out"} <= set(words)
    inputs = np.int32([1, 2]), np.int32([10, 20])
    assert run(program, *inputs, function="partition_1") == [[-9, -18], [11, 22]]


def quantized():
    b = tosapy.Builder()
    partition = b.build({"y": b.bitwise_not(b.input("x", (2,), "int8"))})
    p = Program()
    x, y, q, r = (p.tensor(dtype, [2]) for dtype in ("FP32", "FP32", "INT8", "INT8"))
    p.delegate(partition, p.quantize(x, q, 0.5, 3, -128, 127), r)
    return p.method([x], [p.dequantize(r, y, 0.25, -4, -128, 127)])


def test_integer_ports_have_the_scales_that_the_program_states():
    assert run(quantized(), np.float32([1, -2])) == [[-0.5, 1]]
    whole = tosapy.load(quantized().bytes())
    assert whole.quantization == {}
    assert "output_0     scale 0.25, zero point -4" in info_text(tosapy.info(whole))
    partition = tosapy.load(quantized().bytes(), function="partition_0")
    assert partition.quantization == {"x": (0.5, 3), "y": (0.25, -4)}
    p = two_partitions()
    for name, number in {"input1_scale": 0.125, "input1_zp": -7}.items():
        p.method([], [p.number(number)], name)
    assert tosapy.load(p.bytes()).quantization == {"input_1": (0.125, -7)}


def test_floats_for_an_unsigned_port_take_the_unsigned_range():
    b, p = tosapy.Builder(), Program()
    x, y, q, r = (p.tensor(dtype, [2]) for dtype in ("FP32", "FP32", "UINT8", "UINT8"))
    p.delegate(
        b.build({"y": b.identity(b.input("x", (2,), "int8"))}), p.quantize(x, q, 1.0, 0, 0, 255), r
    )
    p.method([x], [p.dequantize(r, y, 1.0, 0, 0, 255)])
    partition = tosapy.load(p.bytes(), function="partition_0")
    result = tosapy.run_test(partition, inputs=[[-5.0, 200.0]], quantize=True)
    assert result.outputs["y"].tolist() == [0, 200]


def test_a_method_is_chosen_by_name():
    p = Program()
    for name, output in (("encode", 2), ("decode", 3)):
        p.delegate(difference_and_sum(), *[p.tensor("INT32", [2]) for _ in range(4)])
        p.method([0, 1], [output], name)
    assert run(p, np.int32([5, 5]), np.int32([1, 2]), function="decode") == [[6, 7]]
    with pytest.raises(tosapy.InputError, match="'encode', 'decode', 'encode/partition_0'"):
        run(p)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kind": "EthosUBackend"}, tosapy.UnsupportedError, "Vela for an Ethos-U"),
        ({"kind": "XnnpackBackend"}, tosapy.UnsupportedError, "XnnpackBackend"),
        ({"more": {6: {}}, "data": [1, 2]}, tosapy.UnsupportedError, "keeps between runs"),
        ({"more": {9: {1: "w", 2: np.int8(1)}}}, tosapy.UnsupportedError, r"'w' .* \.ptd"),
        ({"more": {8: np.int8(1)}, "data": [1, 2]}, tosapy.UnsupportedError, "dynamic shape"),
        ({"graph": accumulator().load()}, tosapy.UnsupportedError, "but the host passes 4"),
        ({"graph": difference_and_sum(dtype="fp32")}, tosapy.FormatError, "joined to int32"),
        ({"graph": difference_and_sum((3,))}, tosapy.FormatError, r"joined to int32 \[2\]"),
        ({"graph": b"{}"}, tosapy.FormatError, "neither a TOSA flatbuffer"),
        ({"data": [1]}, tosapy.FormatError, "cut short"),
    ],
)
def test_what_cannot_run_faithfully_is_refused(change, error, message):
    p = Program()
    x, y, z = (p.tensor("INT32", [2]) for _ in range(3))
    other = p.tensor("INT32", [2], data=change.get("data", [1, 2]), more=change.get("more"))
    graph = change.get("graph") or difference_and_sum()
    p.delegate(graph, x, other, y, z, kind=change.get("kind", "TOSABackend"))
    with pytest.raises(error, match=message):
        tosapy.load(p.method([x], [y]).bytes())


def test_a_damaged_program_gives_a_result_or_a_tosa_error():
    seeds, generator = [two_partitions().bytes(), quantized().bytes()], random.Random(0)
    outcomes = Counter(exercise(mutate(data, generator)) for data in seeds * 750)
    assert outcomes.keys() >= {"ran", "FormatError", "UnsupportedError"}
