"""The grammar of types and attributes, and the locations and resources that they refer to."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...graph.blocks import DYNAMIC
from ...graph.graph import Quantization
from ...graph.locations import Parts, mlir_parts
from ...numerics import dtypes
from ...numerics.dtypes import Shape
from .scanner import WORD, Scanner
from .syntax import (
    ELEMENT_NAMES,
    Attribute,
    Attributes,
    Elements,
    FunctionType,
    Number,
    Operation,
    Type,
    other_type,
    tensor_type,
)

ALIAS = re.compile(rb"[#!][A-Za-z_$][\w$.-]*")
_NUMBER = re.compile(rb"-?\s*(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)")
_PLAIN_TENSOR = re.compile(rb"tensor<[\w?*]+>|!tosa\.shape<\d+>")
_TORCH_TENSOR = re.compile(rb"<(?:\*|\[((?:(?:\d{1,18}\b|\?)[, ]*)*)\]), *(\w+)>")
_PER_TENSOR = re.compile(rb"[^,{]*,\s*(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)\s*(?::\s*(-?\d{1,18})\s*)?")
_DIMENSION = re.compile(rb"(\d+|\?)\s*x")
_SIZE = re.compile(rb"\d{1,18}")
_STORAGE = re.compile(rb"[su]?i\d+|u\d+|\w+")
_BARE_SYMBOL = re.compile(rb"[\w$.-]+")
_KEY_AHEAD = re.compile(rb"\w+\s*=")
_BUILTIN_TYPE = re.compile(
    rb"(?:[su]?i\d+|[bt]?f\d+\w*|index|none|mxi8|tensor|vector|memref|complex|tuple)(?![\w$.])"
)
_ELEMENTS = {name: dtype for dtype, name in ELEMENT_NAMES.items()} | {
    "mxi8": dtypes.MXINT8,
    "si8": dtypes.INT8,
    "si16": dtypes.INT16,
    "si32": dtypes.INT32,
    "si64": dtypes.INT64,
}
_SHALLOWEST_LIMIT = 16  # so that a low limit on control flow leaves ordinary attributes alone


class AttributeParser:
    """Parses types and attributes at a scanner's cursor."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.type_aliases: dict[str, Type] = {}
        self.aliases: Attributes = {}
        self._plain_types: dict[bytes, Type] = {}
        self._depth = 0

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > max(self.scanner.nesting, _SHALLOWEST_LIMIT):
            raise self.scanner.too_deep("brackets", self.scanner.at)
        yield
        self._depth -= 1

    def type(self) -> Type:
        """A model states the same few types over and over, so those are parsed once."""
        scanner = self.scanner
        plain = _PLAIN_TENSOR.match(scanner.data, scanner.at)
        if plain and plain[0] in self._plain_types:
            scanner.move_to(plain.end())
            return self._plain_types[plain[0]]
        with self._nested():
            parsed = self._type()
        if plain:
            self._plain_types[plain[0]] = parsed
        return parsed

    def _type(self) -> Type:
        scanner, start = self.scanner, self.scanner.at
        if scanner.sees(b"("):
            self.function_type()
            return other_type("a function type")
        name = scanner.need(ALIAS if scanner.sees(b"!") else _BUILTIN_TYPE, "a type")
        if name in _ELEMENTS:
            return Type(_ELEMENTS[name], is_element=True, text=name)
        if name == "tensor":
            return self._tensor()
        if name == "!tosa.shape":
            scanner.expect(b"<")
            length = int(scanner.need(_SIZE, "the length of a shape"))
            scanner.expect(b">")
            return Type(dtypes.SHAPE, (length,), text=f"!tosa.shape<{length}>")
        if name == "!torch.vtensor" and (torch := scanner.take(_TORCH_TENSOR)):
            sizes = re.findall(rb"\d+|\?", torch[1] or b"")
            shape = tuple(DYNAMIC if size == b"?" else int(size) for size in sizes)
            dtype = _ELEMENTS.get(torch[2].decode(), dtypes.UNKNOWN)
            return Type(dtype, None if torch[1] is None else shape, text=name + torch[0].decode())
        if name == "!tosa.block_scaled":
            return self._block_scaled()
        if name.startswith("!quant.") and name != "!quant.calibrated" and scanner.sees(b"<"):
            return self._quantized(name)
        if scanner.sees(b"<"):
            scanner.group()
            return other_type(f"{name}<...>")
        if name.startswith("!") and "." not in name:
            if name not in self.type_aliases:
                raise scanner.error(f"the type alias {name} is not defined", start)
            return self.type_aliases[name]
        return other_type(name)

    def _tensor(self) -> Type:
        scanner = self.scanner
        scanner.expect(b"<")
        shape = self._dimensions()
        element = self.type()
        if scanner.accept(b","):
            self.attribute()  # an encoding
        scanner.expect(b">")
        return Type(
            element.dtype if element.is_element else dtypes.UNKNOWN,
            shape,
            text=tensor_type(shape, element.text),
            is_quantized=element.is_quantized,
            quantization=element.quantization,
            scales=element.scales,
        )

    def _dimensions(self) -> Shape | None:
        scanner = self.scanner
        if scanner.accept(b"*"):
            scanner.expect(b"x")
            return None
        sizes = []
        while match := scanner.take(_DIMENSION):
            if match[1] != b"?" and not _SIZE.fullmatch(match[1]):
                raise scanner.error("this dimension is too large", match.start())
            sizes.append(DYNAMIC if match[1] == b"?" else int(match[1]))
        return tuple(sizes)

    def _quantized(self, name: str) -> Type:
        """Only the storage type matters: the operators state their own zero points and scales."""
        scanner, start = self.scanner, self.scanner.at
        scanner.expect(b"<")
        storage = scanner.need(_STORAGE, "a storage type")
        scanner.at = start
        stated = _PER_TENSOR.fullmatch(scanner.data[scanner.group()])
        dtype = _ELEMENTS.get(re.sub(r"^u(?=\d)", "ui", storage), dtypes.UNKNOWN)
        return Type(
            dtype,
            is_element=True,
            text=f"{name}<{storage}:...>",
            is_quantized=True,
            quantization=Quantization(float(stated[1]), int(stated[2] or 0)) if stated else None,
        )

    def _block_scaled(self) -> Type:
        scanner = self.scanner
        scanner.expect(b"<")
        block = scanner.need(WORD, "a block shape")
        scanner.expect(b":")
        scale = self.type()
        scanner.expect(b":")
        element = self.type()
        scales = scanner.group() if scanner.accept(b",") else None
        scanner.expect(b">")
        dtype = dtypes.UNKNOWN
        if block == "BLOCK_SHAPE_32" and scale.dtype is dtypes.FP8UE8M0:
            dtype = dtypes.BLOCK_SCALED.get(element.dtype, dtypes.UNKNOWN)
        text = f"!tosa.block_scaled<{block}:{scale.text}:{element.text}>"
        return Type(dtype, is_element=True, text=text, scales=scales)

    def types(self) -> list[Type]:
        """One type, or any number in parentheses."""
        return self.scanner.items(b")", self.type) if self.scanner.accept(b"(") else [self.type()]

    def function_type(self) -> FunctionType:
        self.scanner.expect(b"(")
        inputs = self.scanner.items(b")", self.type)
        self.scanner.expect(b"->")
        return FunctionType(inputs, self.types())

    def symbol(self) -> str:
        self.scanner.expect(b"@")
        return self.name(_BARE_SYMBOL, "the name of a symbol")

    def name(self, bare: re.Pattern[bytes], what: str) -> str:
        if self.scanner.sees(b'"'):
            return self.scanner.string().decode(errors="replace")
        return self.scanner.need(bare, what)

    def dictionary(self) -> Attributes:
        """Empty unless a brace comes next."""
        if self.scanner.sees(b"{-#") or not self.scanner.accept(b"{"):
            return {}
        return self._entries(b"}")

    def _entries(self, closer: bytes) -> Attributes:
        scanner = self.scanner
        found: Attributes = {}

        def entry() -> None:
            start, key = scanner.at, self.name(WORD, "the name of an attribute")
            if key in found:
                raise scanner.error(f"the attribute {key!r} is stated twice", start)
            found[key] = self.attribute() if scanner.accept(b"=") else True

        scanner.items(closer, entry)
        return found

    def attribute(self) -> Attribute:
        scanner = self.scanner
        if number := scanner.take(_NUMBER):
            return Number(number[0], self.type() if scanner.accept(b":") else None)
        with self._nested():
            return self._attribute()

    def _attribute(self) -> Attribute:
        scanner = self.scanner
        if scanner.sees(b'"'):
            text = scanner.string()
            self._pass_over_type()
            return text
        if scanner.accept(b"["):
            return scanner.items(b"]", self.attribute)
        if scanner.accept(b"{"):
            return self._entries(b"}")
        if scanner.sees(b"@"):
            symbol = self.symbol()
            while scanner.accept(b"::"):
                symbol = self.symbol()
            return symbol
        if scanner.sees(b"#"):
            stated = self._of_a_dialect()
            self._pass_over_type()
            return stated
        if scanner.sees(b"("):
            return self.function_type()
        if scanner.sees(b"!") or _BUILTIN_TYPE.match(scanner.data, scanner.at):
            return self.type()
        return self._after_keyword()

    def _pass_over_type(self) -> None:
        if self.scanner.accept(b":"):
            self.type()

    def _after_keyword(self) -> Attribute:
        scanner, start = self.scanner, self.scanner.at
        word = scanner.need(WORD, "an attribute")
        if word in ("true", "false"):
            return word == "true"
        if word in ("dense", "sparse", "dense_resource"):
            return self._elements(word, start)
        if word == "array":
            scanner.expect(b"<")
            self.type()
            scanner.accept(b":")
            return scanner.items(b">", self.attribute)
        if not scanner.sees((b"<", b"(", b"[")):
            return word
        while scanner.sees((b"<", b"(", b"[")):  # a location, an affine map and the like
            scanner.group()
        self._pass_over_type()
        return None

    def _elements(self, form: str, start: int) -> Elements:
        scanner, opening = self.scanner, self.scanner.at
        scanner.expect(b"<")
        stated = None
        if form == "dense" and scanner.sees((b"tensor", b"!")):
            stated = self.type()
            scanner.expect(b":")
        first = scanner.at
        scanner.at = opening
        span = slice(first, scanner.group().stop)
        if stated is None:
            scanner.expect(b":")
            stated = self.type()
        return Elements(form, span, stated, start)

    def _of_a_dialect(self) -> Attribute:
        scanner, start = self.scanner, self.scanner.at
        name = scanner.need(ALIAS, "an attribute")
        if not scanner.sees(b"<"):
            if "." not in name and name not in self.aliases:
                raise scanner.error(f"the alias {name} is not defined", start)
            return self.aliases.get(name)
        if name.partition(".")[0] != "#tosa":
            scanner.group()
            return None
        scanner.expect(b"<")
        if name == "#tosa":  # the long way: #tosa<conv_quant ...>
            scanner.need(WORD, "the name of an attribute")
        if _KEY_AHEAD.match(scanner.data, scanner.at):
            return self._entries(b">")
        members = scanner.items(b">", self.attribute)
        return members[0] if len(members) == 1 else members


