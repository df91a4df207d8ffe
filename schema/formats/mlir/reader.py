"""MLIR text to a graph: one function, with its calls inlined and its regions as blocks."""

from __future__ import annotations

import contextlib
import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ...errors import LimitError, plural, suggestion
from ...graph.assembler import Names, graph_of
from ...graph.blocks import CONSTANT_OPS, TO_THE_END, Block, Tensor
from ...graph.graph import Expectation, Graph
from ...limits import Limits
from ...numerics import dtypes
from ...spec.layouts import DIALECT_LAYOUTS
from ...spec.signatures import SIGNATURES
from ...spec.versions import Version
from .attribute_parser import Source
from .blocks import BlockDraft, Declarations, Shared, positional_name
from .entries import Entries, Entry
from .glue import GLUE
from .harness import Harness
from .old_forms import needs_draft, operator_name, respell, trim_window, version_of
from .symbols import CallGraph, Module
from .syntax import Name, Operation, RegionSyntax, Type
from .translation import Translation

_LONGEST_KEPT = 1 << 23
_REGIONS = {"COND_IF": ("then", "else"), "WHILE_LOOP": ("cond", "body")}


def read_entries(text: bytes, limits: Limits, keep: bool = False) -> Entries:
    """With `keep`, a thread that reads the functions of a file in turn parses it only once."""
    with _pythons_limit():
        if keep and len(text) <= _LONGEST_KEPT:
            return _kept_entries(text, limits.nesting, threading.get_ident())
        return Entries(text, limits.nesting)


@lru_cache(maxsize=2)  # a file, and what a pass made of it
def _kept_entries(text: bytes, nesting: int, thread: int) -> Entries:
    return Entries(text, nesting)


def read_mlir(entry: Entry, limits: Limits, forced: Version | None, has_lines: bool) -> Graph:
    """`has_lines` is false for text that a converter made, which the user never sees."""
    with _pythons_limit():
        operations = CallGraph(entry.module, entry.function, limits).operations
        version = version_of(entry.module, operations, forced)
        shared = Shared(entry.source, DIALECT_LAYOUTS[version or Version.V1_0], has_lines)
        reader = _Reader(entry.source, entry.module, shared, limits)
        blocks, expectations = reader.read(entry.function, operations)
    if version is None:
        version = Version.V1_1 if any(map(needs_draft, blocks)) else Version.V1_0
    return replace(
        graph_of(blocks, DIALECT_LAYOUTS[version]),
        departures=tuple(shared.departures),
        function=entry.label,
        expectations=tuple(expectations),
        aliases=_aliases(blocks[0]),
        quantization=reader.declared.quantization(entry.function),
    )


@contextlib.contextmanager
def _pythons_limit() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise LimitError("the nesting is past Python's limit; see sys.setrecursionlimit") from None


def _aliases(main: Block) -> dict[str, str]:
    """Descriptors that were made with Arm's tools name every port by its position."""
    sides = {"Input": main.inputs, "Output": main.outputs}
    names = {
        positional_name(side, at): name for side in sides for at, name in enumerate(sides[side])
    }
    return {alias: name for alias, name in names.items() if alias not in main.by_name}


@dataclass(frozen=True)
class _Frame:
    """Where operations are read: in which block, and in which call of a function."""

    block: BlockDraft
    values: ChainMap[str, Tensor] = field(default_factory=ChainMap)
    prefix: str = ""  # of the names of its tensors


def _take_signs_from_types(step: Translation) -> None:
    for flag, side in (("input_unsigned", step.inputs), ("output_unsigned", step.outputs)):
        if side and side[0].dtype in (dtypes.UINT8, dtypes.UINT16):
            step.stated[flag] = True


