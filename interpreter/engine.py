"""A validated graph with its plans and variables. `Interpreter` is its public face."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..schema.errors import (
    IllegalGraphError,
    InputError,
    LimitError,
    UnpredictableError,
    Violation,
    suggestion,
)
from ..schema.graph.blocks import (
    Block,
    Tensor,
    all_parts,
    elided_error,
    join_parts,
    parts_of,
    split_parts,
)
from ..schema.graph.graph import Graph
from ..schema.graph.nodes import Node
from ..schema.limits import Limits
from ..schema.numerics.dtypes import Array, Shape
from .catalogue import record_of
from .fast.store import PLANNING, Store
from .fast.tiers import Tier, Usage
from .op import Call, Kind
from .rules import Level, level_named
from .runtime import boundary
from .runtime.custom import CustomOps, find_custom
from .runtime.executor import Execution, Rerun, Timings, Watcher
from .runtime.memory import check_work, precise_memory, spare_memory
from .runtime.plan import Plan, exposing, plain_plan, showing
from .validation.graph import Validation, validate
from .validation.node import HIGHEST_RANK

_SHAPES_REMEMBERED = 4
_PLANS_REMEMBERED = 3  # for each block


class Settings(NamedTuple):
    """How an engine runs its graph.

    With `keep_going`, a failed REQUIRE or level check is noted and the run goes on.
    """

    level: str = "none"
    precise: bool = False
    bounds: bool = False
    fast: bool = True
    keep_going: bool = False
    custom_ops: CustomOps | None = None
    limits: Limits | None = None


class RunOutputs(NamedTuple):
    outputs: dict[str, Array]
    violations: Sequence[Violation]


@contextlib.contextmanager
def machine_limits() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise LimitError(
            "the machine ran out of memory; free some, or use a smaller batch"
        ) from None
    except RecursionError:
        raise LimitError("the nesting is past Python's limit; see sys.setrecursionlimit") from None


class _Route(NamedTuple):
    """How a block is to run. Fusion spares the tensors that are `kept` or `shown`."""

    fast: bool
    kept: frozenset[str] = frozenset()
    shown: frozenset[str] = frozenset()
    is_timed: bool = False


class _Program:
    """The plans for one set of input shapes."""

    def __init__(self, validation: Validation, limits: Limits) -> None:
        if validation.illegal:
            raise IllegalGraphError(validation.illegal)
        blocks = validation.blocks.values()
        if any(len(t.shape) > HIGHEST_RANK for block in blocks for t in block.tensors.values()):
            raise UnpredictableError(validation.past_level)
        self.validation = validation
        self.plain = {block: plain_plan(checked) for block, checked in validation.blocks.items()}
        self._usage = {block: Usage(checked) for block, checked in validation.blocks.items()}
        store = Store(spare_memory(self.plain.values(), limits))
        self._plans = {
            block: functools.lru_cache(_PLANS_REMEMBERED)(
                functools.partial(_planned, plain, validation.level, limits, store)
            )
            for block, plain in self.plain.items()
        }

    def plan(self, block: Block, route: _Route) -> Plan:
        """Each call counts as a use of the block, and much use earns a better plan."""
        tier = self._usage[block].next_tier() if route.fast else Tier.PLAIN
        return self._plans[block](route, tier) if tier or route.shown else self.plain[block]


def _planned(
    plain: Plan, level: Level, limits: Limits, store: Store, route: _Route, tier: Tier
) -> Plan:
    plan = plain
    if tier:
        with PLANNING:
            from .fast.planner import optimise

            exposed = exposing(plain, route.kept | route.shown)
            plan = optimise(exposed, tier, level, limits, store, is_timed=route.is_timed)
    return showing(plain, plan, route.shown) if route.shown else plan


class _OneCall(NamedTuple):
    """A whole graph as one call. A run's usual bookkeeping would take a third of a small one."""

    call: Callable[..., Array | None]
    names: list[str]
    forms: list[tuple[type, Shape, object]]  # of inputs that need no checking or converting
    output: str

    @staticmethod
    def of(plan: Plan) -> _OneCall | None:
        step = plan.schedule[0][0] if len(plan.schedule) == 1 else None
        if not (step and step.is_one_call and step.shortcut):
            return None
        inputs, outputs = list(plan.block.inputs), list(plan.block.outputs)
        fills_its_bytes = all(t.dtype.bits == 8 * t.dtype.numpy.itemsize for t in inputs)
        if (list(step.inputs), list(step.outputs)) != (inputs, outputs) or not fills_its_bytes:
            return None
        forms = [(np.ndarray, tensor.shape, tensor.dtype.numpy) for tensor in inputs]
        return _OneCall(
            step.shortcut, [tensor.name for tensor in inputs], list(forms), outputs[0].name
        )

    def run(self, inputs: Any) -> RunOutputs | None:
        """None for other inputs, and where a REQUIRE may have failed."""
        if type(inputs) is dict and list(inputs) == self.names:
            inputs = list(inputs.values())
        try:
            if type(inputs) is list and [(type(x), x.shape, x.dtype) for x in inputs] == self.forms:
                result = self.call(*inputs)
                return None if result is None else RunOutputs({self.output: result}, ())
        except (AttributeError, MemoryError):  # the usual route says what is wrong
            pass
        return None


