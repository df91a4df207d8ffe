"""Choosing how each output is judged, and judging it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..interpreter import values
from ..schema import dtypes
from ..schema.blocks import Tensor
from ..schema.dtypes import Array
from ..schema.errors import InputError
from ..schema.floats import widen
from ..schema.nodes import Node, NotYetKnownError
from .accuracy import Accuracy, specified_accuracy, stated_accuracy
from .bench import Bench
from .compare import Mismatch, Tolerance, compare
from .verifier import Trial, check_accuracy, check_block_scaled, may_overflow


def comparable(tensor: Tensor, given: Any, unsigned: bool) -> Array:
    """A result as fp64 or as integers. An integer out of range stays, to be shown as wrong."""
    array = np.asarray(given)
    anyhow = replace(tensor, ranked=False)
    if tensor.dtype.is_integer and array.dtype.kind in "iu":
        array = values.accept(replace(anyhow, dtype=dtypes.INT64), array)
        bits = tensor.dtype.bits
        if unsigned and bits < 64:
            return np.where((array < 0) & (array >= tensor.dtype.low), array + (1 << bits), array)
        return array
    array = values.accept(anyhow, given)
    return widen(array, tensor.dtype) if tensor.dtype.is_float else array


def as_numbers(tensor: Tensor, array: Array, unsigned: bool) -> Array:
    """One of tosapy's own results, which may be precise, in the form that `comparable` gives."""
    return (
        widen(array, tensor.dtype) if tensor.dtype.is_float else comparable(tensor, array, unsigned)
    )


def check_tensors(
    tensors: Sequence[Tensor],
    accuracies: Mapping[str, Accuracy],
    actual: Mapping[str, Array],
    precise: Mapping[str, Array],
    bounds: Mapping[str, Array],
) -> Iterator[Mismatch]:
    """Judge by the specification's bounds. Block scales are judged with their values."""
    trials = {}
    for tensor in tensors:
        name = tensor.name
        if actual[name].shape != precise[name].shape:
            yield from filter(None, [compare(name, precise[name], actual[name])])
            return
        trials[name] = Trial(
            name, tensor.dtype, actual[name], precise[name], bounds.get(name, precise[name])
        )
    scales = {
        name: trials[accuracy.scale]
        for name, accuracy in accuracies.items()
        if accuracy.mode == "ULP" and name in trials and accuracy.scale in trials
        if trials[name].actual.size == trials[accuracy.scale].actual.size * dtypes.BLOCK_SIZE
        if trials[name].actual.shape[:-1] == trials[accuracy.scale].actual.shape[:-1]
    }
    for name, trial in trials.items():
        if name in scales:
            yield from filter(None, [check_block_scaled(trial, scales[name], accuracies[name])])
        elif not any(trial is scale for scale in scales.values()):
            yield from filter(None, [check_accuracy(trial, accuracies[name])])


