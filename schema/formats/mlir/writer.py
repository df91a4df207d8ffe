"""A graph of TOSA 1.0 or later as MLIR text that LLVM 22 and trunk both parse.

Operations are in the generic form, the only one that LLVM 22 and trunk share. An illegal graph is
written as it stands, as far as MLIR has words for it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import LimitError, UnsupportedError
from ...graph.assembler import Names
from ...graph.blocks import CONSTANT_OPS, DYNAMIC, Block, Filling, Tensor
from ...graph.graph import Graph
from ...graph.locations import recorded_names
from ...graph.lower import CLAMP_BOUNDS, attribute_fields
from ...graph.nodes import Node, in_running_order
from ...graph.upgrade import upgrade_block, variables_of
from ...limits import Limits, past_limit
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType, Shape, as_unsigned
from ...numerics.floats import round_to, widen
from ...numerics.packing import pack
from ...spec.layout import Field
from ...spec.versions import Version
from .syntax import (
    ELEMENT_NAMES,
    ENUM_NAMES,
    HIGHEST_RANK,
    MEMBER_NAMES,
    PORT_NAME,
    VERSION_HINT,
    quote,
    tensor_type,
)

_LONGEST_LIST = 100  # of elements; MLIR itself prints more than this as hex
_NAN_SCALE = "0x7FF8000000000000"  # scales are parsed as f64


def refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"MLIR cannot express this graph: {reason}")


def element_text(dtype: DType, scales: str = "") -> str:
    if dtype.element:
        element = ELEMENT_NAMES[dtype.element]
        return f"!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:{element}{scales}>"
    return ELEMENT_NAMES[dtype]


def type_text(tensor: Tensor) -> str:
    if tensor.dtype is dtypes.UNKNOWN:
        raise refusal(f"{tensor.name!r} is not declared with a type")
    if any(size < DYNAMIC for size in tensor.shape):
        raise refusal(f"{tensor.name!r} has the shape {list(tensor.shape)}")
    if tensor.dtype is dtypes.SHAPE:
        return f"!tosa.shape<{tensor.size}>"
    return tensor_type(tensor.shape if tensor.ranked else None, element_text(tensor.dtype))


def type_list(tensors: Sequence[Tensor]) -> str:
    return ", ".join(map(type_text, tensors))


def constant_text(tensor: Tensor) -> str:
    """The attribute that holds a constant's value."""
    dtype, shape = tensor.dtype, tensor.shape
    type_text(tensor)  # refuses what has no type
    stated = tensor_type(shape, element_text(dtype))
    if not tensor.is_static or len(shape) > HIGHEST_RANK or tensor.missing_bytes():
        raise refusal(f"the data of {tensor.name!r} does not fill {tensor.describe()}")
    if tensor.filling is Filling.ELIDED:
        return f"dense_resource<__elided__> : {stated}"
    if not tensor.size:
        return f"dense<> : {stated}"
    if dtype.element and (not shape or shape[-1] % dtypes.BLOCK_SIZE):
        raise refusal(f"{tensor.name!r} does not hold whole blocks")
    array = tensor.decode()
    if dtype.element:
        return _block_scaled(array, dtype, dtype.element)
    bits = as_unsigned(array.reshape(-1))
    if (bits == bits[0]).all():
        array = array.reshape(-1)[:1].reshape(())
    # i1 is never hex, because LLVM 22 packs it and trunk does not.
    if dtype is dtypes.MXINT8 or (array.size > _LONGEST_LIST and dtype is not dtypes.BOOL):
        return f'dense<"0x{_element_bytes(array, dtype).hex().upper()}"> : {stated}'
    return f"dense<{_nested(_numbers(array, dtype), array.shape)}> : {stated}"


def _element_bytes(array: Array, dtype: DType) -> bytes:
    """An element narrower than a byte takes a whole one."""
    if dtype.bits < 8:
        return bytes(as_unsigned(array.reshape(-1)) & ((1 << dtype.bits) - 1))
    return pack(array, dtype)


def _block_scaled(array: Array, dtype: DType, element: DType) -> str:
    values, scales = dtypes.split_blocks(array)
    powers = widen(scales, dtypes.FP8UE8M0).reshape(-1).tolist()
    listed = ", ".join(_NAN_SCALE if math.isnan(x) else _decimal(x) for x in powers)
    stated = tensor_type(array.shape, element_text(dtype, f", {{{listed}}}"))
    stored = dtypes.INT8 if element is dtypes.MXINT8 else element
    items = [f"{number} : {ELEMENT_NAMES[stored]}" for number in _numbers(values, stored)]
    return f"dense<{stated} : {_nested(items, array.shape)}>"


