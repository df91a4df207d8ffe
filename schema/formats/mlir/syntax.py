"""What the text says, before anything is made of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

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
class Region:
    arguments: list[tuple[Name, Type]]
    operations: list[Operation]


@dataclass(eq=False)
class Operation:
    """Custom forms are brought to the names and attributes of the generic form."""

    name: str
    at: int
    line: int
    results: list[Name] = field(default_factory=list)
    operands: list[Name] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)
    inherent: list[str] = field(default_factory=list)  # attributes that cannot be mere notes
    regions: list[Region] = field(default_factory=list)
    operand_types: list[Type] | None = None  # not every form states them
    result_types: list[Type] = field(default_factory=list)
    location: slice | None = None
    is_foreign: bool = False  # of another dialect; the rest of its region is left unread
