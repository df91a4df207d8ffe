"""What the specification excludes without saying what then happens. Such graphs still run."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...schema.errors import Violation
from ...schema.numerics import dtypes
from ...schema.spec.versions import Version
from ..rules import outside
from ..validation.graph import Validation

INT4_RANGE = outside("int4_range", "An int4 value is from -7 to 7")
SHAPE_PORT = outside("shape_port", "No input or output of a graph is a shape", Version.V1_0)


def excluded_uses(checked: Validation) -> Iterator[Violation]:
    yield from _lowest_int4(checked)
    if SHAPE_PORT.applies_to(checked.graph.layout.version):
        for side, tensors in (("input", checked.main.inputs), ("output", checked.main.outputs)):
            for name in dict.fromkeys(t.name for t in tensors if t.dtype is dtypes.SHAPE):
                yield SHAPE_PORT(f"the graph's {side} {name!r} is a shape", name).at(None)


def _lowest_int4(checked: Validation) -> Iterator[Violation]:
    for block in checked.blocks.values():
        for node in block.nodes:
            for tensor in node.outputs:
                value = block.constant(tensor) if tensor.dtype is dtypes.INT4 else None
                if value is not None and (count := np.count_nonzero(value == dtypes.INT4.low)):
                    found = f"in {count:,} of {value.size:,} places it holds an int4 of -8"
                    yield INT4_RANGE(found, tensor.name).at(node)
