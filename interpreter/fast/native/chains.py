"""Chains of elementwise integer nodes, each run in one pass over its operands."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....schema.ir.nodes import Node
from ....schema.numerics.dtypes import Array, Shape
from ....schema.written.blocks import Tensor
from ...runtime.plan import Step
from ..context import Context
from . import chain_kernels as kernels
from .compiler import Kernel, compiled
from .geometry import ceiling
from .program import Program, job
from .recipes import Recipe, recipe_of
from .targets import Target

_LONGEST = 64  # nodes
_MOST_STRETCHED = 4  # operands, each of which is copied at the full size
_TASK_STEPS = 1 << 17  # elements times operations
_SECONDS_A_STEP = 0.15e-9


class _Reading(NamedTuple):
    """Element i of a chain reads element (i // repeat) % period of a tensor."""

    tensor: Tensor
    repeat: int
    period: int
    stretched_to: Shape | None = None  # first, if no such rule gives its broadcast


def with_chains(target: Target, steps: Sequence[Step], context: Context) -> list[Step]:
    """A chain runs in the place of its last node.

    A node joins the chain of all its consumers. No other step may lie between them if it may fail,
    so that violations keep their order, or if its operands would hold more memory meanwhile.
    """
    recipes: dict[Node, Recipe] = {}
    chain_of: dict[Node, list[Node]] = {}
    found: list[Step | list[Node]] = []
    needed = set(context.outputs)
    for step in reversed(steps):
        node = step.nodes[0]
        recipe = None if step.shortcut else recipe_of(node, context)
        if recipe is None or not node.output.size:
            found.append(step)
            needed.update(step.inputs)
            continue
        recipes[node] = recipe
        chain = None if node.output in needed else _chain_to_join(node, chain_of, context)
        stays = recipe.may_fail or not context.may_wait(node)
        if chain is None or (stays and chain is not found[-1]):
            found.append(chain := [])
        chain.append(node)
        chain_of[node] = chain
    alone = {step.nodes[0]: step for step in steps}
    result: list[Step] = []
    for item in reversed(found):
        if isinstance(item, Step):
            result.append(item)
        elif fused := _step(target, item[::-1], recipes, context):
            result.append(fused)
        else:
            result += [alone[node] for node in reversed(item)]
    return result


def _chain_to_join(
    node: Node, chain_of: Mapping[Node, list[Node]], context: Context
) -> list[Node] | None:
    consumers = context.consumers[node.output]
    chain = chain_of.get(consumers[0]) if consumers else None
    if chain is None or len(chain) >= _LONGEST:
        return None
    if any(chain_of.get(consumer) is not chain for consumer in consumers):
        return None
    size = chain[0].output.size
    is_cheap_to_repeat = node.output.size == 1 and size <= kernels.BLOCK
    return chain if node.output.size == size or is_cheap_to_repeat else None


def _reading(tensor: Tensor, shape: Shape, size: int) -> _Reading:
    """How a node with a result of `shape` reads an operand, in a chain of `size` elements."""
    if tensor.size == 1:
        return _Reading(tensor, size + kernels.BLOCK, 1)
    if tensor.size == size:
        return _Reading(tensor, 1, size)
    varying = [axis for axis, extent in enumerate(tensor.shape) if extent > 1]
    if math.prod(shape[varying[0] : varying[-1] + 1]) == tensor.size:
        return _Reading(tensor, math.prod(shape[varying[-1] + 1 :]), tensor.size)
    return _Reading(tensor, 1, size, shape)


class _Assembly:
    """The operations of a chain, with a register for each value for as long as it is needed."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.jobs: list[list[int]] = []
        self.free: list[int] = []
        self.registers = 0

    def add(self, kernel: Kernel, fields: Mapping[str, int], operands: Sequence[int] = ()) -> int:
        if not self.free:
            self.free.append(self.registers * kernels.REGISTER_BYTES)
            self.registers += 1
        result = self.free.pop()
        named = dict(zip("abcd", operands, strict=False))
        self.jobs.append(job(kernel, 0, {**fields, **named, "result": result}))
        return result

    def load(self, slot: int, item: int, repeat: int, period: int) -> int:
        source = self.program.prove(slot, 0, period * item)
        kernel = compiled(self.program.target, kernels.load_kernel, 8 * item)
        return self.add(kernel, {"source": source, "repeat": repeat, "period": period})

    def compute(self, recipe: Recipe, operands: list[int], spent: list[int]) -> int:
        """Nothing reads the `spent` operands after this, so the result may take their place."""
        program = self.program
        for operation, fields, by_channel in recipe.stages:
            extra = [self.load(program.keep(x), x.itemsize, 1, x.size) for x in by_channel]
            numbers = {
                name: program.prove(program.keep(value), 0, 4 * 512)
                if isinstance(value, np.ndarray)
                else value
                for name, value in fields.items()
            }
            self.free += [*extra, *spent]
            kernel = compiled(program.target, kernels.operation_kernel, operation)
            operands = spent = [self.add(kernel, numbers, [*operands, *extra])]
        return operands[0]


def _step(
    target: Target, nodes: list[Node], recipes: Mapping[Node, Recipe], context: Context
) -> Step | None:
    output = nodes[-1].output
    if not any(recipes[node].stages for node in nodes) or (len(nodes) == output.size == 1):
        return None
    # What each node reads. A node without stages only gives its operand another name.
    names: dict[Tensor, Tensor | _Reading] = {}
    reads: dict[Node, list[Tensor | _Reading]] = {}
    for node in nodes:
        operands = [
            names.get(tensor) or _reading(tensor, node.output.shape, output.size)
            for tensor in node.inputs[: recipes[node].operands]
        ]
        names[node.output] = node.output if recipes[node].stages else operands[0]
        if recipes[node].stages:
            reads[node] = operands
    last_reader = {value: node for node, values in reads.items() for value in values}
    readings = [value for value in last_reader if isinstance(value, _Reading)]
    copies = [v.period * v.tensor.dtype.numpy.itemsize for v in readings if v.stretched_to]
    if len(copies) > _MOST_STRETCHED or not context.store.has_room(sum(copies)):
        return None
    operand_types = [((value.period,), value.tensor.dtype.numpy) for value in readings]
    program = Program(target, context.store, operand_types, [(output.shape, output.dtype.numpy)])

    assembly = _Assembly(program)
    registers: dict[Tensor | _Reading, int] = {}
    for node, values in reads.items():
        for value in values:
            if isinstance(value, _Reading) and value not in registers:
                slot, item = readings.index(value), value.tensor.dtype.numpy.itemsize
                registers[value] = assembly.load(slot, item, value.repeat, value.period)
        spent = {registers[value] for value in values if last_reader[value] is node}
        given = [registers[value] for value in values]
        registers[node.output] = assembly.compute(recipes[node], given, sorted(spent))
    if assembly.registers > kernels.REGISTERS:
        return None
    item = output.dtype.numpy.itemsize
    fields = {"output": program.prove(len(readings), 0, output.size * item)}
    store = compiled(target, kernels.store_kernel, 8 * item)
    assembly.add(store, fields, [registers[names[output]]])
    _add_chain(program, assembly.jobs, output.size)
    call, inputs = program.finished(), [value.tensor for value in readings]
    if not copies:
        return Step(nodes, inputs, [output], call)

    def stretching(*arrays: Array) -> Array | None:
        pairs = zip(arrays, readings, strict=True)
        return call(*(np.broadcast_to(x, value.stretched_to or x.shape) for x, value in pairs))

    return Step(nodes, inputs, [output], stretching)


def _add_chain(program: Program, operations: list[list[int]], size: int) -> None:
    task_size = ceiling(_TASK_STEPS, len(operations) * kernels.BLOCK) * kernels.BLOCK
    fields = {
        "operations": program.keep(np.array(operations, np.int64)),
        "length": len(operations),
        "size": size,
        "task_size": task_size,
    }
    program.add(compiled(program.target, kernels.chain_kernel), ceiling(size, task_size), fields)
    program.seconds += size * len(operations) * _SECONDS_A_STEP
