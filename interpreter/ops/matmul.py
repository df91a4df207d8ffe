"""Tensor operators: matrix products."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ...schema.spec.versions import Version
from ..accuracy import dot_product
from ..arithmetic import dot, products
from ..op import Addends, Call, Kind, Op
from ..rules import Faults, error_if
from .common import BROADCAST, agree, apply_scales, broadcast, real, scaled_pairs, zero_points

EQUAL_BATCH = error_if("equal_batch", "Both matrices have one batch size", until=Version.V1_0)


def _second(node: Node) -> int:
    return node.index_of("B", "B_data")


def _batch(node: Node) -> Shape | None:
    batches = [node.shape()[:-2], node.shape(_second(node))[:-2]]
    rank = max(map(len, batches))
    return broadcast([(1,) * (rank - len(batch)) + batch for batch in batches])


def _check(node: Node) -> Faults:
    second = _second(node)
    yield from agree(node, "summed dimension", (0, -1), (second, -2 if node.op == "MATMUL" else -1))
    a, b = node.shape()[:-2], node.shape(second)[:-2]
    batch = _batch(node)
    if batch is None or (node.op == "MATMUL_T_BLOCK_SCALED" and batch != a):
        yield BROADCAST(f"the batches {list(a)} and {list(b)} do not broadcast")
    elif a != b:
        yield EQUAL_BATCH(f"the batches {list(a)} and {list(b)} differ")


def _shapes(node: Node) -> list[Shape]:
    columns = node.shape(_second(node))[-1 if node.op == "MATMUL" else -2]
    return [(*(_batch(node) or ()), node.shape()[-2], columns)]


def _float_operands(call: Call, operands: tuple[Array, ...]) -> tuple[Array, Array]:
    if call.node.op == "MATMUL_T_BLOCK_SCALED":
        a, b = (apply_scales(call, at, *operands[at : at + 2]) for at in (0, 2))
    else:
        a, b = real(call, 0, operands[0]), real(call, 1, operands[1])
    return a, _untransposed(call, b)


def _untransposed(call: Call, b: Array) -> Array:
    return b if call.node.op == "MATMUL" else b.swapaxes(-1, -2)


def _multiply(call: Call, *operands: Array) -> Array:
    if not call.node.dtype.is_integer:
        return np.asarray(np.matmul(*_float_operands(call, operands)))
    a, b, a_zp, b_zp = operands
    pair = a, _untransposed(call, b)
    if a.itemsize == 4:  # only in MLIR, and its zero points are 0
        return dot.int32_dot(call, products.matrix_product(), *pair)
    return dot.integer_dot(call, products.matrix_product(), pair, (a_zp, b_zp))


def _bounds(call: Call, *operands: Array) -> Array:
    node = call.node
    if node.dtype.is_integer:
        return _multiply(call, *operands)
    a, b = _float_operands(call, operands)
    return np.asarray(dot.floored(a, node.dtype) @ dot.floored(b, node.inputs[_second(node)].dtype))


def _addends(call: Call, *operands: Array) -> Addends:
    return partial(products.matrix_product().terms, *_float_operands(call, operands))


def _terms(node: Node) -> int:
    return node.shape()[-1]


_PLAIN = Op(
    _multiply,
    (zero_points(2, 3), _check),
    _shapes,
    kind=Kind.MATRIX_PRODUCT,
    accuracy=dot_product(_terms),
    bounds=_bounds,
    terms=_terms,
    addends=_addends,
)

OPS = {
    "MATMUL": _PLAIN,
    "MATMUL_T": _PLAIN,
    "MATMUL_T_BLOCK_SCALED": replace(_PLAIN, checks=(scaled_pairs((0, 1), (2, 3)), _check)),
}
