"""What MLIR text says, before anything is made of it, and how it spells types and strings."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypeAlias

from ...graph.blocks import DYNAMIC
from ...graph.graph import Quantization
from ...numerics import dtypes
from ...numerics.dtypes import DType, Shape


@dataclass(frozen=True)
class Type:
    """An element type, a tensor or a shape. Any other type has the UNKNOWN `dtype`."""

    dtype: DType
    shape: Shape | None = ()  # None for an unranked tensor
    is_element: bool = False
    text: str = field(default="", compare=False)
    is_quantized: bool = field(default=False, compare=False)
    quantization: Quantization | None = field(default=None, compare=False)
    scales: slice | None = field(default=None, compare=False)  # of a block-scaled literal


def other_type(text: str) -> Type:
    return Type(dtypes.UNKNOWN, is_element=True, text=text)


@dataclass(frozen=True)
class FunctionType:
    inputs: list[Type]
    results: list[Type]


@dataclass(frozen=True)
class Number:
    text: bytes
    type: Type | None


@dataclass(frozen=True)
class Elements:
    """The literal of a constant. Only those that a function needs are ever decoded."""

    form: str  # dense, sparse or dense_resource
    span: slice
    type: Type
    at: int


# A string is bytes. A symbol or the member of an enum is a str. None stands for all the rest.
Attribute: TypeAlias = (
    "bool | bytes | str | Number | Type | FunctionType | Elements | list[Attribute] | Attributes"
    " | None"
)
Attributes: TypeAlias = "dict[str, Attribute]"


@dataclass(frozen=True)
class Name:
    """A value where it is defined or used: `%x`, or `%x#1` for one of several results."""

    text: str
    at: int

    @property
    def key(self) -> str:
        return self.text.removesuffix("#0")


@dataclass
class RegionSyntax:
    arguments: list[tuple[Name, Type]]
    operations: list[Operation]


@dataclass(eq=False)
class Operation:
    """One parsed operation.

    Custom forms are brought to the names and attributes of the generic form.
    """

    name: str
    at: int
    line: int
    results: list[Name] = field(default_factory=list)
    operands: list[Name] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)
    inherent: list[str] = field(default_factory=list)  # attributes that cannot be mere notes
    regions: list[RegionSyntax] = field(default_factory=list)
    operand_types: list[Type] | None = None  # not every form states them
    result_types: list[Type] = field(default_factory=list)
    location: slice | None = None
    is_foreign: bool = False  # of another dialect; the rest of its region is left unread


ELEMENT_NAMES: dict[DType, str] = {
    dtypes.BOOL: "i1",
    dtypes.INT4: "i4",
    dtypes.INT8: "i8",
    dtypes.INT16: "i16",
    dtypes.INT32: "i32",
    dtypes.INT48: "i48",
    dtypes.INT64: "i64",
    dtypes.UINT8: "ui8",
    dtypes.UINT16: "ui16",
    dtypes.SHAPE: "index",
    dtypes.FP16: "f16",
    dtypes.BF16: "bf16",
    dtypes.FP32: "f32",
    dtypes.FP64: "f64",
    dtypes.FP8E4M3: "f8E4M3FN",
    dtypes.FP8E5M2: "f8E5M2",
    dtypes.FP8UE8M0: "f8E8M0FNU",
    dtypes.FP6E2M3: "f6E2M3FN",
    dtypes.FP6E3M2: "f6E3M2FN",
    dtypes.FP4E2M1: "f4E2M1FN",
    dtypes.MXINT8: "!tosa.mxint8",  # trunk also has `mxi8`, which LLVM 22 does not read
}

# The dialect's name for each enum of the flatbuffer schema.
ENUM_NAMES = {
    "ResizeMode": "resize_mode",
    "NanPropagationMode": "nan_mode",
    "RoundingMode": "rounding_mode",
    "BlockSize": "block_size",
}
MEMBER_NAMES = {"NEAREST": "NEAREST_NEIGHBOR"}  # where they differ

# Of a test harness: what hands a tensor to a printer, and what works out the time that has passed.
BUFFER_OPERATIONS = (
    *("bufferization.to_memref", "bufferization.to_buffer", "bufferization.dealloc_tensor"),
    *("memref.cast", "memref.dealloc"),
)
SCALAR_ARITHMETIC = (
    *("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.addi", "arith.subi"),
    *("arith.muli", "arith.sitofp", "arith.uitofp", "arith.truncf", "arith.index_cast"),
)

HIGHEST_RANK = 32  # of a constant: the most that every NumPy holds
PORT_NAME = "tosa.tensor_name"
VERSION_HINT = "tosa.fbs_version"


def tensor_type(shape: Shape | None, element: str) -> str:
    sizes = ["*"] if shape is None else ["?" if n == DYNAMIC else str(n) for n in shape]
    return f"tensor<{'x'.join([*sizes, element])}>"


def quote(text: str | bytes | memoryview) -> str:
    data = text.encode(errors="replace") if isinstance(text, str) else bytes(text)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], data)
    return f'"{escaped.decode()}"'
