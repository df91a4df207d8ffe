"""Every violation that can be found without inputs.

The specification excludes some things without saying what then happens. Such graphs still run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...schema.errors import Violation
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Literal, Node
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.spec.signatures import PROFILES
from ...schema.spec.versions import Version
from ..op import Call, Kind
from ..ops import OPS
from ..rules import Level, outside
from ..runtime.executor import Execution
from ..validation.graph import Validation, validate
from ..validation.targets import needs_of, parse_names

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


def violations_of(
    graph: Graph,
    level: Level,
    limits: Limits,
    profiles: Sequence[str],
    extensions: Sequence[str] | None,
) -> list[Violation]:
    checked = validate(graph, level, limits)
    found = list(checked.illegal)
    if profiles or extensions is not None:
        offered = parse_names(profiles, "profile") or PROFILES
        found += _unmet_needs(checked, offered, parse_names(extensions or (), "extension"))
    with np.errstate(all="ignore"):
        found += [*checked.past_level, *_bad_constants(checked, limits)]
    return [*found, *checked.tolerated, *excluded_uses(checked)]


def _unmet_needs(
    checked: Validation, profiles: Sequence[str], extensions: Sequence[str]
) -> Iterator[Violation]:
    for node, needs in needs_of(checked).items():
        unmet = [("extension", name) for name in sorted(needs.extensions - set(extensions))]
        if needs.profiles.isdisjoint(profiles):
            unmet.insert(0, ("profile", " or ".join(sorted(needs.profiles))))
        for rule, name in unmet:
            message = f"{node.label}: it needs {name}, which the target lacks"
            yield Violation(rule, "TARGET", message, node.written.op)


def _bad_constants(checked: Validation, limits: Limits) -> Iterator[Violation]:
    """Run some kernels on their constant operands and one row of zeros."""
    for block in checked.blocks.values():
        for node in block.nodes:
            if node in checked.broken or node in block.late:
                continue
            op = OPS[node.op]
            is_shape_op = op.kind is Kind.SHAPE and op.reads_values
            if not (is_shape_op or op.requires_of_constants):
                continue
            known = [t.value if isinstance(t, Literal) else block.constant(t) for t in node.inputs]
            if not is_shape_op or all(value is not None for value in known):
                yield from _probe(node, known, Execution(checked.level, limits, keep_going=True))


def _probe(node: Node, known: list[Array | None], run: Execution) -> Iterator[Violation]:
    channels = node.shape()[-1:] if node.attrs.get("per_channel") else ()
    operands = [
        np.zeros(channels, tensor.dtype.numpy) if value is None else value
        for tensor, value in zip(node.inputs, known, strict=True)
    ]
    OPS[node.op].run(Call(node, run), operands)
    names = {t.name for t, value in zip(node.inputs, known, strict=True) if value is not None}
    is_constant = all(value is not None for value in known)
    return (found for found in run.violations.values() if is_constant or found.tensor in names)
