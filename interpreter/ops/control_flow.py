"""Control flow and custom operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ...schema.errors import IllegalGraphError
from ...schema.graph.blocks import Block, Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import unspecified
from ..op import Call, Kind, Op, declared_shapes
from ..rules import Faults, error_if

BLOCK_EXISTS = error_if("block_exists", "Control flow names blocks that exist")
BLOCK_INTERFACE = error_if("block_interface", "Operands match the inputs and outputs of a block")
LOOP_CARRIED = error_if("loop_carried", "A loop returns the shapes and types that it takes")
CONDITION = error_if("condition", "A condition is one bool")


def called_blocks(node: Node) -> list[str]:
    names = {"COND_IF": ("then_graph", "else_graph"), "WHILE_LOOP": ("cond_graph", "body_graph")}
    return [node.attrs[name] for name in names.get(node.op, ())]


def _differences(
    what: str, tensors: Sequence[Tensor], other: str, others: Sequence[Tensor]
) -> list[str]:
    if len(tensors) != len(others):
        return [f"there are {len(tensors)} {what}s, but {len(others)} {other}s"]
    return [
        f"{what} {position} {a.name!r} is {a.describe()}, "
        f"but {other} {position} {b.name!r} is {b.describe()}"
        for position, (a, b) in enumerate(zip(tensors, others, strict=True))
        if a.dtype is not b.dtype or not a.may_match(b)
    ]


def _interface(block: Block, side: str, what: str, tensors: Sequence[Tensor]) -> Faults:
    declared = block.declared(block.inputs if side == "input" else block.outputs)
    if found := _differences(what, tensors, f"{block.name!r} {side}", declared):
        yield BLOCK_INTERFACE("; ".join(found[:8]))


def _check_condition(what: str, tensors: Sequence[Tensor]) -> Faults:
    is_one_bool = len(tensors) == 1 and tensors[0].dtype is dtypes.BOOL
    if not is_one_bool or any(abs(size) != 1 for size in tensors[0].shape):
        found = ", ".join(tensor.describe() for tensor in tensors) or "nothing"
        yield CONDITION(f"{what} is {found}, but must be a single bool")


def check_calls(node: Node, blocks: Mapping[str, Block]) -> Faults:
    """The rules that need the called blocks, which `Op.checks` cannot see."""
    names = called_blocks(node)
    if missing := [name for name in names if name not in blocks]:
        yield BLOCK_EXISTS(f"there is no block or region called {missing[0]!r}")
    elif node.op == "COND_IF":
        for name in names:
            yield from _interface(blocks[name], "input", "operand", node.inputs[1:])
            yield from _interface(blocks[name], "output", "output", node.outputs)
    elif node.op == "WHILE_LOOP":
        condition, body = (blocks[name] for name in names)
        yield from _interface(condition, "input", "input", node.inputs)
        yield from _interface(body, "input", "input", node.inputs)
        yield from _interface(body, "output", "input", node.inputs)
        what = f"the output of {condition.name!r}"
        yield from _check_condition(what, condition.declared(condition.outputs))


def _check_loop(node: Node) -> Faults:
    if found := _differences("input", node.inputs, "output", node.outputs):
        yield LOOP_CARRIED(
            "a loop needs one output for each input, in the same order and with the same type and "
            f"shape, unused ones included: {'; '.join(found[:8])}"
        )


def _loop_shapes(node: Node) -> list[Shape]:
    return [node.shape(operand) for operand in range(len(node.inputs))]


def _holds(call: Call, condition: Array) -> bool:
    if condition.size != 1:  # its shape was dynamic
        fault = CONDITION(f"the condition is {list(condition.shape)}, but must be a single bool")
        raise IllegalGraphError([fault.at(call.node)])
    return bool(condition.item())


def _cond_if(call: Call, condition: Array, *inputs: Array) -> tuple[Array, ...]:
    then_graph, else_graph = called_blocks(call.node)
    return tuple(
        call.effects.run_block(then_graph if _holds(call, condition) else else_graph, inputs)
    )


def _while_loop(call: Call, *inputs: Array) -> tuple[Array, ...]:
    cond_graph, body_graph = called_blocks(call.node)
    carried, effects = list(inputs), call.effects
    while _holds(call, effects.run_block(cond_graph, carried)[0]):
        effects.count_iteration(call.node)
        carried = effects.run_block(body_graph, carried)
    return tuple(carried)


_control_flow = partial(Op, kind=Kind.CONTROL_FLOW, accuracy=unspecified)

OPS = {
    "COND_IF": _control_flow(
        _cond_if,
        (lambda node: _check_condition("the condition", node.inputs[:1]),),
        declared_shapes,
    ),
    "WHILE_LOOP": _control_flow(_while_loop, (_check_loop,), _loop_shapes),
    "CUSTOM": Op(
        lambda call, *inputs: tuple(call.effects.run_custom(call.node, inputs)),
        shapes=declared_shapes,
        kind=Kind.CUSTOM,
        accuracy=unspecified,
    ),
}
