"""Shape operators. A shape is a vector of int64."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import SHAPE, Array, Shape
from ...schema.spec.versions import Version
from ..accuracy import exact
from ..arithmetic import integers
from ..arithmetic.integers import require_range
from ..op import Call, Kernel, Kind, Op
from ..rules import Faults, error_if, require
from .common import SHAPES_AGREE, check_axis
from .data_layout import EMPTY_LIST, check_slice, slice_of
from .elementwise_binary import additive, divide

ASSERT_EQUAL = error_if("assert_equal_shape", "The shapes that ASSERT_EQUAL_SHAPE compares match")
SHAPE_DOMAIN = require("shape_domain", "Shape division, exp2 and log2 get values that they define")


def _check_lengths(node: Node) -> Faults:
    if node.shape(0) != node.shape(1):
        yield SHAPES_AGREE(f"the shapes have {node.shape(0)[0]} and {node.shape(1)[0]} entries")


_shape_op = partial(Op, kind=Kind.SHAPE, accuracy=exact)


def _pairwise(kernel: Kernel) -> Op:
    return _shape_op(kernel, (_check_lengths,))


def _at_least(call: Call, operand: int, values: Array, least: int, most: int = SHAPE.high) -> Array:
    require_range(call, SHAPE_DOMAIN, values, least, most, call.node.inputs[operand])
    return np.clip(values, least, most)


def _division(function: Callable[[Array, Array], Any]) -> Op:
    """The draft wants no negative operand, but Arm's suite divides one negative by another."""

    def kernel(call: Call, a: Array, b: Array) -> Any:
        sign = np.where((a <= 0) & (b < 0), -1, 1)
        return function(_at_least(call, 0, a * sign, 0), _at_least(call, 1, b * sign, 1))

    return _pairwise(kernel)


def _remainder(call: Call, a: Array, b: Array) -> Any:
    return _at_least(call, 0, a, 0) % _at_least(call, 1, b, 1)


def _exp2(call: Call, x: Array) -> Any:
    return np.int64(1) << _at_least(call, 0, x, 0, call.run.level.max_log2_size - 1)


def _check_concat(node: Node) -> Faults:
    lengths = [node.shape(operand)[0] for operand in range(len(node.inputs))]
    if not lengths or (0 in lengths and node.version >= Version.V1_1):
        yield EMPTY_LIST(f"it needs shapes that are not empty, but their lengths are {lengths}")


def _concat_shapes(node: Node) -> list[Shape]:
    return [(sum(node.shape(operand)[0] for operand in range(len(node.inputs))),)]


def _check_equal(node: Node) -> Faults:
    a, b = node.integers(0), node.integers(1)
    stretches = node.attrs["allow_broadcast"]
    if any(x != y and not (stretches and 1 in (x, y)) for x, y in zip(a, b, strict=False)):
        yield ASSERT_EQUAL(
            f"{list(a)} and {list(b)} do not {'broadcast' if stretches else 'match'}"
        )


def _dimension(call: Call, *_: Array) -> Array:
    """DIM needs only the shape, so it can be folded before the input exists."""
    return np.full(call.node.output.shape, call.node.shape()[call.attrs["axis"]], np.int64)


OPS = {
    "ADD_SHAPE": _pairwise(additive(np.add)),
    "SUB_SHAPE": _pairwise(additive(np.subtract)),
    "MUL_SHAPE": _pairwise(lambda call, a, b: a * b),
    "DIV_SHAPE": _pairwise(divide),
    "DIV_CEIL_SHAPE": _division(lambda a, b: -(-a // b)),
    "DIV_FLOOR_SHAPE": _division(np.floor_divide),
    "MOD_SHAPE": _pairwise(_remainder),
    "MAX_SHAPE": _pairwise(lambda call, a, b: np.maximum(a, b)),
    "MIN_SHAPE": _pairwise(lambda call, a, b: np.minimum(a, b)),
    "EXP2_SHAPE": _shape_op(_exp2),
    "LOG2_CEIL_SHAPE": _shape_op(lambda call, x: integers.bit_length(_at_least(call, 0, x, 1) - 1)),
    "LOG2_FLOOR_SHAPE": _shape_op(
        lambda call, x: integers.bit_length(_at_least(call, 0, x, 1)) - 1
    ),
    "CONCAT_SHAPE": _shape_op(
        lambda call, *parts: np.concatenate(parts), (_check_concat,), _concat_shapes
    ),
    "SLICE_SHAPE": _shape_op(
        slice_of,
        (lambda node: check_slice(node.shape(), node.integers(1), node.integers(2)),),
        lambda node: [node.integers(2)],
    ),
    "ASSERT_EQUAL_SHAPE": _shape_op(
        lambda call, a, b: (), (_check_lengths, _check_equal), lambda node: []
    ),
    "DIM": _shape_op(
        _dimension, (check_axis,), lambda node: [(1,) * len(node.output.shape)], reads_values=False
    ),
}
