"""How far a result may lie from the precise one, in the terms of the specification."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..schema.graph.nodes import Node
from ..schema.numerics import dtypes
from ..schema.numerics.dtypes import Array, DType
from ..schema.spec.versions import Version


class Accuracy(NamedTuple):
    """A mode of `meta.compliance` with its parameters, and what only the text adds to it.

    `scale` names the tensor that holds the block scales which these values go with.
    """

    mode: str
    info: Mapping[str, float] = {}
    scale: str | None = None
    version: Version = Version.V1_0
    has_special_values: bool = False  # a table fixes the result at each zero and infinity
    keeps_sign: bool = False  # even where the result rounds to zero
    is_lossless: bool = False  # the output type holds every result, so nothing needs rounding
    accumulator: DType | None = None  # of a sum
    raise_bounds: Callable[[Sequence[Array]], Sequence[Array]] | None = None  # of bounds mode

    @property
    def rounds(self) -> bool:
        return self.mode != "EXACT" and not self.is_lossless

    @property
    def needs_bounds(self) -> bool:
        if self.mode == "REDUCE_PRODUCT":
            return self.version >= Version.V1_1
        return self.mode not in ("EXACT", "ULP", "MAX_RELATIVE")

    def as_stated(self, tensor: str) -> dict[str, Any]:
        info = {f"{self.mode.lower()}_info": dict(self.info)} if self.info else {}
        scale = {} if self.scale in (None, tensor) else {"scale_tensor_name": self.scale}
        return {"mode": self.mode, **info, **scale}


# What the specification allows a node on exact inputs. None if it does not say.
AccuracyRule: TypeAlias = Callable[[Node], "Accuracy | None"]

EXACT = Accuracy("EXACT")


def exact(node: Node) -> Accuracy:
    return EXACT


def unspecified(node: Node) -> None:
    """For operators whose results are computed elsewhere."""


def for_floats(rule: AccuracyRule) -> AccuracyRule:
    """An operator that rounds floats, and is exact on any other type."""

    def accuracy(node: Node) -> Accuracy | None:
        dtype = node.output.dtype
        return rule(node) if dtype.is_float or dtype.element else EXACT

    return accuracy


def ulps(count: float) -> AccuracyRule:
    return for_floats(lambda node: Accuracy("ULP", {"ulp": count}))


def absolute_error(info: Callable[[DType], Mapping[str, float]]) -> AccuracyRule:
    return lambda node: Accuracy("ABS_ERROR", info(node.output.dtype))


def with_special_values(rule: AccuracyRule) -> AccuracyRule:
    """For an operator with a table of floating-point behavior, which its kernel follows."""

    def accuracy(node: Node) -> Accuracy | None:
        found = rule(node)
        return found and found._replace(has_special_values=node.dtype.is_float)

    return accuracy


def exp_ulps(dtype: DType) -> int:
    """The error of EXP near 0, on which the bounds of TANH and POW build."""
    return 3 if dtype is dtypes.FP32 else 1


def dot_product(
    terms: Callable[[Node], int], *, has_bias: bool = False, bf16_in_fp32: bool = False
) -> AccuracyRule:
    def accuracy(node: Node) -> Accuracy:
        result = node.output.dtype
        default = dtypes.FP32 if bf16_in_fp32 and result is dtypes.BF16 else result
        accumulator = dtypes.DTYPES.get(node.attrs.get("acc_type", ""), default)
        spare_bits = accumulator.fraction_bits - result.fraction_bits
        ksb = math.ceil(terms(node) / 2 ** (spare_bits / 2)) + int(has_bias)
        absolute, variance = ksb, ksb
        if node.version >= Version.V1_1 and accumulator is dtypes.FP32:
            factors = [tensor.dtype for tensor in node.inputs[:2]]
            if all(dtype.bits <= 8 for dtype in factors):
                absolute, variance = max(ksb, min(ksb, 64) << 10), max(ksb, min(ksb, 64) << 20)
            elif all(dtype in (dtypes.FP32, dtypes.SHAPE) for dtype in factors):
                absolute = 3 * ksb
        bounds = {"abs_bound": 2 * absolute, "variance_error_bound": 1.6 * variance}
        info = {"s": -1, "ksb": ksb, **bounds}
        return Accuracy("DOT_PRODUCT", info, version=node.version, accumulator=accumulator)

    return for_floats(accuracy)
