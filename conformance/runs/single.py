"""Running and judging one test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...interpreter.engine import machine_limits
from ...interpreter.rules import LEVELS
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Timings
from ...interpreter.validation.graph import validate
from ...schema.disk.files import PathLike
from ...schema.errors import IllegalGraphError, InputError, UnpredictableError, Violation
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.descriptor import ERROR, UNPREDICTABLE
from ..cases.loaded import Inputs, LoadedCase, open_test
from ..cases.sizes import shapes_text
from ..judging.judge import Judge
from ..judging.result import Result, Timing, rank_errors
from ..options import Progress, RunOptions
from ..verdicts import FAILED, PASSED, UNCHECKED

# Most runs write nothing, so the writers are imported where they are used.
if TYPE_CHECKING:
    from ..cases.dump import Dump
    from ..cases.vectors import OutputFiles
    from ..datasets.samples import Each


def run_test(
    test: PathLike | Graph,
    *,
    inputs: Inputs = None,
    random: int | None = None,
    timings: bool = True,
    output_dir: PathLike | None = None,
    dump: PathLike | None = None,
    dump_pattern: str | None = None,
    format: str = "npy",
    layout: str | None = None,
    align_channels: int | None = None,
    each: Each | None = None,
    carry: Mapping[str, str] | Sequence[str] = (),
    labels: PathLike | Iterable[int] | None = None,
    stats: PathLike | None = None,
    jobs: int | None = None,
    keep_outputs: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Run a test folder, a descriptor or a graph, and compare with what it stores.

    `inputs` are arrays or paths, and `random` seeds the rest. A wrong result is a verdict. What
    stops the run raises `TosaError`, unless the test expects just that. `options` are `RunOptions`.

    `each` runs a data set instead, and gives a `DataSetResult`. Its `outputs` are stacked in memory
    unless they go to `output_dir` or `keep_outputs` is false. `carry` maps an output to the input
    that gets it in the next sample.
    """
    run = RunOptions(**options)
    if each is None and labels is not None:
        raise InputError("labels belong to a data set, so add --each")
    if each is None and carry:
        raise InputError("--carry passes from one sample to the next, so add --each")
    if each is not None and (dump, run.rtol, run.atol) != (None, None, None):
        raise InputError("--dump, --rtol and --atol apply to one test, so not with --each")
    loaded = open_test(test, run, inputs, random)
    if format == "npy" and all(
        x is None for x in (output_dir, dump, each, stats, layout, align_channels)
    ):
        return run_case(loaded, is_timed=timings, progress=progress)

    from ..cases.dump import Dump
    from ..cases.vectors import Encoding, OutputFiles, Vectors
    from ..tensors.device_layout import chosen_layout

    encoding, guard = Encoding(format, chosen_layout(layout, align_channels)), loaded.guard()
    if encoding.layout.flags and output_dir is None and dump is None:
        raise InputError("a layout applies to the files that a run writes, so add -o or --dump")
    files = watcher = data_set = None
    if each is not None or stats is not None:  # the test's own inputs are a data set of one
        from ..datasets.run import DataSetRun

        data_set = DataSetRun(
            loaded, [{}] if each is None else each, guard, labels, stats, dump_pattern, carry
        )
        if each is not None:
            return data_set.run(output_dir, encoding, keep_outputs, jobs, progress)
    if loaded.can_start:
        if output_dir is not None:
            files = OutputFiles(loaded, Path(output_dir), encoding, guard)
        if dump is not None:
            vectors = Vectors(Path(dump), encoding, loaded.engine.limits)
            watcher = Dump(loaded, vectors, guard, dump_pattern)
    if data_set:
        data_set.run()
    return run_case(loaded, files, watcher, timings, progress)


