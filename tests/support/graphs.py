"""Small graphs for tests, written as flatc JSON without any of tosapy's own writers."""

import json

import ml_dtypes
import numpy as np

import tosapy

NUMPY = {
    "BOOL": np.bool_,
    "INT4": np.int8,
    "INT8": np.int8,
    "UINT8": np.uint8,
    "INT16": np.int16,
    "UINT16": np.uint16,
    "INT32": np.int32,
    "INT48": np.int64,
    "INT64": np.int64,
    "SHAPE": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
    "BF16": ml_dtypes.bfloat16,
    "FP8E4M3": ml_dtypes.float8_e4m3fn,
    "FP8E5M2": ml_dtypes.float8_e5m2,
    "FP8UE8M0": ml_dtypes.float8_e8m0fnu,
    "FP4E2M1": ml_dtypes.float4_e2m1fn,
}
SCALED = {"scale_type": "FP8UE8M0", "block_shape": "BLOCK_SHAPE_32"}
WINDOW = {"pad": [0, 0, 0, 0], "stride": [1, 1], "dilation": [1, 1]}


def array(values, dtype):
    return np.array(values, NUMPY[dtype])


def raw(values, dtype):
    flat = array(values, dtype).reshape(-1)
    if dtype == "INT48":
        return [b for v in flat.tolist() for b in v.to_bytes(6, "little", signed=True)]
    if dtype in ("INT4", "FP4E2M1"):
        nibbles = [v & 15 for v in flat.tobytes()] + [0]
        return [nibbles[i] | nibbles[i + 1] << 4 for i in range(0, len(flat), 2)]
    return list(flat.tobytes())


class Block:
    """Methods return tensor names. The last operator's outputs are the block's by default."""

    def __init__(self, version="1.0", name="main"):
        self.version, self.name = version, name
        self.operators, self.tensors, self.shapes, self.inputs = [], [], [], []
        self.outputs, self.children, self.values = None, [], {}

    def tensor(self, dtype, shape, name=None, **fields):
        name = name or f"t{len(self.tensors) + len(self.shapes)}"
        if dtype == "SHAPE" and self.version in ("1.0", "1.1"):
            self.shapes.append({"name": name, "rank": shape[0], **fields})
        else:
            self.tensors.append({"name": name, "type": dtype, "shape": list(shape), **fields})
        return name

    def input(self, values, dtype, name=None, shape=None, **fields):
        values = array(values, dtype)
        name = self.tensor(dtype, values.shape if shape is None else shape, name, **fields)
        self.inputs.append(name)
        self.values[name] = values
        return name

    def zeros(self, dtype, *shape):
        return self.input(np.zeros(shape), dtype)

    def const(self, values, dtype):
        name = self.tensor(dtype, np.shape(values), data=raw(values, dtype))
        self.add("CONST_SHAPE" if dtype == "SHAPE" else "CONST", [], [name])
        return name

    def shape(self, *values):
        return self.const(list(values), "SHAPE")

    def add(self, op, inputs, outputs, **attribute):
        operator = {"op": op, "inputs": list(inputs), "outputs": list(outputs)}
        self.operators.append(operator | ({"attribute": attribute} if attribute else {}))
        return self

    def op(self, op, inputs, dtype, shape, name=None, **attribute):
        name = self.tensor(dtype, shape, name)
        self.add(op, inputs, [name], **attribute)
        return name

    def rescale(
        self, x, source, target, shape, multiplier, shift, zps=(0, 0), name=None, **attribute
    ):
        attribute = {"scale32": True, "rounding_mode": "SINGLE_ROUND"} | attribute
        attribute.setdefault("per_channel", len(multiplier) > 1)
        operands = [
            self.const(multiplier, "INT32" if attribute["scale32"] else "INT16"),
            self.const(shift, "INT8"),
            self.const(np.array(zps[:1]).astype(NUMPY[source]), source),
            self.const(np.array(zps[1:]).astype(NUMPY[target]), target),
        ]
        return self.op("RESCALE", [x, *operands], target, shape, name, **attribute)

    def clamp(self, x, dtype, shape, low, high, nan_mode="PROPAGATE"):
        bounds = {"min_val": raw(low, dtype), "max_val": raw(high, dtype)}
        return self.op("CLAMP", [x], dtype, shape, nan_mode=nan_mode, **bounds)

    def child(self, name):
        self.children.append(Block(self.version, name))
        return self.children[-1]

    def block(self):
        outputs = self.operators[-1]["outputs"] if self.outputs is None else self.outputs
        return {
            "name": self.name,
            "operators": self.operators,
            "tensors": self.tensors,
            "inputs": self.inputs,
            "outputs": outputs,
        } | ({"shapes": self.shapes} if self.version in ("1.0", "1.1") else {})

    def document(self):
        major, minor = map(int, self.version.removesuffix("-pre").split("."))
        is_draft = self.version in ("1.0-pre", "1.1")
        return {
            "version": {"_major": major, "_minor": minor, "_patch": 0, "_draft": is_draft},
            "regions": [{"name": b.name, "blocks": [b.block()]} for b in (self, *self.children)],
        }

    def text(self):
        return json.dumps(self.document(), indent=1)

    def load(self):
        return tosapy.load(self.text().encode(), version=self.version)

    def run(self, **options):
        """The first output. Unless told otherwise, both routes run and must give the same bits."""
        outputs = tosapy.Interpreter(self.load(), **options).run(self.values)
        if not options:
            plain = tosapy.Interpreter(self.load(), fast=False).run(self.values)
            assert [x.tobytes() for x in outputs.values()] == [x.tobytes() for x in plain.values()]
        return next(iter(outputs.values()), None)

    def write_test(self, folder, expected=None, **descriptor):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "test.json").write_text(self.text())
        outputs = self.block()["outputs"]
        stated = {
            "tosa_file": "test.json",
            "ifm_name": self.inputs,
            "ifm_file": [f"in{i}.npy" for i in range(len(self.inputs))],
            "ofm_name": outputs,
            "ofm_file": [f"out{i}.npy" for i in range(len(outputs))],
        }
        for name, file in zip(self.inputs, stated["ifm_file"], strict=True):
            np.save(folder / file, self.values[name])
        if expected is not None:
            np.save(folder / "expected.npy", expected)
            stated["expected_result_file"] = ["expected.npy"]
        (folder / "desc.json").write_text(json.dumps(stated | descriptor, indent=1))
        return folder


