"""Watching a run, and comparing each tensor with the other side's as it appears."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import specified_accuracy
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Event, Execution
from ...schema.errors import InputError
from ...schema.ir.nodes import Literal, Node
from ...schema.numerics.dtypes import Array
from ...schema.written.parts import join_parts, split_parts
from ..cases.dump import Labeller, Produced
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import read_tensor
from ..judging.judge import as_numbers, check_tensors, given_as_numbers
from ..judging.mismatch import Mismatch, Tolerance, compare, errors_between
from .symptoms import heat_map, symptoms
from .their_files import TheirFiles


@dataclass(frozen=True)
class Compared:
    """One tensor that both sides have. `mismatch` is None if they agree."""

    name: str
    operator: str
    size: int
    largest_error: float
    mismatch: Mismatch | None = None
    source: str = ""  # the operator that made it, with its operands and attributes
    patterns: Sequence[str] = ()


def describe_node(node: Node | None) -> str:
    if node is None:
        return "an input of the graph"
    operands = [t for t in node.inputs if not isinstance(t, Literal)]
    lines = [node.label, *(f"  input {tensor.name!r}: {tensor.describe()}" for tensor in operands)]
    shown = {
        **node.written.attributes,
        **{k: node.attrs[k] for k in ("min_val", "max_val") if k in node.attrs},
    }
    for name, value in shown.items():
        text = str(list(value) if isinstance(value, (tuple, memoryview)) else value)
        lines.append(f"  {name} = {text[:100]}{'...' if len(text) > 100 else ''}")
    return "\n".join(lines)


class Comparer:
    """A watcher. To isolate, it hands the other side's tensors on in place of ours."""

    def __init__(
        self, loaded: LoadedCase, files: TheirFiles, tolerance: Tolerance, isolate: bool
    ) -> None:
        self.loaded = loaded
        self.files = files
        self.tolerance = tolerance
        self.isolate = isolate
        self.labeller = Labeller()
        self.compared: list[Compared] = []
        self.heat: Any = None
        # Tensors that we rounded and they did not give: the other side may hold other values.
        self.uncertain: set[tuple[str, str]] = set()
        self.unsigned = boundary.unsigned_names(loaded.engine.validation.nodes)

    def __call__(self, event: Event) -> Sequence[Array] | None:
        items = list(self.labeller.label(event))
        paths = {item.tensor.name: path for item in items if (path := self.files.take(item))}
        accuracy = self.accuracy(event) if self.isolate else None
        block = event.node.block if event.node else self.loaded.graph.main.name
        is_known = (
            len(paths) == len(items) or not event.node or (accuracy and accuracy.mode == "EXACT")
        )
        for tensor in event.tensors:
            is_rounded = tensor.dtype.is_float or tensor.dtype.element
            (self.uncertain.add if is_rounded and not is_known else self.uncertain.discard)(
                (block, tensor.name)
            )
        theirs, unreadable = {}, {}
        for item in items:
            if (name := item.tensor.name) in paths:
                try:
                    stored = read_tensor(
                        paths[name], replace(item.tensor, shape=item.array.shape, ranked=True)
                    )
                    theirs[name] = (
                        stored,
                        given_as_numbers(item.tensor, stored, name in self.unsigned),
                    )
                except InputError as error:
                    unreadable[name] = Mismatch(item.label, str(error), item.array.size, math.inf)
        bounded = None
        if accuracy and accuracy.mode != "EXACT" and len(theirs) == len(items):
            bounded = self.by_bounds(event, items, accuracy, {n: x for n, (_, x) in theirs.items()})
        for item in items:
            name = item.tensor.name
            if name in unreadable:
                self.record(event, item, math.inf, unreadable[name])
            elif name in theirs:
                self.compare(event, item, theirs[name][1], accuracy, bounded)
        return (
            self.handed_on(event, {n: x for n, (x, _) in theirs.items()}) if self.isolate else None
        )

    def accuracy(self, event: Event) -> Accuracy | None:
        node = event.node
        if node is None or self.tolerance.is_given:
            return None
        if any((node.block, tensor.name) in self.uncertain for tensor in node.inputs):
            return None
        return specified_accuracy(node, lambda: event.inputs[0])

    def by_bounds(
        self, event: Event, items: list[Produced], accuracy: Accuracy, theirs: Mapping[str, Array]
    ) -> dict[str, Mismatch]:
        node, engine = event.node, self.loaded.engine
        assert node is not None
        operands = [
            boundary.to_precise(x, t.dtype) for t, x in zip(node.inputs, event.inputs, strict=True)
        ]

        def reference(bounds: bool) -> dict[str, Array]:
            run = Execution(
                engine.level, engine.limits, precise=True, bounds=bounds, keep_going=True
            )
            return {
                part.name: as_numbers(part, array, part.name in self.unsigned)
                for tensor, whole in zip(node.outputs, run.run_node(node, operands), strict=True)
                for part, array in split_parts(tensor, whole)
            }

        tensors = [item.tensor for item in items]
        accuracies = {tensor.name: accuracy for tensor in tensors}
        found = check_tensors(
            tensors, accuracies, theirs, reference(False), reference(accuracy.needs_bounds)
        )
        return {mismatch.tensor: mismatch for mismatch in found}

    def compare(
        self,
        event: Event,
        item: Produced,
        actual: Array,
        accuracy: Accuracy | None,
        bounded: Mapping[str, Mismatch] | None,
    ) -> None:
        tensor = item.tensor
        expected = as_numbers(tensor, item.array, tensor.name in self.unsigned)
        allowed = None
        if tensor.dtype.is_float and accuracy and accuracy.mode == "EXACT":
            may_flush = (np.abs(expected) < tensor.dtype.normal_min) & (tensor.dtype.bits >= 16)
            allowed = np.where(
                may_flush & (actual.shape == expected.shape and actual == 0), np.inf, 0.0
            )
        elif tensor.dtype.is_float:
            allowed = self.tolerance.allowed(expected, tensor.dtype, per_element=False)
        mismatch = compare(item.label, expected, actual, allowed)
        if expected.shape != actual.shape:
            self.record(event, item, math.inf, mismatch)
            return
        mismatch = mismatch if bounded is None else bounded.get(tensor.name)
        errors = errors_between(expected, actual)
        patterns: list[str] = []
        if mismatch:
            wrong = np.asarray(errors > (0 if allowed is None or bounded is not None else allowed))
            patterns = symptoms(expected, actual, wrong) if wrong.any() else []
            if not any(earlier.mismatch for earlier in self.compared):
                self.heat = heat_map(errors)
        self.record(event, item, float(errors.max(initial=0.0)), mismatch, patterns)

    def record(
        self,
        event: Event,
        item: Produced,
        error: float,
        mismatch: Mismatch | None,
        patterns: Sequence[str] = (),
    ) -> None:
        operator = event.node.written.op if event.node else "INPUT"
        source = describe_node(event.node) if mismatch else ""
        self.compared.append(
            Compared(item.label, operator, item.array.size, error, mismatch, source, patterns)
        )

    def handed_on(self, event: Event, theirs: Mapping[str, Array]) -> list[Array]:
        """Their tensors where they are valid ones, and otherwise ours."""
        arrays = []
        for tensor, ours in zip(event.tensors, event.outputs, strict=True):
            try:
                parts = [
                    boundary.accept(
                        replace(part, shape=x.shape, ranked=True),
                        theirs[part.name],
                        unsigned=part.name in self.unsigned,
                    )
                    for part, x in split_parts(tensor, ours)
                ]
                arrays.append(join_parts(tensor, parts))
            except (KeyError, InputError):
                arrays.append(ours)
        return arrays