@dataclass
class Judge:
    bench: Bench
    tolerance: Tolerance = field(default_factory=Tolerance)

    def judge(
        self, results: Mapping[str, Any], stored: Mapping[str, Array], *, own: bool
    ) -> list[Mismatch]:
        """Judge tosapy's `own` results or another's, with or without `stored` ones."""
        tensors = self.bench.outputs
        actual, found = self._comparable(results, "")
        expected, unreadable = self._comparable(stored, "the stored result: ")
        if found or unreadable:
            return found + unreadable
        accuracies = {t.name: a for t in tensors if (a := self._accuracy(t, own))}
        bounded = [tensor for tensor in tensors if tensor.name in accuracies]
        if bounded:
            needs_bounds = any(accuracy.needs_bounds for accuracy in accuracies.values())
            references = self._precise, self._bounds if needs_bounds else {}
            found += check_tensors(bounded, accuracies, actual, *references)
            if expected:
                found += (
                    replace(mismatch, message=f"the stored result: {mismatch}")
                    for mismatch in check_tensors(bounded, accuracies, expected, *references)
                )
        for tensor in tensors:
            if tensor.name not in accuracies:
                reference = (expected or self._own)[tensor.name]
                found += filter(None, [self._compare(tensor, reference, actual[tensor.name])])
        return found

    def compliance(self) -> dict[str, Any]:
        """The keys with which a descriptor states the specification's accuracy for the outputs."""
        tensors = {tensor.name: tensor for tensor in self.bench.outputs}
        if not tensors.keys() <= self._specified.keys():
            return {}
        stated = {
            name: self._specified[name].as_stated(name)
            | {"data_type": tensor.dtype.name, "shape": list(tensor.shape)}
            for name, tensor in tensors.items()
        }
        needs_bounds = any(self._specified[name].needs_bounds for name in tensors)
        return {
            "meta": {"compliance": {"version": "1.2", "tensors": stated}},
            "test_requirements": {"bounds_file_required": needs_bounds},
        }

    def _comparable(
        self, arrays: Mapping[str, Any], prefix: str
    ) -> tuple[dict[str, Array], list[Mismatch]]:
        converted, found = {}, []
        for tensor in self.bench.outputs if arrays else ():
            try:
                unsigned = tensor.name in self.bench.unsigned
                converted[tensor.name] = comparable(tensor, arrays[tensor.name], unsigned)
            except InputError as error:
                found.append(Mismatch(tensor.name, f"{prefix}{error}"))
        return converted, found

    def _compare(self, tensor: Tensor, expected: Array, actual: Array) -> Mismatch | None:
        if not tensor.dtype.is_float:
            return compare(tensor.name, expected, actual)
        accuracy = self._specified.get(tensor.name)
        per_element = accuracy is not None and accuracy.mode not in ("DOT_PRODUCT", "MAX_RELATIVE")
        allowed = self.tolerance.allowed(expected, tensor.dtype, per_element=per_element)
        if accuracy and accuracy.mode == "DOT_PRODUCT" and expected.shape == actual.shape:
            has_overflowed = ~np.isfinite(expected) | ~np.isfinite(actual)
            if has_overflowed.any():
                bounds = self._bounds[tensor.name]
                is_free = may_overflow(bounds, tensor.dtype, accuracy.info["abs_bound"])
                allowed = np.where(has_overflowed & is_free, np.inf, allowed)
        return compare(tensor.name, expected, actual, allowed)

    def _accuracy(self, tensor: Tensor, own: bool) -> Accuracy | None:
        compliance = self.bench.case.section("meta", "compliance")
        entry = self.bench.case.section("meta", "compliance", "tensors", tensor.name)
        accuracy = stated_accuracy(entry, self.bench.graph.layout.version) if entry else None
        is_old = str(compliance.get("version", "")).startswith("0.1")
        if accuracy and accuracy.mode == "ABS_ERROR" and is_old:  # its bounds meant something else
            accuracy = self._specified.get(tensor.name)
        if not tensor.dtype.is_float:
            candidates = (accuracy, self._specified.get(tensor.name))
            return next((a for a in candidates if a and a.mode == "RESCALE_INEXACT"), None)
        if accuracy or own or self.tolerance.is_given:
            return accuracy
        return self._specified.get(tensor.name)

    @cached_property
    def _specified(self) -> dict[str, Accuracy]:
        """The accuracy of each tensor that at most its last operator may round."""
        main = self.bench.resolved.main
        exact = set(main.inputs)
        accuracies: dict[str, Accuracy] = {}
        for node in main.nodes:
            is_fed_exactly = all(t in exact or t.name not in main.tensors for t in node.inputs)
            accuracy = self._accuracy_of(node) if is_fed_exactly else None
            if accuracy:
                accuracies |= {part.name: accuracy for part in values.all_parts(node.outputs)}
                exact.update(node.outputs if accuracy.mode == "EXACT" else ())
        return accuracies

    def _accuracy_of(self, node: Node) -> Accuracy | None:
        largest = 0.0
        if node.op == "RESIZE" and node.dtype.is_float:
            name = node.inputs[0].name
            largest = largest_finite(widen(self.bench.run([name]).outputs[name], node.dtype))
        try:
            return specified_accuracy(node, largest)
        except NotYetKnownError:
            return None

    def _run(self, precise: bool = False, bounds: bool = False) -> dict[str, Array]:
        outputs = self.bench.run(precise=precise, bounds=bounds).outputs
        return {
            tensor.name: as_numbers(
                tensor, outputs[tensor.name], tensor.name in self.bench.unsigned
            )
            for tensor in self.bench.outputs
        }

    @cached_property
    def _precise(self) -> dict[str, Array]:
        return self._run(precise=True)

    @cached_property
    def _bounds(self) -> dict[str, Array]:
        return self._run(bounds=True)

    @cached_property
    def _own(self) -> dict[str, Array]:
        return self._run()


def largest_finite(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0.0))
