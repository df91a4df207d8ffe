"""How accurate a result must be, as a descriptor states it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...interpreter.accuracy import Accuracy
from ...schema.errors import FormatError, UnsupportedError
from ...schema.spec.versions import Version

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
