"""The host's quantize and dequantize, as TOSA operators that give the bits of ExecuTorch's kernels.

Where C++ leaves the result open, NaN is unpredictable, as in any CAST, and a huge value saturates.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...errors import FormatError, UnsupportedError
from ...graph.assembler import BlockBuilder
from ...numerics import dtypes
from ...numerics.dtypes import FP16, FP32, INT8, INT16, INT32, DType

QUANTIZE = "quantized_decomposed::quantize_per_tensor.out"
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"
_EXACT_IN_FP32 = 1 << 23


class Parameters(NamedTuple):
    """The arguments that both kernels have after their input."""

    scale: float
    zero_point: int
    low: int
    high: int


class _Steps:
    """A chain of elementwise operators, each on the result of the last."""

    def __init__(self, out: BlockBuilder, source: str, kernel: str) -> None:
        self.out, self.last, self.kernel = out, out.tensors[source], kernel

    def add(self, op: str, number: Any = None, to: DType | None = None, **attrs: Any) -> None:
        out, last = self.out, self.last
        name = out.temporary(f"{self.kernel}_{op.lower()}", last.shape, to or last.dtype)
        inputs = [last.name]
        if number is not None:
            value = np.full([1] * len(last.shape), number)
            inputs.append(out.constant(f"{name}_operand", value, last.dtype))
        if op == "MUL":
            inputs.append(out.constant(f"{name}_shift", [0], INT8))
        out.add(op, inputs, [name], attrs, f"{self.kernel}_per_tensor")
        self.last = out.tensors[name]

    def cast(self, dtype: DType) -> None:
        if dtype is not self.last.dtype:
            self.add("CAST", to=dtype)


def _check(real: DType, integer: DType, given: Parameters) -> None:
    if real not in (FP32, FP16) or integer not in (INT8, INT16, INT32, *dtypes.SIGNLESS):
        raise UnsupportedError(f"it is between {real} and {integer}")
    if given.low > given.high or not INT32.low <= given.zero_point <= INT32.high:
        raise FormatError(f"it has the zero point {given.zero_point} and the range {given[2:]}")


def quantize(out: BlockBuilder, source: str, own: DType, target: DType, given: Parameters) -> str:
    """Multiply by the fp32 reciprocal, round halves to even, add the zero point, and clamp."""
    _check(own, target, given)
    scale, zero_point, low, high = given
    if low < target.low or high > target.high:
        raise FormatError(f"its range of {low} to {high} does not fit {target}")
    if zero_point and max(-low, high, abs(zero_point)) > _EXACT_IN_FP32:
        raise UnsupportedError(f"it adds a zero point to {target}, which the kernel does in fp32")
    steps = _Steps(out, source, "quantize")
    steps.cast(FP32)
    with np.errstate(all="ignore"):
        steps.add("MUL", np.float32(1) / np.float32(scale))
    steps.cast(INT32)  # which saturates, so clamping first keeps the sum from overflowing
    steps.add("MAXIMUM", low - zero_point, nan_mode="PROPAGATE")
    steps.add("MINIMUM", high - zero_point, nan_mode="PROPAGATE")
    steps.add("ADD", zero_point)
    steps.cast(dtypes.SIGNLESS.get(target, target))
    return steps.last.name


def dequantize(out: BlockBuilder, source: str, own: DType, target: DType, given: Parameters) -> str:
    """Subtract the zero point as an integer, and multiply by the fp32 scale. Nothing is clamped."""
    _check(target, own, given)
    steps = _Steps(out, source, "dequantize")
    steps.cast(INT32)
    if own in dtypes.SIGNLESS:
        steps.add("BITWISE_AND", own.high)
    steps.add("SUB", given.zero_point)
    steps.cast(FP32)
    with np.errstate(all="ignore"):
        steps.add("MUL", np.float32(given.scale))
    steps.cast(target)
    return steps.last.name
