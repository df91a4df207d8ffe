"""Finding the float twin of each tensor of a quantized graph.

Exporters number their tensors, so an equal name often belongs to another tensor, and after a bad
layer nothing correlates any more. So the two graphs are walked together: a tensor's twin is sought
just after the twins of its operands, where correlation, operator, shape and name then choose.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from ...interpreter.op import Kind
from .likeness import Likeness, Probe, squeezed
from .network import Network, Vertex

UNRELATED = 0.5  # correlations
_CONVINCING = 0.95  # of a twin that nothing else speaks for
_CERTAIN = 0.995  # of one that the structure speaks against
_REACH = 12  # operators that one graph may need for a single one of the other
_MARKEDLY_BETTER = 3.0  # decibels
# Quantizers fold these into a RESCALE: an activation by saturating, and the others by scaling.
_FOLDED = ("CLAMP", "MAXIMUM", "MINIMUM", "ADD", "SUB", "MUL")


@dataclass(frozen=True)
class Pair:
    """A pair is `firm` if its place in the graphs speaks for it, and not correlation alone."""

    vertex: Vertex
    twin: Vertex
    likeness: Likeness
    firm: bool


def pair_tensors(
    ours: Network, theirs: Network, probe: Probe, mapped: Mapping[Vertex, Vertex]
) -> dict[Vertex, Pair]:
    walk = _Walk(ours, theirs, probe)
    for vertex in ours.vertices:
        if vertex in mapped:
            likeness = probe.likeness(vertex, mapped[vertex]) or Likeness(0.0)
            walk.advance(vertex, Pair(vertex, mapped[vertex], likeness, firm=True))
        else:
            walk.advance(vertex, walk.best_pair(vertex) if probe.can_fit(vertex) else None)
    return {
        vertex: pair
        for vertex, pair in walk.pairs.items()
        if vertex in mapped or not _is_unfinished(pair, walk.pairs, ours)
    }


def _following(
    network: Network, starts: Iterable[Vertex], admits: Callable[[Vertex, set[Vertex]], bool]
) -> set[Vertex]:
    """The starts and what closely follows them, through the readers that `admits` lets in."""
    reached = set(starts)
    waiting = deque((start, 0) for start in network.in_order(reached))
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
    def __init__(self, ours: Network, theirs: Network, probe: Probe) -> None:
        self.ours, self.theirs, self.probe = ours, theirs, probe
        self.copies = probe.copies(theirs.vertices)
        self.pairs: dict[Vertex, Pair] = {}
        self.taken: set[Vertex] = set()
        # How far the float graph has come at each tensor: its twin, or else its operands' anchors.
        self.anchors: dict[Vertex, set[Vertex]] = {}

    def advance(self, vertex: Vertex, pair: Pair | None) -> None:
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

    def best_pair(self, vertex: Vertex) -> Pair | None:
        in_place, nearby = self._candidates(vertex)
        if vertex in self.ours.outputs:
            in_place.update(self.theirs.outputs)
        pairs = self._plausible(vertex, in_place | nearby, in_place)
        pairs = pairs or self._plausible(vertex, set(self.theirs.vertices), set())
        if any(pair.firm for pair in pairs):
            pairs = [pair for pair in pairs if pair.firm or pair.likeness.correlation >= _CERTAIN]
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
            in_place = _following(self.theirs, anchors[0], _is_a_function_of) - anchors[0]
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

    def _plausible(self, vertex: Vertex, twins: set[Vertex], in_place: set[Vertex]) -> list[Pair]:
        pairs = []
        for twin in self.theirs.in_order(twins):
            if likeness := self.probe.likeness(vertex, twin):
                ours, theirs = (sorted(squeezed(s)) for s in self.probe.shapes(vertex, twin))
                lines_up = ours == theirs or vertex.restates or likeness.correlation >= UNRELATED
                firm = twin in in_place and lines_up
                if firm or likeness.correlation >= _CONVINCING:
                    pairs.append(Pair(vertex, twin, likeness, firm))
        return pairs

    def _score(self, pair: Pair) -> float:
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
        return round(pair.likeness.decibels + sum(worth for worth, holds in evidence if holds), 2)


def _is_unfinished(pair: Pair, pairs: Mapping[Vertex, Pair], ours: Network) -> bool:
    """Whether the tensor is only a part of its twin, as when four TABLEs make one exponential.

    Then a later tensor, or a sibling, is much closer to that twin. What was lost cannot come back.
    """

    def is_on_the_way(reader: Vertex, _: set[Vertex]) -> bool:
        return reader not in pairs or pairs[reader].twin is pair.twin

    vertex = pair.vertex
    rivals = _following(ours, [vertex], is_on_the_way)
    if vertex.op == "TABLE" and vertex.operands:
        rivals.update(other for other in ours.readers[vertex.operands[0]] if other.op == "TABLE")
    least = pair.likeness.decibels + _MARKEDLY_BETTER
    return any(
        pairs[rival].twin is pair.twin and pairs[rival].likeness.decibels > least
        for rival in rivals.intersection(pairs)
    )
