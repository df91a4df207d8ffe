"""`shrink`: the smallest test that an implementation fails as it fails a given one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.engine import Engine, Settings, machine_limits
from ...interpreter.graphs.rewrite_1_0 import rewrite_as_1_0, within_specification
from ...schema.disk.files import PathLike
from ...schema.errors import InputError, TosaError, plural
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.written.blocks import CONSTANT_OPS
from ...schema.written.parts import join_parts, parts_of
from ..backends.command import join_command
from ..backends.target import BACKEND_TIMEOUT, BackendName, Sut, Target, choose_target
from ..backends.termination import Implementation
from ..batch.invocation import as_flags
from ..cases.descriptor import VALID
from ..cases.loaded import LoadedCase, open_test
from ..judging.mismatch import Tolerance
from ..judging.result import Result
from ..runs.external import judge_implementation, run_on
from ..verdicts import FAILED
from .cutting import Cut, Runner, failing_cuts
from .finding import refuse_finding, write_finding
from .program import Data, Program, program_of, to_graph
from .shrinker import Failure, Shrinker


def shrink(
    test: PathLike | Graph,
    folder: PathLike,
    *,
    sut: Sut | None = None,
    backend: BackendName | None = None,
    sut_format: str | None = None,
    timeout: float | None = None,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    random: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    overwrite: bool = False,
    version: str | None = None,
    function: str | None = None,
    limits: Limits | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Reduce a test that `sut` or `backend` fails, and return how it fails the reduced one.

    That test is written to `folder`, also if the search is interrupted. `progress(line)` is called
    whenever it gets smaller.
    """
    target = required_target(sut, backend, sut_format, timeout, BACKEND_TIMEOUT)
    case, graph = open_test(test, version, function, limits)
    folder, tolerance = Path(folder), Tolerance(rtol, atol)
    if case.descriptor and folder.resolve() == case.folder.resolve():
        raise InputError(f"{folder} is the test itself; shrink into another folder")
    if case.expected_status != VALID:
        raise InputError("only a test with a defined result can be shrunk, and this expects none")
    if not overwrite:
        refuse_finding(folder)

    ending = [f"To run it again: {run_again(folder, target, tolerance)}"]
    settings, show = Settings(limits=limits), progress or (lambda line: None)
    with machine_limits(), target.open() as implementation:
        run = partial(run_on, implementation, settings=settings, tolerance=tolerance)
        loaded = LoadedCase(case, graph, settings, inputs, random)
        original = _failure_of(loaded, implementation, tolerance)
        first = _rebuilt(loaded, run)
        if first is None or first.result.cause != original.cause:
            return _cut_down(loaded, original, run, folder, ending, show)

        def improved(shrinker: Shrinker) -> None:
            show(f"{_size_text(shrinker.best.program)} after {plural(shrinker.runs, 'run')}")

        shrinker = Shrinker(implementation, first, tolerance, improved=improved, runs=2)
        try:
            improved(shrinker)
            shrinker.shrink()
        finally:
            save_failure(folder, shrinker.best, ending)
    return shrinker.best.result


def required_target(
    sut: Sut | None,
    backend: BackendName | None,
    sut_format: str | None,
    timeout: float | None,
    usual_timeout: float,
    is_local: bool = True,
) -> Target:
    """Graphs that nobody has seen may hang a compiler, so there is always a timeout."""
    if timeout is None and not callable(sut):
        timeout = usual_timeout
    target = choose_target(
        sut=sut, backend=backend, sut_format=sut_format, timeout=timeout, is_local=is_local
    )
    if target is None:
        raise InputError("name the implementation to test, with --sut COMMAND or --backend NAME")
    return target


def run_again(folder: Path, target: Target, tolerance: Tolerance) -> str:
    flags = [*target.flags(), *as_flags({"--rtol": tolerance.rtol, "--atol": tolerance.atol})]
    return join_command(["tosapy", "conform", str(folder), *flags])


def save_failure(folder: Path, failure: Failure, ending: Sequence[str]) -> None:
    inputs = failure.program.input_arrays()
    write_finding(folder, failure.graph, inputs, failure.expected(), failure.result, ending)


def _size_text(program: Program) -> str:
    operators = sum(1 for _ in program.all_steps())
    arrays = [data.array for data in program.leaves.values()]
    values, others = sum(array.size for array in arrays), sum(map(np.count_nonzero, arrays))
    return f"{plural(operators, 'operator')}, {plural(values, 'value')} ({others:,} not zero)"


def _failure_of(loaded: LoadedCase, implementation: Implementation, tolerance: Tolerance) -> Result:
    loaded.run()  # an unpredictable test has no wrong result
    case, graph, settings = loaded.case, loaded.graph, loaded.settings
    if case.descriptor and loaded.has_own_inputs:
        result = judge_implementation(implementation, case, graph, settings, tolerance, None)
    else:
        result = run_on(implementation, graph, loaded.inputs, settings, tolerance)
    if result.verdict != FAILED:
        why = f": {result.reason}" if result.reason else ""
        raise InputError(f"there is nothing to shrink: the verdict is {result.verdict}{why}")
    return result


def _rebuilt(loaded: LoadedCase, run: Runner) -> Failure | None:
    """None if the builder cannot write this graph."""
    try:
        program = _as_program(loaded)
        graph = to_graph(program)
    except TosaError:
        return None
    return Failure(program, graph, run(graph, program.input_arrays()), loaded.settings)


def _cut_down(
    loaded: LoadedCase,
    original: Result,
    run: Runner,
    folder: Path,
    ending: Sequence[str],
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
        expected = Engine(best.graph, loaded.settings).run(best.inputs).outputs
        write_finding(folder, best.graph, best.inputs, expected, best.result, ending)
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
