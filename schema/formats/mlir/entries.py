"""The functions of a file, across its parts and modules, and which of them to run."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...errors import FormatError, InputError, TosaError, UnsupportedError, quoted, suggestion
from .attribute_parser import Source
from .parser import parse
from .pasted import parts_of
from .symbols import Module, has_body, refuse_foreign_operations
from .syntax import PORT_NAME, Attribute, FunctionType, Name, Operation, RegionSyntax, Type

_USUAL_ENTRIES = ("main", "forward")
_MOST_LISTED = 40


class Entry(NamedTuple):
    """A function with a body. Its `label` is its name, or `NAME:LINE` if others share that."""

    label: str
    name: str
    function: Operation
    module: Module
    source: Source

    @property
    def takes_arguments(self) -> bool:
        return bool(self.function.regions[0].arguments)

    @property
    def is_private(self) -> bool:
        return self.function.attributes.get("sym_visibility", b"public") != b"public"

    def answers_to(self, name: str) -> bool:
        return name.removeprefix("@") in (self.name, f"{self.name}:{self.function.line}")


class Entries:
    """A part that cannot be read spoils only what would need it."""

    def __init__(self, text: bytes, nesting: int) -> None:
        self.broken: dict[str, TosaError] = {}  # by a label that stands for the part's functions
        groups: list[list[Entry]] = []
        for number, part in enumerate(parts_of(text), 1):
            try:
                source = parse(part, nesting)
                groups += [list(_entries(source, group)) for group in source.groups]
            except (FormatError, UnsupportedError) as error:
                self.broken[f"part {number}"] = error
        counts = Counter(entry.name for group in groups for entry in group)
        self.groups = [
            [
                e._replace(label=f"{e.name}:{e.function.line}") if counts[e.name] > 1 else e
                for e in group
            ]
            for group in groups
        ]
        self.all = [entry for group in self.groups for entry in group]
        if not self.all:
            self._refuse_broken()
            raise FormatError("this MLIR text has no function with a body, so nothing can run")

    def _refuse_broken(self) -> None:
        for error in self.broken.values():
            raise copy.copy(error)  # whoever catches it may add the name of a file

    def chosen(self, wanted: str | None) -> Entry:
        """The function that is asked for, or else `main`, `forward` or the only public one."""
        if wanted is None:
            self._refuse_broken()
            found = _likeliest(self.all)
        else:
            found = self._named(wanted.removeprefix("@"))
        if len(found) > 1:
            has_lines = any(entry.label != entry.name for entry in found)
            form = "NAME, or NAME:LINE where several share it" if has_lines else "NAME"
            raise InputError(f"choose a function with --function {form}: {_listed(found)}")
        return found[0]

    def _named(self, name: str) -> list[Entry]:
        if name in self.broken:
            raise copy.copy(self.broken[name])
        found = [e for e in self.all if e.answers_to(name)]
        if not found:
            self._refuse_broken()
            hint = suggestion(name, [entry.label for entry in self.all], 0.8)
            raise InputError(
                f"there is no function {name!r}{hint or f'; it has {_listed(self.all)}'}"
            )
        return found

    def of_each_part(self) -> list[Entry]:
        """All that `chosen` would pick or offer, if each part were a file."""
        self._refuse_broken()
        return [entry for group in self.groups for entry in _likeliest(group)]

    def tests(self) -> list[Entry]:
        """Every function, but for those that are tested through a caller."""
        found = []
        for group in self.groups:
            called = {
                entry.module.symbol(operation, "callee")
                for entry in group
                for operation in _within([entry.function])
                if operation.name == "func.call"
            }
            called -= {e.name for e in group if not (e.takes_arguments or e.is_private)}
            found += [entry for entry in group if entry.name not in called] or _public(group)
        return found


def _likeliest(entries: list[Entry]) -> list[Entry]:
    usual = ([entry for entry in entries if entry.name == name] for name in _USUAL_ENTRIES)
    return next(filter(None, usual), None) or _public(entries)


def _public(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.is_private] or entries


def _listed(entries: Sequence[Entry]) -> str:
    more = f" and {len(entries) - _MOST_LISTED:,} more" if len(entries) > _MOST_LISTED else ""
    return quoted(entry.label for entry in entries[:_MOST_LISTED]) + more


def _entries(source: Source, operations: list[Operation]) -> Iterator[Entry]:
    for module in list(_modules(RegionSyntax([], operations), Module(source.scanner, {}), source)):
        for name, definitions in module.functions.items():
            for function in filter(has_body, definitions):
                yield Entry(name, name, function, module, source)


def _modules(region: RegionSyntax, module: Module, source: Source) -> Iterator[Module]:
    refuse_foreign_operations(region, module.scanner)
    yield module
    loose = []
    for operation in region.operations:
        if operation.name == "builtin.module":
            inner = Module(module.scanner, module.attributes | operation.attributes)
            for body in operation.regions:
                yield from _modules(body, inner, source)
        elif operation.name == "func.func":
            module.functions[module.symbol(operation, "sym_name")].append(operation)
        elif operation.name == "tosa.variable":
            module.variables[module.symbol(operation, "sym_name", "name")].append(operation)
        else:
            loose.append(operation)
    if loose and any(has_body(f) for same in module.functions.values() for f in same):
        raise module.scanner.error(f"{loose[0].name} is outside any func.func", loose[0].at)
    if loose:
        source.is_plain = False
        module.functions["main"].append(_as_function(loose))


def _within(operations: Iterable[Operation]) -> Iterator[Operation]:
    for operation in operations:
        yield operation
        for region in operation.regions:
            yield from _within(region.operations)


def _as_function(operations: list[Operation]) -> Operation:
    """Operations outside any function: it takes what they lack, and gives what they leave."""
    everything = list(_within(operations))
    defined = {name.key for operation in everything for name in operation.results}
    defined |= {name.key for o in everything for r in o.regions for name, _ in r.arguments}
    free: dict[str, tuple[Name, Type]] = {}
    for operation in everything:
        for name, stated in zip(operation.operands, operation.operand_types or (), strict=False):
            if name.key not in defined:
                free.setdefault(name.key, (name, stated))
    first, last = operations[0], operations[-1]
    if last.name in ("func.return", "tosa.yield"):
        operations = operations[:-1]
        results = list(zip(last.operands, last.operand_types or (), strict=False))
    else:
        used = {name.key for operation in everything for name in operation.operands}
        makers = [operation for operation in operations if operation.operands] or operations
        pairs = [pair for o in makers for pair in zip(o.results, o.result_types, strict=False)]
        results = [(name, stated) for name, stated in pairs if name.key not in used]

    def names(values: Iterable[tuple[Name, Type]]) -> list[Attribute]:
        return [{PORT_NAME: name.key.encode()} for name, _ in values]

    ending = Operation("func.return", last.at, last.line, operands=[name for name, _ in results])
    function = Operation("func.func", first.at, first.line)
    function.regions = [RegionSyntax(list(free.values()), [*operations, ending])]
    function.attributes = {
        "sym_name": "main",
        "function_type": FunctionType([t for _, t in free.values()], [t for _, t in results]),
        "arg_attrs": names(free.values()),
        "res_attrs": names(results),
    }
    return function