def one(op, operands, dtype, shape, version="1.0", **attribute):
    """One operator. Each operand is (values, type); shapes are constants, the rest inputs."""
    g = Block(version)
    is_constant = [kind == "SHAPE" and version != "0.80" for _, kind in operands]
    names = [(g.const if c else g.input)(*o) for o, c in zip(operands, is_constant, strict=True)]
    g.op(op, names, dtype, shape, "y", **attribute)
    return g


def addition(a=(1, 2), b=(10, 20), dtype="INT32", version="1.0"):
    g = Block(version)
    g.op("ADD", [g.input(a, dtype, "a"), g.input(b, dtype, "b")], dtype, np.shape(a), "y")
    return g


def illegal_addition():
    g = addition()
    g.tensors[-1]["shape"] = [3]
    return g


def convolution(op, x, weight, bias, shape, types, zps=(0, 0), constant=True, **attribute):
    """`types` are those of the input, the weight and the output."""
    g = Block()
    given = g.const if constant else g.input
    operands = [g.input(x, types[0], "x"), given(weight, types[1]), given(bias, types[2])]
    operands += [g.const([zp], dtype) for zp, dtype in zip(zps, types, strict=False)]
    accumulator = types[2] if types[2].startswith("INT") else "FP32"
    g.op(op, operands, types[2], shape, "y", **{"acc_type": accumulator} | attribute)
    return g


def counting_loop(end, step=1, version="1.0"):
    """Adds `step` to its input while that is below `end`."""
    g = Block(version)
    names = ("cond_graph", "body_graph") if version[0] == "1" else ("cond_branch", "body_branch")
    blocks = dict(zip(names, ("cond", "body"), strict=True))
    g.op("WHILE_LOOP", [g.input(0, "INT32", "start")], "INT32", [], "end", **blocks)
    cond, body = g.child("cond"), g.child("body")
    cond.op("GREATER", [cond.const(end, "INT32"), cond.input(0, "INT32", "i")], "BOOL", [], "more")
    body.op("ADD", [body.input(0, "INT32", "i"), body.const(step, "INT32")], "INT32", [], "next")
    return g


def accumulator(style="IDENTITY", version="1.0"):
    """Adds its input to a variable that starts as [100], and returns the sum."""
    g = Block(version)
    state = g.tensor("INT32", [1], "state", variable=True, data=raw([100], "INT32"))
    read, write = (style, style) if style == "IDENTITY" else ("VARIABLE_READ", "VARIABLE_WRITE")
    before = g.op(read, [state], "INT32", [1])
    g.outputs = [g.op("ADD", [before, g.input([1], "INT32", "x")], "INT32", [1], "y")]
    return g.add(write, ["y"], [state])
