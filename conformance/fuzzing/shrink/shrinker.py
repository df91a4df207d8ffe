"""The search for a smaller program that an implementation fails in the same way."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

from ....interpreter.engine import Engine, Settings
from ....schema.errors import TosaError
from ....schema.graph.blocks import join_parts, parts_of
from ....schema.graph.graph import Graph
from ....schema.limits import Limits
from ....schema.numerics.dtypes import Array
from ...cases.loaded import settings_of
from ...judging.result import Result
from ...options import RunOptions
from ...reports.records import Record, gist
from ...verdicts import FAILED, WRONG
from ..program import Data, Program, pruned, to_graph
from . import reductions

Trial: TypeAlias = Callable[[Graph, Mapping[str, Array]], Result]  # judges the implementation

_FEW_OPERATORS = 3
_LONGEST_STRIDE = 4  # a crop is eased by up to this much, so that windows still divide the axis
_LOOP_ITERATIONS = 10_000  # taking a step out of a loop may keep it from ending


@dataclass(frozen=True)
class Failure:
    """A legal and predictable program, and how the implementation fails it."""

    program: Program
    graph: Graph
    result: Result
    options: RunOptions

    @property
    def settings(self) -> Settings:
        return settings_of(self.options)

    @cached_property
    def values(self) -> Mapping[str, Data]:
        """The right value of every tensor that a step of the main block makes."""
        program = self.program
        made = {name for step in program.steps for name in step.outputs}
        # What is read from a variable only keeps its name as an output.
        read = [name for step in program.steps if step.variable for name in step.outputs]
        named = replace(program, outputs=tuple(dict.fromkeys([*program.outputs, *read])))
        engine = Engine(to_graph(named) if read else self.graph, self.settings)
        tensors = engine.find([name for name in engine.validation.main.tensors if name in made])
        arrays = engine.run(self.program.input_arrays(), [t.name for t in tensors]).outputs
        return {
            t.name: Data(join_parts(t, [arrays[part.name] for part in parts_of(t)]), t.dtype)
            for t in tensors
        }


def complaint(result: Result) -> str:
    """What the implementation said, without the particulars. A wrong result says nothing."""
    if result.cause == WRONG:
        return ""
    return gist(Record("", result.verdict, result.reason, cause=result.cause))


@dataclass
class Shrinker:
    """Searches for a smaller failure.

    `best` is always a whole failure, so the search can be stopped at any moment.
    """

    trial: Trial
    best: Failure
    deadline: float = math.inf  # by `time.time`
    improved: Callable[[Shrinker], None] = lambda shrinker: None
    runs: int = 0
    is_cut_short: bool = False  # by the deadline
    _minds_complaint: bool = True
    _tried: set[bytes] = field(default_factory=set)

    def shrink(self, *, keeps_operators: bool = False) -> None:
        """Fewer operators, smaller shapes and plainer values, until none of them helps."""
        before = None
        while self.best is not before:
            before = self.best
            if not keeps_operators:
                self.reduce_operators()
            self._reduce_shapes()
            self._reduce_values()

    def reduce_operators(self) -> None:
        self._remove_steps()
        is_large = len(self.best.program.steps) > _FEW_OPERATORS
        if is_large and self._minds_complaint and self.best.result.cause != WRONG:
            # The message may quote the graph, and so change with each step. The cause must do.
            self._minds_complaint = False
            self._tried.clear()
            self._remove_steps()

    def _remove_steps(self) -> None:
        before = None
        while self.best is not before:
            before, program = self.best, self.best.program
            wrong = [m.tensor for m in before.result.mismatches if m.tensor in program.outputs]
            if wrong and len(program.outputs) > 1:
                self._accepts(replace(program, outputs=tuple(wrong[:1])))
            length = len(self.best.program.steps)
            while length > 1:
                length = (length + 1) // 2
                self._remove_runs(length)
            self._exhaust(reductions.fewer_outputs)
            self._exhaust(reductions.rewired)

    def _remove_runs(self, length: int) -> None:
        """Try without each run of `length` steps, from the last."""
        end = len(self.best.program.steps)
        while end > 0:
            program, start = self.best.program, max(0, end - length)
            without = partial(
                reductions.without, program, program.steps[start:end], self.best.values
            )
            if not self._accepts(without()) and length == 1:
                self._accepts(without(as_constants=True))
            end = min(start, len(self.best.program.steps))

    def _reduce_shapes(self) -> None:
        self._exhaust(reductions.fewer_dynamic_axes)
        for group in reductions.axis_groups(self.best.program):
            drop = reductions.size_of(self.best.program, group) - 1
            while drop > 0:
                is_smaller = self._crops(group, drop, False) or self._crops(group, drop, True)
                most = reductions.size_of(self.best.program, group) - 1
                drop = min(most, drop) if is_smaller else min(most, (drop + 1) // 2, drop - 1)
        self._exhaust(reductions.plainer_attributes)
        self._exhaust(reductions.lower_ranks)

    def _crops(self, group: frozenset[reductions.Place], drop: int, from_start: bool) -> bool:
        program = self.best.program
        size = reductions.size_of(program, group)
        for eased in range(drop, max(0, drop - _LONGEST_STRIDE), -1):
            candidate = reductions.cropped(program, group, eased if from_start else 0, size - eased)
            if candidate is not None:
                return self._accepts(candidate)
        return False

    def _reduce_values(self) -> None:
        for name, data in self.best.program.leaves.items():
            if reductions.has_values(data):
                self._exhaust(partial(reductions.plainer_values, name=name))

    def _exhaust(self, candidates: Callable[[Program], Iterable[Program | None]]) -> None:
        while any(found and self._accepts(found) for found in candidates(self.best.program)):
            pass

    def _accepts(self, program: Program) -> bool:
        """Whether the program fails as the best one does, in which case it takes its place."""
        if time.time() > self.deadline:
            self.is_cut_short = True
            return False
        program = pruned(replace(program, outputs=tuple(dict.fromkeys(program.outputs))))
        key = digest_of(program)
        if key in self._tried or key == digest_of(self.best.program):
            return False
        self._tried.add(key)
        graph = self._predictable(program)
        if graph is None:
            return False
        self.runs += 1
        options, known = self.best.options, self.best.result
        result = self.trial(graph, program.input_arrays())
        if result.verdict != FAILED or result.cause != known.cause:
            return False
        if self._minds_complaint and complaint(result) != complaint(known):
            return False
        self.best = Failure(program, graph, result, options)
        self.improved(self)
        return True

    def _predictable(self, program: Program) -> Graph | None:
        if not program.outputs or not program.leaves.keys().isdisjoint(program.outputs):
            return None
        limits = self.best.settings.limits or Limits()
        limits = replace(limits, iterations=min(limits.iterations, _LOOP_ITERATIONS))
        try:
            graph = to_graph(program)
            Engine(graph, self.best.settings._replace(limits=limits)).run(program.input_arrays())
        except TosaError:
            return None
        return graph


def digest_of(program: Program) -> bytes:
    """Tells a program from any other."""
    digest = hashlib.sha256(
        repr((program.outputs, list(program.inputs), program.dynamic_axes)).encode()
    )
    for name, data in sorted(program.leaves.items()):
        digest.update(repr((name, data.array.shape)).encode() + data.array.tobytes())
    for step in program.steps:
        digest.update(repr((step.op, step.operands, step.outputs, step.attributes)).encode())
        for block in step.blocks.values():
            digest.update(digest_of(block))
    return digest.digest()
