"""A test as plain data that is easy to edit. The builder turns it into a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...interpreter.catalogue import record_of
from ...interpreter.editing.builder import Builder, Value
from ...interpreter.op import Kind
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.graph.assembler import graph_of
from ...schema.graph.blocks import DYNAMIC, Tensor, split_parts
from ...schema.graph.graph import Graph
from ...schema.graph.lower import current_attributes
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.spec.signatures import Signature, signature_for, spread
from ...schema.spec.versions import Version

READ, WRITE = "VARIABLE_READ", "VARIABLE_WRITE"


@dataclass(frozen=True, eq=False)
class Data:
    array: Array
    dtype: DType


@dataclass(frozen=True, eq=False)
class Statement:
    """One operator other than a constant. `dtype` is that of its first output."""

    op: str
    operands: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dtype: DType | None = None
    blocks: Mapping[str, Program] = field(default_factory=dict)  # by the attribute that calls each
    variable: str | None = None

    def signature(self, version: Version) -> Signature:
        signature = signature_for(self.op, version, len(self.operands))
        assert signature is not None
        return signature

    def has_list(self, version: Version) -> bool:
        return any(place.is_list for place in self.signature(version).inputs)

    def data_places(self, version: Version) -> list[int]:
        """Of the operands that are not parameters."""
        places = spread(self.signature(version).inputs, len(self.operands)) or ()
        return [at for at, place in enumerate(places) if not place.is_parameter]


@dataclass(frozen=True, eq=False)
class Program:
    """A whole test, which has `inputs`, or a block of control flow, which has `arguments`."""

    steps: tuple[Statement, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Data]
    inputs: Mapping[str, Data] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    variables: Mapping[str, Data] = field(default_factory=dict)  # with their first values
    version: Version = Version.V1_0
    dynamic_axes: tuple[int, ...] = ()  # whose sizes the graph does not state

    @property
    def leaves(self) -> dict[str, Data]:
        return {**self.constants, **self.inputs, **self.variables}

    def data_leaves(self) -> dict[str, Data]:
        """Without the parameters, such as zero points and shapes."""
        names = {step.operands[at] for step in self.steps for at in step.data_places(self.version)}
        return {n: data for n, data in self.leaves.items() if n in names or n in self.variables}

    def with_leaves(self, changed: Mapping[str, Data]) -> Program:
        def updated(leaves: Mapping[str, Data]) -> dict[str, Data]:
            return {name: changed.get(name, data) for name, data in leaves.items()}

        return replace(
            self,
            constants=updated(self.constants),
            inputs=updated(self.inputs),
            variables=updated(self.variables),
        )

    def with_step(self, old: Statement, *new: Statement) -> Program:
        at = self.steps.index(old)
        return replace(self, steps=(*self.steps[:at], *new, *self.steps[at + 1 :]))

    def all_steps(self) -> Iterator[Statement]:
        """Those inside control flow too."""
        for step in self.steps:
            yield step
            for block in step.blocks.values():
                yield from block.all_steps()

    def step_types(self) -> list[str]:
        """The type that each of `all_steps` works on."""
        found: list[str] = []
        self._note_types(found, {name: data.dtype for name, data in self.leaves.items()})
        return found

    def _note_types(self, found: list[str], types: dict[str, DType]) -> list[DType]:
        """Add each step's type to those `found`, and return the types of the outputs."""
        types = types | {name: data.dtype for name, data in self.constants.items()}
        for step in self.steps:
            operands = [types[name] for name in step.operands]
            own = [types[step.variable]] if step.variable else []
            found.append(str([*own, *(operands[at] for at in step.data_places(self.version))][0]))
            results = [step.dtype] * len(step.outputs) if step.dtype else own
            for block in step.blocks.values():  # the last is a branch, or the body of a loop
                given = zip(reversed(block.arguments), reversed(operands), strict=False)
                results = block._note_types(found, types | dict(given))
            types |= zip(step.outputs, results, strict=False)
        return [types[name] for name in self.outputs]

    def input_arrays(self) -> dict[str, Array]:
        return {
            part.name: array
            for name, data in self.inputs.items()
            for part, array in split_parts(Tensor(name, data.array.shape, data.dtype), data.array)
        }


def pruned(program: Program, read_elsewhere: frozenset[str | None] = frozenset()) -> Program:
    """Without whatever no output depends on."""
    read = read_elsewhere | {step.variable for step in program.all_steps() if step.op == READ}
    needed, kept = set(program.outputs), []
    for step in reversed(program.steps):
        inner = [step, *(s for block in step.blocks.values() for s in block.all_steps())]
        has_effect = any(s.op == WRITE and s.variable in read for s in inner)
        if has_effect or not needed.isdisjoint(step.outputs):
            needed.update(step.operands)
            blocks = {name: pruned(block, read) for name, block in step.blocks.items()}
            kept.append(replace(step, blocks=blocks) if blocks else step)
    smaller = replace(program, steps=tuple(reversed(kept)))
    touched = {step.variable for step in smaller.all_steps()}
    return replace(
        smaller,
        constants={name: data for name, data in program.constants.items() if name in needed},
        inputs={name: data for name, data in program.inputs.items() if name in needed},
        variables={name: data for name, data in program.variables.items() if name in touched},
    )


