"""Running a test again in precise mode, for the judge's own purposes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of
from ...interpreter.op import Addends, Call, Kind, no_terms
from ...interpreter.runtime.boundary import to_precise
from ...interpreter.runtime.custom import call_custom
from ...interpreter.runtime.executor import Event, Execution, Watcher
from ...interpreter.runtime.memory import check_work, precise_memory
from ...interpreter.runtime.plan import plain_plan
from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from ...schema.written.blocks import Tensor
from ...schema.written.parts import join_parts, parts_of, split_parts
from ..cases.loaded import LoadedCase
from ..options import Progress
from . import constants
from .bounds import Reference
from .claims import tiles_of
from .mismatch import Tiles, largest_size

# Measured: a live float is there in fp64, in both sides' types, and with its bounds or its noise.
_BYTES_FOR_A_FLOAT = 18
_BYTES_KEPT = 12


@dataclass(eq=False, repr=False)
class _PreciseExecution(Execution):
    constants: dict[Node, Sequence[Array]] | None = None  # as fp64, if there is room to keep them

    def run_node(self, node: Node, arrays: Sequence[Array], late: bool = False) -> Sequence[Array]:
        if self.constants is None or record_of(node).kind is not Kind.CONSTANT:
            return super().run_node(node, arrays, late)
        if node not in self.constants:
            self.constants[node] = Execution(self.level, self.limits, precise=True).run_node(
                node, ()
            )
        assert self.watcher
        outputs = self.constants[node]
        return self.watcher(Event(node, (), node.outputs, outputs, self.scope)) or outputs

    def run_custom(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        """A user's function gets the types that it was written for."""
        declared = [_as_declared(*pair) for pair in zip(node.inputs, inputs, strict=True)]
        return call_custom(self.custom_ops, node, declared, False)

    def converted(self, array: Array, dtype: DType) -> Array:
        """An array that control flow hands on stays the same object, in every type."""
        if dtype.element and array.dtype["value"] == array.dtype["scale"] == np.float64:
            return array
        return super().converted(array, dtype)


def _as_declared(tensor: Tensor, array: Array) -> Array:
    parts = split_parts(tensor, array)
    return join_parts(tensor, [round_to(x, p.dtype) if p.dtype.is_float else x for p, x in parts])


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
        self._plans = {block: plain_plan(each) for block, each in self.validation.blocks.items()}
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
        return kept + max(precise_memory(plan, _BYTES_FOR_A_FLOAT) for plan in self._plans.values())

    def run(self, watcher: Watcher, most_iterations: int | None = None) -> int:
        """Run from the test's initial state, and return the number of loop iterations."""
        engine, graph = self.loaded.engine, self.loaded.graph
        limits = engine.limits
        if most_iterations is not None:
            limits = replace(limits, iterations=min(limits.iterations, most_iterations))
        execution = _PreciseExecution(
            engine.level,
            limits,
            plan_of=lambda name: self._plans[graph.callable_blocks[name]],
            precise=True,
            keep_going=True,
            custom_ops=engine.settings.custom_ops or {},
            variables=self._variables(),
            watcher=watcher,
            constants=self._constants,
        )
        inputs = [
            to_precise(join_parts(t, [self.loaded.inputs[p.name] for p in parts_of(t)]), t.dtype)
            for t in self.validation.main.inputs
        ]
        with np.errstate(all="ignore"):
            execution.run_plan(self._plans[graph.main], inputs)
        return execution.iterations_done

    def _variables(self) -> dict[str, Array]:
        declared = self.validation.variables
        values = {key: tensor.decode() for key, tensor in declared.items() if len(tensor.data)}
        for name, array in self.loaded.variables.items():
            values[self.loaded.engine.variable(name)[0]] = array
        return {key: to_precise(array, declared[key].dtype) for key, array in values.items()}

    def evaluate(
        self, node: Node, operands: Sequence[Array], *, bounds: bool = False
    ) -> Sequence[Array]:
        """One operator without effects, on other operands."""
        engine = self.loaded.engine
        run = Execution(engine.level, engine.limits, precise=True, bounds=bounds, keep_going=True)
        return run.run_node(node, operands)

    def evaluate_tile(self, node: Node, operands: Sequence[Array]) -> Array:
        """An elementwise operator, on operands of any one shape."""
        engine = self.loaded.engine
        run = Execution(engine.level, engine.limits, precise=True, keep_going=True)
        (result,) = record_of(node).run(Call(node, run), operands)
        return run.converted(result, node.output.dtype)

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

    def addends(self, node: Node, operands: Sequence[Array]) -> Addends:
        """Lists the terms of each element of a float sum."""
        engine, addends = self.loaded.engine, record_of(node).addends
        assert addends
        return addends(Call(node, Execution(engine.level, engine.limits, precise=True)), *operands)
