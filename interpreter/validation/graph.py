"""Validating a whole graph. It finds every violation that it can, and raises none of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...schema.errors import IllegalGraphError, Violation, quoted, suggestion
from ...schema.graph.blocks import CONSTANT_OPS, TO_THE_END, Block, Filling, Tensor, parts_of
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Literal, Node, in_running_order, needed_names
from ...schema.graph.upgrade import upgrade_block, variables_of
from ...schema.limits import Limits, past_limit
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ..ops import OPS
from ..ops.control_flow import called_blocks, check_calls
from ..rules import OUTSIDE, Fault, Faults, Level, Measures, error_if
from . import dialect
from . import node as node_checks
from .node import HIGHEST_RANK, folded_shape

DECLARED = error_if("tensor_declared", "Every name that a block uses is declared in it")
PRODUCED = error_if("tensor_produced", "Every tensor that is used is an input or has a producer")
SINGLE_SOURCE = error_if("single_source", "A name has one declaration and one producer")
ACYCLIC = error_if("acyclic", "No tensor depends on itself")
CONSTANT_DATA = error_if("constant_data", "A constant has a fixed shape, and data to fill it")

_MOST_SUGGESTIONS = 3  # each one scans every name


def check_constant(tensor: Tensor) -> Faults:
    if not tensor.is_static:
        yield CONSTANT_DATA(f"constant {tensor.name!r} has a dynamic shape", tensor.name)
    elif missing := tensor.missing_bytes():
        yield CONSTANT_DATA(
            f"the data of {tensor.name!r} is {missing} bytes too short for {tensor.describe()}",
            tensor.name,
        )


def check_names(block: Block) -> Iterator[Violation]:
    for tensor in block.tensors:
        first = block.by_name[tensor.name]
        if first is not tensor and (first.describe(), first.data) != (
            tensor.describe(),
            tensor.data,
        ):
            yield SINGLE_SOURCE(f"{tensor.name!r} is declared twice, differently").at(None)
    for side, names in (("input", block.inputs), ("output", block.outputs)):
        for name in names:
            if name not in block.by_name:
                found = f"{side} {name!r} of block {block.name!r} is not declared"
                yield DECLARED(found, name).at(None)


def check_wiring(block: Block, nodes: Sequence[Node]) -> Iterator[Violation]:
    sources: dict[str, str] = {}
    for name in block.inputs:
        if name in sources:
            yield SINGLE_SOURCE(f"{name!r} is an input of {block.name!r} twice", name).at(None)
        sources[name] = "an input of the block"
    undeclared = 0
    for node in nodes:
        for name in (*node.written.inputs, *node.written.outputs):
            if name not in block.by_name:
                undeclared += 1
                hint = (
                    suggestion(name, block.by_name, 0.8) if undeclared <= _MOST_SUGGESTIONS else ""
                )
                yield DECLARED(f"the tensor {name!r} is not declared{hint}", name).at(node)
        for tensor in node.outputs:
            if tensor.name in sources:
                found = f"{tensor.name!r} is already {sources[tensor.name]}"
                yield SINGLE_SOURCE(found, tensor.name).at(node)
            sources[tensor.name] = "the output of another operator"
    for node in nodes:
        for name in dict.fromkeys(needed_names(node)):
            if name not in sources and name in block.by_name:
                yield PRODUCED(f"nothing produces its input {name!r}", name).at(node)
    for name in block.outputs:
        if name not in sources and name in block.by_name:
            found = f"nothing produces {name!r}, an output of block {block.name!r}"
            yield PRODUCED(found, name).at(None)


def check_cycle(cycle: Sequence[Node]) -> Iterator[Violation]:
    if names := [node.output.name for node in cycle]:
        yield ACYCLIC(f"it is part of a cycle through {quoted(names[:8])}", names[0]).at(cycle[0])


NESTING_DEPTH = error_if("nesting_depth", "Control flow nests no deeper than the level allows")


@dataclass(frozen=True, eq=False, repr=False)
class CheckedBlock:
    """Nodes in running order. Each tensor is one object, shared by its producer and consumers.

    `late` nodes depend on a shape or parameter that only a run knows, and are checked again then.
    """

    name: str
    nodes: Sequence[Node]
    tensors: Mapping[str, Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    late: frozenset[Node]
    constants: Mapping[Tensor, Array | None]  # None where the value is still in the file's bytes

    def constant(self, tensor: Tensor) -> Array | None:
        """The value of a constant or of a folded shape."""
        if tensor not in self.constants:
            return None
        value = self.constants[tensor]
        return tensor.decode() if value is None else value

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        """The node that makes each tensor, by name."""
        return {tensor.name: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def readers(self) -> Mapping[Tensor, Sequence[Node]]:
        """The nodes that read each tensor, once for each operand that it is."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    @cached_property
    def whole_names(self) -> Mapping[str, str]:
        """The name of each input and result, by its own or by that of either of its parts."""
        tensors = [*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)]
        parts = {part.name: tensor.name for tensor in tensors for part in parts_of(tensor)}
        return parts | {tensor.name: tensor.name for tensor in tensors}

    def upstream(
        self, names: Iterable[str], follows: Callable[[Tensor], bool] = lambda tensor: True
    ) -> list[Node]:
        """The nodes behind these tensors, in running order, by the operands that it `follows`."""
        pending, found = list(names), set()
        while pending:
            if (node := self.producers.get(pending.pop())) and node not in found:
                found.add(node)
                pending += [
                    t.name for t in node.inputs if not isinstance(t, Literal) and follows(t)
                ]
        return sorted(found, key=self._places.__getitem__)

    @cached_property
    def _places(self) -> Mapping[Node, int]:
        return {node: place for place, node in enumerate(self.nodes)}


