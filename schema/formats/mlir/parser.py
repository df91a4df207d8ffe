"""The grammar of operations, in the generic form and in the custom forms of every release."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...errors import plural
from ...numerics import dtypes
from .attribute_parser import ALIAS, AttributeParser, Source
from .scanner import FIRST_WORDS, WORD, Scanner
from .syntax import (
    BUFFER_OPERATIONS,
    SCALAR_ARITHMETIC,
    Attribute,
    Elements,
    FunctionType,
    Name,
    Number,
    Operation,
    RegionSyntax,
    Type,
)

_SUFFIX = rb"(?:\d+|[A-Za-z$._-][\w$.-]*)"
_VALUE = re.compile(rb"%" + _SUFFIX)
_USE = re.compile(rb"%" + _SUFFIX + rb"(?:#\d+)?")
_LABEL = re.compile(rb"\^" + _SUFFIX)
_COUNT = re.compile(rb"[1-9]\d{0,8}")
_LOCATION = re.compile(rb"loc\s*(?=\()")
_SHORT_NAMES = {
    "module": "builtin.module",
    "func": "func.func",
    "return": "func.return",
    "call": "func.call",
    "unrealized_conversion_cast": "builtin.unrealized_conversion_cast",
}
# A line of a shell, a compiler or a person, unless it is more like a damaged operation.
_OTHER_TEXT = re.compile(rb'(?!%\w|\S*\s*=\s*"?tosa\.|"?(?:tosa|check)\.\w+"?\s*[(%])[^\n]+')
_AFTER_OTHER_TEXT = re.compile(rb'%\S+\s*=\s*"?tosa\.|func\.func\s.*@.*\{|check\.expect_\w+\(')
_PRINTED_TEXT = re.compile(rb'str\s*"(?:[^"\\\n]|\\.)*"|punctuation\s*<\w+>')
_FLAGS = re.compile(rb"read_only\b|(?:fastmath|overflow)<[^<>]*>")
_FLAG = Type(dtypes.BOOL, is_element=True, text="i1")
_INDEX = Type(dtypes.SHAPE, is_element=True, text="index")
_IS_AN_OPERAND = Number(b"%d" % dtypes.INT64.low, None)  # in a list of offsets or sizes
_REGIONS_AROUND_A_BODY = 3  # a module, perhaps in a module, and a function


def parse(data: bytes, nesting: int) -> Source:
    return _Parser(Scanner(data, nesting)).file()


class _Parser:
    """Parses operations and their regions."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.parts = AttributeParser(scanner)
        self.source = Source(scanner)
        self.depth = 0

    def file(self) -> Source:
        scanner, groups = self.scanner, self.source.groups
        groups.append([])
        while not scanner.is_done:
            is_mlir = FIRST_WORDS.match(scanner.data, scanner.at) or not scanner.starts_a_line
            if not is_mlir and (other := scanner.take(_OTHER_TEXT)):
                if _AFTER_OTHER_TEXT.search(re.sub(rb"`[^`]*`", b"", other[0])):
                    problem = "this line has MLIR after other text; remove that text, or the line"
                    raise scanner.error(problem, other.start())
                self.source.is_plain = False
                groups += [[]] if groups[-1] else []
            elif scanner.accept(b"{-#"):
                scanner.items(b"#-}", lambda: self.source.read_section(self.parts))
            elif scanner.sees((b"#", b"!")):
                self.alias()
            else:
                groups[-1].append(self.operation())
                if groups[-1][-1].is_foreign:
                    break
        return self.source

    def alias(self) -> None:
        name = self.scanner.need(ALIAS, "the name of an alias")
        self.scanner.expect(b"=")
        if name.startswith("!"):
            self.parts.type_aliases[name] = self.parts.type()
        elif location := self.location():
            self.source.locations[name] = self.source.location_parts(location)
            self.parts.aliases[name] = None
        else:
            self.parts.aliases[name] = self.parts.attribute()

    def location(self) -> slice | None:
        return self.scanner.group() if self.scanner.take(_LOCATION) else None

    def operation(self) -> Operation:
        scanner = self.scanner
        groups = self.result_groups()
        at, is_generic = scanner.at, scanner.sees(b'"')
        name = self.parts.name(WORD, "an operation")
        name = _SHORT_NAMES.get(name, name)
        if "." not in name and not is_generic:
            scanner.at = at
            raise scanner.expected("an operation")
        operation = Operation(name, at, scanner.line(at))
        if name not in _CUSTOM_FORMS and not name.startswith("tosa."):
            operation.is_foreign = True
            return operation
        form = _Parser.generic if is_generic else _CUSTOM_FORMS.get(name, _Parser.plain)
        form(self, operation)
        if name in SCALAR_ARITHMETIC:
            operation.is_foreign = not all(t.is_element for t in operation.result_types)
        if operation.is_foreign:
            return operation
        operation.location = self.location()
        named, count = sum(count for _, count in groups), len(operation.result_types)
        if groups and named != count:
            raise scanner.error(f"{name} has {plural(count, 'result')}, but {named} named", at)
        operation.results = [
            first if count == 1 else Name(f"{first.text}#{number}", first.at)
            for first, count in groups
            for number in range(count)
        ]
        return operation

    def result_groups(self) -> list[tuple[Name, int]]:
        scanner = self.scanner

        def group() -> tuple[Name, int]:
            name = self.value(_VALUE)
            return name, int(scanner.need(_COUNT, "a count")) if scanner.accept(b":") else 1

        return scanner.items(b"=", group) if scanner.sees(b"%") else []

    def value(self, pattern: re.Pattern[bytes] = _USE) -> Name:
        at = self.scanner.at
        return Name(self.scanner.need(pattern, "a value such as %0"), at)

    def operands(self) -> list[Name]:
        found = [self.value()] if self.scanner.sees(b"%") else []
        while found and self.scanner.accept(b","):
            found.append(self.value())
        return found

    def signature(self, operation: Operation) -> None:
        self.scanner.expect(b":")
        stated = self.parts.function_type()
        operation.operand_types, operation.result_types = stated.inputs, stated.results

    def add_attributes(self, operation: Operation, stated: dict[str, Attribute]) -> None:
        for key in stated.keys() & operation.attributes.keys():
            raise self.scanner.error(f"the attribute {key!r} is stated twice", operation.at)
        operation.attributes |= stated

    def dictionary(self, operation: Operation) -> None:
        self.add_attributes(operation, self.parts.dictionary())

    def keyword_dictionary(self, operation: Operation) -> None:
        if self.scanner.accept_word(b"attributes"):
            self.dictionary(operation)

    def region(self, arguments: list[tuple[Name, Type]] | None = None) -> RegionSyntax:
        """`arguments` are those that the operation has named already."""
        scanner, region = self.scanner, RegionSyntax(arguments or [], [])
        self.depth += 1
        if self.depth > scanner.nesting + _REGIONS_AROUND_A_BODY:
            raise scanner.too_deep("regions", scanner.at)
        scanner.expect(b"{")
        if scanner.take(_LABEL):
            if scanner.accept(b"("):
                region.arguments = [pair[:2] for pair in scanner.items(b")", self.argument)]
            scanner.expect(b":")
        while not scanner.accept(b"}"):
            region.operations.append(self.operation())
            if region.operations[-1].is_foreign:  # only its own dialect knows where it ends
                scanner.move_to(scanner.find_closer(b"}", scanner.at))
        self.depth -= 1
        return region

    def argument(self) -> tuple[Name, Type, Attribute]:
        """A function without a body need not name its arguments."""
        name = Name("", self.scanner.at)
        if self.scanner.sees(b"%"):
            name = self.value(_VALUE)
            self.scanner.expect(b":")
        stated, attributes = self.parts.type(), self.parts.dictionary()
        self.location()
        return name, stated, attributes

    def generic(self, operation: Operation) -> None:
        scanner = self.scanner
        scanner.expect(b"(")
        operation.operands = scanner.items(b")", self.value)
        if scanner.accept(b"<"):
            self.dictionary(operation)
            operation.inherent = list(operation.attributes)
            scanner.expect(b">")
        if scanner.accept(b"("):
            operation.regions = scanner.items(b")", self.region)
        self.dictionary(operation)
        self.signature(operation)

    def plain(self, operation: Operation) -> None:
        """Operands, then a dictionary or any of `name(value)` and `name<ENUM>`, then the type."""
        scanner = self.scanner
        operation.operands = self.operands()
        while keyword := scanner.take(WORD):
            closer = b">" if scanner.accept(b"<") else b")"
            if closer == b")":
                scanner.expect(b"(")
            operation.inherent.append(keyword[0].decode())
            self.add_attributes(operation, {keyword[0].decode(): self.parts.attribute()})
            scanner.expect(closer)
        self.dictionary(operation)
        self.signature(operation)

    def module(self, operation: Operation) -> None:
        if self.scanner.sees(b"@"):
            self.parts.symbol()
        self.keyword_dictionary(operation)
        operation.regions = [self.region()]

    def function(self, operation: Operation) -> None:
        scanner = self.scanner
        if visibility := scanner.take(WORD):
            operation.attributes["sym_visibility"] = visibility[0]
        operation.attributes["sym_name"] = self.parts.symbol()
        scanner.expect(b"(")
        arguments, results = scanner.items(b")", self.argument), []
        if scanner.accept(b"->"):
            if scanner.accept(b"("):
                results = scanner.items(b")", self.argument)
            else:
                results = [(Name("", scanner.at), self.parts.type(), {})]
        operation.attributes |= {
            "function_type": FunctionType([a[1] for a in arguments], [r[1] for r in results]),
            "arg_attrs": [attributes for _, _, attributes in arguments],
            "res_attrs": [attributes for _, _, attributes in results],
        }
        self.keyword_dictionary(operation)
        if scanner.sees(b"{") and not scanner.sees(b"{-#"):
            operation.regions = [self.region([pair[:2] for pair in arguments])]

    def terminator(self, operation: Operation) -> None:
        self.dictionary(operation)
        operation.operands = self.operands()
        self.dictionary(operation)
        if operation.operands:
            self.scanner.expect(b":")
            operation.operand_types = [self.parts.type()]
            while self.scanner.accept(b","):
                operation.operand_types.append(self.parts.type())

    def call(self, operation: Operation) -> None:
        operation.attributes["callee"] = self.parts.symbol()
        self.scanner.expect(b"(")
        operation.operands = self.scanner.items(b")", self.value)
        self.dictionary(operation)
        self.signature(operation)

    def constant(self, operation: Operation) -> None:
        self.dictionary(operation)
        value = operation.attributes["value"] = self.parts.attribute()
        if isinstance(value, bool):
            operation.result_types = [_FLAG]
        elif not isinstance(value, (Elements, Number)) or value.type is None:
            operation.is_foreign = True
        else:
            operation.result_types = [value.type]

    def source_type(self, operation: Operation) -> Type:
        self.dictionary(operation)
        self.scanner.expect(b":")
        return self.parts.type()

    def cast(self, operation: Operation) -> None:
        operation.operands = [self.value()]
        operation.operand_types = [self.source_type(operation)]
        self.scanner.expect(b"->" if operation.name.startswith("torch_c.") else b"to")
        operation.result_types = [self.parts.type()]

    def elementwise(self, operation: Operation) -> None:
        """Operands and one type, which is the result's too unless `to` names another."""
        operation.operands = self.operands()
        self.scanner.take(_FLAGS)
        stated = self.source_type(operation)
        if "dealloc" not in operation.name:
            operation.result_types = [
                self.parts.type() if self.scanner.accept_word(b"to") else stated
            ]

    def printing(self, operation: Operation) -> None:
        if self.scanner.sees(b"%"):
            operation.operands = [self.value()]
            operation.operand_types = [self.source_type(operation)]
        self.scanner.take(_PRINTED_TEXT)

    def check(self, operation: Operation) -> None:
        """`(%actual, EXPECTED, atol 0.1, rtol 0.1) : TYPE`, of which only the first is needed."""
        scanner = self.scanner

        def argument() -> None:
            if scanner.sees(b"%"):
                operation.operands.append(self.value())
                return
            name = next(
                (word for word in ("atol", "rtol") if scanner.accept_word(word.encode())), "value"
            )
            self.add_attributes(operation, {name: self.parts.attribute()})

        scanner.expect(b"(")
        scanner.items(b")", argument)
        operation.operand_types = [self.source_type(operation)] * len(operation.operands)

    def indices(self, operation: Operation, name: str) -> None:
        """A list of numbers and values. The values become operands."""

        def index() -> Attribute:
            if not self.scanner.sees(b"%"):
                return self.parts.attribute()
            operation.operands.append(self.value())
            return _IS_AN_OPERAND

        self.scanner.expect(b"[")
        operation.attributes[name] = self.scanner.items(b"]", index)

    def extraction(self, operation: Operation) -> None:
        operation.operands = [self.value()]
        for role in ("offsets", "sizes", "strides"):
            self.indices(operation, f"static_{role}")
        self.indexed_types(operation, b"to")

    def reassociation(self, operation: Operation) -> None:
        operation.operands = [self.value()]
        operation.attributes["reassociation"] = self.parts.attribute()
        if self.scanner.accept_word(b"output_shape"):
            self.indices(operation, "static_output_shape")
        self.indexed_types(operation, b"into")

    def indexed_types(self, operation: Operation, word: bytes) -> None:
        operation.operand_types = [
            self.source_type(operation),
            *[_INDEX] * (len(operation.operands) - 1),
        ]
        self.scanner.expect(word)
        operation.result_types = [self.parts.type()]

    def concatenation(self, operation: Operation) -> None:
        self.scanner.expect(b"dim")
        self.scanner.expect(b"(")
        operation.attributes["dim"] = self.parts.attribute()
        self.scanner.expect(b")")
        self.plain(operation)

    def assignments(self, operation: Operation) -> list[Name]:
        """`(%inner = %outer, ...)`, which adds operands. The inner names are returned."""

        def assignment() -> Name:
            inner = self.value(_VALUE)
            self.scanner.expect(b"=")
            operation.operands.append(self.value())
            return inner

        return self.scanner.items(b")", assignment) if self.scanner.accept(b"(") else []

    def conditional(self, operation: Operation) -> None:
        scanner = self.scanner
        operation.operands = [self.value()]
        names, types = self.assignments(operation), []
        if scanner.accept(b":"):
            condition = self.parts.type()
            types = self.parts.types() if scanner.sees(b"(") else []
            operation.operand_types = [condition, *types]
        if scanner.accept(b"->"):
            operation.result_types = self.parts.types()
        arguments = list(zip(names, types, strict=False))
        operation.regions = [self.region(arguments)]
        if scanner.accept_word(b"else"):
            operation.regions.append(self.region(arguments))
        self.dictionary(operation)

    def loop(self, operation: Operation) -> None:
        names = self.assignments(operation)
        self.signature(operation)
        arguments = list(zip(names, operation.operand_types or (), strict=False))
        condition = self.region(arguments)
        self.scanner.expect(b"do")
        operation.regions = [condition, self.region()]
        self.keyword_dictionary(operation)

    def variable(self, operation: Operation) -> None:
        operation.attributes["name"] = self.parts.symbol()
        self.dictionary(operation)
        if self.scanner.accept(b"="):
            operation.attributes["initial_value"] = self.parts.attribute()
        else:
            self.scanner.expect(b":")
            operation.attributes["type"] = self.parts.type()

    def variable_access(self, operation: Operation) -> None:
        operation.attributes["name"] = self.parts.symbol()
        if self.scanner.accept(b","):
            operation.operands = [self.value()]
        self.dictionary(operation)
        self.scanner.expect(b":")
        if operation.operands:
            operation.operand_types = [self.parts.type()]
        else:
            operation.result_types = [self.parts.type()]


