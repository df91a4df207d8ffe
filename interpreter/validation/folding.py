"""Working out the value of a shape before any run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...schema.errors import UnpredictableError, Violation
from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array
from ..op import Call
from ..ops import OPS
from ..rules import Level

_LONGEST_FOLDED_SHAPE = 4096


class _Folding:
    """Stands in for a run while a shape is folded."""

    precise = False

    def __init__(self, level: Level) -> None:
        self.level = level

    def report(self, node: Node, violation: Violation) -> None:
        raise UnpredictableError([violation])


def folded_shape(node: Node, operands: Sequence[Array | None], level: Level) -> Array | None:
    """The value of a shape that `node` makes, if its constant operands settle it."""
    op = OPS[node.op]
    is_static = all(tensor.is_static for tensor in node.inputs + node.outputs)
    if op.has_effects or not is_static or node.output.size > _LONGEST_FOLDED_SHAPE:
        return None
    known = [operand for operand in operands if operand is not None]
    if op.reads_values and len(known) < len(node.inputs):
        return None
    try:
        with np.errstate(all="ignore"):
            return op.run(Call(node, _Folding(level)), known)[0].astype(np.int64)
    except UnpredictableError:
        return None  # the run will report it
