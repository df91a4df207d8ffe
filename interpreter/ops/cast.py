"""Type conversion: the casts."""

from __future__ import annotations

import math

import numpy as np

from ...schema.graph.blocks import all_parts
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import BLOCK_SIZE, FP8UE8M0, Array, DType, Shape
from ...schema.numerics.floats import round_to
from ...schema.spec.versions import Version
from ..accuracy import Accuracy, for_floats
from ..op import Call, Domain, Domains, Kind, Op
from ..rules import Faults, error_if, require
from .common import apply_scales, check_enum, check_whole_blocks, real, scaled_pairs

CAST_UNSIGNED = error_if("cast_unsigned", "input_unsigned needs an integer input, and TOSA 1.1")
CAST_NAN = require("cast_nan", "A NaN is not cast to an integer", since=Version.V1_0)


def _check_unsigned(node: Node) -> Faults:
    if node.attrs.get("input_unsigned"):
        if not node.dtype.is_integer:
            yield CAST_UNSIGNED(f"input_unsigned is set, but the input is {node.dtype}")
        elif node.version < Version.V1_1:
            yield CAST_UNSIGNED(f"input_unsigned is set, which TOSA {node.version.label} lacks")


def _cast_domains(node: Node) -> Domains:
    return {0: Domain()} if node.dtype.is_float and node.output.dtype.is_integer else {}


def _cast(call: Call, x: Array) -> Array:
    source, target = call.node.dtype, call.node.output.dtype
    if source is dtypes.FP32 and target is dtypes.BF16:
        return x  # converting it directly rounds once
    if source.is_float or source.element:
        x = real(call, 0, x)
    elif call.attrs.get("input_unsigned"):
        x = dtypes.as_unsigned(x)
    if target.element:
        values, scales = _to_blocks(x, target.element)
        if not call.run.precise:
            values, scales = round_to(values, target.element), round_to(scales, FP8UE8M0)
        return dtypes.join_blocks(values, scales)
    if target is dtypes.BOOL:
        return np.asarray(x != 0)
    if target is dtypes.FP32 and source is dtypes.INT64 and not call.run.precise:
        return x  # a detour through fp64 would round twice
    if target.is_float:
        return np.asarray(x, np.float64)
    if source.is_float:
        is_nan = np.isnan(x)
        call.require(CAST_NAN, ~is_nan, x, f"has no {target} value", call.node.inputs[0])
        return _saturated(np.rint(np.where(is_nan, 0.0, x)), target)
    return x


def _saturated(whole: Array, target: DType) -> Array:
    if target is not dtypes.INT64:
        return np.asarray(np.clip(whole, target.low, target.high))
    is_too_high = whole >= 2.0**63  # fp64 cannot hold the largest int64
    fitting = np.where(is_too_high, 0.0, np.maximum(whole, target.low)).astype(np.int64)
    return np.where(is_too_high, target.high, fitting)


def _to_blocks(x: Array, element: DType) -> tuple[Array, Array]:
    """Unrounded values, and for each block the least power of two that keeps them in range."""
    blocks = x.reshape(*x.shape[:-1], -1, BLOCK_SIZE)
    largest = np.abs(blocks).max(-1)
    step = 2.0 ** (math.floor(math.log2(element.high)) - element.fraction_bits)
    limit = element.high + (element.normal_min if element is dtypes.MXINT8 else step) / 2
    fraction, exponent = np.frexp(largest / limit)
    if element is dtypes.FP8E4M3:  # its limit itself rounds down, to the largest value
        exponent = exponent - (fraction == 0.5)
    scales = np.clip(np.ldexp(1.0, exponent), FP8UE8M0.normal_min, FP8UE8M0.high)
    scales = np.where(largest == 0, FP8UE8M0.normal_min, scales)
    scales = np.where(np.isfinite(largest), scales, np.nan)
    return (blocks / scales[..., None]).reshape(x.shape), scales


def _cast_bounds(call: Call, x: Array) -> Array:
    """The bound of a cast from blocks follows from their scales."""
    return np.asarray(x["scale"], np.float64) if call.node.dtype.element else _cast(call, x)


def _check_to_blocks(node: Node) -> Faults:
    yield from check_enum(node, "block_size", BLOCK_SIZE)
    yield from check_whole_blocks(node.inputs[0].name, node.shape())


def _to_blocks_shapes(node: Node) -> list[Shape]:
    return [node.shape(), dtypes.scale_shape(node.shape())]


def _to_blocks_accuracy(node: Node) -> Accuracy:
    values, scales = all_parts(node.outputs)
    return Accuracy("ULP", {"ulp": 2 if values.dtype is dtypes.FP8E4M3 else 1}, scales.name)


def _cast_accuracy(node: Node) -> Accuracy:
    if node.output.dtype.element:
        return _to_blocks_accuracy(node)
    if node.dtype.element:
        return Accuracy("FROM_BLOCK")
    source, target = node.dtype, node.output.dtype
    is_lossless = _holds_every_value(target, source)
    if not source.is_float:
        return Accuracy("ULP", {"ulp": 0.5, "ulp_lower": 0.5}, is_lossless=is_lossless)
    # Between floats, rounding towards zero is allowed as well.
    info = {"ulp": 0.5, "ulp_lower": 1.0}
    return Accuracy(
        "ULP",
        info,
        keeps_sign=target.low < 0 and target is not dtypes.MXINT8,
        is_lossless=is_lossless,
    )


def _holds_every_value(target: DType, source: DType) -> bool:
    if not source.is_float:
        return target.fraction_bits + 1 >= int(source.high).bit_length()
    is_as_fine = target.fraction_bits >= source.fraction_bits
    return is_as_fine and target.high >= source.high and target.has_inf


OPS = {
    "CAST": Op(
        _cast,
        (_check_unsigned,),
        kind=Kind.CONVERSION,
        accuracy=for_floats(_cast_accuracy),
        bounds=_cast_bounds,
        is_monotonic=True,
        has_steps=True,
        domains=_cast_domains,
    ),
    "CAST_FROM_BLOCK_SCALED": Op(
        lambda call, values, scales: apply_scales(call, 0, values, scales),
        (scaled_pairs((0, 1)),),
        kind=Kind.BLOCK_CONVERSION,
        accuracy=lambda node: Accuracy("FROM_BLOCK"),
        bounds=lambda call, values, scales: np.repeat(scales, BLOCK_SIZE, axis=-1),
    ),
    "CAST_TO_BLOCK_SCALED": Op(
        lambda call, x: _to_blocks(real(call, 0, x), call.node.output.dtype),
        (_check_to_blocks,),
        _to_blocks_shapes,
        kind=Kind.BLOCK_CONVERSION,
        accuracy=_to_blocks_accuracy,
    ),
}
