"""Blocks that use tensors of the block that calls them, as files from before 1.0 write loops.

Arm's models of those versions allow this. Here such a constant is repeated in the block, and any
other tensor becomes one more operand, so that nothing downstream has scopes.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .blocks import CONSTANT_OPS, Block, Operator, Tensor

# A tensor that an enclosing block declares, and its operator if it is a constant.
Scope = Mapping[str, tuple[Tensor, Operator | None]]


def isolate(main: Block, named: Mapping[str, Block]) -> dict[Block, Block]:
    """A replacement for each block that changes. A block with several callers has no one scope."""
    blocks = set(named.values())
    if not any(_undeclared(block) for block in blocks - {main}):
        return {}
    callers = Counter(b for block in blocks for o in block.operators for b in _callees(o, named))
    changed: dict[Block, Block] = {}

    def visit(block: Block, outer: ChainMap[str, tuple[Tensor, Operator | None]]) -> Block:
        makers = {name: o for o in block.operators if o.op in CONSTANT_OPS for name in o.outputs}
        scope = outer.new_child({t.name: (t, makers.get(t.name)) for t in block.tensors})
        operators, extra = [], []
        for operator in block.operators:
            callees = _callees(operator, named)
            if len(callees) == 2 and all(callers[b] == 1 and b is not main for b in callees):
                inner = [_with_constants(visit(callee, scope), scope) for callee in callees]
                operator, inner, carried = _with_operands(operator, inner, scope)
                changed.update(zip(callees, inner, strict=True))
                extra += carried
            operators.append(operator)
        return replace(block, operators=tuple(operators), tensors=(*block.tensors, *extra))

    changed[main] = visit(main, ChainMap())
    return changed


def _callees(operator: Operator, named: Mapping[str, Block]) -> list[Block]:
    names = operator.attributes.values() if operator.op in ("COND_IF", "WHILE_LOOP") else ()
    return [named[name] for name in names if name in named]


def _undeclared(block: Block) -> list[str]:
    used = [*(name for operator in block.operators for name in operator.inputs), *block.outputs]
    return [name for name in dict.fromkeys(used) if name not in block.by_name]


def _with_constants(block: Block, scope: Scope) -> Block:
    """Variables are shared by name, so they need only their declaration."""
    found = [scope[name] for name in _undeclared(block) if name in scope]
    tensors = [tensor for tensor, maker in found if maker or tensor.variable]
    makers = [maker for _, maker in found if maker]
    return replace(block, operators=(*block.operators, *makers), tensors=(*block.tensors, *tensors))


def _with_operands(
    operator: Operator, blocks: Sequence[Block], scope: Scope
) -> tuple[Operator, list[Block], list[Tensor]]:
    """The operator, its blocks, and the outputs that a loop gains by carrying more."""
    names = [n for n in dict.fromkeys(n for b in blocks for n in _undeclared(b)) if n in scope]
    passed = [scope[name][0] for name in names]
    is_loop = operator.op == "WHILE_LOOP"
    rewritten = []
    for position, block in enumerate(blocks):
        own = [replace(t, name=f"{t.name}@outer") if t.name in block.by_name else t for t in passed]
        more = tuple(tensor.name for tensor in own)
        outputs = block.outputs + more if is_loop and position == 1 else block.outputs
        rewritten.append(
            replace(
                block, tensors=(*block.tensors, *own), inputs=block.inputs + more, outputs=outputs
            )
        )
    carried = [replace(t, name=f"{t.name}@{blocks[1].name}") for t in passed if is_loop]
    outputs = (*operator.outputs, *(tensor.name for tensor in carried))
    return replace(operator, inputs=(*operator.inputs, *names), outputs=outputs), rewritten, carried
