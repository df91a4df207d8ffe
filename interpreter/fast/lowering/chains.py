"""Chains of elementwise integer nodes, each run in one pass over its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....schema.graph.blocks import Tensor
from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import BOOL, INT8, INT16, INT32, Array, Shape
from ...arithmetic.integers import extent
from ...ops.rescale import Scaling
from ...runtime.plan import Step
from ..codegen import chain_kernels as kernels
from ..codegen.chain_kernels import Operation
from ..codegen.compiler import Kernel, compiled
from ..codegen.processors import Processor
from ..codegen.program import NativeProgram, job
from ..codegen.scaling import safe_bits, scaler_for, scaling_fields, valid_scaling
from ..context import Context
from .geometry import ceiling

_TYPES = (BOOL, INT8, INT16, INT32)


class Stage(NamedTuple):
    """The first stage of a node takes its data operands, and each other the result before it."""

    operation: Operation
    fields: Mapping[str, int | Array] = {}
    by_channel: Sequence[Array] = ()  # further operands, along the last axis


class Recipe(NamedTuple):
    stages: list[Stage]
    operands: int = 1  # the leading inputs of the node, which are loaded into registers
    may_fail: bool = True


def recipe_of(node: Node, context: Context) -> Recipe | None:
    if len(node.outputs) != 1 or node in context.block.late or node.attrs.get("stretches"):
        return None
    if not node.inputs or node.dtype not in _TYPES or node.output.dtype not in _TYPES:
        return None
    if node.op in kernels.SIMPLE:
        return Recipe([Stage(kernels.SIMPLE[node.op])], len(node.inputs), may_fail=False)
    if node.op in kernels.SIMPLE_IN_INT32 and node.dtype is INT32:
        return Recipe([Stage(kernels.SIMPLE_IN_INT32[node.op])], len(node.inputs))
    write = _RECIPES.get(node.op)
    return write(node, context) if write else None


def _unsigned(node: Node) -> list[Stage]:
    if not node.attrs.get("input_unsigned"):
        return []
    return [Stage(kernels.unsigned, {"mask": (1 << node.dtype.bits) - 1})]


def _wrapping(node: Node) -> list[Stage]:
    """A register holds a narrow value with its sign extended."""
    spare = INT32.bits - node.output.dtype.bits
    return [Stage(kernels.low_bits, {"spare": spare})] if spare else []


def _rescale(node: Node, context: Context) -> Recipe | None:
    scaling = valid_scaling(node, context)
    if scaling is None or (
        node.dtype is INT32 and (node.attrs["input_unsigned"] or scaling.input_zp)
    ):
        return None
    bits = safe_bits(node, scaling)
    vectors = {"multiplier": scaling.multiplier, "shift": scaling.shift, "bits": bits}
    fields = {"input_zp": scaling.input_zp, **scaling_fields(scaling)}
    reach = (1 << node.dtype.bits) + abs(scaling.input_zp)
    may_fail = reach >= 1 << int(bits.min())
    if scaling.multiplier.size > 1:
        stage = Stage(kernels.rescale_channels, fields, [x.astype("i4") for x in vectors.values()])
    elif not may_fail and (parts := _narrow_scale(scaling, reach)):
        stage = Stage(kernels.rescale_narrow, fields | parts)
    else:
        scalars = {name: x.item() for name, x in vectors.items()}
        stage = Stage(kernels.rescale_by(scaler_for(scaling)), fields | scalars)
    stages = [*_unsigned(node), stage, *(_wrapping(node) if node.attrs["output_unsigned"] else [])]
    return Recipe(stages, may_fail=may_fail)


def _narrow_scale(scaling: Scaling, reach: int) -> dict[str, int] | None:
    """The fields of `rescale_narrow`, if it serves. It does for most that widen int8."""
    multiplier, shift = scaling.multiplier.item(), scaling.shift.item()
    if shift > 31:  # where double rounding begins
        return None
    while shift and multiplier % 2 == 0:
        multiplier, shift = multiplier // 2, shift - 1
    (whole, fraction), half = divmod(multiplier, 1 << shift), (1 << shift) // 2
    if reach * fraction + half > INT32.high:
        return None
    return {"whole": whole, "fraction": fraction, "half": half, "shift": shift}


def _multiply(node: Node, context: Context) -> Recipe | None:
    constants = context.values(node.inputs[2:])
    shift = constants[0].item() if constants else -1
    if shift == 0 and node.output.dtype is INT32:
        return Recipe([Stage(kernels.multiply)], 2, may_fail=False)
    if node.dtype is not INT32 or not 0 < shift < 64:
        return None
    return Recipe([Stage(kernels.multiply_and_shift, {"shift": shift})], 2)


def _shift(operation: Operation) -> Callable[[Node, Context], Recipe | None]:
    def write(node: Node, context: Context) -> Recipe | None:
        if node.dtype is not INT32 and operation is not kernels.shift_right_signed:
            return None
        fields = {"most": node.dtype.bits - 1, "round": bool(node.attrs.get("round"))}
        return Recipe([Stage(operation, fields)], 2)

    return write


def _clamp(node: Node, context: Context) -> Recipe:
    low, high = node.attrs["min_val"], node.attrs["max_val"]
    fields = {"low": max(low, node.dtype.low), "high": min(high, node.dtype.high)}
    return Recipe([Stage(kernels.clamp, fields)], may_fail=False)


def _cast(node: Node, context: Context) -> Recipe:
    if BOOL in (node.dtype, node.output.dtype):
        return Recipe([Stage(kernels.is_true)], may_fail=False)
    return Recipe([*_unsigned(node), *_wrapping(node)], may_fail=False)


def _table(node: Node, context: Context) -> Recipe | None:
    table = context.constants.get(node.inputs[1])
    if table is None or len(table) != (256 if node.dtype is INT8 else 513):
        return None
    entries = table.astype(node.dtype.numpy).astype(np.int32)
    if not np.array_equal(entries, table):
        return None
    if node.dtype is INT8:
        return Recipe([Stage(kernels.look_up, {"table": np.pad(entries, 128)})], may_fail=False)
    slopes = np.diff(entries)
    least, largest = extent(slopes)
    if least < INT16.low or largest > INT16.high:
        return None
    fields = {"table": (slopes << 16) | (entries[:-1] & 0xFFFF)}
    return Recipe([Stage(kernels.interpolate, fields)], may_fail=False)


def _unchanged(node: Node, context: Context) -> Recipe:
    return Recipe([], may_fail=False)


_RECIPES: dict[str, Callable[[Node, Context], Recipe | None]] = {
    "ARITHMETIC_RIGHT_SHIFT": _shift(kernels.shift_right_signed),
    "CAST": _cast,
    "CLAMP": _clamp,
    "IDENTITY": _unchanged,
    "LOGICAL_LEFT_SHIFT": _shift(kernels.shift_left),
    "LOGICAL_RIGHT_SHIFT": _shift(kernels.shift_right),
    "MUL": _multiply,
    "RESCALE": _rescale,
    "RESHAPE": _unchanged,
    "TABLE": _table,
}


_LONGEST = 64  # nodes
_MOST_STRETCHED = 4  # operands, each of which is copied at the full size
_TASK_STEPS = 1 << 17  # elements times operations
_SECONDS_A_STEP = 0.15e-9


class _Reading(NamedTuple):
    """How a chain reads one operand.

    Element i of a chain reads element (i // repeat) % period of a tensor.
    """

    tensor: Tensor
    repeat: int
    period: int
    stretched_to: Shape | None = None  # first, if no such rule gives its broadcast


def with_chains(target: Processor, steps: Sequence[Step], context: Context) -> list[Step]:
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
    consumers = context.block.readers[node.output]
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

    def __init__(self, program: NativeProgram) -> None:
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

    def load_cycle(self, values: Array) -> int:
        """Constants that repeat along the chain. A short cycle is repeated to fill a block."""
        values = np.tile(values.reshape(-1), ceiling(kernels.BLOCK, values.size))
        return self.load(self.program.keep(values), values.itemsize, 1, values.size)

    def compute(self, recipe: Recipe, operands: list[int], spent: list[int]) -> int:
        """Nothing reads the `spent` operands after this, so the result may take their place."""
        program = self.program
        for operation, fields, by_channel in recipe.stages:
            extra = list(map(self.load_cycle, by_channel))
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
    target: Processor, nodes: list[Node], recipes: Mapping[Node, Recipe], context: Context
) -> Step | None:
    output = nodes[-1].output
    if not any(recipes[node].stages for node in nodes):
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
    program = NativeProgram(
        target, context.store, operand_types, [(output.shape, output.dtype.numpy)]
    )

    assembly = _Assembly(program)
    registers: dict[Tensor | _Reading, int] = {}
    for node, values in reads.items():
        for value in values:
            if isinstance(value, _Reading) and value not in registers:
                slot, item = readings.index(value), value.tensor.dtype.numpy.itemsize
                constant = context.constants.get(value.tensor)
                is_short = value.repeat == 1 and value.period == value.tensor.size < kernels.BLOCK
                if constant is not None and is_short:
                    registers[value] = assembly.load_cycle(constant)
                else:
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
    program.pays_alone = len(nodes) * output.size > 1
    call, inputs = program.finished(), [value.tensor for value in readings]
    if not copies:
        return Step(nodes, inputs, [output], call)

    def stretching(*arrays: Array) -> Array | None:
        pairs = zip(arrays, readings, strict=True)
        return call(*(np.broadcast_to(x, value.stretched_to or x.shape) for x, value in pairs))

    return Step(nodes, inputs, [output], stretching)


def _add_chain(program: NativeProgram, operations: list[list[int]], size: int) -> None:
    task_size = ceiling(_TASK_STEPS, len(operations) * kernels.BLOCK) * kernels.BLOCK
    fields = {
        "operations": program.keep(np.array(operations, np.int64)),
        "length": len(operations),
        "size": size,
        "task_size": task_size,
    }
    program.add(compiled(program.target, kernels.chain_kernel), ceiling(size, task_size), fields)
    program.seconds += size * len(operations) * _SECONDS_A_STEP
