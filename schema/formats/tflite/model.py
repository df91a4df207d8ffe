"""Just enough of a TFLite flatbuffer to look at its operators, and to replace some of them.

The numbers of fields, operators and types are those of TFLite's `schema.fbs`.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from ...graph.graph import Quantization
from ...numerics.dtypes import Array, Shape

_OPERATOR_NAMES = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT
"""
OPERATORS = _OPERATOR_NAMES.split()  # in the order of their numbers
TYPES = [
    "float32",
    "float16",
    "int32",
    "uint8",
    "int64",
    "string",
    "bool",
    "int16",
    "complex64",
    "int8",
]
_OPTIONS = {"ADD": 11, "MUL": 21, "GATHER": 23, "SUM": 27, "REDUCE_MAX": 27, "SUB": 28, "DIV": 29}
_ALIGNMENT = 16


class FlatTable(NamedTuple):
    """A table, whose fields are asked for by number. Damage raises `struct.error`."""

    data: memoryview
    at: int

    def _read(self, code: str, at: int) -> Any:
        return struct.unpack_from(f"<{code}", self.data, at)[0]

    def place(self, field: int) -> int:
        """Where the field lies, or 0 if it is absent."""
        index, entry = self.at - self._read("i", self.at), 4 + 2 * field
        offset: int = self._read("H", index + entry) if entry < self._read("H", index) else 0
        return offset and self.at + offset

    def number(self, field: int, code: str = "b") -> int:
        return self._read(code, place) if (place := self.place(field)) else 0

    def table(self, field: int) -> FlatTable | None:
        place = self.place(field)
        return FlatTable(self.data, place + self._read("I", place)) if place else None

    def numbers(self, field: int, code: str = "i") -> tuple[Any, ...]:
        if (vector := self.table(field)) is None:
            return ()
        return struct.unpack_from(f"<{self._read('I', vector.at)}{code}", self.data, vector.at + 4)

    def text(self, field: int) -> str:
        return b"".join(self.numbers(field, "s")).decode(errors="replace")

    def tables(self, field: int) -> list[FlatTable]:
        first = vector.at + 4 if (vector := self.table(field)) else 0
        offsets = enumerate(self.numbers(field, "I"))
        return [FlatTable(self.data, first + 4 * n + offset) for n, offset in offsets]


class TfliteTensor(NamedTuple):
    """A tensor of a subgraph. A dynamic size is -1."""

    number: int
    name: str
    dtype: str
    shape: Shape
    quantization: FlatTable | None = None
    buffer: int = 0

    @property
    def scales(self) -> tuple[float, ...]:
        return self.quantization.numbers(2, "f") if self.quantization else ()

    @property
    def zero_points(self) -> tuple[int, ...]:
        return self.quantization.numbers(3, "q") if self.quantization else ()


class TfliteModel:
    """A model, and the changes to it.

    Offsets in a flatbuffer only lead forwards. So the changed file is the original, then what is
    new, and then the original again, for what is new to refer to.
    """

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.root = FlatTable(data, struct.unpack_from("<I", data)[0])
        self.codes = self.root.tables(1)
        self.builder = flatbuffers.Builder()
        self.builder.Prep(_ALIGNMENT, len(data))
        self._copy: int = self.builder.CreateByteVector(bytes(data)) - 4
        self._vectors: dict[int, list[int]] = {}  # the new entries, by the place of their field

    @property
    def custom_operators(self) -> set[str]:
        return {code.text(1) for code in self.codes}

    def operators(self) -> list[TfliteOperator]:
        """Those of every subgraph."""
        codes = [max(code.number(0), code.number(3, "i")) for code in self.codes]
        found = []
        for graph in self.root.tables(2):
            tensors = graph.tables(0)
            for table in graph.tables(3):
                code = codes[table.number(0, "I")]
                name = OPERATORS[code] if code < len(OPERATORS) else f"number {code}"
                found.append(TfliteOperator(self, graph, tensors, table, name))
        return found

    def quantization(self) -> dict[str, Quantization]:
        """Of the ports that have one scale, by their names."""
        found = {}
        for graph in reversed(self.root.tables(2)):  # the first is the main one
            tensors = graph.tables(0)
            for port in (_value(tensors, n) for n in graph.numbers(1) + graph.numbers(2)):
                if len(port.scales) == 1:
                    found[port.name] = Quantization(port.scales[0], sum(port.zero_points[:1]))
        return found

    def reference(self, table: FlatTable) -> int:
        return self._copy - table.at

    def entries(self, owner: FlatTable, field: int) -> list[int]:
        """A vector of tables, to be changed in place."""
        if not (place := owner.place(field)):
            raise struct.error("a vector that every model has is absent")
        if place not in self._vectors:
            self._vectors[place] = list(map(self.reference, owner.tables(field)))
        return self._vectors[place]

    def append(self, owner: FlatTable, field: int, entry: int) -> int:
        entries = self.entries(owner, field)
        entries.append(entry)
        return len(entries) - 1

    def new_table(self, numbers: dict[int, int], references: dict[int, int]) -> int:
        """Numbers are written in four bytes, of which a narrower field reads the first."""
        builder = self.builder
        builder.StartObject(max([*numbers, *references], default=0) + 1)
        for field, number in numbers.items():
            builder.PrependInt32Slot(field, number, 0)
        for field, reference in references.items():
            builder.PrependUOffsetTRelativeSlot(field, reference, 0)
        return int(builder.EndObject())

    def new_integers(self, numbers: Sequence[int]) -> int:
        return int(self.builder.CreateNumpyVector(np.array(numbers, "<i4")))

    def changed(self) -> memoryview:
        if not self._vectors:
            return self.data
        builder, vectors = self.builder, {}
        for place, entries in self._vectors.items():
            builder.StartVector(4, len(entries), 4)
            for entry in reversed(entries):
                builder.PrependUOffsetTRelative(entry)
            vectors[place] = builder.EndVector()
        builder.Prep(_ALIGNMENT, 0)
        whole = bytearray(self.data) + bytes(-len(self.data) % _ALIGNMENT)
        whole += builder.Bytes[builder.Head() :]
        for place, vector in vectors.items():
            struct.pack_into("<I", whole, place, len(whole) - vector - place)
        return memoryview(whole)


