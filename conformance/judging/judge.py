"""Choosing how each output is judged, and judging it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import specified_accuracy
from ...interpreter.runtime import boundary
from ...schema.errors import InputError
from ...schema.ir.nodes import Node, NotYetKnownError
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array
from ...schema.numerics.floats import widen
from ...schema.written.blocks import Tensor
from ...schema.written.parts import all_parts
from ..cases.loaded import LoadedCase
from .bounds import Comparison, check_accuracy, check_block_scaled, may_overflow
from .mismatch import Mismatch, Tolerance, compare
from .stated import stated_accuracy


def given_as_numbers(tensor: Tensor, given: Any, unsigned: bool) -> Array:
    """A result as fp64 or as integers. An integer out of range stays, to be shown as wrong."""
    array = np.asarray(given)
    anyhow = replace(tensor, ranked=False)
    if tensor.dtype.is_integer and array.dtype.kind in "iu":
        array = boundary.accept(replace(anyhow, dtype=dtypes.INT64), array)
        bits = tensor.dtype.bits
        if unsigned and bits < 64:
            return np.where((array < 0) & (array >= tensor.dtype.low), array + (1 << bits), array)
        return array
    array = boundary.accept(anyhow, given)
    return widen(array, tensor.dtype) if tensor.dtype.is_float else array


def as_numbers(tensor: Tensor, array: Array, unsigned: bool) -> Array:
    """One of tosapy's own results, which may be precise, as `given_as_numbers` gives it."""
    return (
        widen(array, tensor.dtype)
        if tensor.dtype.is_float
        else given_as_numbers(tensor, array, unsigned)
    )


def check_tensors(
    tensors: Sequence[Tensor],
    accuracies: Mapping[str, Accuracy],
    actual: Mapping[str, Array],
    precise: Mapping[str, Array],
    bounds: Mapping[str, Array],
) -> Iterator[Mismatch]:
    """Judge by the specification's bounds. Block scales are judged with their values."""
    comparisons = {}
    for tensor in tensors:
        name = tensor.name
        if actual[name].shape != precise[name].shape:
            yield from filter(None, [compare(name, precise[name], actual[name])])
            return
        comparisons[name] = Comparison(
            name, tensor.dtype, actual[name], precise[name], bounds.get(name, precise[name])
        )
    scales = {
        name: comparisons[accuracy.scale]
        for name, accuracy in accuracies.items()
        if accuracy.mode == "ULP" and name in comparisons and accuracy.scale in comparisons
        if comparisons[name].actual.size
        == comparisons[accuracy.scale].actual.size * dtypes.BLOCK_SIZE
        if comparisons[name].actual.shape[:-1] == comparisons[accuracy.scale].actual.shape[:-1]
    }
    for name, comparison in comparisons.items():
        if name in scales:
            yield from filter(
                None, [check_block_scaled(comparison, scales[name], accuracies[name])]
            )
        elif not any(comparison is scale for scale in scales.values()):
            yield from filter(None, [check_accuracy(comparison, accuracies[name])])


@dataclass
class Judge:
    loaded: LoadedCase
    tolerance: Tolerance = field(default_factory=Tolerance)

    def judge(
        self, results: Mapping[str, Any], stored: Mapping[str, Array], *, own: bool
    ) -> list[Mismatch]:
        """Judge tosapy's `own` results or another's, with or without `stored` ones."""
        tensors = self.loaded.outputs
        actual, found = self._as_numbers(results, "")
        expected, unreadable = self._as_numbers(stored, "the stored result: ")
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
        tensors = {tensor.name: tensor for tensor in self.loaded.outputs}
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

    def _as_numbers(
        self, arrays: Mapping[str, Any], prefix: str
    ) -> tuple[dict[str, Array], list[Mismatch]]:
        converted, found = {}, []
        for tensor in self.loaded.outputs if arrays else ():
            try:
                unsigned = tensor.name in self.loaded.unsigned
                converted[tensor.name] = given_as_numbers(tensor, arrays[tensor.name], unsigned)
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
        compliance = self.loaded.case.section("meta", "compliance")
        entry = self.loaded.case.section("meta", "compliance", "tensors", tensor.name)
        accuracy = stated_accuracy(entry, self.loaded.graph.layout.version) if entry else None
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
        main = self.loaded.resolved.main
        exact = set(main.inputs)
        accuracies: dict[str, Accuracy] = {}
        for node in main.nodes:
            is_fed_exactly = all(t in exact or t.name not in main.tensors for t in node.inputs)
            accuracy = self._accuracy_of(node) if is_fed_exactly else None
            if accuracy:
                accuracies |= {part.name: accuracy for part in all_parts(node.outputs)}
                exact.update(node.outputs if accuracy.mode == "EXACT" else ())
        return accuracies

    def _accuracy_of(self, node: Node) -> Accuracy | None:
        def first_input() -> Array:
            name = node.inputs[0].name
            return self.loaded.run([name]).outputs[name]

        try:
            return specified_accuracy(node, first_input)
        except NotYetKnownError:
            return None

    def _run(self, precise: bool = False, bounds: bool = False) -> dict[str, Array]:
        outputs = self.loaded.run(precise=precise, bounds=bounds).outputs
        return {
            tensor.name: as_numbers(
                tensor, outputs[tensor.name], tensor.name in self.loaded.unsigned
            )
            for tensor in self.loaded.outputs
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
