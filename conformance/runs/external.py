"""Judging another implementation by the files that it leaves.

Where it leaves none, control graphs, which are tiny and legal, show whether it works at all."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ...interpreter.engine import Engine, Settings, machine_limits
from ...interpreter.rules import MAX_RANK
from ...schema.errors import FormatError, InputError, TosaError, UnpredictableError
from ...schema.formats.load_save import load
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import FP32, INT8, INT32, Array, DType
from ..backends.staging import as_declared, hand_over
from ..backends.termination import (
    STATUS_NAMES,
    Handover,
    Implementation,
    Termination,
    UntranslatableError,
)
from ..cases.descriptor import ERROR, UNPREDICTABLE, VALID, Case, open_case
from ..cases.loaded import LoadedCase
from ..cases.random_inputs import random_inputs
from ..cases.writer import GRAPH_FILE, write_test
from ..judging.judge import Judge
from ..judging.result import Result
from ..options import RunOptions
from ..tensors.files import read_results
from ..tensors.names import locate
from ..verdicts import FAILED, PASSED, REFUSED, TIMEOUT, UNCHECKED, UNREADABLE, WRONG
from .single import why_illegal

_TYPE_RULES = {"operand_types", "operand_rank", "operand_count", "output_shape", "dimension"}


def run_on(
    implementation: Implementation,
    graph: Graph,
    inputs: Mapping[str, Array],
    options: RunOptions | None = None,
    graph_name: str = GRAPH_FILE,
    keep: Callable[[Path], None] | None = None,
) -> Result:
    """Judge the implementation on a legal graph in memory. `outputs` are the implementation's."""
    options = replace(options or RunOptions(), version=None, function=None)
    with tempfile.TemporaryDirectory(prefix="tosapy-") as folder:
        write_test(Path(folder), graph, inputs, graph_name=graph_name)
        return judge_implementation(
            implementation, LoadedCase(open_case(folder), graph, options), keep
        )


def judge_implementation(
    implementation: Implementation, loaded: LoadedCase, keep: Callable[[Path], None] | None = None
) -> Result:
    """Judge the implementation on a test on disk. `keep` gets the folder of its results."""
    expected = loaded.case.expected_status
    with tempfile.TemporaryDirectory(prefix="tosapy-", ignore_cleanup_errors=True) as scratch:
        try:
            test = hand_over(loaded, implementation.graph_formats, Path(scratch))
            termination = implementation.run(test)
        except UntranslatableError as error:
            return Result(UNCHECKED, f"the implementation was not given this test: {error}")
        if keep:
            keep(test.out)
        if expected == UNPREDICTABLE and termination.status == VALID and _has_results(loaded, test):
            return Result(
                PASSED, f"any result is allowed; the implementation {termination.account}"
            )
        has_ended = termination.has_started and termination.cause != TIMEOUT
        if (expected == UNPREDICTABLE and has_ended) or termination.status == expected == ERROR:
            return _without_results(implementation, loaded, termination)
        if termination.status is None or expected != VALID:
            return _wrong_status(termination, loaded.case)
        try:
            with machine_limits():
                return _judge_files(loaded, termination, test)
        except UnpredictableError as error:
            return Result(UNCHECKED, f"any result is allowed: {error}")


def _without_results(
    implementation: Implementation, loaded: LoadedCase, termination: Termination
) -> Result:
    """The verdict on an illegal or unpredictable test that ended as a broken command would too.

    So the graph must really be illegal, and the implementation must run a legal one like it.
    """
    account, is_typed = f"the implementation {termination.account}", True
    reason = f"any result is allowed; {account}"
    if loaded.case.expected_status == ERROR:
        reason, rules = f"{account}, as expected", {v.rule for v in why_illegal(loaded)}
        is_typed = rules.isdisjoint([*_TYPE_RULES, MAX_RANK.name])
        if not rules or (termination.blames_a_type and is_typed):
            why = "its types are legal" if rules else "the graph is legal"
            return Result(FAILED, termination.explained(f"{account}, but {why}"), cause=REFUSED)
        is_typed = "operand_types" not in rules
    if failure := _control_failure(implementation, loaded, is_typed):
        cause, why = failure
        return Result(FAILED, f"{account}, but it fails a legal control graph: {why}", cause=cause)
    return Result(PASSED, reason)


