"""Trying every input of two elementwise graphs, which proves them equal if none differs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Engine
from ...interpreter.op import ELEMENTWISE, Call, Domain, Kind
from ...interpreter.rules import Rule
from ...interpreter.validation.graph import CheckedBlock
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ..judging.result import errors_between, finite_sizes
from .values import as_numbers, from_numbers

MOST_BITS = 24
_TILE = 1 << 16
_SUSPECTS = 12
_NOT_ELEMENTS = ("table",)  # an operand that is looked up in, though it is no parameter


class Suspect(NamedTuple):
    """A value for each input, at which the graphs differ at this place in their results."""

    values: Mapping[str, Array]
    place: Shape


class Outcome(NamedTuple):
    """How many cases were tried, how many of them the first graph leaves open, and what differs."""

    cases: int
    unpredictable: int
    suspects: Sequence[Suspect]


class _MaskingCall(Call):
    """Notes which elements break a REQUIRE, where a run would report only the first."""

    __slots__ = ("broken",)
    broken: Array

    def require(
        self,
        rule: Rule,
        holds: Any,
        values: Any,
        problem: str | Callable[[Shape], str],
        tensor: Tensor | None = None,
    ) -> None:
        if rule.applies_to(self.node.version):
            self.broken |= ~np.asarray(holds)

    def fail(self, *arguments: Any, **more: Any) -> None:
        self.broken[...] = True


def _is_element(node: Node, at: int) -> bool:
    """Whether the operand has an element for each of the result's, and is not a parameter."""
    role = node.operands[at][0].name if node.operands else ""
    return at not in node.parameters and role not in _NOT_ELEMENTS


def _constants_of(block: CheckedBlock) -> list[Tensor] | None:
    """The constants that differ from element to element, or None unless it is all elementwise."""
    varying = []
    for node in block.nodes:
        kind = record_of(node).kind
        if kind is Kind.CONSTANT:
            continue
        is_copy = kind is Kind.DATA_LAYOUT and len(node.inputs) == 1 and not node.attrs
        if (
            not (kind in ELEMENTWISE or is_copy)
            or node.attrs.get("per_channel")
            or node.output.dtype.element
        ):
            return None
        for at, tensor in enumerate(node.inputs):
            if (
                not _is_element(node, at)
                and block.constant(tensor) is None
                and at not in node.values
            ):
                return None
            if _is_element(node, at) and tensor in block.constants:
                varying.append(tensor)
    return [*varying, *(tensor for tensor in block.outputs if tensor in block.constants)]


def _every_value(dtype: DType, domain: Domain | None, most: int) -> Array | None:
    """In the type itself, or None if there are more than `most`."""
    if dtype is dtypes.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        ends = (domain or Domain()) & Domain(dtype.low, dtype.high)
        count = int(ends.high) - int(ends.low) + 1
        return from_numbers(int(ends.low) + np.arange(count), dtype) if count <= most else None
    if not dtype.is_float or 1 << dtype.bits > most:
        return None
    values = np.arange(1 << dtype.bits).astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    numbers = as_numbers(values, dtype)
    return values if domain is None else values[(numbers >= domain.low) & (numbers <= domain.high)]


def _evaluated(engine: Engine, values: dict[Tensor, Array], size: int) -> Array:
    """Add every result to the flat `values`, and return the elements that break a REQUIRE."""
    block, broken = engine.validation.main, np.zeros(size, bool)
    for node in block.nodes:
        if record_of(node).kind is not Kind.CONSTANT:
            call = _MaskingCall(node, engine.call(node).run)
            call.broken = broken
            operands = [
                values[tensor]
                if _is_element(node, at)
                else node.values.get(at, block.constant(tensor))
                for at, tensor in enumerate(node.inputs)
            ]
            (result,), dtype = (
                record_of(node).run(call, map(np.asarray, operands)),
                node.output.dtype,
            )
            values[node.output] = from_numbers(result, dtype)
    return broken


