"""The loop: read operands, call a kernel, store results, free dead tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ...schema.errors import IllegalGraphError, UnpredictableError, Violation
from ...schema.graph.blocks import Tensor, join_parts, split_parts
from ...schema.graph.nodes import Literal, Node
from ...schema.limits import Limits, past_limit
from ...schema.numerics.dtypes import FP16, FP32, Array, DType
from ...schema.numerics.floats import round_to, single_to_half
from ..op import Call, Kind
from ..ops import OPS
from ..ops.control_flow import BLOCK_INTERFACE
from ..rules import Level
from ..validation import node as node_checks
from .boundary import to_precise
from .custom import CustomOps, call_custom
from .memory import check_memory, working_bytes
from .plan import Plan, Step
from .tiling import in_tiles, is_tiled, rounded

_RUNS_WITH_ONE_PLAN = 16  # of a loop's block, before it asks for a better one

# The blocks entered on the way to a node, each with how often it had run before.
Scope: TypeAlias = tuple[tuple[str, int], ...]


class Event(NamedTuple):
    """A node that has just run. Inputs of the graph come as an event without a node."""

    node: Node | None
    inputs: Sequence[Array]
    tensors: Sequence[Tensor]
    outputs: Sequence[Array]
    scope: Scope


# A watcher may return arrays to be stored in place of the event's outputs.
Watcher: TypeAlias = Callable[[Event], "Sequence[Array] | None"]
Timings: TypeAlias = dict[tuple[Node, ...], float]


@dataclass(eq=False, repr=False)
class Execution:
    """The state of one run."""

    level: Level
    limits: Limits
    _: KW_ONLY
    plan_of: Callable[[str], Plan] | None = None
    precise: bool = False
    bounds: bool = False
    keep_going: bool = False
    custom_ops: CustomOps = field(default_factory=dict)
    variables: dict[str, Array] = field(default_factory=dict)
    watcher: Watcher | None = None
    observer: Watcher | None = None  # sees only what the plan shows, without operands
    timings: Timings | None = None
    declared_variables: dict[str, Node] = field(default_factory=dict)
    violations: dict[object, Violation] = field(default_factory=dict)
    scope: Scope = ()
    block_runs: dict[str, int] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)
    iterations_done: int = 0
    seconds_timed: float = 0.0  # so that control flow is not charged for its blocks

    def run_plan(
        self, plan: Plan, inputs: Sequence[Array], keep: Collection[Tensor] = ()
    ) -> Mapping[Tensor, Array]:
        if self.watcher:
            inputs = self.watcher(Event(None, (), plan.block.inputs, inputs, ())) or inputs
        if self.observer:
            self.observer(Event(None, (), plan.block.inputs, inputs, ()))
        values = dict(plan.constants)
        values.update(zip(plan.block.inputs, inputs, strict=True))
        self._run_steps(plan, values, keep)
        return values

    def _run_steps(self, plan: Plan, values: dict[Tensor, Array], keep: Collection[Tensor]) -> None:
        read, timings = values.__getitem__, self.timings
        takes_shortcuts = not (self.watcher or self.precise)
        for step, dead in plan.schedule:
            if timings is not None:
                started = time.perf_counter() - self.seconds_timed
            if takes_shortcuts and (shortcut := step.shortcut):
                result = shortcut(*map(read, step.inputs))
                values[step.outputs[0]] = self._unfused(step, values) if result is None else result
            elif step.shows and self.observer:
                shown = list(map(read, step.inputs))
                self.observer(Event(step.shows, (), step.inputs, shown, self.scope))
            else:
                for node in step.nodes:
                    arrays = list(map(read, node.inputs))
                    results = self.run_node(node, arrays, node in plan.block.late)
                    values.update(zip(node.outputs, results, strict=True))
            if timings is not None and step.nodes:
                key, seconds = tuple(step.nodes), time.perf_counter() - self.seconds_timed - started
                timings[key] = timings.get(key, 0.0) + seconds
                self.seconds_timed += seconds
            for tensor in dead:
                if tensor not in keep:
                    del values[tensor]

    def _unfused(self, step: Step, values: Mapping[Tensor, Array]) -> Array:
        """The nodes of a shortcut that gave up, one by one and in no more memory than plainly."""
        made: dict[Tensor, Array] = {}
        last_reader = {tensor: node for node in step.nodes for tensor in node.inputs}
        for node in step.nodes:
            arrays = [made[t] if t in made else values[t] for t in node.inputs]
            (made[node.output],) = self.run_node(node, arrays)
            for tensor in node.inputs:
                if last_reader[tensor] is node:
                    made.pop(tensor, None)
        return made[step.outputs[0]]

    def run_node(self, node: Node, arrays: Sequence[Array], late: bool = False) -> Sequence[Array]:
        if late:
            node = self._resolved(node, arrays)
        outputs = self._in_tiles(node, arrays) if arrays and is_tiled(node) else None
        if outputs is None:
            outputs = OPS[node.op].run(Call(node, self), arrays, bounds=self.bounds)
            for at, tensor in enumerate(node.outputs):
                array = outputs[at]
                if array.shape != tensor.shape or array.dtype != tensor.dtype.numpy or self.precise:
                    outputs[at] = self._stored(node, tensor, array)
        if self.watcher:
            return self.watcher(Event(node, arrays, node.outputs, outputs, self.scope)) or outputs
        return outputs

    def _in_tiles(self, node: Node, arrays: Sequence[Array]) -> list[Array] | None:
        """None if a REQUIRE fails: the violation must speak of the whole tensor."""
        call = Call(node, replace(self, keep_going=False))
        convert = partial(self.converted, dtype=node.output.dtype)
        try:
            return [in_tiles(call, arrays, convert, bounds=self.bounds)]
        except UnpredictableError:
            check_memory(working_bytes(node, whole=True), node.output, self.limits)
            return None

    def _stored(self, node: Node, tensor: Tensor, array: Array) -> Array:
        if array.shape != tensor.shape:
            if node.attrs.get("stretches") and OPS[node.op].kind is not Kind.CONTROL_FLOW:
                array = np.broadcast_to(array, tensor.shape)
            elif faults := list(node_checks.check_output(tensor, array.shape)):
                raise IllegalGraphError([fault.at(node) for fault in faults])
        return self.converted(array, tensor.dtype)

    def converted(self, array: Array, dtype: DType) -> Array:
        if self.precise and (dtype.is_float or dtype.element):
            return to_precise(array, dtype)
        if array.dtype == np.float64 and dtype.is_float and dtype is not FP32:
            return rounded(array, dtype)
        if dtype is FP16 and array.dtype == np.float32:
            return single_to_half(array)
        return array.astype(dtype.numpy, copy=False)

    def _resolved(self, node: Node, arrays: Sequence[Array]) -> Node:
        """Check a node again, now that its shapes and parameters are known."""
        inputs = tuple(
            tensor if isinstance(tensor, Literal) else replace(tensor, shape=x.shape, ranked=True)
            for tensor, x in zip(node.inputs, arrays, strict=True)
        )
        node = replace(node, inputs=inputs, values={i: arrays[i] for i in node.parameters})
        faults = list(node_checks.check_ranks(node))
        if not faults:
            node, faults = node_checks.resolve(node)
            faults = faults or list(node_checks.check_ranks(node))
        if faults:
            raise IllegalGraphError([fault.at(node) for fault in faults])
        measures = node_checks.measure_node(node)
        past_level = [
            f.at(node) for f in node_checks.check_level(measures, self.level, node.version)
        ]
        for violation in past_level:
            self.report(node, violation)
        if past_level and any(len(t.shape) > node_checks.HIGHEST_RANK for t in node.outputs):
            raise UnpredictableError(past_level)  # NumPy cannot hold such a rank
        if node.outputs:
            check_memory(working_bytes(node), node.output, self.limits)
        return node

    def report(self, node: Node, violation: Violation) -> None:
        if not self.keep_going:
            raise UnpredictableError([violation])
        key = node.written, violation.rule, violation.tensor
        if earlier := self.violations.get(key):  # in a loop
            violation = replace(earlier, count=earlier.count + violation.count)
        self.violations[key] = violation

    def run_block(self, name: str, inputs: Sequence[Array]) -> list[Array]:
        assert self.plan_of is not None
        count = self.block_runs[name] = self.block_runs.get(name, -1) + 1
        if count < 2 or count % _RUNS_WITH_ONE_PLAN == 0:
            self.plans[name] = self.plan_of(name)
        plan, outer = self.plans[name], self.scope
        values = dict(plan.constants)
        for at, tensor in enumerate(plan.block.inputs):
            array = values[tensor] = inputs[at]
            if array.shape != tensor.shape and not tensor.accepts(array.shape):
                found = f"block {name!r} takes {tensor.describe()}, but gets {list(array.shape)}"
                raise IllegalGraphError([BLOCK_INTERFACE(found, tensor.name).at(None)])
        self.scope = (*outer, (name, count))
        self._run_steps(plan, values, ())
        self.scope = outer
        return list(map(values.__getitem__, plan.block.outputs))

    def count_iteration(self, node: Node) -> None:
        self.iterations_done += 1
        if self.iterations_done > self.limits.iterations:
            what = f"{node.label} has not ended after {self.limits.iterations:,} loop iterations"
            raise past_limit("iterations", what)

    def run_custom(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return call_custom(self.custom_ops, node, inputs, self.precise)


@dataclass(eq=False, repr=False)
class Rerun(Execution):
    """A precise run that stands for another device's, and whose watcher may change any value."""

    constants: dict[Node, Sequence[Array]] | None = None  # as fp64, if there is room to keep them

    def run_node(self, node: Node, arrays: Sequence[Array], late: bool = False) -> Sequence[Array]:
        if self.constants is None or OPS[node.op].kind is not Kind.CONSTANT:
            return super().run_node(node, arrays, late)
        if node not in self.constants:
            self.constants[node] = [to_precise(node.output.decode(), node.output.dtype)]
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
