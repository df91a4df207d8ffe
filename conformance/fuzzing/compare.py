"""`compare`: whether two graphs compute the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...interpreter.engine import Engine, machine_limits
from ...schema.disk.files import PathLike, naming
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, UnpredictableError, plural, quoted
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ..cases.loaded import LoadedCase, open_test
from ..cases.random_inputs import input_domains, random_inputs
from ..judging.judge import Judge
from ..judging.result import Result
from ..options import RunOptions
from ..verdicts import FAILED, PASSED, UNCHECKED, WRONG
from .finding import claim_finding, write_finding
from .generate.suite import check_count_and_seed
from .values import Rng, as_numbers, draw_numbers, from_numbers, with_edges


def compare(
    a: PathLike | Graph,
    b: PathLike | Graph,
    *,
    runs: int = 60,
    random: int = 0,
    output_dir: PathLike | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Result:
    """Judge the results of graph `b` as a device's results for graph `a`, on drawn inputs.

    Inputs on which `a` is unpredictable are skipped. The first difference ends the search: the
    result has its `inputs` and the `outputs` of `b`, and `output_dir` gets it as a test of `a`.
    """
    check_count_and_seed(runs, random, "number of runs")
    tests = [open_test(source, RunOptions(**options)) for source in (a, b)]
    if output_dir is not None:
        guard = Guard([*tests[0].case.files(), *tests[1].case.files()], overwrite=overwrite)
        claim_finding(Path(output_dir), guard)
    pair = _Pair(_engine(tests[0], a), _engine(tests[1], b), tests[0].options)
    if not pair.first.inputs:
        runs = 1
    verdicts, skipped = [], []
    with machine_limits():
        for run in range(runs):
            inputs = pair.drawn(random, run)
            try:
                expected = _run(pair.first, inputs)
            except UnpredictableError as error:
                skipped.append(error)
                continue
            result = pair.judged(inputs)
            if result.verdict == FAILED:
                reason = f"the graphs differ on input {run + 1}: {result.reason}"
                result = replace(result, reason=reason, cause=WRONG, inputs=inputs)
                if output_dir is not None:
                    ending = ["The test is the first graph. What it got is from the second."]
                    write_finding(
                        Path(output_dir), pair.first.graph, inputs, expected, result, ending
                    )
                return result
            verdicts.append(result)
            if progress:
                progress(run + 1, runs)
    return _agreement(verdicts, skipped)


def _engine(test: LoadedCase, source: PathLike | Graph) -> Engine:
    with naming("a graph" if isinstance(source, Graph) else source):
        return test.engine


def _run(engine: Engine, inputs: Mapping[str, Array]) -> dict[str, Array]:
    engine.reset()
    return engine.run(inputs).outputs


def _agreement(verdicts: Sequence[Result], skipped: Sequence[UnpredictableError]) -> Result:
    if not verdicts:
        raise skipped[0]
    passed = sum(result.verdict == PASSED for result in verdicts)
    if not passed:
        return Result(UNCHECKED, f"no input could tell the graphs apart: {verdicts[0].reason}")
    reason = f"the graphs agree on {plural(passed, 'input')}"
    if skipped:
        reason += f"; the first is unpredictable on {len(skipped):,} more"
    if passed < len(verdicts):
        reason += f"; on {len(verdicts) - passed:,} more, any result is allowed"
    return Result(PASSED, reason)


@dataclass
class _Pair:
    """Two graphs, with their ports matched."""

    first: Engine
    second: Engine
    options: RunOptions

    def __post_init__(self) -> None:
        if not self.first.outputs:
            raise InputError("the first graph has no outputs to compare")
        self.inputs = _matched(self.first.inputs, self.second.inputs, may_lack=True)
        self.outputs = _matched(self.first.outputs, self.second.outputs, may_lack=False)
        if self.inputs is None:
            listed = [quoted(t.name for t in e.inputs) or "none" for e in (self.first, self.second)]
            raise InputError("the first graph has the inputs {}, but the second {}".format(*listed))
        for ours, theirs in self.inputs:
            if _bits(ours.dtype) != _bits(theirs.dtype) or not ours.may_match(theirs):
                raise InputError(_difference("input", ours, theirs))

    def drawn(self, seed: int, run: int) -> dict[str, Array]:
        """In turn: as `--random` draws, as `generate` does, and with many edges of the type."""
        given: dict[str, Array] = {}
        if any(theirs.is_static and not ours.is_static for ours, theirs in self.inputs or ()):
            fixed = random_inputs(self.second, {}, seed + run)
            given = {ours.name: _as(ours, fixed[theirs.name]) for ours, theirs in self.inputs or ()}
        inputs = random_inputs(self.first, given, seed + run)
        if run % 3 == 0:
            return inputs
        rng, domains = Rng(seed, run), input_domains(self.first.validation_for(inputs))
        for tensor in self.first.inputs:
            plain, dtype = inputs[tensor.name], tensor.dtype
            domain = domains.get(tensor.name)
            if dtype in (dtypes.SHAPE, dtypes.FP8UE8M0) or not plain.size:
                continue
            if run % 3 == 1:
                numbers = draw_numbers(rng, plain.shape, dtype, domain)
            else:
                numbers = with_edges(rng, as_numbers(plain, dtype), dtype, domain, share=0.6)
            inputs[tensor.name] = from_numbers(numbers, dtype)
        return inputs

    def judged(self, inputs: Mapping[str, Array]) -> Result:
        if self.outputs is None:
            counts = plural(len(self.first.outputs), "output"), len(self.second.outputs)
            return Result(FAILED, "the first has {}, but the second {}".format(*counts))
        for ours, theirs in self.outputs:
            if _bits(ours.dtype) != _bits(theirs.dtype):
                return Result(FAILED, _difference("output", ours, theirs))
        given = {theirs.name: _as(theirs, inputs[ours.name]) for ours, theirs in self.inputs or ()}
        try:
            computed = _run(self.second, given)
        except UnpredictableError as error:
            return Result(FAILED, f"only the second has an {error}")
        results = {ours.name: _as(ours, computed[theirs.name]) for ours, theirs in self.outputs}
        found = Judge(open_test(self.first.graph, self.options, inputs)).verdict(results)
        return replace(found, outputs=results)


def _matched(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], may_lack: bool
) -> list[tuple[Tensor, Tensor]] | None:
    """By name if the names agree, and otherwise in order. A pass may drop an unused input."""
    by_name = {tensor.name: tensor for tensor in ours}
    names = {tensor.name for tensor in theirs}
    if names == by_name.keys() or (may_lack and names < by_name.keys()):
        return [(by_name[tensor.name], tensor) for tensor in theirs]
    return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else None


def _bits(dtype: DType) -> object:
    """Since 1.0, an unsigned integer is written as the signed one of its width."""
    return dtype.bits if dtype.is_integer else dtype


def _as(tensor: Tensor, array: Array) -> Array:
    return array.astype(tensor.dtype.numpy, copy=False)


def _difference(role: str, ours: Tensor, theirs: Tensor) -> str:
    return (
        f"the {role} {ours.name!r} of the first graph is {ours.describe()}, "
        f"but {theirs.name!r} of the second is {theirs.describe()}"
    )