@dataclass(eq=False, repr=False)
class Validation:
    """A graph's checked blocks, and the rules that it breaks.

    Only if `illegal` is empty may the blocks run.
    """

    graph: Graph
    level: Level
    blocks: dict[Block, CheckedBlock] = field(default_factory=dict)
    variables: dict[str, Tensor] = field(default_factory=dict)
    illegal: list[Violation] = field(default_factory=list)
    past_level: list[Violation] = field(default_factory=list)
    tolerated: list[Violation] = field(default_factory=list)  # illegal to a strict reader
    elided: list[str] = field(default_factory=list)  # constants and variables, as in a message
    broken: set[Node] = field(default_factory=set)  # nodes whose kernels must not run

    @property
    def main(self) -> CheckedBlock:
        return self.blocks[self.graph.main]

    def block_in(self, scope: Sequence[tuple[str, int]]) -> CheckedBlock:
        """The block that a run is in, from those that it has entered."""
        return self.blocks[self.graph.callable_blocks[scope[-1][0]] if scope else self.graph.main]

    @property
    def nodes(self) -> list[Node]:
        return [node for block in self.blocks.values() for node in block.nodes]

    def refuse_tolerated(self) -> None:
        """For negative tests and the drop-ins, which take the specification at its word."""
        if self.tolerated:
            raise IllegalGraphError([*self.illegal, *map(dialect.as_illegal, self.tolerated)])

    def measure(self, measures: Measures, node: Node | None) -> None:
        for fault in node_checks.check_level(measures, self.level, self.graph.layout.version):
            self.past_level.append(fault.at(node))


def validate(
    graph: Graph,
    level: Level,
    limits: Limits,
    input_shapes: Mapping[str, Shape] | None = None,
    input_values: Mapping[str, Array] | None = None,
) -> Validation:
    """`input_shapes` fills in dynamic dimensions, and `input_values` makes inputs constant."""
    result = Validation(graph, level, tolerated=dialect.departures_of(graph))
    for block in graph.blocks:
        shapes, known = (input_shapes, input_values) if block is graph.main else (None, None)
        result.blocks[block] = _BlockChecker(result, block, shapes or {}, known or {}).check()
    depth = _nesting_depth(result, limits)
    if depth > level.max_nesting:
        found = f"control flow nests {depth} deep, past the {level.max_nesting} of the level"
        result.illegal.append(NESTING_DEPTH(found).at(None))
    result.illegal = list(dict.fromkeys(result.illegal))
    result.past_level = list(dict.fromkeys(result.past_level))
    return result