class TfliteOperator:
    """One operator, and the means to put others before it or in its place.

    New tensors have the name of its output, which the converter records as their location.
    """

    def __init__(
        self,
        model: TfliteModel,
        graph: FlatTable,
        tensors: list[FlatTable],
        table: FlatTable,
        name: str,
    ) -> None:
        self.model, self.graph, self.table, self.name = model, graph, table, name
        self.inputs = [_value(tensors, number) for number in table.numbers(1) or (-1,)]
        self.output = _value(tensors, (table.numbers(2) or (-1,))[0])

    def floats(self, constant: TfliteTensor) -> Array:
        """The elements of a float32 constant, and none of any other tensor."""
        data = self.model.root.tables(4)[constant.buffer].numbers(0, "s")
        return np.frombuffer(b"".join(data), "<f4")

    def option(self, field: int) -> int:
        """One that takes a byte."""
        return options.number(field) if (options := self.table.table(4)) else 0

    def temporary(self, like: TfliteTensor, buffer: int = 0) -> TfliteTensor:
        model = self.model
        references = {
            0: model.new_integers([abs(size) for size in like.shape]),
            3: model.builder.CreateString(self.output.name),
            7: model.new_integers(like.shape),
        }
        references |= {4: model.reference(like.quantization)} if like.quantization else {}
        tensor = model.new_table({1: TYPES.index(like.dtype), 2: buffer, 8: True}, references)
        return like._replace(number=model.append(self.graph, 0, tensor))

    def constant(self, array: Array) -> TfliteTensor:
        model = self.model
        data = model.builder.CreateByteVector(array.astype(array.dtype.newbyteorder("<")).tobytes())
        buffer = model.append(model.root, 4, model.new_table({}, {0: data}))
        return self.temporary(TfliteTensor(0, "", array.dtype.name, array.shape), buffer)

    def add(
        self,
        name: str,
        *inputs: TfliteTensor | float,
        to: TfliteTensor | None = None,
        option: int = 0,
    ) -> TfliteTensor:
        """Put an operator before this one. Without `to`, its result is like its first input.

        `option` is the first of its options, and a number among the inputs is a float32 constant.
        """
        model, code = self.model, OPERATORS.index(name)
        values = [
            x if isinstance(x, TfliteTensor) else self.constant(np.array(x, "f4")) for x in inputs
        ]
        new_code = model.new_table({0: min(code, 127), 3: code}, {})
        numbers = {0: model.append(model.root, 1, new_code), 3: _OPTIONS.get(name, 0)}
        options = model.new_table({0: option}, {}) if name in _OPTIONS else 0
        return self._insert(numbers, options, values, to or self.temporary(values[0]))

    def again(self, *inputs: TfliteTensor, to: TfliteTensor) -> TfliteTensor:
        """Put a copy of this operator before it, with other operands."""
        numbers = {0: self.table.number(0, "I"), 3: self.table.number(3, "B")}
        options = self.model.reference(stated) if (stated := self.table.table(4)) else 0
        return self._insert(numbers, options, inputs, to)

    def _insert(
        self,
        numbers: dict[int, int],
        options: int,
        inputs: Sequence[TfliteTensor],
        to: TfliteTensor,
    ) -> TfliteTensor:
        """The one that makes this operator's output takes its place."""
        model = self.model
        operands = {
            1: model.new_integers([x.number for x in inputs]),
            2: model.new_integers([to.number]),
        }
        entries = model.entries(self.graph, 3)
        at = entries.index(model.reference(self.table))
        entries[at : at + (to is self.output)] = [model.new_table(numbers, operands | {4: options})]
        return to


def _value(tensors: list[FlatTable], number: int) -> TfliteTensor:
    """The number -1 stands for an operand that is left out."""
    if number == -1:
        return TfliteTensor(number, "", "", ())
    tensor = tensors[number]
    dtype = TYPES[code] if (code := tensor.number(1, "B")) < len(TYPES) else "another type"
    shape = tensor.numbers(7) or tensor.numbers(0)
    return TfliteTensor(
        number, tensor.text(3), dtype, shape, tensor.table(4), tensor.number(2, "I")
    )
