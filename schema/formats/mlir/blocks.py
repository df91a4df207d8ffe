"""A block in the making: its operators, and the values, ports and variables that it declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...errors import suggestion
from ...graph.assembler import Names
from ...graph.blocks import CONSTANT_OPS, DYNAMIC, TO_THE_END, Block, Operator, Tensor
from ...graph.graph import Departure, Quantization
from ...graph.locations import at_line, summarise
from ...limits import Limits
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType, Shape
from ...numerics.packing import pack
from ...spec.layout import Layout
from .attribute_parser import Source
from .literals import Constants
from .symbols import Module
from .syntax import HIGHEST_RANK, PORT_NAME, Attribute, Elements, FunctionType, Operation, Type
from .translation import Translation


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
    # Scalars and buffers, which are no part of the graph, with the number of a constant one.
    host: dict[Tensor, float | None] = field(default_factory=dict)
    cast_from: dict[Tensor, Tensor] = field(default_factory=dict)

    def location(self, operation: Operation) -> str:
        span = operation.location
        names = summarise(*self.source.location_parts(span)) if span else ""
        return at_line(operation.line, names) if self.has_lines else names

    def where(self, operation: Operation) -> str:
        location = self.location(operation)
        return f"{operation.name} ({location})" if location else operation.name

    def depart(self, rule: str, operation: Operation, found: str) -> None:
        self.departures.append(Departure(rule, f"{self.where(operation)}: {found}"))

    def refuse_host_values(self, operation: Operation, tensors: Sequence[Tensor]) -> None:
        for tensor in self.host.keys() & tensors:
            problem = f"{operation.name} takes a value of {tensor.name} whose type TOSA lacks"
            raise self.source.scanner.unsupported(problem, operation.at)


class BlockDraft:
    """A block that takes the operators which operations turn into.

    It may use tensors of the blocks around it, which `build_graph` then passes in.
    """

    def __init__(self, name: str, shared: Shared) -> None:
        self.name = name
        self.shared = shared
        self.tensors: dict[str, Tensor] = {}
        self.operators: list[Operator] = []

    def declare(self, tensor: Tensor) -> Tensor:
        return self.tensors.setdefault(tensor.name, tensor)

    def add(self, step: Translation) -> None:
        shared = self.shared
        shared.refuse_host_values(step.operation, step.inputs)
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

    def implied(
        self, step: Translation, op: str, inputs: list[Tensor], output: Tensor, **attrs: Any
    ) -> Tensor:
        """An operator that the operation implies. Its tensor is named after the operation's."""
        owner = step.outputs[0].name if step.outputs else step.operation.name
        output = replace(output, name=self.shared.reserved.fresh(f"{owner}:{output.name}"))
        implied = Translation(op, step.operation, step.scanner, inputs, [output], {}, attrs)
        if op == "CAST":  # whose attributes have defaults that depend on the version
            implied.read_attributes(self.shared.layout)
        self.add(implied)
        return output

    def reshape(self, step: Translation, x: Tensor, shape: Shape, role: str = "reshape") -> Tensor:
        sizes = self.constant(step, f"{role}_shape", np.array(shape), dtypes.SHAPE)
        return self.implied(step, "RESHAPE", [x, sizes], Tensor(role, shape, x.dtype))

    def slice(self, step: Translation, x: Tensor, start: Shape, size: Shape) -> Tensor:
        """A dynamic size goes to the end of its axis."""
        first = self.constant(step, "start", np.array(start), dtypes.SHAPE)
        sizes = self.constant(step, "size", np.array(size), dtypes.SHAPE)
        output = Tensor("slice", size, x.dtype)
        return self.implied(step, "SLICE", [x, first, sizes], output, **{TO_THE_END: True})

    def constant(self, step: Translation, role: str, value: Array, dtype: DType) -> Tensor:
        tensor = Tensor(role, value.shape, dtype, data=memoryview(pack(value, dtype)))
        return self.implied(step, "CONST_SHAPE" if dtype is dtypes.SHAPE else "CONST", [], tensor)

    def depart(self, step: Translation, rule: str, found: str) -> None:
        self.shared.depart(rule, step.operation, found)

    def absorb(self, step: Translation, operand: Tensor, role: str) -> Array:
        if operand not in self.shared.constants:
            raise step.scanner.unsupported(
                f"{step.operation.name} computes its {role} at run time, and TOSA needs a constant",
                step.operation.at,
            )
        if operand.size > 2 * HIGHEST_RANK:
            raise step.error(f"has {operand.size:,} numbers for its {role}")
        self.shared.absorbed.add(operand)
        return operand.decode()

    def raise_rank(self, step: Translation, operand: int, shape: Shape) -> Tensor:
        tensor = step.inputs[operand]
        found = f"it broadcasts {tensor.name!r} from rank {len(tensor.shape)} to {len(shape)}"
        if shape.count(DYNAMIC) > 1:
            problem = f"{found}, which takes a RESHAPE with more than one dynamic size"
            raise step.scanner.unsupported(f"{step.operation.name}: {problem}", step.operation.at)
        self.depart(step, "rank_broadcast", found)
        return self.reshape(step, tensor, shape, f"input{operand + 1}")

    def finish(self, inputs: list[Tensor], outputs: list[Tensor]) -> Block:
        """Constants that only stood for attributes, and casts for a printer, are left out."""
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


