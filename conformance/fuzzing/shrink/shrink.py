"""`shrink`: the smallest test that an implementation fails as it fails a given one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....interpreter.catalogue import record_of
from ....interpreter.editing.cut import cut_out
from ....interpreter.editing.export import rewrite_as_1_0, within_specification
from ....interpreter.engine import Engine, machine_limits
from ....interpreter.op import Kind
from ....interpreter.runtime.executor import Event
from ....schema.disk.files import PathLike
from ....schema.errors import InputError, TosaError, plural
from ....schema.graph.blocks import CONSTANT_OPS, join_parts, parts_of
from ....schema.graph.graph import Graph
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import Array
from ...backends.target import BACKEND_TIMEOUT, Target
from ...backends.termination import Implementation
from ...cases.descriptor import VALID
from ...cases.loaded import Inputs, LoadedCase, open_test
from ...judging.result import Result
from ...options import RunOptions, join_command, take
from ...runs.external import judge_implementation, run_on
from ...verdicts import FAILED
from ..finding import claim_finding, write_finding
from ..program import Data, Program, program_of, to_graph
from .shrinker import Failure, Shrinker, Trial

_NOT_WORK = (Kind.CONSTANT, Kind.SHAPE, Kind.VARIABLE)


@dataclass(frozen=True)
class Cut:
    graph: Graph
    inputs: Mapping[str, Array]
    result: Result


def failing_cuts(loaded: LoadedCase, cause: str | None, run: Trial) -> Iterator[Cut]:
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


def shrink(
    test: PathLike | Graph,
    folder: PathLike,
    *,
    inputs: Inputs = None,
    random: int | None = None,
    overwrite: bool = False,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Result:
    """Reduce a test that `sut` or `backend` fails, and return how it fails the reduced one.

    That test is written to `folder`, also if the search is interrupted. `progress(line)` is called
    whenever it gets smaller. `options` are those of `Target` and `RunOptions`.
    """
    target = take(Target, options).required(BACKEND_TIMEOUT)
    loaded, folder = open_test(test, RunOptions(**options), inputs, random), Path(folder)
    if loaded.case.expected_status != VALID:
        raise InputError("only a test with a defined result can be shrunk, and this expects none")
    guard = loaded.guard(overwrite)
    guard.protect(*target.files())
    claim_finding(folder, guard)
    ending = [f"To run it again: {run_again(folder, target, loaded.options)}"]
    save = partial(
        write_finding, folder, ending=ending, settings=loaded.settings, run_line=target.run_line()
    )
    show = progress or (lambda line: None)

    with machine_limits(), target.open() as implementation:
        run = partial(run_on, implementation, options=loaded.options)
        original = _failure_of(loaded, implementation)
        first = _rebuilt(loaded, run)
        if first is None or first.result.cause != original.cause:
            return _cut_down(loaded, original, run, save, show)

        def improved(shrinker: Shrinker) -> None:
            show(f"{_size_text(shrinker.best.program)} after {plural(shrinker.runs, 'run')}")

        shrinker = Shrinker(run, first, improved=improved, runs=2)
        try:
            improved(shrinker)
            shrinker.shrink()
        finally:
            save(shrinker.best.graph, shrinker.best.program.input_arrays(), shrinker.best.result)
    return shrinker.best.result


def run_again(folder: Path, target: Target, options: RunOptions) -> str:
    """The command for a test that tosapy wrote, which states its version and has one function."""
    flags = replace(options, version=None, function=None).flags()
    command = "conform" if target.through is None else "compare"
    return join_command(["tosapy", command, str(folder), *target.flags(), *flags])


def _size_text(program: Program) -> str:
    operators = sum(1 for _ in program.all_steps())
    arrays = [data.array for data in program.leaves.values()]
    values, others = sum(array.size for array in arrays), sum(map(np.count_nonzero, arrays))
    return f"{plural(operators, 'operator')}, {plural(values, 'value')} ({others:,} not zero)"


def _failure_of(loaded: LoadedCase, implementation: Implementation) -> Result:
    loaded.run()  # an unpredictable test has no wrong result
    if loaded.case.descriptor and loaded.has_own_inputs:
        result = judge_implementation(implementation, loaded)
    else:
        result = run_on(implementation, loaded.graph, loaded.inputs, loaded.options)
    if result.verdict != FAILED:
        why = f": {result.reason}" if result.reason else ""
        raise InputError(f"there is nothing to shrink: the verdict is {result.verdict}{why}")
    return result


def _rebuilt(loaded: LoadedCase, run: Trial) -> Failure | None:
    """None if the builder cannot write this graph."""
    try:
        program = _as_program(loaded)
        graph = to_graph(program)
    except TosaError:
        return None
    return Failure(program, graph, run(graph, program.input_arrays()), loaded.options)


def _cut_down(
    loaded: LoadedCase,
    original: Result,
    run: Trial,
    save: Callable[[Graph, Mapping[str, Array], Result], None],
    show: Callable[[str], None],
) -> Result:
    best = Cut(loaded.graph, loaded.inputs, run(loaded.graph, loaded.inputs))
    if best.result.cause != original.cause:
        raise InputError(
            "the test fails only by what its folder states, such as its expected results, "
            f"and not by tosapy's results for its graph and inputs:\n{original.reason}"
        )
    try:
        show("it fails only in its own form, so it can only lose operators")
        for cut in failing_cuts(loaded, original.cause, run):
            best = cut
            count = sum(operator.op not in CONSTANT_OPS for operator in cut.graph.operators)
            show(plural(count, "operator"))
    finally:
        save(best.graph, best.inputs, best.result)
    return best.result


def _as_program(loaded: LoadedCase) -> Program:
    given = loaded.inputs
    shapes = {t.name: given[t.name] for t in loaded.engine.inputs if t.dtype is dtypes.SHAPE}
    engine = Engine(within_specification(rewrite_as_1_0(loaded.graph, shapes)), loaded.settings)
    inputs = {}
    for tensor in engine.validation.main.inputs:
        # Unsigned types have become signless ones, with the same bits.
        parts = [given[part.name].astype(part.dtype.numpy) for part in parts_of(tensor)]
        inputs[tensor.name] = Data(join_parts(tensor, parts), tensor.dtype)
    engine.set_variables(loaded.variables)
    state = engine.variables()
    variables = {
        key: Data(state.get(t.name, np.zeros(t.shape, t.dtype.numpy)), t.dtype)
        for key, t in engine.validation.variables.items()
    }
    outputs = [tensor.name for tensor in loaded.output_tensors]
    return program_of(engine.validation, inputs, variables, outputs)
