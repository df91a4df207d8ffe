"""A block in the making, which takes the operators that operations turn into."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ...graph.assembler import Names
from ...graph.graph import Departure
from ...layouts.layout import Layout
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType, Shape
from ...numerics.packing import pack
from ...written.blocks import CONSTANT_OPS, DYNAMIC, Block, Operator, Tensor
from ...written.locations import at_line, summarise
from .source import Source
from .spelling import HIGHEST_RANK
from .step import Step
from .syntax import Operation


@dataclass
class Shared:
    """What the blocks of one graph have in common."""

    source: Source
    layout: Layout
    has_lines: bool  # the text is the user's own, and not a converter's
    reserved: Names = field(default_factory=Names)  # for ports and variables
    constants: set[Tensor] = field(default_factory=set)
    absorbed: set[Tensor] = field(default_factory=set)
    used: set[Tensor] = field(default_factory=set)
    departures: list[Departure] = field(default_factory=list)

    def location(self, operation: Operation) -> str:
        span = operation.location
        names = summarise(*self.source.location_parts(span)) if span else ""
        return at_line(operation.line, names) if self.has_lines else names

    def depart(self, rule: str, operation: Operation, found: str) -> None:
        location = self.location(operation)
        where = f"{operation.name} ({location})" if location else operation.name
        self.departures.append(Departure(rule, f"{where}: {found}"))


class BlockDraft:
    """It may use tensors of the blocks around it, which `written.scopes` then passes in."""

    def __init__(self, name: str, shared: Shared) -> None:
        self.name = name
        self.shared = shared
        self.tensors: dict[str, Tensor] = {}
        self.operators: list[Operator] = []

    def declare(self, tensor: Tensor) -> Tensor:
        return self.tensors.setdefault(tensor.name, tensor)

    def add(self, step: Step) -> None:
        shared = self.shared
        shared.used.update(step.inputs)
        if step.op in CONSTANT_OPS:
            shared.constants.update(step.outputs)
        operator = Operator(
            step.op,
            step.attrs,
            tuple(tensor.name for tensor in step.inputs),
            tuple(self.declare(tensor).name for tensor in step.outputs),
            shared.layout.attribute_of.get(step.op, "NONE"),
            shared.location(step.operation),
        )
        self.operators.append(operator)

    def _helper(self, step: Step, op: str, inputs: list[Tensor], output: Tensor) -> Tensor:
        """An operator that the operation implies. Its tensor is named after the operation's."""
        name = self.shared.reserved.fresh(f"{step.outputs[0].name}:{output.name}")
        output = replace(output, name=name)
        self.add(Step(op, step.operation, step.scanner, inputs, [output], {}))
        return output

    def constant(self, step: Step, role: str, value: Array, dtype: DType) -> Tensor:
        tensor = Tensor(role, value.shape, dtype, data=memoryview(pack(value, dtype)))
        return self._helper(step, "CONST_SHAPE" if dtype is dtypes.SHAPE else "CONST", [], tensor)

    def absorb(self, step: Step, operand: Tensor, role: str) -> Array:
        if operand not in self.shared.constants:
            raise step.scanner.unsupported(
                f"{step.operation.name} computes its {role} at run time, and TOSA needs a constant",
                step.operation.at,
            )
        if operand.size > 2 * HIGHEST_RANK:
            raise step.error(f"has {operand.size:,} numbers for its {role}")
        self.shared.absorbed.add(operand)
        return operand.decode()

    def raise_rank(self, step: Step, operand: int, shape: Shape) -> Tensor:
        tensor = step.inputs[operand]
        found = f"it broadcasts {tensor.name!r} from rank {len(tensor.shape)} to {len(shape)}"
        if shape.count(DYNAMIC) > 1:
            problem = f"{found}, which takes a RESHAPE with more than one dynamic size"
            raise step.scanner.unsupported(f"{step.operation.name}: {problem}", step.operation.at)
        self.shared.depart("rank_broadcast", step.operation, found)
        role = f"input{operand + 1}"
        sizes = self.constant(step, f"{role}_shape", np.array(shape), dtypes.SHAPE)
        return self._helper(step, "RESHAPE", [tensor, sizes], Tensor(role, shape, tensor.dtype))

    def finish(self, inputs: list[Tensor], outputs: list[Tensor]) -> Block:
        """Constants that only stood for attributes are left out."""
        shared = self.shared
        shared.used.update(outputs)
        spare = {
            name
            for name, tensor in self.tensors.items()
            if tensor in shared.absorbed and tensor not in shared.used
        }
        return Block(
            self.name,
            tuple(operator for operator in self.operators if spare.isdisjoint(operator.outputs)),
            tuple(tensor for name, tensor in self.tensors.items() if name not in spare),
            tuple(tensor.name for tensor in inputs),
            tuple(tensor.name for tensor in outputs),
        )
