"""A SPIR-V module with SPV_ARM_graph and the instruction set TOSA.001000.1, as a TOSA 1.0 graph.

That set numbers the operators in the order of TOSA's own schema. An instruction has its attributes
first, and then the inputs of the operator's signature. So there is no case for each operator.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...errors import FormatError, InputError, UnsupportedError
from ...graph.assembler import BlockBuilder, graph_of
from ...graph.blocks import DYNAMIC, Tensor
from ...graph.graph import Graph
from ...graph.joining import Budget
from ...graph.lower import CLAMP_BOUNDS, attribute_fields
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType, Shape
from ...spec.layout import Field
from ...spec.layouts import V1_0
from ...spec.signatures import signature_for, spread
from ...spec.versions import Version

Kind = TypeVar("Kind")
Slot: TypeAlias = tuple[int, int]  # a descriptor set, and a binding in it

_MAGIC, _HEADER_WORDS = 0x07230203, 5
_TOSA = "TOSA.001000.1"
_INSTRUCTIONS = [V1_0.enums["Op"].names[number + 1] for number in range(66)]
_ACCUMULATORS = {1: "INT32", 2: "FP16", 3: "FP32", 4: "INT48"}  # other enums are as in the schema
_BINDING, _DESCRIPTOR_SET = 33, 34  # decorations
_HIGHEST_RANK = 32
# SPIR-V has no int4 or int48. The first comes as int8, and the second in 64 bits.
_INTEGERS = {8: dtypes.INT8, 16: dtypes.INT16, 32: dtypes.INT32, 64: dtypes.INT48}
_FLOATS: dict[tuple[int, ...], DType] = {  # by width and encoding
    (16,): dtypes.FP16,
    (32,): dtypes.FP32,
    (16, 0): dtypes.BF16,
    (8, 4214): dtypes.FP8E4M3,
    (8, 4215): dtypes.FP8E5M2,
}
# Sources, names, lines, extensions, capabilities and the memory model say nothing about results.
_IGNORED = frozenset({0, 2, 3, 4, 5, 6, 7, 8, 10, 14, 17, 317, 330})


class Opcode(IntEnum):
    """The opcodes that a graph module uses."""

    EXT_INST_IMPORT = 11
    EXT_INST = 12
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_ARRAY = 28
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    CONSTANT_NULL = 46
    VARIABLE = 59
    DECORATE = 71
    COMPOSITE_EXTRACT = 81
    TYPE_TENSOR = 4163
    GRAPH_CONSTANT = 4181
    GRAPH_ENTRY_POINT = 4182
    GRAPH = 4183
    GRAPH_INPUT = 4184
    GRAPH_SET_OUTPUT = 4185
    GRAPH_END = 4186
    TYPE_GRAPH = 4190
    CONSTANT_REPLICATE = 4461


_CODES = frozenset(Opcode)


class Segment(NamedTuple):
    """A module's graph, and the slots that its ports are bound to."""

    graph: Graph
    inputs: list[Slot]
    outputs: list[Slot]


@dataclass(frozen=True)
class _Type:
    """Of a scalar, an array or a tensor."""

    dtype: DType
    shape: Shape = ()
    ranked: bool = True

    def named(self, name: str) -> Tensor:
        return Tensor(name, self.shape, self.dtype, self.ranked)


@dataclass(frozen=True)
class _Constant:
    """It is declared where it is used, as one may serve as a shape, a tensor and an attribute."""

    dtype: DType
    value: Array


class _GraphType(NamedTuple):
    inputs: list[_Type]
    outputs: list[_Type]


def read_segment(
    code: memoryview, entry: str, constant_of: Callable[[int, Tensor], Array], budget: Budget
) -> Segment:
    """`constant_of` gives the value of a constant that the container holds, by its number."""
    reader = _Reader(entry, constant_of, budget)
    for position, opcode, operands in _instructions(code):
        try:
            reader.read(opcode, operands)
        except (LookupError, ValueError, InputError) as error:
            name = Opcode(opcode).name.lower().replace("_", " ")
            cause = f": {error}" if isinstance(error, (_MalformedError, InputError)) else ""
            raise FormatError(f"damaged SPIR-V: bad {name} at word {position:,}{cause}") from None
        if reader.segment:
            return reader.segment
    raise FormatError(f"damaged SPIR-V: it has no whole graph {entry!r}")


