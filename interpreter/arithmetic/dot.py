"""Dot products: exact on BLAS for integers, in fp64 for floats, and their error bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...schema.numerics.dtypes import FP32, Array, DType, Shape
from ...schema.spec.versions import Version
from ..op import Call
from ..rules import require
from .integers import extent, fitted, int64, magnitude, wrapped
from .products import Bilinear

ACCUMULATOR = require("accumulator_overflow", "Every partial sum fits the accumulator")

FP32_EXACT, FP64_EXACT = 1 << 24, 1 << 53


def partial_sum_bound(weight: Array, summed_axes: Shape, low: int, high: int) -> int:
    """The largest magnitude that any sum of some of one output's products can have.

    Inputs lie between `low` and `high`. Such a sum lies between the sum of all the negative
    products and that of all the positive ones, so this holds for any order that BLAS picks.
    """
    low, high = max(0, -low), max(0, high)
    total = weight.sum(summed_axes, dtype=np.int64)
    positive = (np.abs(weight).sum(summed_axes, dtype=np.int64) + total) // 2
    negative = positive - total
    upper, lower = positive * high + negative * low, positive * low + negative * high
    return int(max(upper.max(), lower.max()))


def exact_type(bound: int) -> Any:
    """The fastest type that holds every integer up to `bound`."""
    return np.float32 if bound <= FP32_EXACT else np.float64 if bound <= FP64_EXACT else np.int64


def centred(array: Array, zero_point: Array) -> Array:
    """An 8- or 16-bit tensor less its zero point, in a type that also holds the magnitudes."""
    return _centred_as(array, zero_point, np.int16 if array.itemsize == 1 else np.int32)


def _reach(array: Array, zero_point: Array) -> int:
    return (1 << (8 * array.itemsize - 1)) + abs(int(zero_point[0]))


def _centred_as(array: Array, zero_point: Array, dtype: Any) -> Array:
    result = array.astype(dtype)
    if offset := int(zero_point[0]):
        result -= offset
    return result


def _sum_bound(product: Bilinear, x: Array, weight: Array, zero_points: Sequence[Array]) -> int:
    """On every partial sum. It looks closer only while fp32 would not be exact."""
    x_zp, weight_zp = zero_points
    terms = math.prod([weight.shape[axis] for axis in product.summed_axes])
    bound = _reach(x, x_zp) * _reach(weight, weight_zp) * terms
    if bound <= FP32_EXACT:
        return bound
    low, high = (end - int(x_zp[0]) for end in extent(x))
    largest = max(abs(end - int(weight_zp[0])) for end in extent(weight))
    if (bound := max(-low, high) * largest * terms) <= FP32_EXACT:
        return bound
    return partial_sum_bound(centred(weight, weight_zp), product.summed_axes, low, high)


def integer_dot(
    call: Call,
    product: Bilinear,
    operands: Sequence[Array],
    zero_points: Sequence[Array],
    bias: Array | None = None,
) -> Array:
    """The exact result for an input and a weight, with every overflow REQUIRE checked."""
    (x, weight), (x_zp, weight_zp), dtype = operands, zero_points, call.node.output.dtype
    bound = _sum_bound(product, x, weight, zero_points)
    exact = exact_type(bound)
    sums = product.apply(_centred_as(x, x_zp, exact), _centred_as(weight, weight_zp, exact))
    if bound + (0 if bias is None else magnitude(bias)) <= dtype.high:  # nothing can overflow
        sums = sums.astype(dtype.numpy)
        return sums if bias is None else np.add(sums, bias, out=sums)
    sums = int64(sums)
    start = int64(bias if bias is not None and call.attrs.get("bias_first") else 0)
    if bound + int(np.abs(start).max()) > dtype.high:
        x, weight, wide = centred(x, x_zp), centred(weight, weight_zp), exact_type(2 * bound)
        reach = int64(product.apply(np.abs(x).astype(wide), np.abs(weight).astype(wide)))
        # Half of (reach + |sum|) is the larger of the positive and the negative products' sums.
        suspect = (reach + np.abs(sums)) // 2 + np.abs(start) > dtype.high
        x, weight, start = int64(x), int64(weight), np.broadcast_to(start, sums.shape)

        def running_sums(index: Shape) -> Array:
            terms = product.terms(x, weight, index)
            if call.attrs.get("bias_first"):  # scattering meets the kernel from its far end
                terms = terms[::-1, ::-1]
            return np.asarray(start[index] + np.cumsum(terms))

        require_partial_sums(call, suspect, running_sums, dtype)
    if bias is None:
        return wrapped(sums, dtype) if bound > dtype.high else sums
    sums += bias
    return fitted(call, sums, dtype, ACCUMULATOR)


def int32_dot(call: Call, product: Bilinear, x: Array, weight: Array) -> Array:
    """As `integer_dot`, for operands so wide that a sum of their products can overflow int64."""
    dtype, x, weight = call.node.output.dtype, int64(x), int64(weight)
    reach = product.apply(np.abs(x).astype(np.float64), np.abs(weight).astype(np.float64))

    def running_sums(index: Shape) -> Array:
        return np.cumsum(product.terms(x, weight, index).astype(object))

    require_partial_sums(call, reach > dtype.high, running_sums, dtype)
    exact = exact_type(int(reach.max()))
    return wrapped(int64(product.apply(x.astype(exact), weight.astype(exact))), dtype)


def require_partial_sums(
    call: Call, suspect: Array, running_sums: Callable[[Shape], Array], dtype: DType
) -> None:
    """The slow check, for the outputs that no bound could clear."""
    for position in np.argwhere(suspect):
        index = tuple(position.tolist())
        sums = running_sums(index)
        outside = sums[(sums < dtype.low) | (sums > dtype.high)]
        if outside.size:
            problem = f"is a partial sum that overflows {dtype}"
            call.fail(ACCUMULATOR, problem, call.node.output, index, outside[0])
            return


def floored(values: Array, dtype: DType) -> Array:
    """Magnitudes for an error bound. A subnormal may be flushed, so it counts as normal."""
    return np.asarray(np.maximum(np.abs(values), (FP32 if dtype.element else dtype).normal_min))


def input_magnitudes(call: Call, values: Array) -> Array:
    """Without `local_bound`, every input counts as the largest, to allow fast algorithms."""
    magnitudes = floored(values, call.node.dtype)
    if call.attrs.get("local_bound", call.node.op == "FULLY_CONNECTED"):
        return magnitudes
    largest = magnitudes.max()
    if np.isnan(largest) and call.node.version < Version.V1_0:  # a NaN counts only where it is met
        return np.where(np.isnan(magnitudes), np.nan, np.inf)
    return np.full(values.shape, largest)