def _control_failure(
    implementation: Implementation, loaded: LoadedCase, is_typed: bool
) -> tuple[str, str] | None:
    """The cause and the reason, unless the implementation gets one control graph right.

    A control has the test's version and form, and its first input's type if it `is_typed` legally.
    """
    graph, suffix = loaded.graph, loaded.case.graph_file.suffix.lower()
    suffix = ".mlir" if graph.layout.is_dialect else ".json" if suffix == ".json" else ".tosa"
    dtype = graph.inputs[0].dtype if graph.inputs and is_typed else None
    if (key := (graph.version, suffix, dtype)) not in implementation.controls:
        failures: list[tuple[str, str]] = []
        for control, inputs in control_graphs(graph.version, dtype):
            result = run_on(implementation, control, inputs, graph_name=f"control{suffix}")
            if result.passed:
                failures = []
                break
            failures.append((result.cause or REFUSED, result.reason))
            if result.cause == TIMEOUT:
                break
        implementation.controls[key] = failures[0] if failures else None
    return implementation.controls[key]


def _wrong_status(termination: Termination, case: Case) -> Result:
    reason, cause = f"the implementation {termination.account}", termination.cause
    if termination.status is not None:
        reason += (
            f", but {case.expected_status} ({STATUS_NAMES[case.expected_status]}) was expected"
        )
        cause = REFUSED if case.expected_status == VALID else WRONG
    return Result(FAILED, termination.explained(reason), cause=cause)


def _judge_files(loaded: LoadedCase, termination: Termination, test: Handover) -> Result:
    stored, out = loaded.stored_results(), test.out
    if termination.status != VALID:
        if not stored:
            loaded.run()  # raises if the test itself is unpredictable
        return _wrong_status(termination, loaded.case)
    if not loaded.outputs:
        return Result(UNCHECKED, "the test has no outputs")
    try:
        results = _results(loaded, test)
    except (FormatError, InputError) as error:
        problem = str(error).replace(f"{out}{os.sep}", "")
        reason = termination.explained(f"a result is missing or malformed: {problem}")
        return Result(FAILED, reason, cause=UNREADABLE)
    if test.is_signless:
        results = {t.name: as_declared(results[t.name], t) for t in loaded.outputs}
    result = Judge(loaded).verdict(results, stored)
    if result.verdict == FAILED:
        result = replace(result, reason=termination.explained(result.reason), cause=WRONG)
    return replace(result, outputs=results)


def _results(loaded: LoadedCase, test: Handover) -> dict[str, Array]:
    return read_results((t, _regular(path)) for t, path in loaded.output_paths(test.out))


def _has_results(loaded: LoadedCase, test: Handover) -> bool:
    try:
        return bool(_results(loaded, test))
    except TosaError:
        return False


def _regular(path: Path) -> Path:
    if locate(path).exists() and not locate(path).is_file():  # a FIFO would never end
        raise FormatError(f"{path} is not a regular file")
    return path


# With their numbers of operands. None has attributes, so each is written alike in every version.
_OPERATORS = {"ADD": 2, "IDENTITY": 1, "ABS": 1, "BITWISE_NOT": 1, "LOGICAL_NOT": 1}
_USUAL_TYPES = (INT32, FP32, INT8)


def control_graphs(version: str, dtype: DType | None) -> Iterator[tuple[Graph, dict[str, Array]]]:
    """Several, with their inputs, since an implementation need not have every operator.

    They are of `dtype`, unless none is legal in that type.
    """
    found = list(_of_type(version, dtype)) if dtype else []
    yield from found or (control for usual in _USUAL_TYPES for control in _of_type(version, usual))


def _of_type(version: str, dtype: DType) -> Iterator[tuple[Graph, dict[str, Array]]]:
    for op, count in _OPERATORS.items():
        inputs = ["a", "b"][:count]
        block = {
            "name": "main",
            "operators": [{"op": op, "inputs": inputs, "outputs": ["y"]}],
            "tensors": [{"name": n, "type": dtype.name, "shape": [2, 4]} for n in [*inputs, "y"]],
            "inputs": inputs,
            "outputs": ["y"],
        }
        document = {"regions": [{"name": "main", "blocks": [block]}]}
        with contextlib.suppress(TosaError):  # the operator does not take this type
            graph = load(json.dumps(document).encode(), version=version)
            yield graph, random_inputs(Engine(graph, Settings()), {}, seed=0)
