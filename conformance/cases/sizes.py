"""Choosing sizes for the dynamic dimensions of a graph's inputs, so that the graph is legal."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from ...interpreter.engine import Engine
from ...interpreter.validation.graph import validate
from ...schema.errors import InputError, TosaError
from ...schema.graph.blocks import DYNAMIC
from ...schema.numerics.dtypes import Shape

Shapes: TypeAlias = dict[str, Shape]  # of the inputs that have dynamic dimensions
_Sizes: TypeAlias = tuple[int, ...]  # one for each such dimension

_VARIED = (2, 3, 5, 4, 7, 6, 9, 8)
_USUAL = (*range(1, 19), 24, 28, 32, 64, 96, 128, 224, 256)
_LARGEST = 1 << 20  # elements of a tensor whose sizes are tried
_BROADCASTS = 3  # inputs
_NODES_CHECKED = 20_000  # in the search for one choice


class SizeSearch:
    """Finds legal sizes by trying them: it changes those that make the first broken rule hold.

    The inputs that are `fixed` keep their shapes. With `values`, no other size is used.
    """

    def __init__(
        self, engine: Engine, fixed: Mapping[str, Shape], values: Sequence[int] = ()
    ) -> None:
        self.engine, self.fixed, self.values = engine, fixed, tuple(values)
        self.tensors = [
            t for t in engine.validation.main.inputs if t.name not in fixed and DYNAMIC in t.shape
        ]
        self.owners = [
            tensor for tensor in self.tensors for size in tensor.shape if size == DYNAMIC
        ]
        self._scores: dict[_Sizes, tuple[float, int]] = {}

    def smallest(self) -> Shapes:
        """Sizes of 1, or as near to that as the graph allows."""
        return self.choices(0)[0]

    def choices(self, count: int, tries: int | None = None) -> list[Shapes]:
        """Up to `count` choices whose sizes differ, some that broadcast, and then the smallest."""
        pool, rank = self.values or _VARIED, len(self.owners)
        starts = [tuple(pool[(n + at) % len(pool)] for at in range(rank)) for n in range(count)]
        least = min(self.values, default=1)
        for tensor in self.tensors[:_BROADCASTS] if starts and self.tensors[1:] else ():
            # One input of size 1 beside larger ones, which shows whether it is broadcast.
            starts.insert(
                1, tuple(least if owner is tensor else max(pool[:2]) for owner in self.owners)
            )
        starts.append((least,) * rank)
        tries = tries or max(200, _NODES_CHECKED // max(1, len(self.engine.validation.nodes)))
        found = (self._repaired(start, tries) for start in dict.fromkeys(starts))
        if legal := dict.fromkeys(sizes for sizes in found if sizes is not None):
            return list(map(self._shapes, legal))
        listed = " and ".join(f"{t.name!r} ({t.describe()})" for t in self.tensors)
        tried = "of --sizes" if self.values else "that tosapy tried"
        raise InputError(f"no sizes {tried} for {listed} make the graph legal; give some that do")

    def _shapes(self, sizes: _Sizes) -> Shapes:
        remaining = iter(sizes)
        return {
            tensor.name: tuple(next(remaining) if n == DYNAMIC else n for n in tensor.shape)
            for tensor in self.tensors
        }

    def _score(self, sizes: _Sizes) -> tuple[float, int]:
        """How far the graph is legal, and then how few rules it breaks."""
        if sizes not in self._scores:
            engine, self._scores[sizes] = self.engine, (-1, 0)
            with contextlib.suppress(TosaError):
                shapes = {**self.fixed, **self._shapes(sizes)}
                checked = validate(engine.graph, engine.level, engine.limits, shapes)
                broken = (at for at, n in enumerate(checked.nodes) if n in checked.broken)
                reach = next(broken, len(checked.nodes)) if checked.illegal else math.inf
                self._scores[sizes] = reach, -len(checked.illegal)
        return self._scores[sizes]

    def _repaired(self, sizes: _Sizes, tries: int) -> _Sizes | None:
        most = len(self._scores) + tries
        while sizes and (score := self._score(sizes))[0] < math.inf:
            others = itertools.takewhile(lambda _: len(self._scores) < most, self._changed(sizes))
            better = next((other for other in others if self._score(other) > score), None)
            if better is None:
                return None
            sizes = better
        return sizes

    def _changed(self, sizes: _Sizes) -> Iterator[_Sizes]:
        """Other sizes to try: near ones, and those of the tensors whose shapes the graph states."""
        places = range(len(sizes))
        owned = [[at for at in places if self.owners[at] is tensor] for tensor in self.tensors]
        tensors = self.engine.validation.main.tensors.values()
        stated = list(
            dict.fromkeys(t.shape for t in tensors if t.is_static and 1 < t.size <= _LARGEST)
        )
        shapes = [*self._shapes(sizes).values(), *stated]

        def changed(values: Mapping[int, int]) -> _Sizes:
            return tuple(values.get(at, size) for at, size in enumerate(sizes))

        def by_value(values: Iterable[int]) -> Iterator[_Sizes]:
            for value in dict.fromkeys(values):
                for group in (*([at] for at in places), *owned, places):
                    yield changed(dict.fromkeys(group, value))

        yield from by_value(self.values or [n + 1 for n in sizes[:2]])
        if self.values:
            return
        for shape, (tensor, own) in itertools.product(
            shapes, zip(self.tensors, owned, strict=True)
        ):
            if len(shape) == len(tensor.shape):
                taken = (n for n, size in zip(shape, tensor.shape, strict=True) if size == DYNAMIC)
                yield changed(dict(zip(own, taken, strict=True)))
            rest, spare = divmod(math.prod(shape), abs(tensor.size))  # as a RESHAPE needs
            for at in own if rest and not spare else ():
                yield changed(dict.fromkeys(own, 1) | {at: rest})
        yield from by_value(
            [*(n for shape in shapes for n in shape), *_USUAL[max(sizes) :], *_USUAL]
        )


def shapes_text(shapes: Mapping[str, Shape]) -> str:
    return " and ".join(f"{name!r} as {list(shape)}" for name, shape in shapes.items())
