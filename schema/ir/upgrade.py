"""From operators as written to nodes. It never repairs an illegal graph or breaks a legal one."""

from __future__ import annotations

from dataclasses import replace

from ..spec.versions import Version
from ..written.blocks import CONSTANT_OPS, Block, Operator, Tensor
from .nodes import Node
from .upgrade_attributes import upgrade_attributes


def upgrade_block(block: Block, version: Version) -> list[Node]:
    """Nodes in the order of the file. Variables are only touched by explicit reads and writes."""
    nodes = [
        _node(operator, position, block, version)
        for position, operator in enumerate(block.operators)
        if not is_lazy_constant(operator, block)
    ]
    variables = variables_of(block)
    if not variables and not any(node.op.startswith("VARIABLE") for node in nodes):
        return nodes
    explicit = [step for node in nodes for step in _with_explicit_state(node, variables, block)]
    for name in dict.fromkeys(block.outputs):
        if name in variables:
            source = Operator("VARIABLE_READ", {}, (name,), (name,))
            base = Node(source.op, {}, (), (), version, source, len(nodes), block.name)
            explicit.append(_read(base, variables[name], variables[name]))
    return explicit


def is_lazy_constant(operator: Operator, block: Block) -> bool:
    """Arm's lazy tests write a constant as both an input of `main` and a CONST without data."""
    if operator.op not in CONSTANT_OPS or operator.inputs or len(operator.outputs) != 1:
        return False
    if block.name != "main" or operator.outputs[0] not in block.inputs:
        return False
    return not len(block.declared(operator.outputs)[0].data)


def lazy_constants(block: Block) -> set[str]:
    return {o.outputs[0] for o in block.operators if is_lazy_constant(o, block)}


def variables_of(block: Block) -> dict[str, Tensor]:
    declared = {name for op in block.operators if op.op == "VARIABLE" for name in op.outputs}
    return {
        tensor.name: replace(tensor, variable=tensor.variable or tensor.name)
        for tensor in block.tensors
        if (tensor.variable or tensor.name in declared) and tensor.name not in block.inputs
    }


def _node(operator: Operator, position: int, block: Block, version: Version) -> Node:
    inputs, outputs = block.declared(operator.inputs), block.declared(operator.outputs)
    attrs, literals = upgrade_attributes(operator, inputs, outputs, version)
    return Node(
        operator.op, attrs, inputs + literals, outputs, version, operator, position, block.name
    )


def _read(base: Node, variable: Tensor, into: Tensor) -> Node:
    return replace(
        base, op="VARIABLE_READ", attrs={"variable": variable}, inputs=(), outputs=(into,)
    )


def _write(base: Node, variable: Tensor, value: Tensor) -> Node:
    attrs = {"variable": variable}
    return replace(base, op="VARIABLE_WRITE", attrs=attrs, inputs=(value,), outputs=())


def _with_explicit_state(node: Node, variables: dict[str, Tensor], block: Block) -> list[Node]:
    """Files name a variable as an ordinary operand, of IDENTITY as a rule."""
    counts = len(node.inputs), len(node.outputs)
    if node.op == "VARIABLE" and counts == (0, 1):
        variable = variables.get(node.output.name, node.output)
        return [replace(node, attrs={"variable": variable}, outputs=())]
    if node.op == "VARIABLE_READ" and counts == (1, 1):
        return [_read(node, variables.get(node.inputs[0].name, node.inputs[0]), node.output)]
    if node.op == "VARIABLE_WRITE" and counts == (1, 1):
        return [_write(node, variables.get(node.output.name, node.output), node.inputs[0])]

    def unused(name: str) -> str:
        while name in block.by_name:
            name += "_"
        return name

    def stand_ins(tensors: tuple[Tensor, ...], role: str) -> dict[str, Tensor]:
        return {
            t.name: replace(t, name=unused(f"{t.name}@{role}{node.position}"), variable=None)
            for t in tensors
            if t.name in variables
        }

    read, written = stand_ins(node.inputs, "read"), stand_ins(node.outputs, "write")
    return [
        *(_read(node, variables[name], tensor) for name, tensor in read.items()),
        replace(
            node,
            inputs=tuple(read.get(tensor.name, tensor) for tensor in node.inputs),
            outputs=tuple(written.get(tensor.name, tensor) for tensor in node.outputs),
        ),
        *(_write(node, variables[name], tensor) for name, tensor in written.items()),
    ]
