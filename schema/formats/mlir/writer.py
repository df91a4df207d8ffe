"""A graph of TOSA 1.0 or later as MLIR text.

Operations are in the generic form, the only one that LLVM 22 and trunk share. An illegal graph is
written as it stands, as far as MLIR has words for it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ...errors import LimitError
from ...graph.assembler import Names
from ...graph.graph import Graph
from ...ir.nodes import Node
from ...ir.order import in_running_order
from ...ir.upgrade import upgrade_block, variables_of
from ...limits import Limits, past_limit
from ...spec.versions import Version
from ...written.blocks import CONSTANT_OPS, Block, Tensor
from ...written.locations import recorded_names
from .printing import constant_text, element_text, properties, refusal, type_list, type_text
from .spelling import PORT_NAME, VERSION_HINT, quote

_MOST_REPEATED = 1_000_000  # operators: a block is written out wherever it is called


def write_mlir(graph: Graph) -> list[bytes | memoryview]:
    assert graph.layout.version >= Version.V1_0
    return [f"{line}\n".encode() for line in _Writer(graph).module()]


class _Writer:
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
