"""`diff`: comparing another implementation's tensors with ours, in execution order."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...interpreter.engine import machine_limits
from ...schema.disk.files import PathLike
from ...schema.errors import InputError, UnpredictableError, Violation, plural
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..backends.target import BackendName, Target
from ..cases.dump import INDEX, stated_layout
from ..cases.loaded import Inputs, LoadedCase, open_test
from ..judging.claims import Claim
from ..judging.judge import Judge
from ..judging.result import Judgement, errors_between
from ..options import Progress, RunOptions
from ..reports.files import claim_reports
from ..tensors.device_layout import MAP_RANKS, DeviceLayout, chosen_layout
from .asking import diff_with_backend
from .compared import Compared, HeatMap, compared, heat_maps
from .device_files import MAPS_SAMPLED, SUFFIXES, Stored, better_layout
from .findings import Diff
from .pairing import WRONG_SHAPE, WRONG_TYPE, Pair, Pairer, TheirFiles
from .suspects import Suspects


class Comparer:
    """Judges the pairs of a run: each as it comes if nothing rounds, or else all at the end."""

    def __init__(self, judge: Judge, suspects: Suspects, isolate: bool) -> None:
        self.judge = judge
        self.suspects = suspects
        self.isolate = isolate
        self.items: list[Compared] = []
        self.heat: dict[str, list[HeatMap]] = {}
        self.outlines: list[Stored] = []  # of each item's file
        self.samples: list[tuple[Stored, Array]] = []  # the first feature maps, with ours
        self._waiting: list[Pair] = []

    def add(self, pair: Pair) -> None:
        self.suspects.note(pair)
        self.outlines.append(pair.file.outline())
        if pair.ours.array.ndim in MAP_RANKS and len(self.samples) < MAPS_SAMPLED:
            self.samples.append((pair.file, pair.ours.array))
        self._waiting.append(pair)
        if self.judge.is_exact:
            self.settle()

    def settle(self) -> None:
        pairs, self._waiting = self._waiting, []
        claims = {
            pair.ours.label: Claim(pair.ours.tensor, pair.ours.array, pair.theirs)
            for pair in pairs
            if pair.theirs is not None
        }
        findings = self.judge.tensors(claims, isolate=self.isolate)
        for pair in pairs:
            finding = findings.get(pair.ours.label)
            self.items.append(compared(pair, finding, self.suspects))
            self.heat[pair.ours.label] = _heat_of(pair, finding)

    def take_first_fault(self, plain: Comparer) -> None:
        """Blame what a plain comparison blames first, unless isolation blames it or an earlier one.

        All its operands agree in both, so either check may find its fault.
        """
        first = next((item for item in plain.items if item.mismatch), None)
        for at, item in enumerate(self.items):
            if item.mismatch or first is None:
                return
            if item.name == first.name:
                self.items[at], self.heat[item.name] = first, plain.heat[item.name]
                return


def _heat_of(pair: Pair, finding: Judgement | None) -> list[HeatMap]:
    if finding is None or finding.wrong is None or not finding.wrong.any():
        return []
    return heat_maps(finding.wrong, errors_between(*pair.numbers()))


def diff(
    test: PathLike | Graph,
    folder: PathLike | None = None,
    *,
    backend: BackendName | None = None,
    backend_flags: Sequence[str] = (),
    timeout: float | None = None,
    inputs: Inputs = None,
    random: int | None = None,
    names: Mapping[str, str] | PathLike | None = None,
    isolate: bool = False,
    layout: str | None = None,
    align_channels: int | None = None,
    json: PathLike | None = None,
    html: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Diff:
    """Compare the `.npy`, `.bin` and `.hex` files in `folder` with a run of the test.

    One file may stand for the folder, or a `backend` may give every tensor. `names` translates
    the files' names to ours. `isolate` goes on from their tensors, so that each group of
    operators between two of them is judged alone.
    """
    device = chosen_layout(layout, align_channels)
    target = Target(backend=backend, backend_flags=backend_flags, timeout=timeout)
    if (folder is None) == (backend is None):
        raise InputError("give either DIR, with the other side's tensors, or --backend NAME")
    if backend is not None and (names or layout or align_channels):
        raise InputError(
            "--map, --layout and --align-channels describe files, so not with --backend"
        )
    if backend is None and timeout is not None:
        raise InputError("--timeout is for a back end, so it needs --backend")
    loaded = open_test(test, replace(RunOptions(**options), keep_going=True), inputs, random)
    guard = loaded.guard()
    guard.protect(names, *target.files())
    with machine_limits():
        judge = Judge(loaded, progress)
        if folder is None:
            claim_reports(guard, json=json, html=html)
            compare = partial(_findings, judge, device, _arguments(test, loaded))
            result = diff_with_backend(target, loaded, compare, isolate)
        else:
            files = TheirFiles(Path(folder), loaded, names)
            guard.protect(files.folder / INDEX, *files.unmatched)
            guard.protect_folder(files.folder, SUFFIXES)
            claim_reports(guard, json=json, html=html)
            if layout is None and align_channels is None:
                device = stated_layout(files.folder)
            result = _findings(judge, device, _arguments(test, loaded), files, isolate)
    if result.violations and not isolate and not result.differing:
        raise UnpredictableError(result.violations)
    result = replace(result, guard=guard)
    result.write(json=json, html=html)
    return result


def _findings(
    judge: Judge, layout: DeviceLayout, arguments: list[str], files: TheirFiles, isolate: bool
) -> Diff:
    untouched = files.copy()
    ledger, violations = _compare(judge, files, layout, arguments, isolate)
    if isolate and not judge.is_exact:
        ledger.take_first_fault(_compare(judge, untouched, layout, arguments)[0])
    _check_evidence(ledger.items, files)
    misreading, notes = _about_the_files(ledger, layout)
    notes += _power(ledger.items, isolate)
    left = files.left_over()
    return Diff(ledger.items, left, isolate, violations, ledger.heat, notes, misreading)


def _compare(
    judge: Judge,
    files: TheirFiles,
    layout: DeviceLayout,
    arguments: list[str],
    isolate: bool = False,
) -> tuple[Comparer, Sequence[Violation]]:
    """Run the test once, and judge each tensor that has a file."""
    loaded = judge.loaded
    validation, limits = loaded.engine.validation, loaded.engine.limits
    ledger = Comparer(judge, Suspects(validation, arguments), isolate)
    pairer = Pairer(validation, files, layout, limits, ledger.add, isolate=isolate)
    ran = loaded.run(watcher=pairer, watched=pairer.watched)
    ledger.settle()
    return ledger, ran.violations


def _check_evidence(items: Sequence[Compared], files: TheirFiles) -> None:
    """Inputs and constants that agree show nothing of what the other side computes."""
    if any(item.is_operator or item.mismatch for item in items):
        return
    found = "has no .npy, .bin or .hex files"
    if left := ", ".join(files.left_over()[:5]):
        found = (
            f"has {left}, and none is named after a computed tensor. `tosapy run --dump` shows "
            "the names, and --map translates yours"
        )
    elif items:
        found = f"has only inputs and constants, such as {items[0].name!r}"
    raise InputError(f"nothing to compare: {files.folder} {found}")


def _about_the_files(ledger: Comparer, layout: DeviceLayout) -> tuple[str, list[str]]:
    """A headline if most of them were misread or are another graph's, and notes."""
    notes, items = [], ledger.items
    files = zip(items, ledger.outlines, strict=True)
    fitting = [(item.name, file) for item, file in files if item.problem != WRONG_SHAPE]
    if others := [name for name, file in fitting if file.departs_from(layout)]:
        notes.append(
            f"Read without {' '.join(layout.flags)}, which the size rules out: "
            f"{plural(len(others), 'tensor')}, first {others[0]!r}."
        )
    differing = sum(item.mismatch is not None for item in items)
    if not differing:
        return "", notes
    if better := better_layout(ledger.outlines, ledger.samples, layout):
        flags = " ".join(better.flags) or "--layout NHWC"
        hint = f"The files fit another layout than they were read in: give {flags}"
        return (hint, notes) if 2 * differing > len(items) else ("", [hint, *notes])
    misfits = sum(item.problem in (WRONG_SHAPE, WRONG_TYPE) for item in items)
    if misfits > max(1, len(items) / 2):
        found = f"{misfits:,} of {len(items):,} tensors disagree in shape or type"
        return f"This looks like another graph's dump: {found}.", notes
    return "", notes


