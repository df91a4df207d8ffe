"""Reducing a graph in its own version and types, for a failure that rebuilding it would hide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...interpreter.catalogue import record_of
from ...interpreter.graphs.cut import cut_out
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...schema.errors import TosaError
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..judging.result import Result

Runner: TypeAlias = Callable[[Graph, Mapping[str, Array]], Result]

_NOT_WORK = (Kind.CONSTANT, Kind.SHAPE, Kind.VARIABLE)


@dataclass(frozen=True)
class Cut:
    graph: Graph
    inputs: Mapping[str, Array]
    result: Result


def failing_cuts(loaded: LoadedCase, cause: str | None, run: Runner) -> Iterator[Cut]:
    """Ever shorter runs of the main block's operators that fail for this cause."""
    events: list[Event] = []

    def watch(event: Event) -> None:
        if event.node and not event.scope and record_of(event.node).kind not in _NOT_WORK:
            events.append(event)

    def attempt(kept: Sequence[Event]) -> Cut | None:
        read = {tensor for event in kept if event.node for tensor in event.node.inputs}
        outputs = [t.name for event in kept for t in event.tensors if t not in read]
        try:
            graph, inputs = cut_out(kept, loaded.resolved, outputs)
            result = run(graph, inputs)
        except TosaError:
            return None
        return Cut(graph, inputs, result) if result.cause == cause else None

    loaded.run(watcher=watch)
    drop = len(events) // 2
    while drop:
        for kept in (events[:-drop], events[drop:]):
            if cut := attempt(kept):
                events = kept
                yield cut
                break
        drop = min(drop, len(events) // 2) if cut else drop // 2