def to_graph(program: Program) -> Graph:
    """Raises a `TosaError` if the program is illegal."""
    builder = Builder(program.version.label)
    results = replay(program, builder, *declare_inputs(program, builder))
    graph = builder.build(dict(zip(program.outputs, results, strict=True)))
    return _with_dynamic_axes(graph, program) if program.dynamic_axes else graph


def _with_dynamic_axes(graph: Graph, program: Program) -> Graph:
    """The graph with `?` at the program's dynamic axes.

    Constants and parameters keep their sizes, as does all that meets a variable or control flow.
    """
    fixed = set(program.constants) | set(program.variables)
    for step in program.steps:
        data = () if step.blocks or step.variable else step.data_places(program.version)
        fixed.update(name for at, name in enumerate(step.operands) if at not in data)
        fixed.update(step.outputs if step.blocks or step.variable else ())
    known = set(program.inputs) | {name for step in program.steps for name in step.outputs}

    def relaxed(tensor: Tensor) -> Tensor:
        if tensor.name in fixed or tensor.name not in known:
            return tensor
        sizes = enumerate(tensor.shape)
        return replace(
            tensor, shape=tuple(DYNAMIC if at in program.dynamic_axes else n for at, n in sizes)
        )

    main = replace(graph.main, tensors=tuple(map(relaxed, graph.main.tensors)))
    return graph_of(
        [main if block is graph.main else block for block in graph.blocks], graph.layout
    )


def declare_inputs(program: Program, builder: Builder) -> list[Value]:
    inputs = [builder.input(name, d.array.shape, d.dtype) for name, d in program.inputs.items()]
    for name, data in program.variables.items():
        builder.variable(name, data.array, dtype=data.dtype)
    return inputs


def replay(program: Program, builder: Builder, *given: Value) -> list[Value]:
    values = dict(zip(program.arguments or program.inputs, given, strict=True))

    def value_of(name: str) -> Value:
        if name not in values:
            values[name] = add_constant(builder, name, program.constants[name])
        return values[name]

    for step in program.steps:
        results = add_step(builder, step, list(map(value_of, step.operands)), program.version)
        values.update(zip(step.outputs, results, strict=True))
    return list(map(value_of, program.outputs))


def add_constant(builder: Builder, name: str, data: Data) -> Value:
    content = dtypes.split_blocks(data.array) if data.dtype.element else data.array
    return builder.const(content, data.dtype, name=name)


def add_step(
    builder: Builder, step: Statement, operands: Sequence[Value], version: Version
) -> Sequence[Value]:
    named: dict[str, Any] = {**step.attributes, "name": step.variable or step.outputs}
    named |= {attribute: partial(replay, block) for attribute, block in step.blocks.items()}
    if step.dtype is not None:
        named["dtype"] = step.dtype
    places, given = step.signature(version).inputs, list[Any](operands)
    if step.has_list(version):
        given[len(places) - 1 :] = [given[len(places) - 1 :]]
    results = builder.call(step.op, *given, **named)
    return [results] if isinstance(results, Value) else results or []


def program_of(
    validation: Validation,
    inputs: Mapping[str, Data],
    variables: Mapping[str, Data],
    outputs: Sequence[str],
) -> Program:
    """A graph of 1.0 or later, which must be legal."""
    main = _block_program(validation.main, validation)
    return pruned(
        replace(main, arguments=(), inputs=inputs, variables=variables, outputs=tuple(outputs))
    )


def _block_program(block: CheckedBlock, validation: Validation) -> Program:
    constants, steps = {}, []
    for node in block.nodes:
        if record_of(node).kind is Kind.CONSTANT:
            constants[node.output.name] = Data(node.output.decode(), node.output.dtype)
        elif node.inputs or node.outputs:  # and so no declaration of a variable
            steps.append(_step_of(node, validation))
    return Program(
        tuple(steps),
        _names(block.outputs),
        constants,
        arguments=_names(block.inputs),
        version=validation.graph.layout.version,
    )


def _step_of(node: Node, validation: Validation) -> Statement:
    step = Statement(node.op, _names(node.inputs), _names(node.outputs))
    attributes, kind = current_attributes(node.op, node.attrs), record_of(node).kind
    if kind is Kind.VARIABLE:
        return replace(step, variable=node.attrs["variable"].variable)
    if kind is Kind.CONTROL_FLOW:
        called = validation.graph.callable_blocks
        blocks = {
            attribute: _block_program(validation.blocks[called[name]], validation)
            for attribute, name in attributes.items()
        }
        return replace(step, blocks=blocks)
    return replace(step, attributes=attributes, dtype=node.output.dtype if node.outputs else None)


def _names(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    return tuple(tensor.name for tensor in tensors)