class _Reader:
    """Turns one function, and those that it calls, into blocks."""

    def __init__(self, source: Source, module: Module, shared: Shared, limits: Limits) -> None:
        self.scanner = source.scanner
        self.module = module
        self.shared = shared
        self.declared = Declarations(module, shared, limits)
        self.harness = Harness(self.declared)
        self.labels = Names(["main"])  # of blocks and of calls
        self.blocks: list[Block] = []

    def read(
        self, function: Operation, operations: Sequence[Operation]
    ) -> tuple[list[Block], list[Expectation]]:
        region, frame = function.regions[0], _Frame(BlockDraft("main", self.shared))
        input_names, output_names = self.declared.port_names(function)
        for variable in self.declared.read_variables(operations):
            frame.block.declare(variable)
        inputs = self.arguments(function, region, frame, input_names)
        ports = dict(zip(input_names, inputs, strict=True))
        wanted = [None if name in ports else name for name in output_names]
        results = self.function_body(function, frame, wanted)
        ending = region.operations[-1]
        returned = [
            (n, t) for n, t in zip(output_names, results, strict=True) if t not in self.shared.host
        ]
        self.shared.refuse_host_values(ending, [t for t in results if t in self.shared.cast_from])
        for name, tensor in returned:
            if ports.setdefault(name, tensor) is not tensor:
                raise self.scanner.error(f"two ports are named {name!r}", function.at)
            if name not in frame.block.tensors:
                copy = Tensor(name, tensor.shape, tensor.dtype, tensor.ranked)
                frame.block.add(Translation("IDENTITY", ending, self.scanner, [tensor], [copy], {}))
        outputs = [frame.block.tensors[name] for name, _ in returned]
        outputs, expectations = self.harness.outputs(frame.block, outputs)
        return [frame.block.finish(inputs, outputs), *self.blocks], expectations

    def define(self, name: Name, tensor: Tensor, frame: _Frame) -> None:
        if name.key in frame.values:
            raise self.scanner.error(f"{name.text} is defined twice", name.at)
        frame.values[name.key] = tensor

    def tensor_name(self, name: Name, frame: _Frame) -> str:
        text = frame.prefix + name.text
        return self.shared.reserved.fresh(text) if text in self.shared.reserved.taken else text

    def arguments(
        self, owner: Operation, region: RegionSyntax, frame: _Frame, names: Sequence[str] = ()
    ) -> list[Tensor]:
        names = names or [self.tensor_name(name, frame) for name, _ in region.arguments]
        tensors = []
        for (name, stated), tensor_name in zip(region.arguments, names, strict=True):
            tensors.append(frame.block.declare(self.declared.tensor(tensor_name, stated, owner)))
            self.define(name, tensors[-1], frame)
        return tensors

    def operands(self, operation: Operation, frame: _Frame) -> list[Tensor]:
        for name in operation.operands:
            if name.key not in frame.values:
                raise self.scanner.error(f"the value {name.text} is not defined", name.at)
        tensors = [frame.values[name.key] for name in operation.operands]
        if operation.operand_types is not None:
            self.check_types(operation, "operand", tensors, operation.operand_types)
        return tensors

    def check_types(
        self, operation: Operation, what: str, tensors: Sequence[Tensor], types: Sequence[Type]
    ) -> None:
        if len(tensors) != len(types):
            counts = f"{plural(len(tensors), what)}, but {plural(len(types), 'type')} for them"
            raise self.scanner.error(f"{operation.name} has {counts}", operation.at)
        for position, (tensor, stated) in enumerate(zip(tensors, types, strict=True)):
            shape = tensor.shape if tensor.ranked else None
            if tensor.dtype is not stated.dtype or shape != stated.shape:
                raise self.scanner.error(
                    f"{what} {position} of {operation.name} is stated as {stated.text}, "
                    f"but {tensor.name!r} is {tensor.describe()}",
                    operation.at,
                )

    def function_body(
        self, function: Operation, frame: _Frame, wanted: Sequence[str | None]
    ) -> list[Tensor]:
        region = function.regions[0]
        results = self.body(function, region, frame, wanted)
        stated = self.declared.function_type(function).results
        self.check_types(region.operations[-1], "result", results, stated)
        return results

    def body(
        self,
        owner: Operation,
        region: RegionSyntax,
        frame: _Frame,
        wanted: Sequence[str | None] = (),
    ) -> list[Tensor]:
        """What the region returns. Those values take the `wanted` names where they can."""
        terminator = "func.return" if owner.name == "func.func" else "tosa.yield"
        if not region.operations or region.operations[-1].name != terminator:
            raise self.scanner.error(f"{owner.name} does not end with {terminator}", owner.at)
        *operations, ending = region.operations
        values = dict(zip(wanted, ending.operands, strict=False))  # a name goes to one value
        names = {name.key: port for port, name in reversed(values.items()) if port is not None}
        for operation in operations:
            if self.harness.takes(operation):
                results = self.harness.read(operation, self.operands(operation, frame), frame.block)
            elif operation.name == "func.call":
                results = self.inline(operation, frame, names)
            elif operation.name == "tosa.variable":
                continue
            else:
                results = self.operator(operation, frame, names)
            for name, tensor in zip(operation.results, results, strict=False):
                self.define(name, tensor, frame)
        return self.operands(ending, frame)

    def inline(self, call: Operation, frame: _Frame, names: Mapping[str, str]) -> list[Tensor]:
        function, given = self.module.callee(call), self.operands(call, frame)
        arguments = function.regions[0].arguments
        self.check_types(call, "argument", given, [stated for _, stated in arguments])
        label = self.labels.fresh(self.module.symbol(function, "sym_name"))
        inner = _Frame(frame.block, prefix=f"{label}/")
        for (name, _), tensor in zip(arguments, given, strict=True):
            self.define(name, tensor, inner)
        results = self.function_body(function, inner, [names.get(n.key) for n in call.results])
        self.check_types(call, "result", results, call.result_types)
        return results

    def operator(
        self, operation: Operation, frame: _Frame, names: Mapping[str, str]
    ) -> list[Tensor]:
        shared, op = self.shared, self.known_operator(operation)
        inputs = self.operands(operation, frame)
        tensor_names = [names.get(n.key) or self.tensor_name(n, frame) for n in operation.results]
        if not operation.results:  # results that nothing uses need no names
            tensor_names = [shared.reserved.fresh(operation.name) for _ in operation.result_types]
        outputs = [
            self.declared.tensor(name, stated, operation)
            for name, stated in zip(tensor_names, operation.result_types, strict=True)
        ]
        step = Translation(op, operation, self.scanner, inputs, outputs, dict(operation.attributes))
        if operation.name in GLUE:
            shared.depart("other_dialect", operation, f"it stands for {op}")
            GLUE[operation.name][1](step, frame.block)
        if len(operation.regions) != len(_REGIONS.get(op, ())):
            raise step.error(f"has {plural(len(operation.regions), 'region')}")
        if op in CONSTANT_OPS:
            self.declared.fill_constant(step)
        elif op in _REGIONS:
            self.control_flow(step, frame)
        elif op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            variable = frame.block.declare(self.declared.variable(step))
            (step.inputs if op == "VARIABLE_READ" else step.outputs).append(variable)
        elif step.op == "SLICE":
            step.attrs[TO_THE_END] = True
        elif op == "RESCALE":
            _take_signs_from_types(step)
        if shared.layout.version < Version.V1_0 and outputs:
            respell(step, frame.block)
        step.read_attributes(shared.layout)
        if shared.layout.version < Version.V1_0:
            trim_window(step, frame.block)
        frame.block.add(step)
        return step.outputs

    def known_operator(self, operation: Operation) -> str:
        op = GLUE[operation.name][0] if operation.name in GLUE else operator_name(operation)
        if operation.name in ("tosa.apply_scale", "builtin.module", "func.func"):
            problem = f"{operation.name} is not an operator of the TOSA specification"
            raise self.scanner.unsupported(problem, operation.at)
        if operation.name in ("func.return", "tosa.yield"):
            raise self.scanner.error(f"{operation.name} must come last", operation.at)
        if op not in SIGNATURES or not operation.name.islower():
            hint = suggestion(operation.name, [f"tosa.{name.lower()}" for name in SIGNATURES], 0.85)
            raise self.scanner.error(f"there is no operation {operation.name}{hint}", operation.at)
        return op

    def control_flow(self, step: Translation, frame: _Frame) -> None:
        operation, arguments, regions = step.operation, [], []
        for role, region in zip(_REGIONS[step.op], operation.regions, strict=True):
            name = self.labels.fresh(f"{role}_line{operation.line}")
            inner = _Frame(BlockDraft(name, self.shared), frame.values.new_child(), frame.prefix)
            arguments.append(self.arguments(operation, region, inner))
            regions.append((inner.block, self.body(operation, region, inner)))
            self.shared.refuse_host_values(region.operations[-1], regions[-1][1])
            step.attrs[f"{role}_graph"] = name
        self.harness.leave_regions(step, frame.block, regions)
        for inputs, (block, results) in zip(arguments, regions, strict=True):
            self.blocks.append(block.finish(inputs, results))
        if step.op == "COND_IF" and not any(region.arguments for region in operation.regions):
            del step.inputs[1:]  # the branches use the outer values themselves
