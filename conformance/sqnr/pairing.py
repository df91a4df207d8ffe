"""Finding the float twin of each tensor of a quantized graph, by correlation and by place.

Exporters number their tensors, so an equal name often belongs to another tensor, and after a bad
layer nothing correlates any more. So the two graphs are walked together: a tensor's twin is sought
just after the twins of its operands, where correlation, operator, shape and name then choose.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from ...interpreter.op import Kind
from ...schema.numerics.dtypes import Array, Shape
from .network import Network, Values, Vertex, in_order

_FEWEST_VALUES = 4  # a scale and a zero point fit any two values, and nearly any three
_ELEMENTS_COMPARED = 4096
_HIGHEST_RANK_PERMUTED = 5
_IDENTICAL = 1 - 1e-10  # a correlation


@dataclass(frozen=True)
class Twins:
    """A pair is `firm` if its place in the graphs speaks for it, and not correlation alone."""

    vertex: Vertex
    twin: Vertex
    correlation: float = 0.0
    axes: Shape | None = None  # reorder the twin, once its axes of length 1 are gone
    firm: bool = False

    @property
    def decibels(self) -> float:
        """Of signal over noise, which tells 0.999 from 0.99999 better than their difference."""
        return -10 * math.log10(max(1 - max(self.correlation, 0) ** 2, 1e-12))

    def stacked(self, runs: Sequence[Values]) -> Array:
        """The twin in each run, flat, in the order of the quantized tensor's elements."""
        arrays = [arranged(run[self.twin.name], self.axes) for run in runs]
        return self.twin.numbers(np.stack(arrays))

    def set_twin(self, runs: Sequence[ChainMap[str, Array]], numbers: Array) -> None:
        """Undoes `stacked`."""
        shape, axes = runs[0][self.twin.name].shape, self.axes
        for run, x in zip(runs, numbers, strict=True):
            if axes is not None:
                x = x.reshape([squeezed(shape)[n] for n in axes]).transpose(np.argsort(axes))
            run[self.twin.name] = self.twin.holding(x.reshape(shape))


Pairs = Mapping[Vertex, Twins]
Runs = Sequence[Values]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def arranged(array: Array, axes: Shape | None) -> Array:
    """A twin's elements, flat, in the order of the quantized tensor's."""
    return (array if axes is None else array.squeeze().transpose(axes)).reshape(-1)


def _other_orders(ours: Shape, theirs: Shape) -> Iterator[Shape]:
    if sorted(ours) == sorted(theirs) and len(ours) <= _HIGHEST_RANK_PERMUTED:
        for axes in itertools.islice(itertools.permutations(range(len(ours))), 1, None):
            if tuple(theirs[axis] for axis in axes) == ours:
                yield axes


@lru_cache(64)
def places(size: int, count: int) -> Array:
    return np.arange(size) if size <= count else np.random.default_rng(0).choice(size, count)