class Declarations:
    """Makes the tensors of values, ports, constants and variables."""

    def __init__(self, module: Module, shared: Shared, limits: Limits) -> None:
        self.module = module
        self.scanner = module.scanner
        self.shared = shared
        self.constants = Constants(shared.source, limits.memory)
        self.variables: dict[str, Tensor] = {}

    def tensor(self, name: str, stated: Type, owner: Operation) -> Tensor:
        is_index = stated.dtype is dtypes.SHAPE and stated.text.startswith("tensor")
        if stated.dtype is dtypes.UNKNOWN or stated.is_element or is_index:
            problem = f"{name!r} of {owner.name} has the type {stated.text}, which TOSA lacks"
            raise self.scanner.unsupported(problem, owner.at)
        if stated.is_quantized:
            found = f"{name!r} has a quantized type, read as {stated.dtype}"
            self.shared.depart("quantized_type", owner, found)
        return Tensor(name, stated.shape or (), stated.dtype, ranked=stated.shape is not None)

    def function_type(self, function: Operation) -> FunctionType:
        stated = function.attributes.get("function_type")
        if not isinstance(stated, FunctionType):
            raise self.scanner.error("func.func needs the attribute function_type", function.at)
        if stated.inputs != [argument for _, argument in function.regions[0].arguments]:
            raise self.scanner.error("the arguments differ from the function_type", function.at)
        return stated

    def quantization(self, function: Operation) -> dict[str, Quantization]:
        """Of the ports whose types state one scale and one zero point."""
        stated, (inputs, outputs) = self.function_type(function), self.port_names(function)
        ports = zip([*inputs, *outputs], [*stated.inputs, *stated.results], strict=True)
        return {name: port.quantization for name, port in ports if port.quantization}

    def port_names(self, function: Operation) -> tuple[list[str], list[str]]:
        stated = self.function_type(function)
        inputs = _port_names(function, "Input", len(stated.inputs))
        outputs = _port_names(function, "Output", len(stated.results))
        for name, count in Counter(inputs).items():
            if count > 1:
                raise self.scanner.error(f"two ports are named {name!r}", function.at)
        self.shared.reserved.taken.update(inputs, outputs)
        return inputs, outputs

    def fill_constant(self, step: Translation) -> None:
        literal = step.take("value" if "value" in step.stated else "values")
        if not isinstance(literal, Elements) or len(step.outputs) != 1:
            raise step.error("needs one result, and a value such as dense<1> : tensor<2xi8>")
        step.outputs[0] = self.holding(step.outputs[0], literal, step.operation)

    def holding(self, declared: Tensor, literal: Elements, owner: Operation) -> Tensor:
        """A quantized constant's literal is signless, and a shape's may be of any integers."""
        stored = literal.type
        is_wider = declared.dtype is dtypes.SHAPE and not stored.shape and declared.size == 1
        is_storage = stored.dtype.is_integer and declared.dtype.is_integer
        if is_storage and stored.dtype.bits == declared.dtype.bits:
            stored = replace(stored, dtype=declared.dtype)
        tensor = self.constants.tensor(literal, declared.name)
        if stored.dtype is not declared.dtype or not (declared.accepts(tensor.shape) or is_wider):
            problem = f"{owner.name} is {declared.describe()}, but its value is {stored.text}"
            raise self.scanner.error(problem, owner.at)
        shape = declared.shape if is_wider else tensor.shape
        return replace(tensor, shape=shape, dtype=declared.dtype, variable=declared.variable)

    def read_variables(self, reached: Sequence[Operation]) -> list[Tensor]:
        """Those of the module, and those that old files declare inside a function."""
        module, declared = self.module, dict(self.module.variables)
        for operation in reached:
            if operation.name == "tosa.variable":
                symbol = module.symbol(operation, "sym_name", "name")
                declared[symbol] = [*declared.get(symbol, ()), operation]
        for symbol, definitions in declared.items():
            self.variables[symbol] = self._variable(symbol, module.only(symbol, definitions))
        return list(self.variables.values())

    def _variable(self, symbol: str, operation: Operation) -> Tensor:
        attributes = operation.attributes
        initial, stated = attributes.get("initial_value"), attributes.get("type")
        if stated is None and isinstance(initial, Elements):
            stated = initial.type
        if not isinstance(stated, Type) or not (initial is None or isinstance(initial, Elements)):
            raise self.scanner.error("tosa.variable needs a type or a dense value", operation.at)
        if isinstance(sizes := attributes.get("var_shape"), Elements):
            stated = replace(stated, shape=self._shape(sizes), is_element=False)
        name = self.shared.reserved.fresh(_stated_name(attributes) or symbol)
        tensor = replace(self.tensor(name, stated, operation), variable=symbol or name)
        return tensor if initial is None else self.holding(tensor, initial, operation)

    def _shape(self, literal: Elements) -> tuple[int, ...]:
        sizes = self.constants.tensor(literal, "var_shape")
        if not sizes.dtype.is_integer or sizes.size > HIGHEST_RANK:
            raise self.scanner.error("var_shape must be a few integers", literal.at)
        return tuple(max(size, DYNAMIC) for size in sizes.decode().reshape(-1).tolist())

    def variable(self, step: Translation) -> Tensor:
        symbol = self.module.symbol(step.operation, "name")
        del step.stated["name"]
        if symbol not in self.variables:
            hint = suggestion(symbol, self.variables)
            raise step.error(f"names the variable @{symbol}, which is not declared{hint}")
        return self.variables[symbol]