def run_case(
    loaded: LoadedCase,
    files: OutputFiles | None = None,
    dump: Dump | None = None,
    is_timed: bool = False,
    progress: Progress | None = None,
) -> Result:
    """tosapy's own verdict on a test of any kind."""
    expected = loaded.case.expected_status
    if expected == ERROR:
        if violations := why_illegal(loaded):
            return Result(PASSED, f"illegal as expected: {violations[0]}")
        ran = _going_on(loaded).run()
        found = f"only unpredictable: {ran.violations[0]}" if ran.violations else "legal, and ran"
        return Result(FAILED, f"expected an illegal graph, but it is {found}", ran.outputs)
    try:
        with machine_limits():
            result = _run_positive(Judge(loaded, progress), files, dump, is_timed)
    except UnpredictableError as error:
        if expected != UNPREDICTABLE:
            raise
        return Result(PASSED, f"unpredictable as expected: {error.violations[0]}")
    if expected == UNPREDICTABLE:
        return replace(
            result, verdict=FAILED, reason="expected an unpredictable result, but it is valid"
        )
    return result


def _run_positive(
    judge: Judge, files: OutputFiles | None, dump: Dump | None, is_timed: bool
) -> Result:
    loaded = judge.loaded
    timings: Timings | None = {} if is_timed else None
    with dump or contextlib.nullcontext():
        ran = loaded.run(watcher=dump, watched=dump.watched if dump else None, timings=timings)
    outputs = loaded.ports.real(ran.outputs)
    if files:
        files.write(outputs)
    if ran.violations:
        error = UnpredictableError(ran.violations)
        error.outputs = outputs
        raise error
    if stored := loaded.stored_results():
        result = judge.verdict(ran.outputs, stored, own=True)
    elif loaded.case.expected:
        result = Result(UNCHECKED, "the stored results belong to other inputs")
    else:
        result = Result(UNCHECKED, "no result is stored to compare with")
    if loaded.seed is not None and (
        dynamic := [t for t in loaded.engine.inputs if not t.is_static]
    ):
        shapes = shapes_text({tensor.name: loaded.inputs[tensor.name].shape for tensor in dynamic})
        result = replace(result, reason=f"{result.reason}\nit ran with {shapes}".strip())
    steps = [
        Timing("+".join(dict.fromkeys(node.written.op for node in nodes)), nodes[0].label, seconds)
        for nodes, seconds in (timings or {}).items()
    ]
    return replace(result, outputs=outputs, timings=steps, inputs=loaded.inputs)


def why_illegal(loaded: LoadedCase) -> Sequence[Violation]:
    """The rules that make a negative test's graph illegal. None does if it runs."""
    try:
        checked = validate(loaded.graph, LEVELS["8k"], loaded.options.limits or Limits())
        checked.refuse_tolerated()
        if found := checked.illegal or rank_errors(checked.past_level):
            return found
        _going_on(loaded).run()
    except IllegalGraphError as error:
        return error.violations
    return ()


def _going_on(loaded: LoadedCase) -> LoadedCase:
    """An ERROR_IF on an input's value counts even if a REQUIRE fails on the way to it."""
    return replace(loaded, options=replace(loaded.options, keep_going=True))


def verify(
    test: PathLike | Graph,
    results: Mapping[str, Any] | Sequence[Any],
    *,
    inputs: Inputs = None,
    **options: Any,
) -> Result:
    """Judge anyone's `results` (arrays or paths) for a test, or for a graph and its `inputs`."""
    loaded = open_test(test, RunOptions(**options), inputs)
    with machine_limits():
        if isinstance(results, Mapping):
            results = loaded.graph.with_own_names(results)
        given = dict(boundary.by_name(loaded.outputs, results, "output"))
        for tensor in loaded.outputs:
            if isinstance(given[tensor.name], (str, Path)):
                given[tensor.name] = loaded.ports.read(tensor, Path(given[tensor.name]))
        if not given:
            return Result(UNCHECKED, "the test has no outputs", inputs=loaded.inputs)
        result = Judge(loaded).verdict(given, loaded.stored_results())
        return replace(result, inputs=loaded.inputs)
