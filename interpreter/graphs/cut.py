"""Cutting an operator out of a run, as a graph of its own."""

from __future__ import annotations

from ...schema.graph.assembler import BlockBuilder, graph_of
from ...schema.graph.graph import Graph
from ...schema.ir.nodes import Node
from ...schema.layouts.layout import Document
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import CONSTANT_OPS, Block, Tensor
from ...schema.written.parts import split_parts
from ..ops.control_flow import called_blocks
from ..runtime.executor import Event
from ..validation.graph import Validation


def cut_out(event: Event, validation: Validation) -> tuple[Graph, dict[str, Array]]:
    """The one-operator graph, and its inputs. Constants and parameters stay in the graph."""
    node, graph = event.node, validation.graph
    assert node is not None
    home = next(block for block in graph.blocks if node.written in block.operators)
    constants = {name for o in home.operators if o.op in CONSTANT_OPS for name in o.outputs}
    out = BlockBuilder(graph.layout, "main")

    def concrete(name: str, tensor: Tensor, array: Array) -> Tensor:
        return Tensor(name, array.shape, tensor.dtype)

    inputs: list[str] = []
    given: dict[str, Array] = {}
    operands = zip(node.written.inputs, node.inputs, event.inputs, strict=False)
    for position, (name, declared, array) in enumerate(operands):
        tensor = concrete(name, declared, array)
        if name in out.names:
            continue
        if name in constants or position in node.parameters or tensor.dtype is dtypes.SHAPE:
            out.define(tensor, array)
        else:
            inputs.append(out.declare(tensor))
            given |= {part.name: x for part, x in split_parts(tensor, array)}
    if node.op in CONSTANT_OPS:
        outputs = [out.define(node.output, event.outputs[0])]
    else:
        written = graph.written[home]["operators"][node.position]
        results = zip(written.get("outputs", ()), node.outputs, event.outputs, strict=False)
        outputs = [out.declare(concrete(out.fresh(name), t, array)) for name, t, array in results]
        out.operators.append(written | {"outputs": outputs})
    called = []
    for name, block in _called(node, validation).items():
        called.append(graph.written[block] | {"name": name})
        _define_borrowed_constants(block, called[-1], out)
    blocks: list[Document] = [out.finish(inputs, outputs), *called]
    return graph_of(blocks, graph.layout), given


def _define_borrowed_constants(block: Block, written: Document, out: BlockBuilder) -> None:
    """Constants that a called block takes from its caller, which is left behind."""
    for operator in block.operators[len(written.get("operators", ())) :]:
        tensor = block.by_name[operator.outputs[0]]
        if tensor.name not in out.names:
            out.define(tensor, tensor.decode())


def _called(node: Node, validation: Validation) -> dict[str, Block]:
    found, pending = {}, called_blocks(node)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = block = validation.graph.callable_blocks[name]
            pending += [n for inner in validation.blocks[block].nodes for n in called_blocks(inner)]
    return found