_KEY = re.compile(rb"[A-Za-z_][\w$.-]*")


@dataclass
class Source:
    """A parsed file. Its slices are places in the scanner's text."""

    scanner: Scanner
    groups: list[list[Operation]] = field(default_factory=list)  # other text stands between them
    resources: dict[str, slice] = field(default_factory=dict)
    locations: dict[str, Parts] = field(default_factory=dict)
    is_plain: bool = True  # so that a compiler could read it: no other text, no loose operation

    def location_parts(self, span: slice) -> Parts:
        return mlir_parts(self.scanner.data[span].decode(errors="replace"), self.locations)

    def read_section(self, parts: AttributeParser) -> None:
        """Of the file's trailer. Only `dialect_resources: { builtin: { key: "0x.." } }` matters."""
        scanner = self.scanner

        def is_entry(wanted: str) -> bool:
            key = parts.name(_KEY, "a key")
            scanner.expect(b":")
            if key == wanted:
                scanner.expect(b"{")
            else:
                scanner.group()
            return key == wanted

        def dialect() -> None:
            if is_entry("builtin"):
                scanner.items(b"}", blob)

        def blob() -> None:
            key = parts.name(_KEY, "the key of a resource")
            scanner.expect(b":")
            self.resources[key] = scanner.string_span()

        if is_entry("dialect_resources"):
            scanner.items(b"}", dialect)