def _instructions(code: memoryview) -> Iterator[tuple[int, int, list[int]]]:
    words = np.frombuffer(code, "<u4", len(code) // 4)
    if len(words) < _HEADER_WORDS or words[0] != _MAGIC:
        raise FormatError("its code is missing, or is not SPIR-V")
    position = _HEADER_WORDS
    while position < len(words):
        length, opcode = divmod(int(words[position]), 1 << 16)
        if not length or position + length > len(words):
            raise FormatError(f"damaged SPIR-V: bad length of an instruction at word {position:,}")
        if opcode not in _IGNORED:
            yield position, opcode, words[position + 1 : position + length].tolist()
        position += length


def _attributes(op: str) -> list[Field]:
    """Those of the schema, except that `local_bound` comes last, and that CAST's is from 1.1."""
    fields = () if op == "CAST" else attribute_fields(op).values()
    return sorted(fields, key=lambda field: field.name == "local_bound")


def _string(words: Sequence[int]) -> tuple[str, Sequence[int]]:
    """The string that these words start with, and the words after it."""
    text = np.array(words, "<u4").tobytes().partition(b"\0")[0]
    return text.decode(errors="replace"), words[len(text) // 4 + 1 :]


class _MalformedError(ValueError):
    """What is wrong with an instruction."""


class _Reader:
    """Takes instructions in order, until it has the `segment` of the entry point."""

    def __init__(
        self, entry: str, constant_of: Callable[[int, Tensor], Array], budget: Budget
    ) -> None:
        self.entry, self.constant_of, self.budget = entry, constant_of, budget
        self.ids: dict[int, object] = {}
        self.decorations: dict[tuple[int, int], int] = {}
        self.interfaces: dict[int, Sequence[int]] = {}  # of the graph that is the entry point
        self.is_skipping = False  # through another graph
        self.ports = _GraphType([], [])
        self.slots: list[Slot] = []
        self.outputs: dict[int, str] = {}
        self.out = BlockBuilder(V1_0, "main")
        self.segment: Segment | None = None

    def read(self, opcode: int, operands: list[int]) -> None:
        if self.is_skipping:
            self.is_skipping = opcode != Opcode.GRAPH_END
            return
        match opcode:
            case Opcode.TYPE_VOID | Opcode.TYPE_POINTER | Opcode.VARIABLE:
                pass
            case Opcode.EXT_INST_IMPORT:
                self.define(operands[0], _string(operands[1:])[0])
            case Opcode.DECORATE:
                if operands[1] in (_BINDING, _DESCRIPTOR_SET):
                    self.decorations[operands[0], operands[1]] = operands[2]
            case Opcode.GRAPH_ENTRY_POINT:
                name, variables = _string(operands[1:])
                if name == self.entry:
                    self.interfaces[operands[0]] = variables
            case Opcode.GRAPH:
                self.start(operands[0], operands[1])
            case Opcode.GRAPH_INPUT:
                _, result, index = operands
                self.define(result, self.out.tensors[f"input_{self.integer(index)}"])
            case Opcode.EXT_INST:
                self.operator(operands[0], operands[1], operands[2], operands[3], operands[4:])
            case Opcode.COMPOSITE_EXTRACT:
                _, result, results, index = operands
                self.define(result, self.get(results, tuple)[index])
            case Opcode.GRAPH_SET_OUTPUT:
                value, index = operands
                self.outputs[self.integer(index)] = self.tensor(value).name
            case Opcode.GRAPH_END:
                self.finish()
            case _ if opcode not in _CODES:
                raise UnsupportedError(f"its SPIR-V has the opcode {opcode}, which is not TOSA")
            case _ if Opcode(opcode).name.startswith("TYPE"):
                self.define(operands[0], self.type_of(opcode, operands[1:]))
            case _:
                kind = self.get(operands[0], _Type)
                self.define(
                    operands[1], _Constant(kind.dtype, self.value(opcode, kind, operands[2:]))
                )

    def define(self, number: int, meaning: object) -> None:
        if number in self.ids:
            raise _MalformedError(f"%{number} is defined twice")
        self.ids[number] = meaning

    def get(self, number: int, kind: type[Kind]) -> Kind:
        if type(found := self.ids.get(number)) is not kind:
            raise _MalformedError(f"%{number} is undefined, or of the wrong kind")
        return found

    def integers(self, number: int, rank: int = 1) -> Any:
        constant = self.get(number, _Constant)
        if constant.dtype.is_float or constant.value.ndim != rank:
            raise _MalformedError(f"%{number} should be integers of rank {rank}")
        self.budget.spend(8 * constant.value.size)
        return constant.value.tolist()

    def integer(self, number: int) -> int:
        return int(self.integers(number, rank=0))

    def type_of(self, opcode: int, operands: list[int]) -> object:
        if opcode == Opcode.TYPE_BOOL:
            return _Type(dtypes.BOOL)
        if opcode in (Opcode.TYPE_INT, Opcode.TYPE_FLOAT):
            is_int = opcode == Opcode.TYPE_INT
            dtype = _INTEGERS.get(operands[0]) if is_int else _FLOATS.get(tuple(operands))
            if dtype is None:
                kind = "an integer" if is_int else "a float"
                raise UnsupportedError(f"it has {kind} of {operands[0]} bits that TOSA 1.0 lacks")
            return _Type(dtype)
        if opcode == Opcode.TYPE_STRUCT:
            return [self.get(member, _Type) for member in operands]
        if opcode == Opcode.TYPE_GRAPH:
            ports = [self.get(port, _Type) for port in operands[1:]]
            return _GraphType(ports[: operands[0]], ports[operands[0] :])
        element = self.get(operands[0], _Type)
        if element != _Type(element.dtype):
            raise UnsupportedError("it has an array of tensors or of arrays")
        if len(operands) == 1:
            return _Type(element.dtype, ranked=False)
        count = self.integer(operands[1])
        if opcode == Opcode.TYPE_ARRAY:
            return _Type(element.dtype, (count,))
        if not 0 < count <= _HIGHEST_RANK:
            raise _MalformedError(f"its rank is {count}")
        if len(operands) == 2:
            return _Type(element.dtype, (DYNAMIC,) * count)
        shape = tuple(map(int, self.integers(operands[2])))
        if len(shape) != count or not 0 < min(shape) <= max(shape) <= dtypes.INT32.high:
            raise _MalformedError(f"its rank is {count}, and its shape {list(shape)}")
        return _Type(element.dtype, shape)

    def value(self, opcode: int, kind: _Type, operands: list[int]) -> Array:
        if not kind.ranked or min(kind.shape, default=1) < 1:
            raise _MalformedError("it has no fixed shape")
        stored = kind.dtype.numpy
        self.budget.spend(math.prod(kind.shape) * stored.itemsize)
        if opcode == Opcode.GRAPH_CONSTANT:
            return self.constant_of(operands[0], kind.named(""))
        if opcode == Opcode.CONSTANT_NULL:
            return np.zeros(kind.shape, stored)
        if opcode in (Opcode.CONSTANT_TRUE, Opcode.CONSTANT_FALSE) and kind == _Type(dtypes.BOOL):
            return np.array(opcode == Opcode.CONSTANT_TRUE)
        if opcode == Opcode.CONSTANT and not kind.shape and kind.dtype is not dtypes.BOOL:
            return np.frombuffer(np.array(operands, "<u4").tobytes(), stored, 1).reshape(())
        parts = [self.get(part, _Constant) for part in operands]
        shapes = [part.value.shape for part in parts if part.dtype is kind.dtype]
        if kind.shape and len(shapes) == len(parts):
            # Arm's converter replicates a scalar through all the dimensions at once.
            if opcode == Opcode.CONSTANT_REPLICATE and shapes in ([()], [kind.shape[1:]]):
                return np.broadcast_to(parts[0].value, kind.shape)
            is_whole = len(parts) == kind.shape[0] and set(shapes) == {kind.shape[1:]}
            if opcode == Opcode.CONSTANT_COMPOSITE and is_whole:
                return np.stack([part.value for part in parts])
        raise _MalformedError("its parts do not suit its type")

    def start(self, kind: int, number: int) -> None:
        if number not in self.interfaces:
            self.is_skipping = True
            return
        self.ports = self.get(kind, _GraphType)
        self.slots = [
            (self.decorations[variable, _DESCRIPTOR_SET], self.decorations[variable, _BINDING])
            for variable in self.interfaces.pop(number)
        ]
        for index, port in enumerate(self.ports.inputs):
            self.out.declare(port.named(f"input_{index}"))

    def tensor(self, number: int, is_shape: bool = False) -> Tensor:
        if not is_shape and isinstance(found := self.ids.get(number), Tensor):
            return found
        constant = self.get(number, _Constant)
        name, dtype = (
            (f"%{number}_shape", dtypes.SHAPE) if is_shape else (f"%{number}", constant.dtype)
        )
        if name not in self.out.tensors:
            value = np.array(self.integers(number), np.int64) if is_shape else constant.value
            if dtype is dtypes.INT48 and not dtype.low <= value.min() <= value.max() <= dtype.high:
                raise UnsupportedError(f"the constant {name} does not fit int48")
            self.out.define(Tensor(name, value.shape, dtype), value)
        return self.out.tensors[name]

    def attribute(self, field: Field, number: int, dtype: DType) -> Any:
        if field.name in CLAMP_BOUNDS:
            if (bound := self.get(number, _Constant)).dtype is not dtype:
                raise _MalformedError(f"its {field.name} is {bound.dtype}, and its input {dtype}")
            return bound.value
        if field.type == "[i32]":
            return self.integers(number)
        if field.type not in V1_0.enums:
            return self.integer(number)
        names = _ACCUMULATORS if field.type == "DType" else V1_0.enums[field.type].names
        return names[self.integer(number)]

    def operator(self, kind: int, result: int, group: int, index: int, operands: list[int]) -> None:
        if (name := self.get(group, str)).startswith("NonSemantic."):
            return
        if name != _TOSA or index >= len(_INSTRUCTIONS):
            raise UnsupportedError(
                f"it uses instruction {index} of the set {name!r}, not of {_TOSA}"
            )
        op = _INSTRUCTIONS[index]
        fields = _attributes(op)
        given = operands[len(fields) :]
        signature = signature_for(op, Version.V1_0, len(given))
        if not (wanted := signature and spread(signature.inputs, len(given))):
            raise _MalformedError(f"{op} cannot have {len(operands)} operands")
        inputs = [self.tensor(n, w.type == "SHAPE") for n, w in zip(given, wanted, strict=True)]
        attrs = {
            field.name: self.attribute(field, number, inputs[0].dtype)
            for field, number in zip(fields, operands, strict=False)
        }
        if isinstance(self.ids.get(kind), list):
            outputs = [t.named(f"%{result}#{n}") for n, t in enumerate(self.get(kind, list))]
            self.define(result, tuple(outputs))
        else:
            outputs = [self.get(kind, _Type).named(f"%{result}")]
            self.define(result, outputs[0])
        names = list(map(self.out.declare, outputs))
        if op == "ARGMAX" and len(inputs[0].shape) == 1 and len(outputs) == 1:
            self.scalar_argmax(inputs[0], outputs[0], attrs)
        else:
            self.out.add(op, [tensor.name for tensor in inputs], names, attrs)

    def scalar_argmax(self, source: Tensor, result: Tensor, attrs: dict[str, Any]) -> None:
        """SPIR-V has no tensor of rank 0, so there the result has one dimension."""
        scalar = self.out.declare(replace(result, name=f"{result.name}_scalar", shape=()))
        self.out.add("ARGMAX", [source.name], [scalar], attrs)
        shape = self.out.constant(f"{result.name}_shape", [1], dtypes.SHAPE)
        self.out.add("RESHAPE", [scalar, shape], [result.name])

    def finish(self) -> None:
        count = len(self.ports.inputs)
        if sorted(self.outputs) != list(range(len(self.ports.outputs))):
            raise _MalformedError("the graph does not set each of its outputs")
        if not self.slots or len(self.slots) != count + len(self.outputs):
            raise _MalformedError("the entry point does not bind each port")
        inputs = [f"input_{index}" for index in range(count)]
        block = self.out.finish(inputs, [name for _, name in sorted(self.outputs.items())])
        self.segment = Segment(graph_of([block], V1_0), self.slots[:count], self.slots[count:])
