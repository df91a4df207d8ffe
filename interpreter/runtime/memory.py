"""How much memory a run needs. The fast route takes anything more from what is left."""

from __future__ import annotations

from collections.abc import Collection

from ...schema.errors import LimitError
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.limits import Limits, format_bytes, past_limit
from ..accuracy import exact
from ..op import Kind
from ..ops import OPS
from . import tiling
from .plan import Plan

# Measured bytes of temporaries for each element of the operands, and for each of the results.
_FOR_FLOATS = {
    Kind.CONVOLUTION: (14, 10),
    Kind.MATRIX_PRODUCT: (8, 8),
    Kind.POOLING: (2, 24),
    Kind.FOURIER: (16, 16),
    Kind.ELEMENTWISE: (0, 16),
    Kind.REDUCTION: (8, 8),
    Kind.IMAGE: (0, 32),
    Kind.CONVERSION: (0, 16),
    Kind.BLOCK_CONVERSION: (0, 24),
}
_FOR_INTEGERS = _FOR_FLOATS | {
    Kind.CONVOLUTION: (7, 4),
    Kind.MATRIX_PRODUCT: (6, 4),
    Kind.POOLING: (0, 24),
    Kind.REDUCTION: (0, 0),
}
_FOR_AN_INDEX = 24  # of GATHER and SCATTER
_FOR_ANY_ELEMENT = 64  # more than any of these with the element itself


def size_in_bytes(tensor: Tensor) -> int:
    return _elements(tensor) * tensor.dtype.numpy.itemsize


def _elements(tensor: Tensor) -> int:
    return tensor.size if tensor.is_static else 0


def working_bytes(node: Node, *, whole: bool = False) -> int:
    """What a node needs beside its operands: its results, and its kernel's temporaries."""
    results, kind = sum(map(size_in_bytes, node.outputs)), OPS[node.op].kind
    if kind is Kind.SCATTER_GATHER:
        return results + _FOR_AN_INDEX * _elements(node.inputs[node.index_of("indices")])
    if kind not in _FOR_FLOATS:
        return results
    for_operands, for_results = (
        _FOR_FLOATS if node.dtype.is_float or node.dtype.element else _FOR_INTEGERS
    )[kind]
    if kind is Kind.REDUCTION and node.dtype.is_float and OPS[node.op].accuracy is exact:
        for_operands = 0 if node.dtype.bits >= 32 else 4  # comparisons need only fp32
    if not whole and node.output.is_static and tiling.is_tiled(node):
        return results + for_results * tiling.TILE
    temporaries = for_results * sum(map(_elements, node.outputs))
    return results + temporaries + for_operands * sum(map(_elements, node.inputs))


def _past_memory(found: str, needed: int, limits: Limits) -> LimitError:
    amounts = f"{format_bytes(needed)}, past the limit of {format_bytes(limits.memory)}"
    return past_limit("memory", f"{found} {amounts}")


def check_memory(needed: int, tensor: Tensor, limits: Limits) -> None:
    if needed > limits.memory:
        found = f"{tensor.name!r} ({tensor.describe()}) brings the memory needed to"
        raise _past_memory(found, needed, limits)


def check_work(what: str, needed: int, limits: Limits) -> None:
    if needed > limits.memory:
        raise _past_memory(f"{what} needs", needed, limits)


def spare_memory(plans: Collection[Plan], limits: Limits) -> int:
    """What a run leaves of the limit. Graphs that are far below it are not counted exactly."""
    elements = sum(sum(map(_elements, plan.block.tensors.values())) for plan in plans)
    if (at_most := _FOR_ANY_ELEMENT * elements) <= limits.memory // 8:
        return limits.memory - at_most
    return limits.memory - max(peak_memory(plan, limits) for plan in plans)


def peak_memory(plan: Plan, limits: Limits) -> int:
    """The most bytes that a run holds, which must be within the limit.

    Constants do not count: they are views on the file.
    """
    live = 0
    sizes: dict[Tensor, int] = {}
    for tensor in plan.block.inputs:
        sizes[tensor] = size_in_bytes(tensor)
        live += sizes[tensor]
        check_memory(live, tensor, limits)
    peak = live
    for step, dead in plan.schedule:
        node = step.nodes[0]
        if node.outputs and OPS[node.op].kind is not Kind.CONSTANT:
            needed = live + working_bytes(node)
            check_memory(needed, node.output, limits)
            peak = max(peak, needed)
            for tensor in node.outputs:
                sizes[tensor] = size_in_bytes(tensor)
                live += sizes[tensor]
        for tensor in dead:
            live -= sizes.pop(tensor, 0)
    for tensor in plan.block.outputs:  # the caller gets copies
        live += size_in_bytes(tensor)
        check_memory(live, tensor, limits)
    return max(peak, live)


def precise_memory(plan: Plan, float_bytes: int = 8) -> int:
    """The most bytes of live tensors in precise mode, which widens constants too."""

    def size(tensor: Tensor, width: int) -> int:
        is_real = tensor.dtype.is_float or tensor.dtype.element
        return _elements(tensor) * width if is_real else size_in_bytes(tensor)

    sizes = {tensor: size(tensor, float_bytes) for tensor in plan.block.inputs}
    live = peak = sum(sizes.values())
    for step, dead in plan.schedule:
        for tensor in step.outputs:
            sizes[tensor] = size(tensor, float_bytes if step.inputs else 8)
            live += sizes[tensor]
        peak = max(peak, live)
        live -= sum(sizes.pop(tensor, 0) for tensor in dead)
    return max(peak, live + sum(size(tensor, 8) for tensor in plan.block.outputs))