class Probe:
    """Both graphs' tensors on the same samples, which all have the same shapes."""

    def __init__(self, networks: Sequence[Network], ours: Runs, theirs: Runs) -> None:
        self.networks, self.ours, self.theirs = networks, ours, theirs
        self.gains = networks[0].channel_gains
        self.theirs_picked = cache(lambda twin, axes: self.pick(twin, theirs, axes))

    def shapes(self, vertex: Vertex, twin: Vertex) -> tuple[Shape, Shape]:
        return self.ours[0][vertex.name].shape, self.theirs[0][twin.name].shape

    def can_fit(self, vertex: Vertex) -> bool:
        values = self.ours[0][vertex.name].size * len(self.ours)
        return vertex.is_number and values >= _FEWEST_VALUES

    def likeness(self, vertex: Vertex, twin: Vertex) -> Twins | None:
        """None if they cannot be twins, or if the twin is one value throughout."""
        ours, theirs = map(squeezed, self.shapes(vertex, twin))
        if math.prod(ours) != math.prod(theirs) or not twin.is_number or not math.prod(ours):
            return None
        x = self.pick(vertex, self.ours)
        best = None
        for axes in (None, *_other_orders(ours, theirs)):
            correlation = correlation_of(x, self.theirs_picked(twin, axes))
            if correlation is None:
                return None
            found = Twins(vertex, twin, correlation, axes)
            is_misshapen = best is not None and best.axes is None and ours != theirs
            if best is None or found.decibels > best.decibels + (-1 if is_misshapen else 3):
                best = found
        return best

    def copies(self, twins: Sequence[Vertex]) -> dict[Vertex, list[Vertex]]:
        """For each float tensor, those that hold its values up to a scale and an offset.

        No correlation tells such copies apart, and exporters add and remove them freely.
        """
        copies = {twin: [twin] for twin in twins}
        by_size: dict[int, dict[Vertex, Array]] = defaultdict(dict)
        for twin in twins:
            size = self.theirs[0][twin.name].size
            if twin.is_number and size * len(self.theirs) >= _FEWEST_VALUES:
                values = np.nan_to_num(self.theirs_picked(twin, None), posinf=0, neginf=0)
                if values.min() < values.max():
                    by_size[size][twin] = (values - values.mean()) / values.std()
        for group in by_size.values():
            rows = np.stack(list(group.values()))
            for twin, correlations in zip(group, rows @ rows.T / rows.shape[1], strict=True):
                copies[twin] = list(itertools.compress(group, correlations > _IDENTICAL))
        return copies

    def pick(self, vertex: Vertex, runs: Sequence[Values], axes: Shape | None = None) -> Array:
        """Some elements. Tensors of one size give those at the same places."""
        at = places(runs[0][vertex.name].size, _ELEMENTS_COMPARED // len(runs))
        picked = np.stack([arranged(run[vertex.name], axes)[at] for run in runs])
        values = vertex.numbers(picked).astype(np.float64)
        if (gain := self.gains.get(vertex)) is not None:
            values *= gain[at % len(gain)]
        return values.reshape(-1)


def correlation_of(x: Array, y: Array) -> float | None:
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if not y.size or y.min() == y.max():
        return None
    x, y = x - x.mean(), y - y.mean()
    return 0.0 if x.min() == x.max() else float(x @ y / np.sqrt((x @ x) * (y @ y)))


UNRELATED = 0.5  # correlations
_CONVINCING = 0.95  # of a twin that nothing else speaks for
_CERTAIN = 0.995  # of one that the structure speaks against
_VALUES_FOR_CERTAINTY = 256  # a few scores can correlate so by chance
_REACH = 12  # operators that one graph may need for a single one of the other
_MARKEDLY_BETTER = 3.0  # decibels
# Quantizers fold these into a RESCALE: an activation by saturating, and the others by scaling.
_FOLDED = ("CLAMP", "MAXIMUM", "MINIMUM", "ADD", "SUB", "MUL")


def pair_tensors(probe: Probe, mapped: Mapping[Vertex, Vertex]) -> dict[Vertex, Twins]:
    walk = _Walk(probe)
    for vertex in walk.ours.vertices:
        if vertex in mapped:
            pair = probe.likeness(vertex, mapped[vertex]) or Twins(vertex, mapped[vertex])
            walk.advance(vertex, replace(pair, firm=True))
        else:
            walk.advance(vertex, walk.best_pair(vertex) if probe.can_fit(vertex) else None)
    return {
        vertex: pair
        for vertex, pair in walk.pairs.items()
        if vertex in mapped or not _is_unfinished(pair, walk.pairs, walk.ours)
    }


def _following(
    network: Network, starts: Iterable[Vertex], admits: Callable[[Vertex, set[Vertex]], bool]
) -> set[Vertex]:
    """The starts and what closely follows them, through the readers that `admits` lets in."""
    reached = set(starts)
    waiting = deque((start, 0) for start in in_order(reached))
    while waiting:
        vertex, steps = waiting.popleft()
        for reader in network.readers[vertex] if steps < _REACH else ():
            if reader not in reached and admits(reader, reached):
                reached.add(reader)
                waiting.append((reader, steps + 1))
    return reached


def _is_a_function_of(reader: Vertex, reached: set[Vertex]) -> bool:
    is_elementwise = reader.only_moves or reader.kind is Kind.ELEMENTWISE
    return is_elementwise and reached.issuperset(reader.operands)


class _Walk:
    def __init__(self, probe: Probe) -> None:
        self.probe, (self.ours, self.theirs) = probe, probe.networks
        self.copies = probe.copies(self.theirs.vertices)
        self.pairs: dict[Vertex, Twins] = {}
        self.taken: set[Vertex] = set()
        # How far the float graph has come at each tensor: its twin, or else its operands' anchors.
        self.anchors: dict[Vertex, set[Vertex]] = {}

    def advance(self, vertex: Vertex, pair: Twins | None) -> None:
        if pair:
            self.pairs[vertex] = pair
            self.taken.add(pair.twin)
            self.anchors[vertex] = self._forms_of(pair.twin)
        else:
            self.anchors[vertex] = {twin for x in vertex.operands for twin in self.anchors[x]}

    def _forms_of(self, twin: Vertex) -> set[Vertex]:
        """Its copies, and what it is rearranged from and into."""
        sources = set(self.copies[twin])
        while twin.only_moves:
            twin = twin.operands[0]
            sources.update(self.copies[twin])
        return _following(self.theirs, sources, lambda reader, _: reader.only_moves)

    def best_pair(self, vertex: Vertex) -> Twins | None:
        in_place, nearby = self._candidates(vertex)
        if vertex in self.ours.outputs:
            in_place.update(self.theirs.outputs)
        pairs = self._plausible(vertex, in_place | nearby, in_place)
        pairs = pairs or self._plausible(vertex, set(self.theirs.vertices), set())
        if any(pair.firm for pair in pairs):
            is_ample = self.probe.pick(vertex, self.probe.ours).size >= _VALUES_FOR_CERTAINTY
            pairs = [p for p in pairs if p.firm or (is_ample and p.correlation >= _CERTAIN)]
        return max(pairs, key=self._score, default=None)

    def _candidates(self, vertex: Vertex) -> tuple[set[Vertex], set[Vertex]]:
        """Those that the structure of the graphs speaks for, and others that lie near."""
        if not vertex.operands:  # an input, or a variable's value
            return {twin for twin in self.theirs.vertices if not twin.operands} - self.taken, set()
        anchors = [self.anchors[operand] for operand in vertex.operands]
        first = self.pairs.get(vertex.operands[0])
        if first and (vertex.restates or vertex.op == "CLAMP"):
            folded = self._folded([first.twin], besides=self._next_operators(vertex) - {"CLAMP"})
            if vertex.op == "CLAMP":
                folded = {twin for twin in folded if twin.op == "CLAMP"} or folded
            return (folded, set()) if first.firm or vertex.is_narrow else (set(), folded)
        after = [_following(self.theirs, starts, lambda *_: True) for starts in anchors]
        nearby = set.intersection(*after)
        if first and vertex.op == "TABLE":
            if [x.op for x in self.ours.readers[first.vertex]].count("TABLE") > 1:
                return set(), nearby  # each may hold only some bits of one result
            in_place = _following(self.theirs, anchors[0], _is_a_function_of) - anchors[0]
            joins = in_order(x for x in in_place if len(x.operands) > 1)
            if joins and len(self.ours.readers[first.vertex]) == 1:  # it holds all of a GELU, say
                in_place.difference_update(self.theirs.behind(joins[-1])[:-1])
        else:
            in_place = {twin for twin in nearby if self._does_the_same(vertex, twin)}
        if in_place:  # so a sum that one operand swamps is not taken for that operand
            nearby = nearby.difference(*anchors)
        return in_place, nearby

    def _folded(self, twins: Iterable[Vertex], besides: Container[str] = ()) -> set[Vertex]:
        def is_folded(reader: Vertex, _: set[Vertex]) -> bool:
            may_fold = reader.op in _FOLDED and reader.op not in besides
            return reader.only_moves or (may_fold and len(reader.operands) == 1)

        return _following(self.theirs, twins, is_folded)

    def _next_operators(self, vertex: Vertex) -> set[str]:
        """What the quantized graph goes on to do itself, and so has not folded."""
        forms = _following(self.ours, [vertex], lambda reader, _: reader.only_moves)
        return {reader.op for form in forms for reader in self.ours.readers[form]}

    def _does_the_same(self, vertex: Vertex, twin: Vertex) -> bool:
        """The same operator on the twins of the operands, as far as those are known."""
        if vertex.op != twin.op and not (vertex.is_product and twin.is_product):
            return False
        known = [self.anchors[operand] for operand in vertex.operands if operand in self.pairs]
        if not known:
            return vertex.is_product and twin not in self.taken
        if vertex.is_product and twin not in self.taken:
            known = list(map(self._folded, known))
        has_each = all(forms.intersection(twin.operands) for forms in known)
        return has_each and len(twin.operands) == len(vertex.operands)

    def _plausible(self, vertex: Vertex, twins: set[Vertex], in_place: set[Vertex]) -> list[Twins]:
        pairs = []
        for twin in in_order(twins):
            if likeness := self.probe.likeness(vertex, twin):
                ours, theirs = (sorted(squeezed(s)) for s in self.probe.shapes(vertex, twin))
                lines_up = ours == theirs or vertex.restates or likeness.correlation >= UNRELATED
                firm = twin in in_place and lines_up
                if firm or likeness.correlation >= _CONVINCING:
                    pairs.append(replace(likeness, firm=firm))
        return pairs

    def _score(self, pair: Twins) -> float:
        """Each kind of evidence is worth some decibels of likeness. The earliest wins a tie."""
        vertex, twin = pair.vertex, pair.twin
        shape, twin_shape = self.probe.shapes(vertex, twin)
        has_its_source = bool(vertex.location) and vertex.location == twin.location
        is_new_work = vertex.op == twin.op and twin not in self.taken
        evidence = [
            (3.0, pair.firm),
            (1.0, vertex in self.ours.outputs and twin in self.theirs.outputs),
            (0.5, vertex.op == twin.op and (vertex.name == twin.name or has_its_source)),
            (0.3, is_new_work),
            (0.2, shape == twin_shape),
        ]
        return round(pair.decibels + sum(worth for worth, holds in evidence if holds), 2)


def _is_unfinished(pair: Twins, pairs: Pairs, ours: Network) -> bool:
    """Whether the tensor is only a part of its twin, as when four TABLEs make one exponential.

    Then a later tensor is much closer to that twin. What was lost cannot come back.
    """

    def is_on_the_way(reader: Vertex, _: set[Vertex]) -> bool:
        return reader not in pairs or pairs[reader].twin is pair.twin

    rivals = _following(ours, [pair.vertex], is_on_the_way)
    least = pair.decibels + _MARKEDLY_BETTER
    return any(
        pairs[rival].twin is pair.twin and pairs[rival].decibels > least
        for rival in rivals.intersection(pairs)
    )