def _power(items: Sequence[Compared], isolate: bool) -> list[str]:
    """What the agreement of rounded tensors proves, and what it does not."""
    margins = [item.margin for item in items if item.margin and not item.mismatch]
    remedy = "Dump more tensors, for smaller groups." if isolate else "--isolate is stricter."
    notes = []
    if judged := [margin for margin in margins if margin.magnitude and not margin.doubt]:
        weakest = max(judged, key=lambda margin: margin.caught / margin.magnitude)
        notes.append(f"The weakest check that agrees: {weakest}.")
    if doubtful := [margin for margin in margins if margin.doubt]:
        notes.append(f"{plural(len(doubtful), 'tensor')} unchecked, first {doubtful[0]}. {remedy}")
    elif loose := [margin for margin in margins if margin.unconstrained]:
        count = plural(sum(margin.unconstrained for margin in loose), "element")
        notes.append(
            f"The allowance for rounding cannot constrain {count} of "
            f"{plural(len(loose), 'tensor')}, first {loose[0].tensor!r}. {remedy}"
        )
    return notes


def _arguments(test: PathLike | Graph, loaded: LoadedCase) -> list[str]:
    """The words with which `extract` repeats this run. TEST and FILE stand for data in memory."""
    path = "TEST" if isinstance(test, Graph) else os.fspath(test)
    words = [f"./{path}" if path.startswith("-") else path]
    given = loaded.given or {}
    if not isinstance(given, Mapping):
        given = {tensor.name: x for tensor, x in zip(loaded.engine.inputs, given, strict=True)}
    for name, source in given.items():
        words += ["-i", f"{name}={source if isinstance(source, (str, Path)) else 'FILE'}"]
    if loaded.seed is not None:
        words += ["--random", str(loaded.seed)]
    function = None if loaded.graph.function == "main" else loaded.graph.function
    return words + replace(loaded.options, function=function, rtol=None, atol=None).flags()