def _nesting_depth(validation: Validation, limits: Limits) -> int:
    named = validation.graph.callable_blocks
    reached, depth = {validation.graph.main}, 0
    while reached := {
        named[name]
        for block in reached
        for node in validation.blocks[block].nodes
        for name in called_blocks(node)
        if name in named
    }:
        depth += 1
        calls_itself = depth >= len(validation.blocks)
        if validation.illegal and (calls_itself or depth > limits.nesting):
            return 0  # that the graph is illegal is the more useful finding
        if calls_itself or depth > limits.nesting:
            cause = "a block calls itself, so control flow" if calls_itself else "control flow"
            raise past_limit("nesting", f"{cause} nests deeper than the limit of {limits.nesting}")
    return depth


class _BlockChecker:
    """Checks the nodes of one block in running order."""

    def __init__(
        self,
        result: Validation,
        block: Block,
        input_shapes: Mapping[str, Shape],
        input_values: Mapping[str, Array],
    ) -> None:
        self.result = result
        self.block = block
        self.tensors = {
            t.name: replace(t, shape=input_shapes[t.name], ranked=True)
            if t.name in input_shapes
            else t
            for t in block.declared(block.inputs)
        }
        self.unusable: set[str] = set()  # tensors on which no further rule can be checked
        self.constants: dict[Tensor, Array | None] = {
            self.tensors[name]: value for name, value in input_values.items()
        }
        self.late: set[Node] = set()
        self.declared = set(block.by_name)
        self.sound_constants: set[Hashable] = set()  # of constants that have broken no rule

    def report(self, faults: Sequence[Fault], node: Node | None) -> bool:
        """Whether any of them makes the graph illegal."""
        if not faults:
            return False
        found = [fault.at(node) for fault in faults]
        illegal = [violation for violation in found if violation.kind != OUTSIDE]
        self.result.illegal += illegal
        self.result.tolerated += [violation for violation in found if violation.kind == OUTSIDE]
        return bool(illegal)

    def check(self) -> CheckedBlock:
        block, result = self.block, self.result
        written = upgrade_block(block, result.graph.layout.version)
        ordered, cycle = in_running_order(written)
        result.illegal += [*check_names(block), *check_wiring(block, written)]
        result.illegal += check_cycle(cycle)
        inputs = [self.tensors[name] for name in block.inputs]
        for tensor in inputs:
            self.check_declaration(tensor, None)
            result.measure(node_checks.measure_tensor(tensor), None)
        for variable in variables_of(block).values():
            self.check_variable(variable)
        nodes = [self.check_node(n) if n.inputs else self.check_source(n) for n in ordered]
        outputs = [self.tensors.get(t.name, t) for t in block.declared(block.outputs)]
        return CheckedBlock(
            block.name, nodes, self.tensors, inputs, outputs, frozenset(self.late), self.constants
        )

    def check_declaration(self, tensor: Tensor, node: Node | None) -> None:
        if self.report(list(node_checks.check_dimensions(tensor)), node):
            self.unusable.add(tensor.name)
        elif len(tensor.shape) > HIGHEST_RANK:
            self.result.measure(node_checks.measure_tensor(tensor), node)
            self.unusable.add(tensor.name)

    def check_variable(self, variable: Tensor) -> None:
        self.check_declaration(variable, None)
        if len(variable.data) and variable.name not in self.unusable:
            self.report(list(check_constant(variable)), None)
        key = variable.variable or variable.name
        if variable.filling is Filling.ELIDED and key not in self.result.variables:
            self.result.elided.append(f"the variable {key!r}")
        first = self.result.variables.setdefault(key, variable)
        if first.describe() != variable.describe():
            found = f"variable {key!r} is both {first.describe()} and {variable.describe()}"
            self.report([SINGLE_SOURCE(found, variable.name)], None)
        elif len(variable.data) and not len(first.data):
            self.result.variables[key] = variable

    def check_source(self, node: Node) -> Node:
        """Most nodes are constants, and most of those differ from another in their values alone."""
        if node.op not in CONSTANT_OPS or len(node.outputs) != 1:
            return self.check_node(node)
        tensor, result = node.output, self.result
        storage = tensor.stored_as, tensor.filling, len(tensor.data), len(tensor.scale_data)
        form = (
            node.op,
            node.written.attribute_table,
            tensor.dtype,
            tensor.shape,
            tensor.ranked,
            storage,
        )
        if form in self.sound_constants:
            self.tensors[tensor.name], self.constants[tensor] = tensor, None
            return node
        findings = len(result.illegal) + len(result.past_level) + len(result.tolerated)
        node = self.check_node(node)
        is_sound = findings == len(result.illegal) + len(result.past_level) + len(result.tolerated)
        if is_sound and tensor in self.constants:
            self.sound_constants.add(form)
        return node

    def check_node(self, node: Node) -> Node:
        known, written = self.tensors, node.written
        inputs = tuple([t if type(t) is Literal else known.get(t.name, t) for t in node.inputs])
        if inputs != node.inputs:
            node = replace(node, inputs=inputs)
        if self.declared.issuperset(written.inputs + written.outputs):
            node = self.check_declared_node(node)
        else:
            self.result.broken.add(node)
        for tensor in node.outputs:
            known[tensor.name] = tensor
        return node

    def check_declared_node(self, node: Node) -> Node:
        is_broken = self.report(dialect.check_operands(node, self.result.graph.layout), node)
        if not is_broken and self.are_usable(node.inputs):
            node, faults = self.resolved(node)
            is_broken = self.report(faults, node)
        for tensor in node.outputs:
            self.check_declaration(tensor, node)
        if is_broken or not self.are_usable(node.inputs + node.outputs):
            self.result.broken.add(node)
            return node
        self.result.measure(node_checks.measure_node(node), node)
        if node.op in CONSTANT_OPS:
            is_whole = not self.report(list(check_constant(node.output)), node)
            if node.output.filling is Filling.ELIDED:
                self.result.elided.append(node.label)
            elif is_whole:
                self.constants[node.output] = None
        elif node.outputs and node.output.dtype is dtypes.SHAPE:
            self.fold_shape(node)
        return node

    def are_usable(self, tensors: Sequence[Tensor]) -> bool:
        return not self.unusable or self.unusable.isdisjoint(tensor.name for tensor in tensors)

    def resolved(self, node: Node) -> tuple[Node, list[Fault]]:
        parameters = node.parameters
        values = {at: x for at in parameters if (x := self.value(node.inputs[at])) is not None}
        node, faults = node_checks.resolve(node.with_values(values) if values else node)
        if len(values) < len(parameters) or not all(tensor.is_static for tensor in node.inputs):
            self.late.add(node)
        if OPS[node.op].has_effects:
            faults += check_calls(node, self.result.graph.callable_blocks)
        if TO_THE_END in node.attrs:
            faults += dialect.check_slice_sizes(node)
        return node, faults

    def value(self, tensor: Tensor) -> Array | None:
        if isinstance(tensor, Literal):
            return tensor.value
        if tensor in self.constants and self.constants[tensor] is None:
            self.constants[tensor] = tensor.decode()
        return self.constants.get(tensor)

    def fold_shape(self, node: Node) -> None:
        """Work out a shape value now, so that the rules on its consumers can be checked."""
        operands = [self.value(t) for t in node.inputs] if OPS[node.op].reads_values else []
        if (value := folded_shape(node, operands, self.result.level)) is not None:
            self.constants[node.output] = value
