"""One operation on its way to becoming an operator, and the reading of its attributes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import FormatError, UnsupportedError, suggestion
from ...graph.blocks import Tensor
from ...graph.lower import CLAMP_BOUNDS, attribute_fields
from ...numerics import dtypes
from ...numerics.dtypes import DType
from ...numerics.floats import round_to
from ...numerics.packing import pack
from ...spec.layout import BYTES, Field, Layout
from .literals import LiteralError, number_value
from .scanner import Scanner
from .syntax import ELEMENT_NAMES, MEMBER_NAMES, Attribute, Attributes, Number, Operation, Type

_DEFAULTS = {
    "nan_mode": "PROPAGATE",
    "local_bound": False,
    "input_unsigned": False,
    "output_unsigned": False,
}
_MEMBERS = {theirs: ours for ours, theirs in MEMBER_NAMES.items()}
_BOOKKEEPING = ("operandSegmentSizes", "resultSegmentSizes")


@dataclass
class Translation:
    """Attributes move from `stated` to `attrs` as they are understood."""

    op: str
    operation: Operation
    scanner: Scanner
    inputs: list[Tensor]
    outputs: list[Tensor]
    stated: Attributes
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def dtype(self) -> DType:
        return self.inputs[0].dtype if self.inputs else dtypes.UNKNOWN

    def error(self, problem: str) -> FormatError:
        return self.scanner.error(f"{self.operation.name} {problem}", self.operation.at)

    def unsupported(self, problem: str) -> UnsupportedError:
        return self.scanner.unsupported(f"{self.operation.name} {problem}", self.operation.at)

    def take(self, name: str) -> Attribute:
        if name not in self.stated:
            near = suggestion(name, self.stated, 0.8).replace("did you mean", "is it misspelt as")
            raise self.error(f"needs the attribute {name}{near}")
        return self.stated.pop(name)

    def number(self, name: str, value: Attribute) -> int | float:
        if isinstance(value, bool):  # an integer of one bit
            return int(value)
        if not isinstance(value, Number):
            raise self.error(f"needs a number for {name}")
        try:
            return number_value(value)
        except LiteralError as problem:
            raise self.error(f"has a bad {name}: {problem}") from None

    def integer(self, name: str, value: Attribute, dtype: DType = dtypes.INT32) -> int:
        number = self.number(name, value)
        if not isinstance(number, int) or not dtype.low <= number <= dtype.high:
            raise self.error(f"has {number} in {name}, which must fit {ELEMENT_NAMES[dtype]}")
        return number

    def integers(self, name: str, dtype: DType = dtypes.INT32) -> tuple[int, ...]:
        values = self.take(name)
        if not isinstance(values, list):
            raise self.error(f"needs a list of integers for {name}")
        return tuple(self.integer(name, value, dtype) for value in values)

    def packed(self, name: str, number: float) -> memoryview:
        """A number as an attribute that has the type of the first input."""
        dtype = self.dtype
        if dtype.is_float:
            return memoryview(pack(round_to(np.array(number, np.float64), dtype), dtype))
        if dtype.element or not dtype.low <= number <= dtype.high or number != int(number):
            raise self.error(f"has the {name} {number}, which its input's type cannot hold")
        return memoryview(pack(np.array(int(number)), dtype))

    def read_attributes(self, layout: Layout) -> None:
        fields = layout.tables.get(layout.attribute_of.get(self.op, ""), {})
        for name, item in fields.items():
            if name in self.attrs:
                continue
            if name not in self.stated and name in _DEFAULTS:
                self.attrs[name] = _DEFAULTS[name]
            elif name in self.stated or name in attribute_fields(self.op):
                self.attrs[name] = self.value(item, layout)
        # MLIR lets any operation carry notes, but a near miss would silently change a result.
        for name in self.stated:
            if "." in name or name in _BOOKKEEPING or name in fields:
                continue
            hint = suggestion(name, fields, 0.85)
            if hint or name in self.operation.inherent:
                raise self.error(f"has no attribute {name!r}{hint}")

    def value(self, item: Field, layout: Layout) -> Any:
        name = item.name
        if item.type in ("[i32]", "[i16]"):
            return self.integers(name)
        value = self.take(name)
        if name in CLAMP_BOUNDS:
            return self.packed(name, self.number(name, value))
        if item.type == "i32":
            return self.integer(name, value)
        if item.type == "bool":
            return self.flag(name, value)
        if item.type == "DType":
            if not isinstance(value, Type) or not value.is_element or value.dtype.element:
                raise self.error(f"needs a type such as i32 for {name}")
            return value.dtype.name
        if item.type in layout.enums:
            return self.member(name, value, list(layout.enums[item.type].numbers)[1:])
        if not isinstance(value, bytes):
            raise self.error(f"needs a string for {name}")
        return memoryview(value) if item.type == BYTES else value.decode(errors="replace")

    def flag(self, name: str, value: Attribute) -> bool:
        if isinstance(value, Number) and value.text in (b"0", b"1"):
            return value.text == b"1"
        if not isinstance(value, bool):
            raise self.error(f"needs true or false for {name}")
        return value

    def member(self, name: str, value: Attribute, members: list[str]) -> str:
        word = value.decode(errors="replace") if isinstance(value, bytes) else value
        if not isinstance(word, str) or _MEMBERS.get(word, word) not in members:
            choices = " or ".join(MEMBER_NAMES.get(member, member) for member in members)
            found = f", not {word[:40]}" if isinstance(word, str) else ""
            raise self.error(f"needs {choices} for {name}{found}")
        return _MEMBERS.get(word, word)
