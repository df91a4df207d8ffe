"""What Arm's converter writes as VGF computes what its TOSA did."""

import io
import random
import subprocess
from collections import Counter

import every_operator
import numpy as np
import pytest
import vgfpy
from graphs import one
from material import SHARED
from mutating import exercise, mutate

import tosapy
from tosapy.conformance.backends.tools import find_program
from tosapy.interpreter.editing.export import encode
from tosapy.schema.formats.converters import from_vgf
from tosapy.schema.spec.layouts import V1_0

EXPORTS = SHARED / "exports" / "pte"
CONVERTER = find_program(
    "ai-ml-sdk-model-converter", "model_converter/binaries/bin/model-converter", "vulkan"
)
INSTRUCTIONS = [V1_0.enums["Op"].names[number] for number in range(1, 67)]
TENSOR, R32_SINT = 1000460000, 99  # Vulkan's descriptor type and format


@pytest.fixture
def as_vgf(tmp_path):
    def convert(graph, *flags):
        (tmp_path / "m.tosa").write_bytes(b"".join(encode(graph, ".tosa")))
        words = [CONVERTER, "-i", "m.tosa", "-o", "m.vgf", *flags]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "m.vgf").read_bytes()

    return convert


def results(graph, inputs):
    outputs = tosapy.Interpreter(graph).run(list(inputs.values()))
    return [(x.dtype, x.shape, x.tobytes()) for x in outputs.values()]


@pytest.mark.parametrize("op", INSTRUCTIONS)
def test_each_instruction(op, as_vgf):
    graph, inputs = every_operator.built("1.0", op.lower())
    read = tosapy.load(as_vgf(graph))
    assert op in {operator.op for operator in read.operators}
    assert results(read, inputs) == results(graph, inputs)


@pytest.mark.parametrize(
    "dtype", ["BOOL", "INT4", "INT8", "INT16", "INT48", "FP16", "BF16", "FP8E4M3", "FP8E5M2"]
)
def test_constants_of_each_type(dtype, as_vgf):
    """Few values are in the module, equal ones are replicated, and many are in the container."""
    block = one("IDENTITY", [([1], dtype)], dtype, [1])
    values = [[[-3, 0], [1, 2]], [[-2] * 2] * 3, [[1, 2]] * 3, [0] * 4, np.arange(400) % 7 - 3]
    block.outputs = [block.const(value, dtype) for value in values]
    graph = block.load()
    assert results(tosapy.load(as_vgf(graph)), block.values) == results(graph, block.values)


def test_scalars_stay_scalars(as_vgf):
    b = tosapy.Builder()
    place = b.argmax(b.input("x", (5,), "fp32"), axis=0)
    graph = b.build({"y": b.add(place, b.input("k", (), "int32"))})
    read = tosapy.load(as_vgf(graph, "--emit-debug-info"))
    assert tosapy.compare(graph, read, runs=5).verdict == "passed"


def test_compare_checks_the_converter(as_vgf):
    source = next((EXPORTS / "cnn_int8").glob("*.tosa"))
    data = bytearray((EXPORTS / "cnn_int8" / "model.vgf").read_bytes())
    assert tosapy.compare(source, tosapy.load(data), runs=5).verdict == "passed"
    weights = max((t.data for t in tosapy.load(data).main.tensors), key=len)
    start = data.index(weights)
    data[start : start + 9] = bytes(9)
    assert tosapy.compare(source, tosapy.load(data), runs=5).verdict == "failed"


def sequence(as_vgf, shader=False):
    """`(a - b) - a`, from one module that is bound in two ways, through an alias."""
    b = tosapy.Builder()
    graph = b.build({"z": b.sub(b.input("x", (2,), "int32"), b.input("y", (2,), "int32"))})
    index, blobs = from_vgf(memoryview(as_vgf(graph)))
    (stated,) = index["modules"]
    code = np.frombuffer(blobs[slice(*stated["code"])], "<u4").tolist()
    e, kind = vgfpy.CreateEncoder(0), (TENSOR, R32_SINT, [2], [])
    module = e.AddModule(vgfpy.ModuleType.Graph, "sub", stated["entry"], code)
    second = e.AddModule(vgfpy.ModuleType.Compute, "sharpen", "main") if shader else module
    a, b, out = e.AddInputResource(*kind), e.AddInputResource(*kind), e.AddOutputResource(*kind)
    written, read = (e.AddIntermediateResource(*kind, 7) for _ in range(2))
    for name, own, bound in (("first", module, (a, b, written)), ("then", second, (read, a, out))):
        slots = [e.AddBindingSlot(n, resource) for n, resource in enumerate(bound)]
        e.AddSegmentInfo(own, name, [e.AddDescriptorSetInfo(slots[::-1])], slots[:2], slots[2:])
    ports = [e.AddBindingSlot(n, resource) for n, resource in enumerate((a, b, out))]
    e.AddModelSequenceInputsOutputs(ports[:2], ["a", "b"], ports[2:], ["result"])
    e.Finish()
    e.WriteTo(file := io.BytesIO())
    return file.getvalue()


def test_segments_are_joined_by_their_bindings(as_vgf):
    outputs = tosapy.Interpreter(tosapy.load(sequence(as_vgf))).run({"a": [1, 2], "b": [10, 20]})
    assert outputs["result"].tolist() == [-10, -20]


def test_a_custom_shader_is_named(as_vgf):
    data = sequence(as_vgf, shader=True)
    with pytest.raises(tosapy.UnsupportedError, match=r"shader 'sharpen'.*--function first"):
        tosapy.load(data)
    first = tosapy.Interpreter(tosapy.load(data, function="first"))
    assert first.run([[1, 2], [10, 20]])["output_0"].tolist() == [-9, -18]


def test_a_damaged_file_gives_a_result_or_a_tosa_error(as_vgf):
    seeds = [sequence(as_vgf), (EXPORTS / "cnn_int8" / "model.vgf").read_bytes()]
    generator = random.Random(0)
    outcomes = Counter(exercise(mutate(data, generator)) for data in seeds * 40)
    assert outcomes.keys() >= {"ran", "FormatError"}