_CHECKS = ("true", "false", "all_true", "eq", "eq_const", "almost_eq", "almost_eq_const")
_CUSTOM_FORMS: dict[str, Callable[[_Parser, Operation], None]] = {
    "builtin.module": _Parser.module,
    "func.func": _Parser.function,
    "func.return": _Parser.terminator,
    "func.call": _Parser.call,
    "arith.constant": _Parser.constant,
    "util.unfoldable_constant": _Parser.constant,
    "util.optimization_barrier": _Parser.elementwise,
    "builtin.unrealized_conversion_cast": _Parser.cast,
    "torch_c.to_builtin_tensor": _Parser.cast,
    "torch_c.from_builtin_tensor": _Parser.cast,
    "tensor.cast": _Parser.cast,
    "tensor.extract_slice": _Parser.extraction,
    "tensor.collapse_shape": _Parser.reassociation,
    "tensor.expand_shape": _Parser.reassociation,
    "tensor.concat": _Parser.concatenation,
    "vector.print": _Parser.printing,
    **dict.fromkeys([*BUFFER_OPERATIONS, *SCALAR_ARITHMETIC], _Parser.elementwise),
    **{f"check.expect_{kind}": _Parser.check for kind in _CHECKS},
    "tosa.yield": _Parser.terminator,
    "tosa.cond_if": _Parser.conditional,
    "tosa.while_loop": _Parser.loop,
    "tosa.variable": _Parser.variable,
    "tosa.variable_read": _Parser.variable_access,
    "tosa.variable_write": _Parser.variable_access,
    "tosa.variable.read": _Parser.variable_access,
    "tosa.variable.write": _Parser.variable_access,
}
