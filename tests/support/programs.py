"""Small ExecuTorch programs, written by the field numbers of its `program.fbs`."""

import flatbuffers
import numpy as np
from graphs import NUMPY

from tosapy.interpreter.editing.export import encode

SCALAR_TYPES = {"UINT8": 0, "INT8": 1, "INT16": 2, "INT32": 3, "FP16": 5, "FP32": 6, "BOOL": 11}


def _write(builder, item):
    """A dict is a table by field number, a list a vector of tables, and NumPy gives the rest."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(builder, table) for table in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    inner = {n: _write(builder, x) for n, x in item.items() if not isinstance(x, np.generic)}
    builder.StartObject(max(item, default=0) + 1)
    for n, x in item.items():
        if n in inner:
            builder.PrependUOffsetTRelativeSlot(n, inner[n], 0)
        else:
            getattr(builder, f"Prepend{x.dtype.name.capitalize()}Slot")(n, x.item(), 0)
    return builder.EndObject()


def _bytes(data):
    return {0: np.frombuffer(data, np.uint8)}


class Program:
    """Methods return the numbers of values. `method` ends one plan, and starts the next."""

    def __init__(self):
        self.plans, self.blobs, self.constants = [], [], [{}]
        self.values, self.calls, self.operators, self.delegates = [], [], [], []

    def value(self, kind, table):
        self.values.append({0: np.uint8(kind), 1: table})
        return len(self.values) - 1

    def number(self, x):
        is_float = isinstance(x, float)
        return self.value(4, {0: np.float64(x)}) if is_float else self.value(2, {0: np.int64(x)})

    def tensor(self, dtype, shape, order=None, data=None, more=None):
        order = np.array(order or range(len(shape)), np.uint8)
        table = {0: np.int8(SCALAR_TYPES[dtype]), 2: np.array(shape, np.int32), 3: order}
        if data is not None:
            table[5] = np.uint32(len(self.constants))
            self.constants.append(_bytes(np.array(data, NUMPY[dtype]).tobytes()))
        return self.value(5, table | (more or {}))

    def _call(self, kind, index, args):
        self.calls.append({0: np.uint8(kind), 1: {0: np.int32(index), 1: np.array(args, "i4")}})

    def kernel(self, name, *args):
        self._call(1, len(self.operators), [*args, args[-1]])
        self.operators.append({0: name, 1: "out"})
        return args[-1]

    def quantize(self, x, out, *parameters):
        numbers = map(self.number, [*parameters, 1])
        return self.kernel("quantized_decomposed::quantize_per_tensor", x, *numbers, out)

    def dequantize(self, x, out, *parameters):
        numbers = [*map(self.number, [*parameters, 1]), self.value(1, {})]
        return self.kernel("quantized_decomposed::dequantize_per_tensor", x, *numbers, out)

    def delegate(self, graph, *args, kind="TOSABackend"):
        self._call(2, len(self.delegates), args)
        self.delegates.append({0: kind, 1: {1: np.uint32(len(self.blobs))}})
        data = graph if isinstance(graph, bytes) else b"".join(encode(graph, ".tosa"))
        self.blobs.append(_bytes(data))

    def method(self, inputs, outputs, name="forward"):
        ports = {3: np.array(inputs, "i4"), 4: np.array(outputs, "i4")}
        work = {5: [{2: self.calls}], 6: self.operators, 7: self.delegates}
        self.plans.append({0: name, 2: self.values} | ports | work)
        self.values, self.calls, self.operators, self.delegates = [], [], [], []
        return self

    def bytes(self):
        builder = flatbuffers.Builder()
        root = _write(builder, {1: self.plans, 2: self.constants, 3: self.blobs})
        builder.Finish(root, b"ET12")
        return bytes(builder.Output())
