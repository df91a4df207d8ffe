"""The one place that decides how a tensor is judged."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...schema.errors import InputError, UnpredictableError, UnsupportedError
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Expectation
from ...schema.graph.nodes import NotYetKnownError
from ...schema.numerics.dtypes import FP8UE8M0, Array
from ..cases.loaded import LoadedCase
from ..options import Progress
from ..verdicts import FAILED, PASSED, UNCHECKED
from .claims import Claim, readable, tiles_of
from .constants import FACTOR
from .result import (
    Judgement,
    Mismatch,
    Result,
    Tiles,
    Tolerance,
    compare_tiles,
    scan,
    tiles,
    wrong_shape,
)
from .stated import compliance_for, stated_accuracies

# What only floats need is imported where it is used: it takes a tenth of a small integer run.
if TYPE_CHECKING:
    from .allowance import Allowance
    from .quantized import Quantized
    from .replay import Replay

_STORED = "the stored result: "
_ISOLATE = "`tosapy diff --isolate` judges each operator strictly, with a dump or --backend NAME"
_ITSELF = "tosapy computed the stored results itself, so that it agrees with them proves nothing"


@dataclass(eq=False, repr=False)
class Judge:
    """Judges results for one graph and its inputs. It keeps its runs, so use one for many."""

    loaded: LoadedCase
    progress: Progress | None = None  # is told of the runs of a verdict that takes many

    def __post_init__(self) -> None:
        self.tolerance = Tolerance(self.loaded.options.rtol, self.loaded.options.atol)
        self._allowances: dict[frozenset[str], Allowance | Quantized] = {}

    def verdict(
        self,
        results: Mapping[str, Any],
        stored: Mapping[str, Array] | None = None,
        *,
        own: bool = False,
    ) -> Result:
        """The verdict on tosapy's `own` outputs or another's, and on the `stored` ones if any."""
        try:
            findings = self._findings(results, stored or {}, own)
        except UnpredictableError as error:
            if own:
                raise
            return Result(UNCHECKED, f"any result is allowed: {error}")
        margins = [finding.margin for finding in findings if finding.margin]
        if mismatches := [finding.mismatch for finding in findings if finding.mismatch]:
            return Result(FAILED, "\n".join(map(str, mismatches)), mismatches=mismatches)
        if own and self.loaded.case.has_computed_results:
            return Result(UNCHECKED, _ITSELF)
        lines = [str(margin) for margin in sorted(margins, key=lambda margin: not margin.doubt)]
        is_doubtful = any(margin.doubt for margin in margins)
        if self._operators > 1 and (is_doubtful or any(m.unconstrained for m in margins)):
            lines.append(_ISOLATE)
        scales = {t.name for t in self.loaded.outputs if t.dtype is FP8UE8M0}
        free = [m for m in margins if m.unconstrained == m.size and m.tensor not in scales]
        # Of a single operator the specification has the last word, even where it asks nothing.
        is_empty = bool(free) and self._operators > 1
        verdict = UNCHECKED if is_doubtful or is_empty else PASSED
        return Result(verdict, "\n".join(lines), margins=margins)

    def tensors(
        self, claims: Mapping[str, Claim], *, isolate: bool = False
    ) -> dict[str, Judgement]:
        """Judge any tensors of a run, by label.

        To `isolate` is to hand each on in place of ours, so that it answers only for the operators
        since the last ones that were claimed. `Claim.ours` must come from such a run too.
        """
        found: dict[str, Judgement] = {}
        usable: dict[str, Claim] = {}
        for label, claim in claims.items():
            if isinstance(fitted := _fitted(label, claim), Claim):
                usable[label] = fitted
            else:
                found[label] = fitted
        stated = {} if isolate else self._stated
        found |= self._by_modes(
            {n: c for n, c in usable.items() if n in self._modes and n in stated}
        )
        for label, claim in usable.items():
            if label not in found and (label in stated or self._is_compared(claim.tensor)):
                found[label] = self._compare(label, claim)
        if rest := {label: claim for label, claim in usable.items() if label not in found}:
            given = {label: claim.theirs for label, claim in usable.items()} if isolate else {}
            found |= self._by_allowance(rest, given)
        return {label: found[label] for label in claims}

    @property
    def is_exact(self) -> bool:
        """Whether every tensor has one right value, so that each can be judged without the rest."""
        return not self._has_floats and not self._rounds

    def compliance(self) -> dict[str, Any]:
        """The keys with which a descriptor states the specification's accuracy for the outputs."""
        return compliance_for(self.loaded)

    def _findings(
        self, results: Mapping[str, Any], stored: Mapping[str, Array], own: bool
    ) -> list[Judgement]:
        """The findings on each output, and on each stored result that is wrong itself.

        Where the right value is known without a run, the result is compared with the stored one.
        """
        outputs = {tensor.name: tensor for tensor in self.loaded.outputs}
        found, references = [], {}
        for name, array in stored.items():
            try:
                references[name] = readable(outputs[name], array)
            except InputError as error:
                found.append(Judgement(Mismatch(name, f"{_STORED}{error}")))
        if found:
            return found
        for name, expectation in self.loaded.expectations.items():
            if name in references:
                claim = Claim(outputs.pop(name), references.pop(name), results[name])
                found.append(self._as_expected(claim, expectation))
        direct = {
            name: Claim(outputs[name], array, results[name])
            for name, array in references.items()
            if name not in self._modes
            if name in self._stated or self._is_compared(outputs[name]) or not self._can_run
        }
        found += self.tensors(direct).values()
        if rest := {name: tensor for name, tensor in outputs.items() if name not in direct}:
            ours = results if own else self._own

            def judged(arrays: Mapping[str, Any]) -> list[Judgement]:
                claims = {n: Claim(t, ours[n], arrays[n]) for n, t in rest.items() if n in arrays}
                return list(self.tensors(claims).values())

            of_stored = [_about(_STORED, finding) for finding in judged(references)]
            if own and not self._modes:  # what tosapy computes is allowed by construction
                return found + of_stored
            found += judged(results)
            found += [finding for finding in of_stored if finding.mismatch]
        return found

    def _as_expected(self, claim: Claim, expectation: Expectation) -> Judgement:
        """A check in the graph's own file states its tolerance, unless the user gives another."""
        stated = Tolerance(expectation.rtol, expectation.atol)
        found = _fitted(expectation.output, claim)
        if isinstance(found, Claim):
            tolerance = self.tolerance if self.tolerance.is_given else stated
            found = self._compare(expectation.output, found, tolerance)
        return _about(f"{expectation.source}: ", found)

    @cached_property
    def _stated(self) -> dict[str, Accuracy]:
        return stated_accuracies(self.loaded)

    @cached_property
    def _modes(self) -> dict[str, Accuracy]:
        """The modes stated for floats. Integers with one are simply compared."""
        floats = {tensor.name for tensor in self.loaded.outputs if tensor.dtype.is_float}
        return {name: accuracy for name, accuracy in self._stated.items() if name in floats}

    @cached_property
    def _operators(self) -> int:
        kinds = [record_of(node).kind for node in self.loaded.engine.validation.nodes]
        return sum(kind not in (Kind.CONSTANT, Kind.SHAPE) for kind in kinds)

    @cached_property
    def _rounds(self) -> bool:
        """Whether any operator may give more than one result, flushing apart."""
        for node in self.loaded.engine.validation.nodes:
            op = record_of(node)
            try:
                accuracy = op.accuracy(node) if node.outputs else None
            except NotYetKnownError:
                return True
            if accuracy.rounds if accuracy else op.kind is Kind.CUSTOM and self._has_floats:
                return True
        return False

    @cached_property
    def _has_floats(self) -> bool:
        blocks = self.loaded.engine.validation.blocks.values()
        types = {tensor.dtype for block in blocks for tensor in block.tensors.values()}
        return any(dtype.is_float or dtype.element for dtype in types)

    @cached_property
    def _can_run(self) -> bool:
        try:
            self.loaded.engine.check_supported()
        except UnsupportedError:
            return False
        return True

    def _is_compared(self, tensor: Tensor) -> bool:
        if tensor.dtype.is_float:
            return self.tolerance.is_given
        return self.is_exact

    def _tiles(self, tensor: Tensor, array: Array) -> Tiles:
        return tiles_of(tensor, array, tensor.name in self.loaded.unsigned)

    def _compare(self, label: str, claim: Claim, tolerance: Tolerance | None = None) -> Judgement:
        if not claim.tensor.dtype.is_float and _is_identical(claim):
            return Judgement()
        ours, theirs = (self._tiles(claim.tensor, x) for x in (claim.ours, claim.theirs))
        allowed = (tolerance or self.tolerance).around if claim.tensor.dtype.is_float else None
        return compare_tiles(label, claim.ours.shape, ours, theirs, allowed)

    def _by_modes(self, claims: Mapping[str, Claim]) -> dict[str, Judgement]:
        if not claims:
            return {}
        from .modes import Comparison, check_modes

        needs_bounds = any(self._modes[name].needs_bounds for name in claims)
        precise, bounds = self._precise, self._bounds if needs_bounds else self._precise
        comparisons = {
            name: Comparison(name, claim.tensor.dtype, claim.theirs, precise[name], bounds[name])
            for name, claim in claims.items()
        }
        return check_modes(comparisons, self._modes)

    def _by_allowance(
        self, claims: Mapping[str, Claim], given: Mapping[str, Array]
    ) -> dict[str, Judgement]:
        if not self._can_run:
            return {label: self._as_custom(label, claim) for label, claim in claims.items()}
        is_simple = self._operators <= 1 or not self._rounds
        if is_simple and all(map(_is_identical, claims.values())):
            return dict.fromkeys(claims, Judgement())
        if given:
            return self._allowance(claims, given).check(claims)
        if (labels := frozenset(claims)) not in self._allowances:
            self._allowances[labels] = self._allowance(labels, {})
        return self._allowances[labels].check(claims)

    def _allowance(
        self, labels: Collection[str], given: Mapping[str, Array]
    ) -> Allowance | Quantized:
        from .allowance import Allowance
        from .quantized import Quantized

        allowance = Allowance(self._replay, labels, given)
        return Quantized(allowance) if allowance.precise.quantizers else allowance

    def _as_custom(self, label: str, claim: Claim) -> Judgement:
        """Without a function for a CUSTOM, the stored result stands for the precise one."""
        tensor = claim.tensor
        if not tensor.dtype.is_float:
            return self._compare(label, claim)
        from .estimate import examine_within
        from .noise import custom_error

        centre, theirs = (
            self._tiles(tensor, claim.ours)(slice(None)),
            self._tiles(tensor, claim.theirs),
        )
        allowed = FACTOR * custom_error(centre, tensor.dtype)
        return scan(
            label,
            claim.ours.shape,
            lambda at: examine_within(centre[at], theirs(at), allowed[at], tensor.dtype),
            "are outside what is assumed of CUSTOM (give --rtol or --atol to allow more)",
        )

    @cached_property
    def _replay(self) -> Replay:
        from .replay import Replay

        return Replay(self.loaded, self.progress)

    @cached_property
    def _precise(self) -> dict[str, Array]:
        return self.loaded.run(precise=True).outputs

    @cached_property
    def _bounds(self) -> dict[str, Array]:
        return self.loaded.run(bounds=True).outputs

    @cached_property
    def _own(self) -> dict[str, Array]:
        ran = self.loaded.run()
        if ran.violations:
            raise UnpredictableError(ran.violations)
        return ran.outputs


def _is_identical(claim: Claim) -> bool:
    if claim.ours.dtype != claim.theirs.dtype:
        return False
    ours, theirs = claim.ours.reshape(-1), claim.theirs.reshape(-1)
    return all(ours[tile].tobytes() == theirs[tile].tobytes() for tile in tiles(ours.size))


def _fitted(label: str, claim: Claim) -> Claim | Judgement:
    """The claim in its tensor's own type, or the finding that it has another type or shape."""
    try:
        theirs = readable(claim.tensor, claim.theirs)
    except InputError as error:
        return Judgement(Mismatch(label, str(error)))
    if theirs.shape != claim.ours.shape:
        return wrong_shape(label, claim.ours.shape, theirs.shape)
    return claim._replace(theirs=theirs)


def _about(prefix: str, finding: Judgement) -> Judgement:
    if finding.mismatch is None:
        return finding
    return finding._replace(
        mismatch=replace(finding.mismatch, message=f"{prefix}{finding.mismatch}")
    )