def _numbers(array: Array, dtype: DType) -> list[str]:
    flat = np.ascontiguousarray(array).reshape(-1)
    if dtype is dtypes.BOOL:
        return ["true" if item else "false" for item in flat.tolist()]
    if dtype.is_integer:
        return list(map(str, flat.tolist()))
    exact = widen(flat, dtype)
    short = np.array([float(f"{x:.7g}") for x in exact.tolist()])
    chosen = np.where(widen(round_to(short, dtype), dtype) == exact, short, exact)
    return [
        _decimal(number) if math.isfinite(number) else f"0x{pattern:0{2 * flat.itemsize}X}"
        for number, pattern in zip(chosen.tolist(), as_unsigned(flat).tolist(), strict=True)
    ]


def _decimal(number: float) -> str:
    """MLIR wants a point in every float."""
    text = repr(number)
    return text if "." in text else text.replace("e", ".0e")


def _nested(items: list[str], shape: Shape) -> str:
    for size in reversed(shape):
        items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
    return items[0]


def properties(node: Node) -> Iterator[str]:
    for name, field in attribute_fields(node.op).items():
        value = node.attrs[name]
        is_default = (name, value) in (("local_bound", False), ("nan_mode", "PROPAGATE"))
        is_new_in_trunk = (node.op, name, value) == ("CAST", "input_unsigned", False)
        is_unused = (name, value) == ("nan_mode", "UNKNOWN") and not node.dtype.is_float
        if not (is_default or is_new_in_trunk or is_unused or name.endswith("_graph")):
            yield f"{name} = {_attribute(node, field, value)}"


def _attribute(node: Node, field: Field, value: Any) -> str:
    if field.name in CLAMP_BOUNDS:
        return _bound(node, value)
    if field.type == "bool":
        return "true" if value else "false"
    if field.type == "i32":
        return f"{value} : i32"
    if field.type == "[i32]":
        element = "i32" if field.name == "perms" else "i64"
        return f"array<{element}{': ' if value else ''}{', '.join(map(str, value))}>"
    if field.type in ("string", "[u8]"):
        return quote(value)
    if field.name == "block_size" and value in (1, dtypes.BLOCK_SIZE):
        value = f"BLOCK_SIZE_{value}"
    if not isinstance(value, str) or value == "UNKNOWN" or value.isdigit():
        raise refusal(f"{node.label} has the {field.name} {value}")
    if field.type == "DType":
        return ELEMENT_NAMES[dtypes.DTYPES[value]]
    return f"#tosa.{ENUM_NAMES[field.type]}<{MEMBER_NAMES.get(value, value)}>"


def _bound(node: Node, value: float | None) -> str:
    dtype = node.dtype if node.inputs else dtypes.UNKNOWN
    if value is None or dtype is dtypes.MXINT8 or not (dtype.is_float or dtype.is_integer):
        raise refusal(f"{node.label} has no bounds of a numeric type")
    array = round_to(np.array(value), dtype) if dtype.is_float else np.array(value)
    return f"{_numbers(array, dtype)[0]} : {ELEMENT_NAMES[dtype]}"


_MOST_REPEATED = 1_000_000  # operators: a block is written out wherever it is called


def write_mlir(graph: Graph) -> list[bytes | memoryview]:
    assert graph.layout.version >= Version.V1_0
    return [f"{line}\n".encode() for line in _Writer(graph).module()]


