"""Running a test again in precise mode, for the judge's own purposes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind, no_terms
from ...interpreter.runtime.executor import Event, Watcher
from ...interpreter.runtime.memory import check_work, precise_memory
from ...interpreter.runtime.plan import plain_plan
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..options import Progress
from . import constants
from .bounds import Reference
from .claims import tiles_of
from .result import Tiles, largest_size

# Measured: a live float is there in fp64, in both sides' types, and with its bounds or its noise.
_BYTES_FOR_A_FLOAT = 18
_BYTES_KEPT = 12


def _leaves_a_record(node: Node) -> bool:
    record = record_of(node)
    return (
        record.has_steps or record.has_pole or record.terms is not no_terms
    ) and node.dtype.is_float


def is_local(node: Node) -> bool:
    """Whether the bound of a sum follows from its own terms, and not from the largest input."""
    is_windowed = record_of(node).kind in (Kind.CONVOLUTION, Kind.FOURIER)
    return bool(node.attrs.get("local_bound")) or not is_windowed


class Replay:
    """Precise runs of a test, and of single operators.

    They go on past a failed REQUIRE, which an unrounded or disturbed value can cause.
    """

    def __init__(self, loaded: LoadedCase, progress: Progress | None = None) -> None:
        self.loaded, self._progress = loaded, progress
        self.validation = loaded.resolved
        self.engine = loaded.engine.in_mode(loaded.settings._replace(precise=True))
        self.evaluate = self.engine.evaluate
        self.check_room(0)

    def show_progress(self, done: int, total: int) -> None:
        """Tell of the runs past the first few, which decide most verdicts."""
        if self._progress and done >= constants.CHECKPOINTS[0]:
            self._progress(done, total)

    def numbers(self, tensor: Tensor, array: Array) -> Tiles:
        return tiles_of(tensor, array, tensor.name in self.loaded.unsigned)

    @cached_property
    def junk(self) -> float:
        """An error that is plainly wrong even in a result that cancels to nothing."""
        floats = [t for t in self.loaded.engine.inputs if t.dtype.is_float]
        inputs = [(self.numbers(t, x := self.loaded.inputs[t.name]), x.size) for t in floats]
        largest = max((largest_size(*each) for each in inputs), default=1.0)
        return constants.JUNK * (min(1.0, largest) or 1.0)

    def check_room(self, size: int) -> None:
        """Stop unless the memory limit has room for the runs, and for `size` bytes more."""
        check_work("judging the floats", self._memory_needed + size, self.loaded.engine.limits)

    @cached_property
    def _constants(self) -> dict[Node, Sequence[Array]] | None:
        """Shared by the runs, since widening them takes a tenth of each."""
        nodes = [node for node in self.validation.nodes if record_of(node).kind is Kind.CONSTANT]
        needed = self._memory_needed + 8 * sum(node.output.size for node in nodes)
        return {} if needed <= self.loaded.engine.limits.memory / 4 else None

    @cached_property
    def _memory_needed(self) -> int:
        """The judge keeps the errors of every sum, and the values around every step."""
        nodes = [node for node in self.validation.nodes if node.outputs and node.output.is_static]
        kept = _BYTES_KEPT * sum(node.output.size for node in nodes if _leaves_a_record(node))
        plans = map(plain_plan, self.validation.blocks.values())
        return kept + max(precise_memory(plan, _BYTES_FOR_A_FLOAT) for plan in plans)

    def run(self, watcher: Watcher, most_iterations: int | None = None) -> int:
        """Run from the test's initial state, and return the number of loop iterations."""
        self.engine.reset()
        self.engine.set_variables(self.loaded.variables)
        return self.engine.replay(self.loaded.inputs, watcher, most_iterations, self._constants)

    def references(self, node: Node, event: Event, accuracy: Accuracy) -> list[Reference]:
        """What the specification's bound on each of the operator's results is worked out from."""
        bounds, is_fixed = event.outputs, None
        if accuracy.needs_bounds:
            bounds = self.evaluate(node, event.inputs, bounds=True)
        if accuracy.raise_bounds:
            bounds = accuracy.raise_bounds(bounds)
        if accuracy.has_special_values:
            is_fixed = np.asarray((event.inputs[0] == 0) | np.isinf(event.inputs[0]))
        results = zip(event.tensors, event.outputs, bounds, strict=True)
        return [Reference(tensor.dtype, x, bound, is_fixed) for tensor, x, bound in results]

    def local_references(self, node: Node, event: Event, accuracy: Accuracy) -> list[Reference]:
        """The references of a sum, whose bounds add up the sizes of its own terms."""
        local = replace(node, attrs={**node.attrs, "local_bound": True})
        return self.references(local, event, accuracy)
