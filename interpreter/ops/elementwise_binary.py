"""Elementwise binary, ternary and comparison operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape, as_unsigned
from ...schema.spec.versions import Version
from ..accuracy import Accuracy, AccuracyRule, exact, exp_ulps, for_floats
from ..arithmetic import integers
from ..arithmetic.integers import int64, require_range
from ..op import Call, Check, Domain, Domains, Kernel, Kind, Op
from ..rules import Faults, error_if, require
from .common import BROADCAST, at_least_fp32, broadcast, check_nan_mode, extreme, real

SHIFT_AMOUNT = require("shift_amount", "A shift is by less than the width, and not negative")
DIVISION_BY_ZERO = require("division_by_zero", "A divisor is not zero")
MUL_SHIFT = require("mul_shift", "The shift of MUL is 0 to 63 for int32, and otherwise 0")
MUL_SHIFT_TYPE = error_if("mul_shift_type", "Only int32 MUL has a shift", until=Version.V0_60)
MUL_OVERFLOW = require("mul_overflow", "A shifted product fits int32")
POW_DOMAIN = require(
    "pow_domain", "POW has finite operands and a positive base, or 0 to a positive power",
    since=Version.V1_0,
)  # fmt: skip
TABLE_LENGTH = require("table_length", "A table has 256 entries for int8 and 513 for int16")
TABLE_SLOPE = require("table_slope", "Neighbouring table entries that are used differ within int16")


def _broadcast_shapes(node: Node) -> list[Shape]:
    parameters = node.parameters
    shapes = [node.shape(at) for at in range(len(node.inputs)) if at not in parameters]
    if node.attrs.get("stretches") and node.output.is_static:
        return [*shapes, node.output.shape]
    return shapes


def _check_broadcast(node: Node) -> Faults:
    shapes = _broadcast_shapes(node)
    if broadcast(shapes) is None:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        yield BROADCAST(f"{listed} do not broadcast: ranks must be equal, and sizes equal or 1")


def _shapes(node: Node) -> list[Shape]:
    return [broadcast(_broadcast_shapes(node)) or ()]


def _binary(kernel: Kernel, accuracy: AccuracyRule, checks: Sequence[Check] = ()) -> Op:
    return Op(
        kernel, (_check_broadcast, *checks), _shapes, kind=Kind.ELEMENTWISE, accuracy=accuracy
    )


def _with_requires(op: Op, domains: Callable[[Node], Domains]) -> Op:
    return replace(op, requires_of_constants=True, domains=domains)


@for_floats
def _rounded_once(node: Node) -> Accuracy:
    is_relaxed = node.output.dtype is dtypes.BF16 and node.version >= Version.V1_1
    return Accuracy("ULP", {"ulp": 1.0 if is_relaxed else 0.5})


def _plain(function: Callable[[Array, Array], Any]) -> Op:
    return _binary(
        lambda call, a, b: function(at_least_fp32(call, a), at_least_fp32(call, b)), exact
    )


def _ordering(op: Op) -> Op:
    return replace(op, is_monotonic=True, has_steps=True)


def _in_floats(call: Call, function: np.ufunc, a: Array, b: Array) -> Array:
    """fp32 has over twice the digits of fp16 and bf16, so its rounding cannot change theirs."""
    if call.node.dtype in (dtypes.FP32, dtypes.FP16, dtypes.BF16) and not call.run.precise:
        return np.asarray(function(at_least_fp32(call, a), at_least_fp32(call, b)))
    return np.asarray(function(real(call, 0, a), real(call, 1, b)))


def additive(function: np.ufunc) -> Kernel:
    def kernel(call: Call, a: Array, b: Array) -> Array:
        if call.node.dtype.is_float:
            return _in_floats(call, function, a, b)
        return integers.exactly(call, function, a, b)

    return kernel


def _extreme(largest: bool) -> Op:
    def kernel(call: Call, a: Array, b: Array) -> Any:
        return extreme(call, largest)(at_least_fp32(call, a), at_least_fp32(call, b))

    return _ordering(_binary(kernel, exact, (check_nan_mode,)))


def divide(call: Call, a: Array, b: Array) -> Array:
    """Division that truncates towards zero."""
    dtype = call.node.dtype
    call.require(DIVISION_BY_ZERO, b != 0, b, "is a divisor", call.node.inputs[1])
    fits = (a != dtype.low) | (b != -1)
    call.require(integers.OVERFLOW, fits, np.array(-dtype.low, object), f"overflows {dtype}")
    divisor = np.where(fits & (b != 0), b, 1).astype(a.dtype)
    return np.where(b == 0, 0, (a - np.fmod(a, divisor)) // divisor)


def _divide_domains(node: Node) -> Domains:
    return {0: Domain(node.dtype.low + 1), 1: Domain(nonzero=True)}


def _shift_domains(node: Node) -> Domains:
    return {1: Domain(0, node.dtype.bits - 1)}


def _shift_amounts(call: Call, amounts: Array) -> Array:
    most = call.attrs.get("max_shift", call.node.dtype.bits - 1)
    if require_range(call, SHIFT_AMOUNT, amounts, 0, most, call.node.inputs[1]):
        return amounts
    return np.asarray(amounts & amounts.dtype.type(most))


def _arithmetic_right_shift(call: Call, a: Array, b: Array) -> Any:
    b = _shift_amounts(call, b)
    if not call.attrs["round"]:
        return a >> b
    return (a >> b) + np.where(b > 0, (a >> np.maximum(b - 1, 0).astype(b.dtype)) & 1, 0)


def _logical_shift(function: np.ufunc) -> Op:
    def kernel(call: Call, a: Array, b: Array) -> Array:
        # NumPy gives 0 for a shift by the width or more, as the versions that allow one do.
        shifted = function(as_unsigned(a), as_unsigned(_shift_amounts(call, b)))
        return np.asarray(shifted).view(a.dtype)

    return _with_requires(_binary(kernel, exact), _shift_domains)


def _check_mul(node: Node) -> Faults:
    shift = node.values.get(2)
    if shift is not None and node.dtype is not dtypes.INT32 and shift.any():
        yield MUL_SHIFT_TYPE(f"shift is {shift.item()}, but must be 0 for {node.dtype}")


def _mul_domains(node: Node) -> Domains:
    return {2: Domain(0, 31 if node.dtype is dtypes.INT32 else 0)}


def _multiply(call: Call, a: Array, b: Array, shifts: Array) -> Array:
    dtype = call.node.dtype
    most = 63 if dtype is dtypes.INT32 else 0
    is_valid = require_range(call, MUL_SHIFT, shifts, 0, most, call.node.inputs[2])
    shift = shifts.item() if is_valid else 0
    if dtype.is_float:
        return _in_floats(call, np.multiply, a, b)
    if not shift:
        wide = call.node.output.dtype.numpy
        return np.asarray(a.astype(wide, copy=False) * b.astype(wide, copy=False))
    product = integers.rounded_shift(int64(a) * int64(b), shift)
    return integers.fitted(call, product, dtypes.INT32, MUL_OVERFLOW)


def _power_domains(node: Node) -> Domains:
    finite = Domain(node.dtype.low, node.dtype.high)
    return {0: finite & Domain(0, nonzero=True), 1: finite}


def _power(call: Call, a: Array, b: Array) -> Array:
    base, exponent = real(call, 0, a), real(call, 1, b)
    first, second = call.node.inputs
    call.require(POW_DOMAIN, np.isfinite(exponent), exponent, "is not finite", second)
    usable = np.isfinite(base) & ((base > 0) | ((base == 0) & (exponent > 0)))
    problem = "is not a finite positive base, nor 0 with a positive exponent"
    call.require(POW_DOMAIN, usable, base, problem, first)
    return np.asarray(np.power(base, exponent))


def _power_bounds(call: Call, a: Array, b: Array) -> Array:
    """The whole error bound, which allows exp(y * log(x))."""
    dtype, result = call.node.dtype, _power(call, a, b)
    base, exponent = real(call, 0, a), real(call, 1, b)
    product, unit = exponent * np.log(base), 2.0**-dtype.fraction_bits
    product_size = np.maximum(np.abs(product), dtype.normal_min)
    product_error = unit * np.maximum(5.5 * product_size, 0.55 * np.abs(exponent))
    steps = exp_ulps(dtype) + 2 * np.abs(product + product_error)
    exp_error = unit * np.maximum(np.abs(result), dtype.normal_min) * steps
    bound = result * np.expm1(product_error) + exp_error
    return np.where((base == 0) | (exponent == 0), 0.0, bound)


def _segments(table: Array) -> tuple[Array, Array, Array | None]:
    """Entries, the slopes between them, and which slopes overflow, if any do."""
    entries = table.astype(np.int32)
    slopes = np.diff(entries)
    steep = (slopes < dtypes.INT16.low) | (slopes > dtypes.INT16.high)
    return entries, slopes, steep if steep.any() else None


def _table_domains(node: Node) -> Domains:
    """No two entries in half the range are too far apart."""
    return {1: Domain(-(1 << 14), (1 << 14) - 1)} if node.dtype is dtypes.INT16 else {}


def _table(call: Call, x: Array, table: Array) -> Array:
    length = 256 if call.node.dtype is dtypes.INT8 else 513
    if len(table) != length:
        call.fail(TABLE_LENGTH, f"has {len(table)} entries, not {length}", call.node.inputs[1])
        table = np.resize(table, length)
    if length == 256:
        return np.asarray(np.roll(table, 128).take(as_unsigned(x)))
    (entries, slopes, steep), index = call.once(_segments, table), (x >> 7) + 256
    if steep is not None:
        problem = "falls between table entries that differ by more than int16 holds"
        call.require(TABLE_SLOPE, ~steep[index], x, problem, call.node.inputs[0])
    return np.asarray((entries.take(index) << 7) + slopes.take(index) * (x & 127))


OPS = {
    "ADD": _binary(additive(np.add), _rounded_once),
    "ARITHMETIC_RIGHT_SHIFT": _with_requires(
        _binary(_arithmetic_right_shift, exact), _shift_domains
    ),
    "BITWISE_AND": _plain(np.bitwise_and),
    "BITWISE_OR": _plain(np.bitwise_or),
    "BITWISE_XOR": _plain(np.bitwise_xor),
    "INTDIV": _with_requires(_binary(divide, exact), _divide_domains),
    "LOGICAL_AND": _plain(np.logical_and),
    "LOGICAL_LEFT_SHIFT": _logical_shift(np.left_shift),
    "LOGICAL_RIGHT_SHIFT": _logical_shift(np.right_shift),
    "LOGICAL_OR": _plain(np.logical_or),
    "LOGICAL_XOR": _plain(np.logical_xor),
    "MAXIMUM": _extreme(largest=True),
    "MINIMUM": _extreme(largest=False),
    "MUL": _with_requires(_binary(_multiply, _rounded_once, (_check_mul,)), _mul_domains),
    "POW": replace(
        _binary(_power, lambda node: Accuracy("PRECOMPUTED")),
        bounds=_power_bounds,
        domains=_power_domains,
    ),
    "SUB": _binary(additive(np.subtract), _rounded_once),
    "TABLE": _with_requires(Op(_table, kind=Kind.ELEMENTWISE, accuracy=exact), _table_domains),
    "SELECT": replace(
        _binary(lambda call, condition, a, b: np.where(condition, a, b), exact), is_monotonic=True
    ),
    "EQUAL": replace(_plain(np.equal), has_steps=True),
    "GREATER": _ordering(_plain(np.greater)),
    "GREATER_EQUAL": _ordering(_plain(np.greater_equal)),
}
