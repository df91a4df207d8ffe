"""Elementwise unary operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array, DType, as_unsigned
from ..accuracy import (
    Accuracy,
    AccuracyRule,
    absolute_error,
    exact,
    exp_ulps,
    ulps,
    with_special_values,
)
from ..arithmetic import integers
from ..op import Call, Domain, Domains, Kind, Op
from .common import float_function, real, zero_points


def _require_negatable(call: Call, x: Array) -> None:
    dtype = call.node.dtype
    problem = f"has no opposite in {dtype}"
    call.require(integers.OVERFLOW, x != dtype.low, x, problem, call.node.inputs[0])


def _negatable(node: Node) -> Domains:
    dtype = node.dtype
    return {0: Domain(dtype.low + 1)} if dtype.is_integer and dtype.bits >= 32 else {}


def _absolute(call: Call, x: Array) -> Array:
    if call.node.dtype.is_integer:
        _require_negatable(call, x)
    return np.asarray(np.abs(x))


def _negate(call: Call, x: Array, input_zp: Array, output_zp: Array) -> Array:
    dtype = call.node.dtype
    if dtype.is_float:
        return np.asarray(-real(call, 0, x))
    if dtype.bits >= 32:
        _require_negatable(call, x)
        return np.asarray(-x)
    offset = int(input_zp[0]) + int(output_zp[0])
    return np.asarray(np.clip(offset - x.astype(np.int32), dtype.low, dtype.high))


def _leading_zeros(call: Call, x: Array) -> Array:
    return np.asarray(call.node.dtype.bits - integers.bit_length(as_unsigned(x)))


_Function = Callable[[Array], Array]

_PERIODIC = {"bound_as_magnitude": True, "normal_divisor": 2}


def _sine_error(dtype: DType) -> dict[str, float]:
    return {**_PERIODIC, "base_bound": 2, "max_compare": math.pi * dtype.normal_min}


_exact = partial(Op, kind=Kind.ELEMENTWISE, accuracy=exact)
_signing = partial(
    Op, kind=Kind.ELEMENTWISE, accuracy=with_special_values(exact), is_monotonic=True
)


def _function(function: _Function, accuracy: AccuracyRule, bounds: _Function | None = None) -> Op:
    return float_function(function, with_special_values(accuracy), bounds)


def _to_whole(function: _Function) -> Op:
    op = _function(function, lambda node: Accuracy("ULP", {"ulp": 0.5}, is_lossless=True))
    return replace(op, is_monotonic=True, has_steps=True)


_LOG = _function(
    np.log, absolute_error(lambda dtype: {"lower_bound": 0.5}), bounds=lambda x: np.full_like(x, 5)
)

OPS = {
    "ABS": _signing(_absolute, domains=_negatable),
    "BITWISE_NOT": _exact(lambda call, x: ~x),
    "CEIL": _to_whole(np.ceil),
    "CLZ": _exact(_leading_zeros),
    "COS": _function(
        np.cos,
        absolute_error(lambda dtype: {**_PERIODIC, "base_bound": 1}),
        bounds=lambda x: 1 + np.abs(x),
    ),
    "EXP": _function(
        np.exp,
        absolute_error(lambda dtype: {"base_bound": exp_ulps(dtype)}),
        bounds=lambda x: 2 * np.abs(x),
    ),
    "FLOOR": _to_whole(np.floor),
    "LOG": replace(_LOG, has_pole=True),
    "LOGICAL_NOT": _exact(lambda call, x: ~x),
    "NEGATE": _signing(_negate, (zero_points(1, 2),), domains=_negatable),
    "RECIPROCAL": replace(_function(lambda x: 1 / x, ulps(1)), has_pole=True),
    "RSQRT": replace(_function(lambda x: 1 / np.sqrt(x), ulps(2)), has_pole=True),
    "SIN": _function(np.sin, absolute_error(_sine_error), bounds=lambda x: x),
}
