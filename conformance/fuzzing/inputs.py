"""Inputs that tell two graphs apart: random ones, their own constants, and the ends of types."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ...interpreter.engine import Engine
from ...interpreter.op import Domain
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, as_unsigned
from ..cases.random_inputs import input_domains, random_inputs
from ..cases.sizes import Shapes
from .values import Rng, as_numbers, draw_numbers, edges_inside, from_numbers, with_edges

_FROM_A_CONSTANT = 8  # values, from its lowest to its highest
_CONSTANTS_COMBINED = 6


def value_range(text: str | Sequence[float] | None, finite: bool) -> Domain | None:
    """The inputs that `--range` and `--finite` leave, or None for all. NaN is in no range."""
    if text is None:
        return Domain(-np.finfo(float).max, np.finfo(float).max) if finite else None
    try:
        low, high = map(_number, text.split(":")) if isinstance(text, str) else text
    except ValueError:
        low, high = 1, 0
    if not low <= high:
        raise InputError(f"a range is LOW:HIGH, such as -100:100, not {text!r}")
    return Domain(low, high) & (value_range(None, finite) or Domain())


def _number(text: str) -> float:
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)


class InputSource:
    """Draws inputs for the first of two graphs, in five styles by turns.

    They stay `within` a range if one is given, and within the type that `narrow` has for each.
    """

    def __init__(
        self, engines: Sequence[Engine], within: Domain | None, narrow: Mapping[str, DType]
    ) -> None:
        self.engines, self.within, self.narrow = engines, within, narrow

    def drawn(self, seed: int, run: int, shapes: Shapes) -> dict[str, Array]:
        engine, rng, style = self.engines[0], Rng(seed, run), run % 5
        inputs = random_inputs(engine, {}, seed + run, shapes)
        domains = input_domains(engine.validation_for(inputs))
        for tensor in engine.inputs:
            plain, dtype = inputs[tensor.name], self.narrow.get(tensor.name, tensor.dtype)
            if dtype in (dtypes.SHAPE, dtypes.FP8UE8M0) or not plain.size:
                continue
            numbers, domain = as_numbers(plain, tensor.dtype), self.domain(tensor, domains)
            special = _inside(self._special_values(dtype), domain)
            if domain and domain.distinct:
                pass
            elif style == 1 and special.size:  # each in turn, where the tensor has room
                start = (
                    run // 5 * plain.size if len(engine.inputs) == 1 else rng.between(0, 1 << 20)
                )
                numbers = special.take(start + np.arange(plain.size), mode="wrap").reshape(
                    plain.shape
                )
                numbers = self._beside_a_constant(rng, numbers, dtype, domain)
            elif style == 2 and special.size:  # long sums of ones show a narrow accumulator
                choices = [
                    _inside(np.ones(1, special.dtype), domain),
                    edges_inside(dtype, domain),
                    special,
                ]
                values = choices[run // 5 and rng.between(1, 2)]
                numbers = np.full(plain.shape, rng.sample(values if values.size else special, ()))
            elif style == 3:
                numbers = draw_numbers(rng, plain.shape, dtype, domain)
            elif style == 4 and run // 5 % 2 and (edges := _likeliest_first(dtype, domain)).size:
                places = run // 10 * plain.size + np.arange(plain.size)  # alike in every input
                numbers = edges.take(places, mode="wrap").reshape(plain.shape)
            elif style == 4:
                numbers = with_edges(rng, numbers, dtype, domain, share=0.6)
            inputs[tensor.name] = self._stored(numbers, tensor, dtype, domain)
        return inputs

    def domain(self, tensor: Tensor, required: Mapping[str, Domain]) -> Domain | None:
        domain, dtype = required.get(tensor.name), self.narrow.get(tensor.name, tensor.dtype)
        if self.within is None or dtype is dtypes.BOOL:
            return domain
        both = self.within & (domain or self.within)
        if dtype.is_integer:
            both &= Domain(dtype.low, dtype.high)
            both = both._replace(low=-int(-both.low // 1), high=int(both.high // 1))
        if both.is_empty:
            raise InputError(f"the range leaves no value for {tensor.name!r} ({tensor.dtype})")
        return both

    def _stored(self, numbers: Array, tensor: Tensor, dtype: DType, domain: Domain | None) -> Array:
        if self.within and domain:
            ends = max(domain.low, dtype.low), min(domain.high, dtype.high)
            is_outside = (numbers < domain.low) | (numbers > domain.high)
            numbers = np.where(is_outside, np.clip(numbers, *ends), numbers)
        return from_numbers(as_numbers(from_numbers(numbers, dtype), dtype), tensor.dtype)

    @cached_property
    def _constants(self) -> list[Array]:
        """The numbers that the graphs hold, in constants and in the limits of CLAMP."""
        found = []
        for block in (b for engine in self.engines for b in engine.validation.blocks.values()):
            for tensor in block.constants:
                if tensor.dtype is not dtypes.SHAPE and not tensor.dtype.element:
                    found.append(as_numbers(np.asarray(block.constant(tensor)), tensor.dtype))
            limits = (
                node.attrs.get(name) for node in block.nodes for name in ("min_val", "max_val")
            )
            found += [np.asarray(limit) for limit in limits if limit is not None]
        return found

    @cached_property
    def _landmarks(self) -> list[float]:
        """Some values of each constant, and the sums that carry a threshold past an addition."""
        values: dict[float, None] = {}
        for constant in sorted(self._constants, key=np.size):
            ordered = np.unique(constant[np.isfinite(constant)][: 1 << 12])
            places = np.linspace(0, ordered.size - 1, min(ordered.size, _FROM_A_CONSTANT))
            values |= dict.fromkeys(ordered[places.astype(int)].tolist())
        pairs = list(itertools.permutations([x for x in values if x][:_CONSTANTS_COMBINED], 2))
        combined = [x for a, b in pairs for x in (a + b, a - b, a / b)]
        return list(dict.fromkeys([*values, 0, *(-x for x in values), *combined]))

    def _special_values(self, dtype: DType) -> Array:
        """Each landmark, between its two neighbours in the type."""
        inside = [x for x in self._landmarks if dtype.low <= x <= dtype.high]
        numbers = np.array(inside, np.float64 if dtype.is_float else np.int64)
        return np.stack([_stepped(numbers, dtype, step) for step in (0, 1, -1)], 1).reshape(-1)

    def _beside_a_constant(
        self, rng: Rng, numbers: Array, dtype: DType, domain: Domain | None
    ) -> Array:
        """Sometimes the values of a constant with the input's shape, each at its own place."""
        fitting = [
            constant
            for constant in self._constants
            if constant.size > 1
            and constant.ndim == numbers.ndim
            and constant.dtype == numbers.dtype
            if all(n in (1, size) for n, size in zip(constant.shape, numbers.shape, strict=True))
        ]
        if domain or not fitting or rng.chance(0.5):
            return numbers
        near = _stepped(
            np.clip(rng.pick(fitting), dtype.low, dtype.high), dtype, rng.pick([0, 0, 1, -1])
        )
        return np.broadcast_to(near, numbers.shape)


def _likeliest_first(dtype: DType, domain: Domain | None) -> Array:
    """Each edge of the type once, starting with such as NaN and the infinities."""
    edges, counts = np.unique(edges_inside(dtype, domain), return_counts=True)
    return np.asarray(edges[np.argsort(-counts, kind="stable")])


def _stepped(numbers: Array, dtype: DType, step: int) -> Array:
    """The values of the type that lie one step, or none, from these."""
    if not dtype.is_float:
        return np.asarray(np.clip(numbers + step, dtype.low, dtype.high))
    stored = np.asarray(from_numbers(numbers, dtype))
    bits = as_unsigned(stored)
    moved = as_numbers(
        np.asarray(bits + np.array(step).astype(bits.dtype)).view(stored.dtype), dtype
    )
    return np.where(np.isnan(moved), numbers, moved)


def _inside(numbers: Array, domain: Domain | None) -> Array:
    if domain is None:
        return numbers
    holds = (numbers >= domain.low) & (numbers <= domain.high)
    return np.asarray(numbers[holds & (numbers != 0) if domain.nonzero else holds])
