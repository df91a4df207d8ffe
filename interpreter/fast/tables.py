"""Lookup tables for chains of elementwise float operators that depend on one narrow tensor.

A table is made by running the plain kernels on every possible input, which also proves that none
of their REQUIREs can fire.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...schema.errors import UnpredictableError
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import BOOL, Array, as_unsigned
from ..op import ELEMENTWISE, Call
from ..ops import OPS
from ..runtime.plan import Step
from .context import Context

_WORTH_A_LARGE_TABLE = 1 << 11  # elements
_LONGEST_CHAIN = 32
_CHUNK = 1 << 15  # NumPy widens indices to 64 bits, so they are looked up a piece at a time


class _Chain(NamedTuple):
    """Nodes whose operands are the source, each other, and single constants."""

    source: Tensor
    nodes: tuple[Node, ...] = ()


def with_tables(steps: Sequence[Step], context: Context) -> list[Step]:
    chains: dict[Tensor, _Chain] = {}
    for step in steps:
        if not step.shortcut and (chain := _chain_to(step.nodes[0], chains, context)):
            chains[step.outputs[0]] = chain
    kept, needed = [], set(context.outputs)
    replaced: set[Node] = set()
    for step in reversed(steps):
        if step.nodes[0] in replaced and step.outputs[0] not in needed:
            continue
        chain = chains.get(step.outputs[0]) if step.outputs else None
        if chain and _pays(chain) and (table := _table(chain, context)) is not None:
            step = Step(chain.nodes, [chain.source], step.outputs, _lookup(table))
            replaced.update(chain.nodes)
        kept.append(step)
        needed.update(step.inputs)
    return kept[::-1]


def _is_narrow(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    if dtype.bits not in (8, 16) or dtype is BOOL or dtype.element:
        return False
    return dtype.bits == 8 or tensor.size >= _WORTH_A_LARGE_TABLE


def _chain_to(node: Node, chains: Mapping[Tensor, _Chain], context: Context) -> _Chain | None:
    if OPS[node.op].kind not in ELEMENTWISE or node in context.block.late:
        return None
    if node.attrs.get("per_channel") or node.output.dtype.element or node.dtype.element:
        return None
    if context.values([node.inputs[at] for at in node.parameters]) is None:
        return None
    varying = [t for t in node.data_inputs if t not in context.constants or t.size > 1]
    # Reach back through earlier chains if that leaves one source, and otherwise start afresh.
    for parts in ([chains.get(t, _Chain(t)) for t in varying], list(map(_Chain, varying))):
        sources = {part.source for part in parts}
        nodes = (*dict.fromkeys(earlier for part in parts for earlier in part.nodes), node)
        if len(sources) == 1 and len(nodes) <= _LONGEST_CHAIN:
            (source,) = sources
            if _is_narrow(source) and source.shape == node.output.shape:
                return _Chain(source, nodes)
    return None


def _pays(chain: _Chain) -> bool:
    """Chains of integers alone are left to machine code."""
    return any(node.dtype.is_float for node in chain.nodes)


def _table(chain: _Chain, context: Context) -> Array | None:
    """The chain's result for each bit pattern of its source."""
    dtype, output = chain.source.dtype, chain.nodes[-1].output
    if not context.store.has_room(output.dtype.numpy.itemsize << dtype.bits):
        return None
    patterns = np.arange(1 << dtype.bits, dtype=f"u{dtype.bits // 8}")
    values = {chain.source: patterns.view(dtype.numpy)}
    for node in chain.nodes:
        operands = [
            values[tensor] if tensor in values else context.constants[tensor].reshape(-1)
            for tensor in node.inputs
        ]
        try:
            (result,) = OPS[node.op].run(Call(node, context.run), operands)
        except UnpredictableError:
            return None
        values[node.output] = context.run.converted(result, node.output.dtype)
    context.store.charge(values[output], values[output].nbytes)
    return values[output]


def _lookup(table: Array) -> Callable[[Array], Array]:
    bits = as_unsigned(table)

    def shortcut(x: Array) -> Array:
        indices = as_unsigned(x).reshape(-1)
        out = np.empty(indices.size, bits.dtype)
        for start in range(0, indices.size, _CHUNK):
            piece = slice(start, start + _CHUNK)
            bits.take(indices[piece], out=out[piece], mode="wrap")  # the mode that does not buffer
        return out.view(table.dtype).reshape(x.shape)

    return shortcut