class Engine:
    """Runs one graph with fixed settings, and keeps its plans and variables between runs."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"expected a graph from tosapy.load, not {type(graph).__name__}")
        self.graph = graph
        self.settings = settings
        self.level = level_named(settings.level)
        self.limits = settings.limits or Limits()
        self.precise = settings.precise or settings.bounds
        self._program_for = functools.lru_cache(_SHAPES_REMEMBERED)(
            functools.partial(_program, graph, settings, self.limits)
        )
        self._declared = self._program_for(())
        self.validation = self._declared.validation
        self.inputs = all_parts(self.validation.main.inputs)
        self.outputs = all_parts(self.validation.main.outputs)
        self.unsigned = boundary.unsigned_names(self.validation.main.nodes)
        self._custom_nodes = [n for n in self.validation.nodes if record_of(n).kind is Kind.CUSTOM]
        # Runs that share variables take turns. Others share nothing that changes.
        self._turn = threading.RLock() if self.validation.variables else contextlib.nullcontext()
        self._state: dict[str, Array] = {}
        self._one_call: _OneCall | None = None
        self.reset()

    def in_mode(self, settings: Settings) -> Engine:
        """An engine for precise or bounds mode that shares this one's validation and plans."""
        other = copy.copy(self)
        other.settings, other.precise = settings, settings.precise or settings.bounds
        other._one_call = None
        other.reset()
        return other

    def check_supported(self) -> None:
        if self.validation.elided:
            raise elided_error(self.validation.elided[0])
        for node in self._custom_nodes:
            find_custom(self.settings.custom_ops or {}, node)

    def find(self, names: Sequence[str]) -> list[Tensor]:
        return _find(self.validation.main.tensors, names)

    def validation_for(self, inputs: Any) -> Validation:
        return self._specialised(self._accepted(inputs)).validation

    def reset(self) -> None:
        with self._turn:
            self._state = {
                key: self._held(tensor, tensor.decode())
                for key, tensor in self.validation.variables.items()
                if len(tensor.data)
            }

    def _held(self, tensor: Tensor, array: Array) -> Array:
        return boundary.to_precise(array, tensor.dtype) if self.precise else array

    def variable(self, name: str) -> tuple[str, Tensor]:
        """A variable's key and declaration, by its tensor's name or by its own."""
        variables = self.validation.variables
        keys = {key: key for key in variables} | {t.name: key for key, t in variables.items()}
        boundary.check_known([name], list(keys), "variable")
        return keys[name], variables[keys[name]]

    def variables(self) -> dict[str, Array]:
        with self._turn:
            declared = self.validation.variables
            return {declared[key].name: array.copy() for key, array in self._state.items()}

    def set_variables(self, given: Mapping[str, Any]) -> None:
        accepted = {}
        for name, array in given.items():
            key, tensor = self.variable(name)
            accepted[key] = self._held(tensor, self.accept(tensor, array).copy())
        with self._turn:
            self._state |= accepted

    def accept(self, tensor: Tensor, given: Any) -> Array:
        unsigned = tensor.name in self.unsigned
        return boundary.accept(tensor, given, unsigned=unsigned, precise=self.precise)

    def run(
        self,
        inputs: Any,
        wanted: Sequence[str] | None = None,
        *,
        keep_going: bool = False,
        watcher: Watcher | None = None,
        watched: Collection[str] | None = None,
        timings: Timings | None = None,
    ) -> RunOutputs:
        """Run the graph for its outputs, or for the `wanted` tensors of the main block.

        A `watcher` sees every node with its operands, and may replace its results, so nothing is
        fused. With `watched`, which names tensors of any block, it only looks, and fusion stays: it
        sees the graph's inputs and the nodes that make those tensors, in order, without operands.
        """
        is_bare = watcher is None and watched is None and timings is None
        short = self._one_call if is_bare else None
        if short and wanted in (None, [short.output]) and (ran := short.run(inputs)):
            return ran
        with machine_limits(), np.errstate(all="ignore"), self._turn:
            self.check_supported()
            arrays = self._accepted(inputs)
            program = self._specialised(arrays)
            main = program.validation.main
            tensors = main.outputs if wanted is None else _find(main.tensors, wanted)
            if self.precise:
                needed = max(map(precise_memory, program.plain.values()))
                check_work("precise mode", needed, self.limits)
            observer = None
            if watched is not None:
                observer, watcher = watcher, None
            fast = self.settings.fast and not (self.precise or watcher)
            route = _Route(fast, frozenset(), frozenset(watched or ()), timings is not None)
            kept = (
                frozenset(t.name for t in set(tensors).difference(main.outputs)) if wanted else ()
            )
            plan = program.plan(self.graph.main, route._replace(kept=kept) if kept else route)
            execution = Execution(
                self.level,
                self.limits,
                plan_of=lambda name: program.plan(self.graph.callable_blocks[name], route),
                precise=self.precise,
                bounds=self.settings.bounds,
                keep_going=keep_going or self.settings.keep_going,
                custom_ops=self.settings.custom_ops or {},
                variables=dict(self._state),
                watcher=watcher,
                observer=observer,
                timings=timings,
            )
            computed = execution.run_plan(plan, arrays, set(tensors))
            outputs = {
                part.name: np.array(array, order="C")
                for tensor in tensors
                for part, array in split_parts(tensor, computed[tensor])
            }
            violations = [*program.validation.past_level, *execution.violations.values()]
            if is_bare and not (violations or kept or self.validation.variables):
                self._one_call = _OneCall.of(plan)
            if not violations:
                self._state = execution.variables
            return RunOutputs(outputs, list(dict.fromkeys(violations)))

    def replay(
        self,
        inputs: Any,
        watcher: Watcher,
        most_iterations: int | None = None,
        constants: dict[Node, Sequence[Array]] | None = None,
    ) -> int:
        """Run precisely for a watcher alone, and return the number of loop iterations.

        It goes on past a failed REQUIRE, and leaves the variables as they were. Runs that share the
        dict `constants` widen each constant only once.
        """
        arrays = self._accepted(inputs)
        plans, most = self._specialised(arrays).plain, most_iterations or self.limits.iterations
        execution = Rerun(
            self.level,
            replace(self.limits, iterations=min(self.limits.iterations, most)),
            plan_of=lambda name: plans[self.graph.callable_blocks[name]],
            precise=True,
            keep_going=True,
            custom_ops=self.settings.custom_ops or {},
            variables=dict(self._state),
            watcher=watcher,
            constants=constants,
        )
        with np.errstate(all="ignore"):
            execution.run_plan(plans[self.graph.main], arrays)
        return execution.iterations_done

    def evaluate(
        self, node: Node, operands: Sequence[Array], *, bounds: bool = False
    ) -> Sequence[Array]:
        """One operator on other operands. It goes on past a failed REQUIRE, and keeps no state."""
        return self._alone(bounds).run_node(node, operands, node in self.validation.main.late)

    def call(self, node: Node) -> Call:
        """What a function of an operator's record takes, outside any run."""
        return Call(node, self._alone())

    def _alone(self, bounds: bool = False) -> Execution:
        return Execution(
            self.level,
            self.limits,
            plan_of=lambda name: self._declared.plain[self.graph.callable_blocks[name]],
            precise=self.precise,
            bounds=bounds,
            keep_going=True,
            custom_ops=self.settings.custom_ops or {},
            variables=dict(self._state),
        )

    def _accepted(self, inputs: Any) -> list[Array]:
        if self.graph.aliases and isinstance(inputs, Mapping):
            inputs = self.graph.with_own_names(inputs)
        given = boundary.by_name(self.inputs, inputs, "input")
        arrays = []
        for tensor in self.validation.main.inputs:
            parts = parts_of(tensor)
            held = [self._held(part, self.accept(part, given[part.name])) for part in parts]
            arrays.append(join_parts(tensor, held))
        return arrays

    def _specialised(self, arrays: Sequence[Array]) -> _Program:
        pairs = zip(self.validation.main.inputs, arrays, strict=True)
        shapes = tuple((tensor.name, x.shape) for tensor, x in pairs if not tensor.is_static)
        return self._program_for(shapes) if shapes else self._declared


def _program(
    graph: Graph, settings: Settings, limits: Limits, shapes: tuple[tuple[str, Shape], ...]
) -> _Program:
    with machine_limits():
        validation = validate(graph, level_named(settings.level), limits, dict(shapes))
        if validation.past_level and not (validation.illegal or settings.keep_going):
            raise UnpredictableError(validation.past_level)
        return _Program(validation, limits)


def _find(tensors: Mapping[str, Tensor], names: Sequence[str]) -> list[Tensor]:
    if isinstance(names, str):
        raise InputError(f"outputs must be a list of names, such as [{names!r}]")
    for name in names:
        if name not in tensors:
            hint = suggestion(str(name), tensors)
            raise InputError(f"the main block computes no tensor {name!r}{hint}")
    return [tensors[name] for name in names]
