"""MLIR text to a graph: one function, with its calls inlined and its regions as blocks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...errors import LimitError, plural, suggestion
from ...graph.assembler import Names, graph_of
from ...graph.blocks import CONSTANT_OPS, TO_THE_END, Block, Tensor
from ...graph.graph import Graph
from ...limits import Limits
from ...numerics import dtypes
from ...spec.layouts import DIALECT_LAYOUTS
from ...spec.signatures import SIGNATURES
from ...spec.versions import Version
from .attribute_parser import Source
from .blocks import BlockDraft, Declarations, Shared
from .old_forms import needs_draft, operator_name, respell, version_of
from .parser import parse
from .symbols import Module, Survey, find_entry
from .syntax import Name, Operation, RegionSyntax, Type
from .translation import Translation

_REGIONS = {"COND_IF": ("then", "else"), "WHILE_LOOP": ("cond", "body")}
_BORROWED = {"arith.constant": "CONST", "tensor.cast": "IDENTITY"}


def read_mlir(
    text: bytes,
    limits: Limits,
    forced: Version | None = None,
    function: str | None = None,
    has_lines: bool = True,
) -> Graph:
    """`has_lines` is false for text that a converter made, which the user never sees."""
    try:
        source = parse(text, limits.nesting)
        module, entry = find_entry(source.operations, source.scanner, function)
        operations = Survey(module, entry, limits).operations
        version = version_of(module, operations, forced)
        shared = Shared(source, DIALECT_LAYOUTS[version or Version.V1_0], has_lines)
        blocks = _Reader(source, module, shared, limits).read(entry, operations)
    except RecursionError:
        raise LimitError("the nesting is past Python's limit; see sys.setrecursionlimit") from None
    if version is None:
        version = Version.V1_1 if any(map(needs_draft, blocks)) else Version.V1_0
    graph = graph_of(blocks, DIALECT_LAYOUTS[version])
    name = module.symbol(entry, "sym_name")
    return replace(graph, departures=tuple(shared.departures), function=name)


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
        self.labels = Names(["main"])  # of blocks and of calls
        self.blocks: list[Block] = []

    def read(self, function: Operation, operations: Sequence[Operation]) -> list[Block]:
        region, frame = function.regions[0], _Frame(BlockDraft("main", self.shared))
        input_names, output_names = self.declared.port_names(function)
        for variable in self.declared.read_variables(operations):
            frame.block.declare(variable)
        inputs = self.arguments(function, region, frame, input_names)
        ports = dict(zip(input_names, inputs, strict=True))
        wanted = [None if name in ports else name for name in output_names]
        results = self.function_body(function, frame, wanted)
        ending = region.operations[-1]
        for name, tensor in zip(output_names, results, strict=True):
            if ports.setdefault(name, tensor) is not tensor:
                raise self.scanner.error(f"two ports are named {name!r}", function.at)
            if name not in frame.block.tensors:
                copy = Tensor(name, tensor.shape, tensor.dtype, tensor.ranked)
                frame.block.add(Translation("IDENTITY", ending, self.scanner, [tensor], [copy], {}))
        outputs = [frame.block.tensors[name] for name in output_names]
        return [frame.block.finish(inputs, outputs), *self.blocks]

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
            if operation.name == "func.call":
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
        if operation.name in _BORROWED:
            shared.depart("other_dialect", operation, f"it stands for {op}")
        if len(operation.regions) != len(_REGIONS.get(op, ())):
            raise step.error(f"has {plural(len(operation.regions), 'region')}")
        if op in CONSTANT_OPS:
            self.declared.fill_constant(step)
        elif op in _REGIONS:
            self.control_flow(step, frame)
        elif op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            variable = frame.block.declare(self.declared.variable(step))
            (step.inputs if op == "VARIABLE_READ" else step.outputs).append(variable)
        elif op == "SLICE":
            step.attrs[TO_THE_END] = True
        elif op == "RESCALE":
            _take_signs_from_types(step)
        if shared.layout.version < Version.V1_0 and outputs:
            respell(step, frame.block)
        step.read_attributes(shared.layout)
        frame.block.add(step)
        return step.outputs

    def known_operator(self, operation: Operation) -> str:
        op = _BORROWED.get(operation.name) or operator_name(operation)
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
        operation = step.operation
        for role, region in zip(_REGIONS[step.op], operation.regions, strict=True):
            name = self.labels.fresh(f"{role}_line{operation.line}")
            inner = _Frame(BlockDraft(name, self.shared), frame.values.new_child(), frame.prefix)
            inputs = self.arguments(operation, region, inner)
            self.blocks.append(inner.block.finish(inputs, self.body(operation, region, inner)))
            step.attrs[f"{role}_graph"] = name
        if step.op == "COND_IF" and not any(region.arguments for region in operation.regions):
            del step.inputs[1:]  # the branches use the outer values themselves
