"""A pass over a validated plan that makes it faster and changes no result.

Each shortcut either proves that no REQUIRE of its nodes can fire, or gives up at run time and lets
them run one by one.
"""

from __future__ import annotations

import numpy as np

from ...schema.errors import TosaError
from ...schema.ir.nodes import Node
from ...schema.limits import Limits
from ...schema.written.blocks import CONSTANT_OPS, Tensor
from ..ops import OPS
from ..rules import Level
from ..runtime.executor import Execution
from ..runtime.plan import Plan, Step, make_plan, single
from .context import Context
from .direct import direct_step
from .linear import linear_step
from .ranges import unchecked_step
from .rescale import rescale_step
from .scalars import scalar_step
from .tables import with_tables

_FOLDING_MAY_ADD = 1 << 16  # elements


def optimise(plain: Plan, level: Level, limits: Limits) -> Plan:
    # Once a large block has been freed, glibc reuses temporaries and does not fault in new pages.
    np.empty(1 << 24, np.uint8)
    block = plain.block
    context = Context(block, dict(plain.constants), Execution(level, limits))
    nodes = [node for node in block.nodes if not _folded(node, context)]
    steps: list[Step] = []
    absorbed: set[Node] = set()
    for node in nodes:
        if node not in absorbed:
            step = None if node in block.late else linear_step(node, context)
            steps.append(step or single(node))
            absorbed.update(steps[-1].nodes)
    steps = [_tuned(step, context) for step in with_tables(steps, context)]
    used: set[Tensor] = {t for step in steps for node in step.nodes for t in node.inputs}
    used.update(block.outputs)
    return make_plan(block, steps, {t: x for t, x in context.constants.items() if t in used})


def _folded(node: Node, context: Context) -> bool:
    """Run a node whose inputs are all constant now, unless it fails or its result is far larger."""
    constants = context.constants
    if OPS[node.op].has_effects or node in context.block.late:
        return False
    if not all(tensor in constants for tensor in node.inputs):
        return False
    growth = sum(t.size for t in node.outputs) - sum(t.size for t in node.inputs)
    if node.op not in CONSTANT_OPS and growth > _FOLDING_MAY_ADD:
        return False
    try:
        results = context.run.run_node(node, [constants[tensor] for tensor in node.inputs])
    except TosaError:
        return False
    constants.update(zip(node.outputs, results, strict=True))
    return True


def _tuned(step: Step, context: Context) -> Step:
    node = step.nodes[0]
    if (
        step.shortcut
        or node in context.block.late
        or OPS[node.op].has_effects
        or len(node.outputs) != 1
    ):
        return step
    special = rescale_step(node, context) or unchecked_step(node, context) or scalar_step(node)
    return special or direct_step(node, context)
