"""Cutting operators out of a run, as a graph of their own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...schema.graph.assembler import BlockBuilder, graph_of
from ...schema.graph.blocks import CONSTANT_OPS, Block, Tensor, split_parts
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ..ops.control_flow import called_blocks
from ..runtime.executor import Event
from ..validation.graph import Validation


def cut_out(
    events: Sequence[Event],
    validation: Validation,
    outputs: Sequence[str] = (),
    as_inputs: Collection[str] = (),
) -> tuple[Graph, dict[str, Array]]:
    """The graph of some operators of one block, given in running order, and its inputs.

    What they read and do not make is an input. Parameters stay in the graph, and so do constants
    unless `as_inputs` names them. `outputs` are by default those of the last operator.
    """
    graph = validation.graph
    nodes = [event.node for event in events if event.node is not None]
    home = next(block for block in graph.blocks if nodes[0].written in block.operators)
    constants = {name for o in home.operators if o.op in CONSTANT_OPS for name in o.outputs}
    constants -= set(as_inputs)
    out = BlockBuilder(graph.layout, "main")
    inputs: list[str] = []
    given: dict[str, Array] = {}
    # A file has one name for all the values of a variable, where nodes have one for each.
    names: dict[str, str] = {}
    for node, event in zip(nodes, events, strict=True):
        operands = zip(node.written.inputs, node.inputs, event.inputs, strict=False)
        for position, (name, declared, array) in enumerate(operands):
            if declared.name in names:
                continue
            tensor = Tensor(out.names.fresh(name), array.shape, declared.dtype)
            names[declared.name] = tensor.name
            if name in constants or position in node.parameters or tensor.dtype is dtypes.SHAPE:
                out.define(tensor, array)
            else:
                inputs.append(out.declare(tensor))
                given |= {part.name: x for part, x in split_parts(tensor, array)}
        names |= _copy_operator(node, event.outputs, names, out)
    outputs = outputs or [tensor.name for tensor in nodes[-1].outputs]
    main = out.finish(inputs, [names[name] for name in outputs])
    called = [replace(block, name=name) for name, block in _called(nodes, validation).items()]
    return graph_of([main, *called], graph.layout), given


def _copy_operator(
    node: Node, results: Sequence[Array], names: Mapping[str, str], out: BlockBuilder
) -> dict[str, str]:
    """Returns the names of its outputs in the new graph."""
    if node.op in CONSTANT_OPS:
        return {node.output.name: out.define(node.output, results[0])}
    read = tuple(names[tensor.name] for tensor in node.inputs[: len(node.written.inputs)])
    made = {
        tensor.name: out.temporary(name, array.shape, tensor.dtype)
        for name, tensor, array in zip(node.written.outputs, node.outputs, results, strict=False)
    }
    out.operators.append(replace(node.written, inputs=read, outputs=tuple(made.values())))
    return made


def _called(nodes: Sequence[Node], validation: Validation) -> dict[str, Block]:
    found: dict[str, Block] = {}
    pending = [name for node in nodes for name in called_blocks(node)]
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = block = validation.graph.callable_blocks[name]
            pending += [n for inner in validation.blocks[block].nodes for n in called_blocks(inner)]
    return found