def _stated_name(attributes: Attribute) -> str:
    name = attributes.get(PORT_NAME) if isinstance(attributes, dict) else None
    return name.decode(errors="replace") if isinstance(name, bytes) else ""


def positional_name(side: str, position: int) -> str:
    """What Arm's translator calls an `Input` or an `Output`."""
    return f"Tosa{side}_{position}"


def _port_names(function: Operation, side: str, count: int) -> list[str]:
    """A port's own name, or else the one that it had in TensorFlow, or else its position."""
    attributes = function.attributes.get("arg_attrs" if side == "Input" else "res_attrs")
    stated = dict(enumerate(attributes)) if isinstance(attributes, list) else {}
    inherited = _tensorflow_names(function, side)
    return [
        _stated_name(stated.get(at))
        or (inherited[at] if len(inherited) == count else "")
        or positional_name(side, at)
        for at in range(count)
    ]


def _tensorflow_names(function: Operation, side: str) -> list[str]:
    """Names may be empty or repeated there. Such a name is left empty."""
    entry = function.attributes.get("tf.entry_function")
    names = {
        key: listed.decode(errors="replace").split(",")
        for key, listed in (entry.items() if isinstance(entry, dict) else ())
        if key in ("inputs", "outputs") and isinstance(listed, bytes)
    }
    counts = Counter(name for listed in names.values() for name in listed)
    return [name if counts[name] == 1 else "" for name in names.get(f"{side.lower()}s", ())]
