"""Every violation that can be found without inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...interpreter.engine import machine_limits
from ...interpreter.executor import Execution
from ...interpreter.operator import Call
from ...interpreter.ops import OPS
from ...interpreter.requirements import needs_of, parse_names
from ...interpreter.rules import level_named
from ...interpreter.validation import Validation, validate
from ...schema.dtypes import Array
from ...schema.errors import Violation
from ...schema.files import PathLike
from ...schema.graph import Graph
from ...schema.limits import Limits
from ...schema.nodes import Literal, Node
from ...schema.type_rows import PROFILES
from ..bench import open_test

# Their REQUIREs on a constant operand hold or fail whatever the other operand is.
_PROBED = (
    *("RESCALE", "MUL", "TABLE", "INTDIV"),
    *("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"),
)


def check(
    graph: PathLike | Graph,
    *,
    level: str = "none",
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    version: str | None = None,
    limits: Limits | None = None,
) -> list[Violation]:
    """The rules that a graph breaks. It is empty if the graph is legal on the target.

    Naming `profiles` or `extensions` describes a target, which has no other extension.
    """
    graph, limits = open_test(graph, version)[1], limits or Limits()
    with machine_limits(), np.errstate(all="ignore"):
        checked = validate(graph, level_named(level), limits)
        found = list(checked.illegal)
        if profiles or extensions is not None:
            offered = parse_names(profiles, "profile") or PROFILES
            found += _unmet_needs(checked, offered, parse_names(extensions or (), "extension"))
        return [*found, *checked.past_level, *_bad_constants(checked, limits)]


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
            is_shape_op = node.op.endswith("_SHAPE") and bool(node.inputs)
            if (
                node in checked.broken
                or node in block.late
                or not (node.op in _PROBED or is_shape_op)
            ):
                continue
            known = [t.value if isinstance(t, Literal) else block.constant(t) for t in node.inputs]
            if not is_shape_op or all(value is not None for value in known):
                yield from _probe(node, known, Execution(checked.level, limits, keep_going=True))


def _probe(node: Node, known: list[Array | None], run: Execution) -> Iterator[Violation]:
    channels = node.inputs[1].shape if node.op == "RESCALE" and node.rank() else ()
    operands = [
        np.zeros(channels, tensor.dtype.numpy) if value is None else value
        for tensor, value in zip(node.inputs, known, strict=True)
    ]
    OPS[node.op].kernel(Call(node, run), *operands)
    names = {t.name for t, value in zip(node.inputs, known, strict=True) if value is not None}
    is_constant = all(value is not None for value in known)
    return (found for found in run.violations.values() if is_constant or found.tensor in names)
