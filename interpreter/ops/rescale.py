"""Type conversion: RESCALE."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import INT8, INT16, INT32, INT48, Array, DType, Shape, as_unsigned
from ...schema.spec.versions import Version
from ..accuracy import EXACT, Accuracy
from ..arithmetic import integers
from ..arithmetic.integers import int64, require_range
from ..op import Call, Domain, Domains, Kind, Op
from ..rules import Faults, error_if, require
from .common import SHAPES_AGREE, check_enum

RESCALE_ZERO_POINT = error_if(
    "rescale_zero_point", "A zero point is 0, but for 8-bit data, and 32768 for unsigned 16-bit"
)
SCALE32_WIDTH = error_if("scale32_width", "A 32-bit multiplier is not used on int48")
DOUBLE_ROUND_WIDTH = error_if("double_round_width", "Double rounding needs a 32-bit multiplier")
MULTIPLIER_TYPE = error_if("multiplier_type", "The multiplier is int32 with scale32, else int16")
UNSIGNED_WIDTH = error_if("unsigned_width", "Unsigned data is rescaled to or from 8 or 16 bits")
BOTH_UNSIGNED = error_if("both_unsigned", "At most one side is unsigned", since=Version.V1_0)
PER_CHANNEL_RANK = error_if("per_channel_rank", "Per-channel scaling has an axis", Version.V1_0)
MULTIPLIER_SIGN = require("multiplier_sign", "A multiplier is not negative")
SCALE_SHIFT = require("scale_shift", "The shift of a scale is 2 to 62")
SCALE_INPUT = require("scale_input", "With scale32, a value fits in `shift` signed bits")
SCALE_RESULT = require("scale_result", "A scaled value, with its zero point too, fits int32")


class Scaling(NamedTuple):
    """The parameters of one RESCALE as plain numbers."""

    multiplier: Array
    shift: Array
    input_zp: int
    output_zp: int
    low: int
    high: int
    double_round: bool


def _zero_point(value: Array, dtype: DType, unsigned: bool) -> int:
    return int(value[0]) % (1 << dtype.bits) if unsigned else int(value[0])


def scaling_of(node: Node, multiplier: Array, shift: Array, in_zp: Array, out_zp: Array) -> Scaling:
    result, unsigned = node.output.dtype, node.attrs["output_unsigned"]
    shape = (-1,) if node.attrs["per_channel"] and node.rank() else ()
    return Scaling(
        int64(multiplier).reshape(shape),
        int64(shift).reshape(shape),
        _zero_point(in_zp, node.dtype, node.attrs["input_unsigned"]),
        _zero_point(out_zp, result, unsigned),
        0 if unsigned else result.low,
        (1 << result.bits) - 1 if unsigned else result.high,
        node.attrs["rounding_mode"] == "DOUBLE_ROUND",
    )


def _check_modes(node: Node) -> Faults:
    attrs, multiplier = node.attrs, node.inputs[1].dtype
    yield from check_enum(node, "rounding_mode", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND")
    if attrs["scale32"] and node.dtype is INT48:
        yield SCALE32_WIDTH("scale32 is set, but int48 needs a 16-bit multiplier")
    if not attrs["scale32"] and attrs["rounding_mode"] == "DOUBLE_ROUND":
        yield DOUBLE_ROUND_WIDTH("double rounding needs scale32")
    if multiplier is not (INT32 if attrs["scale32"] else INT16):
        yield MULTIPLIER_TYPE(f"the multiplier is {multiplier}, but scale32 is {attrs['scale32']}")


def _check_signs(node: Node) -> Faults:
    source, result = node.dtype, node.output.dtype
    from_unsigned, to_unsigned = node.attrs["input_unsigned"], node.attrs["output_unsigned"]
    if from_unsigned and to_unsigned:
        yield BOTH_UNSIGNED("input_unsigned and output_unsigned are both set")
    if node.version >= Version.V1_0:
        too_wide = (from_unsigned or to_unsigned) and max(source.bits, result.bits) > 16
    else:
        too_wide = (from_unsigned and (source, result) == (INT16, INT32)) or (
            to_unsigned and ((source, result) == (INT32, INT16) or result is INT32)
        )
    if too_wide:
        yield UNSIGNED_WIDTH(f"neither side of {source} to {result} may be unsigned")


def _check_zero_points(node: Node) -> Faults:
    for operand, side, dtype in ((3, "input", node.dtype), (4, "output", node.output.dtype)):
        if operand not in node.values or dtype.bits == INT8.bits:
            continue
        unsigned = node.attrs[f"{side}_unsigned"]
        allowed = (0, 32768) if unsigned and dtype.bits == INT16.bits else (0,)
        if (value := _zero_point(node.values[operand], dtype, unsigned)) not in allowed:
            yield RESCALE_ZERO_POINT(
                f"the {side} zero point is {value}, but must be "
                f"{' or '.join(map(str, allowed))} for {'unsigned ' if unsigned else ''}{dtype}"
            )


def _check_channels(node: Node) -> Faults:
    per_channel = node.attrs["per_channel"]
    if per_channel and not node.rank():
        yield PER_CHANNEL_RANK("per_channel is set on a rank 0 input")
    channels = node.shape()[-1] if per_channel and node.rank() else 1
    for operand, name in ((1, "multiplier"), (2, "shift")):
        if node.shape(operand) != (channels,):
            yield SHAPES_AGREE(f"{name} has {node.shape(operand)[0]} entries, but needs {channels}")


def _checked_scaling(
    call: Call, multiplier: Array, shift: Array, *zero_points: Array
) -> tuple[Scaling, int, int]:
    """The scaling, its largest multiplier in magnitude, and its shortest shift."""
    node = call.node
    (least, largest), (shortest, longest) = integers.extent(multiplier), integers.extent(shift)
    if least < 0:
        call.require(MULTIPLIER_SIGN, multiplier >= 0, multiplier, "is negative", node.inputs[1])
    if shortest < 2 or longest > 62:
        require_range(call, SCALE_SHIFT, shift, 2, 62, node.inputs[2])
        shift, shortest = np.clip(shift, 2, 62), min(max(shortest, 2), 62)
    return scaling_of(node, multiplier, shift, *zero_points), max(-least, largest), shortest


def _prepared(call: Call, x: Array, *parameters: Array) -> tuple[Array, Scaling, int]:
    """The input less its zero point, the scaling, and a bound on the result, after the REQUIREs."""
    node = call.node
    scaling, strongest, shortest = call.once(_checked_scaling, call, *parameters)
    if node.attrs["input_unsigned"]:
        x = as_unsigned(x)
    values = int64(x) - scaling.input_zp if scaling.input_zp else int64(x)
    largest = max(abs(end - scaling.input_zp) for end in integers.extent(x))
    if node.attrs["scale32"] and largest >> (shortest - 1):
        half = np.broadcast_to(np.int64(1) << (scaling.shift - 1), values.shape)

        def problem(index: Shape) -> str:
            limit, zero_point = int(half[index]), scaling.input_zp
            return (
                f"is outside {zero_point - limit} to {zero_point + limit - 1}, the range that "
                f"scale32 allows at shift {limit.bit_length()}; narrow the values first, or use a "
                "larger shift or a 16-bit multiplier"
            )

        call.require(SCALE_INPUT, (values >= -half) & (values < half), x, problem, node.inputs[0])
    return values, scaling, largest * strongest >> shortest


def _domains(node: Node) -> Domains:
    """A scale below 1 suits any input, and a known one decides which inputs do."""
    bits = 31 if node.attrs["scale32"] else 15
    domains = {1: Domain(1 << (bits - 1), (1 << bits) - 1), 2: Domain(bits + 1, bits + 8)}
    if 2 not in node.values:
        return domains
    shift, dtype = max(2, min(node.integers(2))), node.dtype
    multiplier = max(1, *node.integers(1)) if 1 in node.values else 1 << bits
    reach = ((INT32.high - (1 << 16)) << shift) // multiplier
    if node.attrs["scale32"]:
        reach = min(reach, (1 << (shift - 1)) - 1)
    if reach >= (1 << dtype.bits) - 1:
        return domains
    unsigned = node.attrs["input_unsigned"]
    centre = _zero_point(node.values[3], dtype, unsigned) if 3 in node.values else 0
    low = max(0, centre - reach) if unsigned else centre - reach
    return {**domains, 0: Domain(low, centre + reach)}


def _rescale(call: Call, x: Array, *parameters: Array) -> Array:
    values, scaling, bound = _prepared(call, x, *parameters)
    result = integers.scale(values, scaling.multiplier, scaling.shift, scaling.double_round)
    if bound + abs(scaling.output_zp) < INT32.high - 2:
        result = result.astype(np.int32)
        result += np.int32(scaling.output_zp)
    else:
        result = integers.fitted(call, result, INT32, SCALE_RESULT)
        result = integers.fitted(call, result + scaling.output_zp, INT32, SCALE_RESULT)
    if call.node.output.dtype is INT32:
        return result
    return integers.clipped(result, scaling.low, scaling.high)


def _inexact_end(call: Call, x: Array, *parameters: Array, upper: bool) -> Array:
    """One end of what INEXACT_ROUND allows: the error of doing it in fp32, and a half."""
    if call.attrs["rounding_mode"] != "INEXACT_ROUND":
        return _rescale(call, x, *parameters)
    values, scaling, _ = _prepared(call, x, *parameters)
    exact = values.astype(np.float64) * scaling.multiplier * np.exp2(-scaling.shift)
    shifted = exact + scaling.output_zp
    error = 0.5 + (3 * np.abs(exact) + np.abs(shifted)) * 2.0**-24
    end = np.floor(shifted + error) if upper else np.ceil(shifted - error)
    return int64(np.clip(end, scaling.low, scaling.high))


def _kernel(call: Call, x: Array, *parameters: Array) -> Array:
    """INEXACT_ROUND is rounded once. Its precise result is its lower end, as in Arm's model."""
    if call.run.precise:
        return _inexact_end(call, x, *parameters, upper=False)
    return _rescale(call, x, *parameters)


def _accuracy(node: Node) -> Accuracy:
    if node.attrs["rounding_mode"] != "INEXACT_ROUND":
        return EXACT
    return Accuracy("RESCALE_INEXACT", {"unsigned_data": node.attrs["output_unsigned"]})


OPS = {
    "RESCALE": Op(
        _kernel,
        (_check_modes, _check_signs, _check_zero_points, _check_channels),
        kind=Kind.CONVERSION,
        accuracy=_accuracy,
        domains=_domains,
        has_steps=True,
        requires_of_constants=True,
        bounds=lambda call, *arrays: _inexact_end(call, *arrays, upper=True),
    )
}
