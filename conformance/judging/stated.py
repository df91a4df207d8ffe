"""How accurate a result must be, as a descriptor states it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...interpreter.accuracy import Accuracy
from ...interpreter.catalogue import record_of, specified_accuracy
from ...interpreter.op import Kind
from ...schema.errors import FormatError, UnsupportedError
from ...schema.graph.blocks import all_parts
from ...schema.graph.nodes import Node, NotYetKnownError
from ...schema.numerics.dtypes import Array
from ...schema.spec.versions import Version
from ..cases.loaded import LoadedCase

# Each mode of `meta.compliance`, and the parameters that it cannot do without.
MODES = {
    "EXACT": (),
    "ULP": ("ulp",),
    "ABS_ERROR": (),
    "DOT_PRODUCT": ("s", "ksb"),
    "REDUCE_PRODUCT": ("n",),
    "MAX_RELATIVE": ("max", "scale"),
    "PRECOMPUTED": (),
    "FP_SPECIAL": (),
    "RESCALE_INEXACT": (),
    "FROM_BLOCK": (),
}


def stated_accuracies(loaded: LoadedCase) -> dict[str, Accuracy]:
    """The modes that the descriptor states for the outputs, where they are to be followed."""
    case = loaded.case
    compliance = case.section("meta", "compliance")
    may_be_ours = compliance and case.has_computed_results
    if may_be_ours and case.section("meta") == compliance_for(loaded).get("meta"):
        return {}  # written for Arm's verifier, they leave out flushing and special values
    left_out = {"RESCALE_INEXACT"}  # which has only one bound
    if str(compliance.get("version", "")).startswith("0.1"):
        left_out.add("ABS_ERROR")  # whose bounds meant something else
        if any(record_of(node).kind is Kind.FOURIER for node in loaded.engine.validation.nodes):
            left_out.add("FP_SPECIAL")  # an infinity or NaN there depends on the algorithm
    accuracies = {}
    for tensor in loaded.outputs:
        if entry := case.section("meta", "compliance", "tensors", tensor.name):
            accuracy = stated_accuracy(entry, loaded.graph.layout.version)
            if accuracy.mode not in left_out:
                accuracies[tensor.name] = accuracy
    return accuracies


def compliance_for(loaded: LoadedCase) -> dict[str, Any]:
    """The keys that state the outputs' accuracy, if only the last operator before each rounds."""
    tensors, specified = {tensor.name: tensor for tensor in loaded.outputs}, _specified(loaded)
    if not tensors.keys() <= specified.keys():
        return {}
    stated = {
        name: specified[name].as_stated(name)
        | {"data_type": tensor.dtype.name, "shape": list(tensor.shape)}
        for name, tensor in tensors.items()
    }
    needs_bounds = any(specified[name].needs_bounds for name in tensors)
    return {
        "meta": {"compliance": {"version": "1.2", "tensors": stated}},
        "test_requirements": {"bounds_file_required": needs_bounds},
    }


def _specified(loaded: LoadedCase) -> dict[str, Accuracy]:
    def accuracy_of(node: Node) -> Accuracy | None:
        def first_input() -> Array:
            name = node.inputs[0].name
            return loaded.run([name]).outputs[name]

        try:
            return specified_accuracy(node, first_input)
        except NotYetKnownError:
            return None

    main = loaded.resolved.main
    exact = set(main.inputs)
    accuracies: dict[str, Accuracy] = {}
    for node in main.nodes:
        is_fed_exactly = all(t in exact or t.name not in main.tensors for t in node.inputs)
        accuracy = accuracy_of(node) if is_fed_exactly else None
        if accuracy:
            accuracies |= {part.name: accuracy for part in all_parts(node.outputs)}
            exact.update(node.outputs if accuracy.mode == "EXACT" else ())
    return accuracies


def stated_accuracy(entry: Mapping[str, Any], version: Version = Version.V1_0) -> Accuracy:
    """One tensor's entry of `meta.compliance`, in the form of any version."""
    mode = str(entry.get("mode")).upper()
    info = entry.get(f"{mode.lower()}_info") or {}
    mode = "MAX_RELATIVE" if mode == "RELATIVE" else mode
    if mode not in MODES:
        raise UnsupportedError(f"unknown compliance mode {mode[:40]!r}")
    if not isinstance(info, dict) or not all(map(_is_parameter, info.values())):
        raise FormatError(f"the parameters of compliance mode {mode} should be numbers")
    if "ks" in info:  # before 1.0, which allowed half the error
        ks = info["ks"]
        info = {"ksb": ks, "abs_bound": ks, "variance_error_bound": 0.4 * ks} | info
    if missing := [name for name in MODES[mode] if name not in info]:
        raise FormatError(f"compliance mode {mode} needs the parameter {missing[0]!r}")
    scale = entry.get("scale_tensor_name")
    info = {name: float(value) for name, value in info.items()}
    return Accuracy(mode, info, scale if isinstance(scale, str) else None, version)


def _is_parameter(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1 << 1023)
