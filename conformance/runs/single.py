"""Running and judging one test."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...interpreter.engine import Settings, machine_limits
from ...interpreter.rules import LEVELS
from ...interpreter.runtime import boundary
from ...interpreter.runtime.custom import CustomOps
from ...interpreter.runtime.executor import Timings
from ...interpreter.validation.graph import validate
from ...schema.disk.files import PathLike
from ...schema.errors import IllegalGraphError, InputError, UnpredictableError
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.descriptor import ERROR, UNPREDICTABLE, Case
from ..cases.loaded import LoadedCase, open_test
from ..cases.tensor_files import read_tensor
from ..judging.judge import Judge
from ..judging.mismatch import Tolerance
from ..judging.result import Result, Timing, rank_errors
from ..verdicts import FAILED, PASSED, UNCHECKED

if TYPE_CHECKING:
    from ..cases.vectors import Encoding
    from ..datasets.samples import Each


def run_test(
    test: PathLike | Graph,
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    random: int | None = None,
    level: str = "none",
    fast: bool = True,
    keep_going: bool = False,
    timings: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    output_dir: PathLike | None = None,
    dump: PathLike | None = None,
    dump_pattern: str | None = None,
    format: str = "npy",
    layout: str | None = None,
    align_channels: int | None = None,
    each: Each | None = None,
    labels: PathLike | Iterable[int] | None = None,
    stats: PathLike | None = None,
    jobs: int | None = None,
    keep_outputs: bool = True,
    progress: Callable[[int, int | None], None] | None = None,
    version: str | None = None,
    function: str | None = None,
    custom_ops: CustomOps | None = None,
    limits: Limits | None = None,
) -> Result:
    """Run a test folder, a descriptor or a graph, and compare with what it stores.

    `inputs` are arrays or paths, and `random` seeds the rest. A wrong result is a verdict. What
    stops the run raises `TosaError`, unless the test expects just that.

    `each` runs a data set instead, and gives a `DataSetResult`. Its `outputs` are stacked in memory
    unless they go to `output_dir` or `keep_outputs` is false.
    """
    files = Files(output_dir, dump, dump_pattern, format, layout, align_channels)
    if files != Files() and files.encoding.layout.flags and output_dir is None and dump is None:
        raise InputError("a layout applies to the files that a run writes, so add -o or --dump")
    if each is None and labels is not None:
        raise InputError("labels belong to a data set, so add --each")
    if each is not None and (dump, rtol, atol) != (None, None, None):
        raise InputError("--dump, --rtol and --atol apply to one test, so not with --each")
    case, graph = open_test(test, version, function, limits)
    settings = Settings(
        level, fast=fast, keep_going=keep_going, custom_ops=custom_ops, limits=limits
    )
    tolerance = Tolerance(rtol, atol)
    if each is None and stats is None:
        return run_case(case, graph, settings, tolerance, files, inputs, random, timings)

    from ..datasets.run import Request, run_data_set

    loaded = LoadedCase(case, graph, settings, inputs, random)
    if each is None:  # the test's own inputs are a data set of one
        run_data_set(loaded, [{}], Request(stats=stats, pattern=dump_pattern))
        return run_case(case, graph, settings, tolerance, files, inputs, random, timings)
    request = Request(
        labels=labels,
        stats=stats,
        pattern=dump_pattern,
        output_dir=output_dir,
        encoding=files.encoding,
        keep_outputs=keep_outputs and output_dir is None,
        jobs=jobs,
        progress=progress,
    )
    return run_data_set(loaded, each, request)


class Files(NamedTuple):
    """What a run writes. Most write nothing, so the writers are imported on use."""

    output_dir: PathLike | None = None
    dump: PathLike | None = None
    dump_pattern: str | None = None
    format: str = "npy"
    layout: str | None = None
    align_channels: int | None = None

    @property
    def encoding(self) -> Encoding:
        from ..cases.device_layout import chosen_layout
        from ..cases.vectors import Encoding

        return Encoding(self.format, chosen_layout(self.layout, self.align_channels))


def run_case(
    case: Case,
    graph: Graph,
    settings: Settings,
    tolerance: Tolerance,
    files: Files,
    inputs: Any = None,
    seed: int | None = None,
    is_timed: bool = False,
) -> Result:
    if case.expected_status == ERROR:
        return _run_negative(case, graph, settings, inputs, seed)
    try:
        with machine_limits():
            loaded = LoadedCase(case, graph, settings, inputs, seed)
            result = _run_positive(loaded, tolerance, files, is_timed)
    except UnpredictableError as error:
        if case.expected_status != UNPREDICTABLE:
            raise
        return Result(PASSED, f"unpredictable as expected: {error.violations[0]}")
    if case.expected_status == UNPREDICTABLE:
        return replace(
            result, verdict=FAILED, reason="expected an unpredictable result, but it is valid"
        )
    return result


def _run_positive(loaded: LoadedCase, tolerance: Tolerance, files: Files, is_timed: bool) -> Result:
    timings: Timings | None = {} if is_timed else None
    if files.dump is None:
        ran = loaded.run(timings=timings)
    else:
        from ..cases.dump import Dump
        from ..cases.vectors import Vectors

        vectors = Vectors(Path(files.dump), files.encoding, loaded.refuse_overwriting)
        with Dump(loaded, vectors, files.dump_pattern) as dump:
            ran = loaded.run(watcher=dump, watched=dump.watched, timings=timings)
    if files.output_dir is not None:
        from ..cases.vectors import write_outputs

        write_outputs(loaded, Path(files.output_dir), ran.outputs, files.encoding)
    if ran.violations:
        error = UnpredictableError(ran.violations)
        error.outputs = ran.outputs
        raise error
    if stored := loaded.stored_results():
        result = Judge(loaded, tolerance).verdict(ran.outputs, stored, own=True)
    elif loaded.case.expected:
        result = Result(UNCHECKED, "the stored results belong to other inputs")
    else:
        result = Result(UNCHECKED, "no result is stored to compare with")
    steps = [
        Timing("+".join(dict.fromkeys(node.written.op for node in nodes)), nodes[0].label, seconds)
        for nodes, seconds in (timings or {}).items()
    ]
    return replace(result, outputs=ran.outputs, timings=steps, inputs=loaded.inputs)


def _run_negative(
    case: Case, graph: Graph, settings: Settings, inputs: Any, seed: int | None
) -> Result:
    try:
        checked = validate(graph, LEVELS["8k"], settings.limits or Limits())
        checked.refuse_tolerated()
        if rank_errors(checked.past_level) and not checked.illegal:
            raise IllegalGraphError(rank_errors(checked.past_level))
        # An ERROR_IF on an input's value counts even if a REQUIRE fails on the way to it.
        ran = LoadedCase(case, graph, settings._replace(keep_going=True), inputs, seed).run()
    except IllegalGraphError as error:
        return Result(PASSED, f"illegal as expected: {error.violations[0]}")
    found = f"only unpredictable: {ran.violations[0]}" if ran.violations else "legal, and ran"
    return Result(FAILED, f"expected an illegal graph, but it is {found}", ran.outputs)


def verify(
    test: PathLike | Graph,
    results: Mapping[str, Any] | Sequence[Any],
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    version: str | None = None,
    function: str | None = None,
    custom_ops: CustomOps | None = None,
    limits: Limits | None = None,
) -> Result:
    """Judge anyone's `results` (arrays or paths) for a test, or for a graph and its `inputs`."""
    case, graph = open_test(test, version, function, limits)
    with machine_limits():
        loaded = LoadedCase(case, graph, Settings(custom_ops=custom_ops, limits=limits), inputs)
        given = dict(boundary.by_name(loaded.outputs, results, "output"))
        for tensor in loaded.outputs:
            if isinstance(given[tensor.name], (str, Path)):
                given[tensor.name] = read_tensor(Path(given[tensor.name]), tensor)
        judge = Judge(loaded, Tolerance(rtol, atol))
        result = judge.verdict(given, loaded.stored_results())
        return replace(result, inputs=loaded.inputs)
