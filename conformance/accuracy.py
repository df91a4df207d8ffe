"""How accurate a result must be: as a descriptor states it, or as the specification sets it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..interpreter.ops import convolution, pooling
from ..schema import dtypes
from ..schema.dtypes import DType
from ..schema.errors import FormatError, UnsupportedError
from ..schema.nodes import Node
from ..schema.versions import Version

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
_ULPS = {"ERF": 5, "RSQRT": 2, "RECIPROCAL": 1, "CEIL": 0.5, "FLOOR": 0.5}
_OPAQUE = ("CUSTOM", "COND_IF", "WHILE_LOOP")


@dataclass(frozen=True)
class Accuracy:
    """`scale` names the tensor that holds the block scales which these values go with."""

    mode: str
    info: Mapping[str, float] = field(default_factory=dict)
    scale: str | None = None
    version: Version = Version.V1_0

    @property
    def needs_bounds(self) -> bool:
        if self.mode == "REDUCE_PRODUCT":
            return self.version >= Version.V1_1
        return self.mode not in ("EXACT", "ULP", "MAX_RELATIVE")

    def as_stated(self, tensor: str) -> dict[str, Any]:
        info = {f"{self.mode.lower()}_info": dict(self.info)} if self.info else {}
        scale = {} if self.scale in (None, tensor) else {"scale_tensor_name": self.scale}
        return {"mode": self.mode, **info, **scale}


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


def specified_accuracy(node: Node, largest_input: float = 0.0) -> Accuracy | None:
    """What the specification allows this operator on exact inputs. None if it does not say."""
    op = node.op
    if op in _OPAQUE or not node.outputs:
        return None
    dtype = node.output.dtype
    if op == "RESCALE" and node.attrs["rounding_mode"] == "INEXACT_ROUND":
        return Accuracy("RESCALE_INEXACT", {"unsigned_data": node.attrs["output_unsigned"]})
    if not (dtype.is_float or dtype.element):
        return Accuracy("EXACT")
    if op.startswith("CAST"):
        return _cast_accuracy(node)
    if op in ("ADD", "SUB", "MUL"):
        is_relaxed = dtype is dtypes.BF16 and node.version >= Version.V1_1
        return Accuracy("ULP", {"ulp": 1.0 if is_relaxed else 0.5})
    if op in _ULPS:
        return Accuracy("ULP", {"ulp": _ULPS[op]})
    if (info := _absolute_error(dtype).get(op)) is not None:
        return Accuracy("ABS_ERROR", info)
    if op == "POW":
        return Accuracy("PRECOMPUTED")
    if op == "REDUCE_PRODUCT":
        return Accuracy(op, {"n": node.shape()[node.attrs["axis"]]}, version=node.version)
    if op == "RESIZE" and node.attrs["mode"] == "BILINEAR":
        return Accuracy("MAX_RELATIVE", {"max": largest_input, "scale": 0.006, "ulp_bound": 20.0})
    if terms := terms_per_output(node):
        return _dot_product_accuracy(node, terms)
    return Accuracy("EXACT")


def _absolute_error(dtype: DType) -> dict[str, dict[str, float]]:
    base = 3 if dtype is dtypes.FP32 else 1
    periodic = {"bound_as_magnitude": True, "normal_divisor": 2}
    return {
        "SIGMOID": {},
        "TANH": {"lower_bound": 0.5, "base_bound": 4 * base},
        "EXP": {"base_bound": base},
        "LOG": {"lower_bound": 0.5},
        "COS": {**periodic, "base_bound": 1},
        "SIN": {**periodic, "base_bound": 2, "max_compare": math.pi * dtype.normal_min},
    }


def _cast_accuracy(node: Node) -> Accuracy:
    dtype = node.output.dtype
    if dtype.element or node.op == "CAST_TO_BLOCK_SCALED":
        scale = f"{node.output.name}_scale" if dtype.element else node.outputs[1].name
        return Accuracy(
            "ULP", {"ulp": 2 if (dtype.element or dtype) is dtypes.FP8E4M3 else 1}, scale
        )
    if node.dtype.element or node.op == "CAST_FROM_BLOCK_SCALED":
        return Accuracy("FROM_BLOCK")
    # Between floats, rounding towards zero is allowed as well.
    return Accuracy("ULP", {"ulp": 0.5, "ulp_lower": 1.0 if node.dtype.is_float else 0.5})


def terms_per_output(node: Node) -> int:
    """The length of the dot product behind each output, or 0 if there is none."""
    op = node.op
    if "CONV" in op or op == "FULLY_CONNECTED":
        channels = 1 if op == "DEPTHWISE_CONV2D" else node.shape()[-1]
        return math.prod(convolution.kernel_shape(node)) * channels
    if op.startswith("MATMUL"):
        return node.shape()[-1]
    if op.startswith("AVG_POOL2D"):
        return math.prod(axis.kernel for axis in pooling.window_of(node))
    if op.endswith("FFT2D"):
        return math.prod(node.shape()[1:]) * len(node.inputs)
    return node.shape()[node.attrs["axis"]] if op == "REDUCE_SUM" else 0


def _dot_product_accuracy(node: Node, terms: int) -> Accuracy:
    result = node.output.dtype
    default = dtypes.FP32 if node.op == "REDUCE_SUM" and result is dtypes.BF16 else result
    accumulator = dtypes.DTYPES.get(node.attrs.get("acc_type", ""), default)
    has_bias = "CONV" in node.op or node.op == "FULLY_CONNECTED"
    ksb = (
        math.ceil(terms / 2 ** ((accumulator.fraction_bits - result.fraction_bits) / 2)) + has_bias
    )
    absolute, variance = ksb, ksb
    if node.version >= Version.V1_1 and accumulator is dtypes.FP32:
        factors = [tensor.dtype for tensor in node.inputs[:2]]
        if all(dtype.bits <= 8 for dtype in factors):
            absolute, variance = max(ksb, min(ksb, 64) << 10), max(ksb, min(ksb, 64) << 20)
        elif all(dtype in (dtypes.FP32, dtypes.SHAPE) for dtype in factors):
            absolute = 3 * ksb
    info = {"s": -1, "ksb": ksb, "abs_bound": 2 * absolute, "variance_error_bound": 1.6 * variance}
    return Accuracy("DOT_PRODUCT", info)