def _distances(ours: Array, theirs: Array, dtype: DType) -> Array:
    """Above 0 wherever they differ, also in the sign of a zero, and the more the further."""
    a, b = as_numbers(ours, dtype), as_numbers(theirs.astype(ours.dtype), dtype)
    errors = errors_between(a, b) / (finite_sizes(a) + dtype.normal_min * dtype.is_float + 1e-300)
    return np.asarray(np.fmax(errors, 1e-300 * ((a == b) & (np.signbit(a) != np.signbit(b)))))


def try_every_value(
    engines: Sequence[Engine],
    inputs: Sequence[tuple[Tensor, Tensor]],
    outputs: Sequence[tuple[Tensor, Tensor]],
    domains: Mapping[str, Domain | None],
    most_bits: int,
) -> Outcome | None:
    """None unless both graphs are elementwise, and an element has few enough cases.

    A case is a value for each input, with one of the combinations that the constants take.
    """
    blocks = [engine.validation.main for engine in engines]
    varying, most = list(map(_constants_of, blocks)), 1 << most_bits
    ranges = [_every_value(t.dtype, domains.get(t.name), most) for t in blocks[0].inputs]
    if None in varying or any(values is None for values in ranges):
        return None
    constants = {
        t: np.asarray(b.constant(t))
        for b, ts in zip(blocks, varying, strict=True)
        for t in ts or ()
    }
    choices = [values for values in ranges if values is not None]
    try:
        shape = np.broadcast_shapes(*(value.shape for value in constants.values()))
    except ValueError:  # they belong to results of different shapes
        return None
    if math.prod(shape) > _TILE:
        return None
    flat = {tensor: np.broadcast_to(x, shape).reshape(-1) for tensor, x in constants.items()}
    bits = [dtypes.as_unsigned(np.ascontiguousarray(x)).astype(np.uint64) for x in flat.values()]
    places = (
        np.unique(np.stack(bits, 1), axis=0, return_index=True)[1] if bits else np.zeros(1, int)
    )
    counts = (len(places), *map(len, choices))
    if not 0 < math.prod(counts) <= most:
        return None

    def tiles() -> Iterator[tuple[Array, list[Array]]]:
        for start in range(0, math.prod(counts), _TILE):
            at, *picks = np.unravel_index(
                np.arange(start, min(start + _TILE, math.prod(counts))), counts
            )
            yield places[at], [values[pick] for values, pick in zip(choices, picks, strict=True)]

    unpredictable, suspects = 0, []
    for at, arrays in tiles():
        given = {tensor: x[at] for tensor, x in flat.items()} | dict(
            zip(blocks[0].inputs, arrays, strict=True)
        )
        given |= {theirs: given[ours].astype(theirs.dtype.numpy) for ours, theirs in inputs}
        first, second = dict(given), dict(given)
        is_open, only_second = (
            _evaluated(e, x, len(at)) for e, x in zip(engines, (first, second), strict=True)
        )
        far = [_distances(first[ours], second[theirs], ours.dtype) for ours, theirs in outputs]
        distances = np.where(is_open, 0.0, np.where(only_second, np.inf, np.max(far, 0)))
        unpredictable += int(is_open.sum())
        differing = np.flatnonzero(distances)
        ranked = differing[np.argsort(-distances[differing], kind="stable")]
        for case in dict.fromkeys([*ranked[:2], *ranked[:: max(1, len(ranked) // _SUSPECTS)]]):
            values = {t.name: x[case] for t, x in zip(blocks[0].inputs, arrays, strict=True)}
            index = tuple(map(int, np.unravel_index(at[case], shape))) if shape else ()
            suspects.append((distances[case], Suspect(values, index)))
    suspects.sort(key=lambda pair: -pair[0])
    chosen = suspects[:2] + suspects[2 :: max(1, len(suspects) // _SUSPECTS)]
    return Outcome(math.prod(counts), unpredictable, [suspect for _, suspect in chosen])
