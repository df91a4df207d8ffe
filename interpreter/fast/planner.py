"""The pass over a validated plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ...schema.errors import TosaError
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array
from ..op import Kind
from ..ops import OPS
from ..rules import Level
from ..runtime.executor import Execution
from ..runtime.plan import Plan, Step, make_plan, single
from .context import Context
from .direct import direct_step, scalar_step
from .store import Store
from .tables import with_tables
from .tiers import Tier

_FOLDING_MAY_ADD = 1 << 16  # elements


def optimise(
    plain: Plan, tier: Tier, level: Level, limits: Limits, store: Store, *, is_timed: bool = False
) -> Plan:
    """A plan that `is_timed` keeps each layer in a step of its own."""
    block = plain.block
    context = Context(block, dict(plain.constants), Execution(level, limits), store)
    steps = [single(node) for node in block.nodes if not _folded(node, context)]
    if tier is Tier.NATIVE:
        steps = _with_machine_code(steps, context, is_timed)
    else:
        steps = with_tables(steps, context)
    steps = [_tuned(step, context) for step in steps]
    used: set[Tensor] = {t for step in steps for node in step.nodes for t in node.inputs}
    used.update(block.outputs)
    return make_plan(block, steps, {t: x for t, x in context.constants.items() if t in used})


def _folded(node: Node, context: Context) -> bool:
    """Run a node whose inputs are all constant now, unless it fails or its result is far larger."""
    constants, record = context.constants, OPS[node.op]
    if record.has_effects or node in context.block.late:
        return False
    if record.kind is Kind.SHAPE and node.outputs and node.output in context.block.constants:
        # Validation may know it from shapes alone, and fused steps count on constant parameters.
        constants[node.output] = cast(Array, context.block.constant(node.output))
        return True
    if not all(tensor in constants for tensor in node.inputs):
        return False
    is_computed = record.kind is not Kind.CONSTANT
    if is_computed:
        growth = sum(t.size for t in node.outputs) - sum(t.size for t in node.inputs)
        size = sum(t.size * t.dtype.numpy.itemsize for t in node.outputs)
        if growth > _FOLDING_MAY_ADD or not context.store.has_room(size):
            return False
    try:
        results = context.run.run_node(node, [constants[tensor] for tensor in node.inputs])
    except TosaError:
        return False
    if is_computed:
        for array in results:
            context.store.charge(array, array.nbytes)
    constants.update(zip(node.outputs, results, strict=True))
    return True


def _with_machine_code(steps: Sequence[Step], context: Context, is_timed: bool) -> list[Step]:
    from .codegen.choice import chosen_target

    if (target := chosen_target()) is None:
        return with_tables(steps, context)
    from .lowering.chains import with_chains
    from .lowering.joining import with_joined_programs
    from .lowering.linear import with_layers
    from .lowering.tensors import with_tensor_jobs

    steps = with_chains(target, with_tables(with_layers(target, steps, context), context), context)
    steps = with_tensor_jobs(target, steps, context)
    return steps if is_timed else with_joined_programs(steps, context)


def _tuned(step: Step, context: Context) -> Step:
    node = step.nodes[0]
    if step.shortcut or node in context.block.late or OPS[node.op].has_effects:
        return step
    if len(node.outputs) != 1:
        return step
    return scalar_step(node) or direct_step(node, context)