class _Writer:
    """Writes a graph's blocks as one function with regions."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = Names()
        self.nesting = Limits().nesting
        self.operators_left = _MOST_REPEATED + sum(len(b.operators) for b in graph.blocks)

    def module(self) -> Iterator[str]:
        version = "1.0.0" if self.graph.layout.version == Version.V1_0 else "1.1.0d"
        yield f'module attributes {{{VERSION_HINT} = "{version}"}} {{'
        yield from self.variables()
        main, values = self.graph.main, dict[str, str]()
        arguments = ", ".join(
            f"{self.define(tensor, values)}: {_port(tensor)}" for tensor in self.graph.inputs
        )
        yield f"  func.func @main({arguments}) -> ({', '.join(map(_port, self.graph.outputs))}) {{"
        yield from self.body(main, values, "return", depth=0)
        yield "  }"
        yield "}"

    def variables(self) -> Iterator[str]:
        declared: dict[str, Tensor] = {}
        for block in self.graph.blocks:
            for tensor in variables_of(block).values():
                symbol = _symbol(tensor)
                if symbol not in declared or not declared[symbol].has_value:
                    declared[symbol] = tensor
        for symbol, tensor in declared.items():
            initial = f" = {constant_text(tensor)}" if tensor.has_value else ""
            if initial and tensor.dtype.element:  # its literal states a type of its own
                raise refusal(f"the variable {symbol!r} is {element_text(tensor.dtype)}")
            name = "" if tensor.name == symbol else f" {{{PORT_NAME} = {quote(tensor.name)}}}"
            yield f"  tosa.variable @{quote(symbol)}{name}{initial or f' : {type_text(tensor)}'}"

    def define(self, tensor: Tensor, values: dict[str, str]) -> str:
        """The tensor's own name, as far as the syntax of a value allows."""
        hint = re.sub(r"[^\w$.-]", "_", tensor.name.removeprefix("%"), flags=re.ASCII)
        if not hint or (hint[0].isdigit() and (not hint.isdigit() or hint in self.names.taken)):
            hint = f"_{hint}"
        values[tensor.name] = f"%{self.names.fresh(hint)}"
        return values[tensor.name]

    def body(
        self, block: Block, values: dict[str, str], terminator: str, depth: int
    ) -> Iterator[str]:
        if depth > self.nesting:
            what = f"control flow nests deeper than the limit of {self.nesting}"
            raise past_limit("nesting", what)
        self.operators_left -= len(block.operators) + 1
        if self.operators_left < 0:
            raise LimitError(f"its blocks would be repeated for over {_MOST_REPEATED:,} operators")
        indent = "  " * (depth + 2)
        for node in in_running_order(upgrade_block(block, self.graph.layout.version))[0]:
            if node.op != "VARIABLE":
                yield from self.operation(node, values, indent, depth)
        outputs = block.declared(block.outputs)
        results = f" {_uses(outputs, values)} : {type_list(outputs)}" if outputs else ""
        yield f"{indent}{terminator}{results}"

    def operation(
        self, node: Node, values: dict[str, str], indent: str, depth: int
    ) -> Iterator[str]:
        operands = _uses(node.inputs, values)
        results = ", ".join(self.define(tensor, values) for tensor in node.outputs)
        text = f'{indent}{results}{" = " if results else ""}"tosa.{node.op.lower()}"({operands})'
        if stated := _properties(node):
            text += f" <{{{stated}}}>"
        callees = [name for key, name in node.attrs.items() if key.endswith("_graph")]
        for position, name in enumerate(callees):
            yield f"{indent}}}, {{" if position else f"{text} ({{"
            yield from self.region(node, name, indent, depth + 1)
        if callees:
            text = f"{indent}}})"
        result_types = type_list(node.outputs)
        if len(node.outputs) != 1:
            result_types = f"({result_types})"
        names = recorded_names(node.written.location)
        location = f" loc({quote(names)})" if names else ""
        yield f"{text} : ({type_list(node.inputs)}) -> {result_types}{location}"

    def region(self, node: Node, name: str, indent: str, depth: int) -> Iterator[str]:
        if name not in self.graph.callable_blocks:
            raise refusal(f"{node.label} calls {name!r}, and there is no such block")
        block, values = self.graph.callable_blocks[name], dict[str, str]()
        if inputs := block.declared(block.inputs):
            arguments = ", ".join(f"{self.define(t, values)}: {type_text(t)}" for t in inputs)
            yield f"{indent}^bb0({arguments}):"
        yield from self.body(block, values, "tosa.yield", depth)


def _port(tensor: Tensor) -> str:
    return f"{type_text(tensor)} {{{PORT_NAME} = {quote(tensor.name)}}}"


def _symbol(variable: Tensor) -> str:
    """Variables and the function share one table of symbols."""
    return re.sub(r"\Amain_*\Z", r"\g<0>_", variable.variable or variable.name)


def _uses(tensors: Sequence[Tensor], values: dict[str, str]) -> str:
    for tensor in tensors:
        if tensor.name not in values:
            raise refusal(f"nothing produces {tensor.name!r} before it is used")
    return ", ".join(values[tensor.name] for tensor in tensors)


def _properties(node: Node) -> str:
    if node.op in CONSTANT_OPS and node.outputs:
        return f"values = {constant_text(node.output)}"
    if "variable" in node.attrs:
        return f"name = {quote(_symbol(node.attrs['variable']))}"
    return ", ".join(properties(node))
