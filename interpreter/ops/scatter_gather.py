"""Scatter and gather operators."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, Shape
from ..accuracy import exact
from ..arithmetic.integers import int64, require_range
from ..op import Call, Domain, Domains, Kind, Op
from ..rules import Faults, error_if, require
from .common import agree, check_optional_scales

INDEX_RANGE = require("index_range", "An index selects rows that exist")
UNIQUE_INDICES = require("unique_indices", "SCATTER writes each row at most once")
ROW_COUNT = error_if("row_count", "row_count is at least 1")


def _row_count(node: Node) -> int:
    return 1 if node.op == "GATHER" else node.integers(node.index_of("row_count"))[0]


def _check_gather(node: Node) -> Faults:
    yield from agree(node, "batch size", (0, 0), (node.index_of("indices"), 0))
    if _row_count(node) < 1:
        yield ROW_COUNT(f"row_count is {_row_count(node)}")


def _gather_shapes(node: Node) -> list[Shape]:
    batch, width = node.shape(node.index_of("indices"))
    rows = width * _row_count(node)
    return [(batch, rows, node.shape(operand)[2]) for operand in range(len(node.outputs))]


def _gather_domains(node: Node) -> Domains:
    return {node.index_of("indices"): Domain(0, node.shape()[1] - _row_count(node))}


def _gather(call: Call, *arrays: Array) -> tuple[Array, ...]:
    node, count = call.node, len(call.node.outputs)  # values, and perhaps their scales
    indices, available, run = arrays[count], arrays[0].shape[1], call.once(_row_count, node)
    in_range = require_range(call, INDEX_RANGE, indices, 0, available - run, node.inputs[count])
    if in_range and run == count == len(indices) == 1:
        return (arrays[0].take(indices[0], 1),)
    rows = (indices[..., None] + np.arange(run)).reshape(len(indices), -1) % available
    return tuple(values[np.arange(len(rows))[:, None], rows] for values in arrays[:count])


def _check_scatter(node: Node) -> Faults:
    yield from agree(node, "batch size", (0, 0), (1, 0), (2, 0))
    yield from agree(node, "number of rows written", (1, 1), (2, 1))
    yield from agree(node, "number of channels", (0, 2), (2, 2))


def _scatter_domains(node: Node) -> Domains:
    return {1: Domain(0, node.shape()[1] - 1, distinct=True)}


def _scatter(call: Call, values: Array, indices: Array, updates: Array) -> Array:
    batch, available, channels = values.shape
    tensor = call.node.inputs[1]
    require_range(call, INDEX_RANGE, indices, 0, available - 1, tensor)
    rows = (int64(indices) % available + np.arange(batch)[:, None] * available).reshape(-1)
    is_last = np.zeros(len(rows), bool)
    is_last[len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]] = True
    problem = "is repeated later in its batch"
    call.require(UNIQUE_INDICES, is_last.reshape(indices.shape), indices, problem, tensor)
    result = values.copy()
    result.reshape(-1, channels)[rows[is_last]] = updates.reshape(-1, channels)[is_last]
    return result


_indexed = partial(Op, kind=Kind.SCATTER_GATHER, accuracy=exact, domains=_gather_domains)

OPS = {
    "GATHER": _indexed(_gather, (_check_gather,), _gather_shapes),
    "ROW_GATHER": _indexed(_gather, (_check_gather,), _gather_shapes),
    "ROW_GATHER_BLOCK_SCALED": _indexed(
        _gather, (check_optional_scales, _check_gather), _gather_shapes
    ),
    "SCATTER": _indexed(_scatter, (_check_scatter,), domains=_scatter_domains),
}
