"""What the record of a node's operator says about it, for code outside the interpreter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..schema.graph.nodes import Node, NotYetKnownError
from ..schema.numerics.dtypes import Array
from ..schema.numerics.floats import widen
from .accuracy import Accuracy
from .op import Domain, Domains, Kind, Op
from .ops import OPS


def record_of(node: Node) -> Op:
    return OPS[node.op]


def operators_of(kind: Kind) -> list[str]:
    return [name for name, op in OPS.items() if op.kind is kind]


def domains_of(node: Node) -> Domains:
    """For each input that cannot take just any value, as far as the node's shapes are known."""
    operands = node.signature.inputs if node.signature else ()
    zero_points = {
        at: Domain(0, 0)
        for at, (operand, tensor) in enumerate(zip(operands, node.inputs, strict=False))
        if operand.name.endswith("_zp") and not (tensor.dtype.is_integer and tensor.dtype.bits == 8)
    }
    try:
        return {**zero_points, **OPS[node.op].domains(node)}
    except NotYetKnownError:
        return zero_points


def specified_accuracy(node: Node, first_input: Callable[[], Array]) -> Accuracy | None:
    """What the specification allows on exact inputs. Few bounds depend on the input's values."""
    accuracy = OPS[node.op].accuracy(node) if node.outputs else None
    if accuracy is None or accuracy.mode != "MAX_RELATIVE":
        return accuracy
    sizes = np.abs(widen(first_input(), node.dtype))
    largest = float(sizes[np.isfinite(sizes)].max(initial=0.0))
    return accuracy._replace(info={"max": largest, **accuracy.info})
