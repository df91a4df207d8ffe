"""The operators that Arm's converter lowers to something other than what TFLite defines.

Each is rewritten as TFLite operators that it lowers rightly, or else refused. They were found by
running small models of every operator against LiteRT's reference kernels.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ...errors import UnsupportedError
from .model import TfliteModel, TfliteOperator, TfliteTensor

_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
_LARGEST_IMAGE = 16384
_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}

# The types of the first operand for which an operator is refused, and what the converter does then.
_REFUSED = {
    "ATAN2": (["float32"], "looks it up in a table of 16 bits"),
    "BITWISE_XOR": (["uint8"], "flips the top bit of the result"),
    "BUCKETIZE": (["int32", "int64"], "cuts the boundaries to integers"),
    "FLOOR_MOD": (["float32"], "does not multiply the remainder by the divisor"),
    "LOGISTIC": (["int16"], "uses another table"),
    "NEG": (["int8", "int16"], "treats the zero point and the lowest value otherwise"),
    "PRELU": (["int16"], "scales negative values otherwise"),
    "SOFTMAX": (["int16"], "overflows where the inputs lie far apart"),
    "TANH": (["int16"], "uses another table"),
}
# In the converter's text: the RESCALE that brings the sums of a bilinear RESIZE back to 8 bits.
_RESIZED = re.compile(
    rb"^(?P<resize> *%(?P<sums>\w+) = tosa\.resize .*BILINEAR.*xi32>.*\n)"
    rb"(?P<rescale> *%\w+ = tosa\.rescale %(?P=sums), )(?P<multiplier>%\w+)",
    re.M,
)


def repaired(model: TfliteModel) -> memoryview:
    for op in model.operators():
        types, fault = _REFUSED.get(op.name, ((), ""))
        if op.inputs[0].dtype in types:
            raise _refusal(op, f"on {op.inputs[0].dtype} {fault}")
        if repair := _REPAIRS.get(op.name):
            repair(op, op.inputs[0])
    return model.changed()


def with_ties_away_from_zero(model: TfliteModel, text: bytes) -> bytes:
    """The converter's text, in which a bilinear resize of int8 rounds as TFLite's does.

    RESCALE rounds a half upwards. One more in its multiplier moves the negative halves alone.
    It is a single step, but a network that ends in ARG_MAX makes much of it.
    """
    types = {op.output.dtype for op in model.operators() if op.name == "RESIZE_BILINEAR"}

    def corrected(match: re.Match[bytes]) -> bytes:
        constant = re.escape(match["multiplier"]) + rb' = "?tosa\.const\b[^\n]*?dense<(\d+)>'
        value = min(int(re.findall(constant, text[: match.start()])[-1]) + 1, 2**31 - 1)
        name = b"%multiplier_" + match["sums"]
        line = b'%s = "tosa.const"() <{values = dense<%d> : tensor<1xi32>}> : () -> tensor<1xi32>\n'
        return match["resize"] + line % (name, value) + match["rescale"] + name

    return _RESIZED.sub(corrected, text) if "int8" in types and "uint8" not in types else text


def _refusal(op: TfliteOperator, fault: str) -> UnsupportedError:
    return UnsupportedError(
        f"the TFLite operator {op.name} ({op.output.name}) would not compute what TFLite defines: "
        f"Arm's converter {fault}. To run that TOSA anyway, give the converter's MLIR as the graph"
    )


def _quantize(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter adds the zero point in int32, and ends with a CAST that wraps."""
    y = op.output
    if x.dtype != "float32" or y.dtype not in _INTEGERS or not y.scales:
        return
    if len(y.scales) > 1:
        raise _refusal(op, "wraps where TFLite saturates, and here each channel has its own range")
    ends, zero_point = np.iinfo(y.dtype), sum(y.zero_points[:1])
    if zero_point != (ends.min + ends.max + 1) // 2:  # or else the CAST is from the float
        low, high = ((end - zero_point) * y.scales[0] for end in (ends.min, ends.max))
        op.again(op.add("MINIMUM", op.add("MAXIMUM", x, low), high), to=y)


def _pool(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter drops the fused activation."""
    if activation := _ACTIVATIONS.get(op.option(5)):
        op.add(activation, op.again(x, to=op.temporary(op.output)), to=op.output)


def _choose(
    op: TfliteOperator,
    test: str,
    pair: tuple[TfliteTensor, TfliteTensor | float],
    yes: TfliteTensor,
    no: TfliteTensor,
    to: TfliteTensor | None = None,
) -> TfliteTensor:
    condition = op.add(test, *pair, to=op.temporary(yes._replace(dtype="bool")))
    return op.add("SELECT_V2", condition, yes, no, to=to or op.temporary(yes))


def _cast(op: TfliteOperator, x: TfliteTensor) -> None:
    """TOSA rounds a float to the nearest integer, and TFLite towards zero."""
    if op.output.dtype == "uint8" and x.dtype != "uint8":
        raise _refusal(op, "adds 128 to a result of uint8")
    if x.dtype in ("float32", "float16") and op.output.dtype in _INTEGERS:
        if x.dtype == "float16":
            x = op.add("CAST", x, to=op.temporary(x._replace(dtype="float32")))
        op.again(_choose(op, "LESS", (x, 0), op.add("CEIL", x), op.add("FLOOR", x)), to=op.output)


def _round(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter rounds a half upwards, and TFLite to the even side."""
    if x.dtype == "float32":
        below = op.add("FLOOR", x)
        fraction = op.add("SUB", x, below)
        nearest = _choose(op, "LESS", (fraction, 0.5), below, op.add("CEIL", x))
        even = op.add("MUL", op.add("FLOOR", op.add("ADD", op.add("MUL", x, 0.5), 0.5)), 2)
        _choose(op, "EQUAL", (fraction, 0.5), even, nearest, op.output)


def _floor_div(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter multiplies by a reciprocal, so that 41 over 41 falls just short of 1."""
    if x.dtype == "float32":
        divisor = op.inputs[1]
        quotient = op.again(x, divisor, to=op.temporary(op.output))
        above = op.add("ADD", quotient, 1)
        _choose(op, "EQUAL", (op.add("MUL", above, divisor), x), above, quotient, op.output)


def _log_softmax(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter takes the logarithm of a quotient of exponentials, which overflow."""
    if x.dtype == "float32" and x.shape:
        axis = op.constant(np.array([len(x.shape) - 1], "i4"))
        row = x._replace(shape=(*x.shape[:-1], 1))
        shifted = op.add("SUB", x, op.add("REDUCE_MAX", x, axis, to=op.temporary(row), option=True))
        total = op.add("SUM", op.add("EXP", shifted), axis, to=op.temporary(row), option=True)
        op.add("SUB", shifted, op.add("LOG", total), to=op.output)


def _gelu(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter always approximates, and cubes with POW, which takes no negative base."""
    if x.dtype != "float32":
        return
    if op.option(0):
        cube = op.add("MUL", op.add("MUL", x, x), x)
        inner = op.add("ADD", x, op.add("MUL", cube, 0.044715))
        tanh = op.add("TANH", op.add("MUL", inner, math.sqrt(2 / math.pi)))
        op.add("MUL", op.add("MUL", x, 0.5), op.add("ADD", tanh, 1), to=op.output)
        return
    size = op.add("MINIMUM", op.add("ABS", x), 20)  # beyond which erfc is 0
    tail = _erfc(op, op.add("MUL", size, math.sqrt(0.5)))
    op.add("SUB", op.add("RELU", x), op.add("MUL", op.add("MUL", size, 0.5), tail), to=op.output)


def _erfc(op: TfliteOperator, x: TfliteTensor) -> TfliteTensor:
    """Formula 7.1.26 of Abramowitz and Stegun, which errs by 1.5e-7 at most from 0 up."""
    t = op.add("DIV", 1, op.add("ADD", op.add("MUL", x, 0.3275911), 1), to=op.temporary(x))
    series = op.add("MUL", t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = op.add("MUL", op.add("ADD", series, coefficient), t)
    return op.add("MUL", series, op.add("EXP", op.add("MUL", op.add("MUL", x, x), -1)))


def _pow(op: TfliteOperator, x: TfliteTensor) -> None:
    """TOSA's POW takes no negative base, which squares and cubes often have."""
    exponents = op.floats(op.inputs[1]).tolist() if x.dtype == "float32" else []
    if len(exponents) == 1 and exponents[0] in range(2, 9) and x.shape == op.output.shape:
        power = x
        for _ in range(int(exponents[0]) - 2):
            power = op.add("MUL", power, x)
        op.add("MUL", power, x, to=op.output)


def _hybrid(op: TfliteOperator, x: TfliteTensor) -> None:
    """With int8 weights, TFLite first rounds each sample of a float input to 8 bits."""
    at = 2 if op.name == "TRANSPOSE_CONV" else 0
    x, weights = op.inputs[at], op.inputs[1]
    if x.dtype != "float32" or weights.dtype not in ("int8", "uint8"):
        return
    is_depthwise = op.name == "DEPTHWISE_CONV_2D"
    if weights.dtype == "uint8" or (is_depthwise and len(weights.scales) != weights.shape[-1]):
        raise _refusal(op, "scales these weights otherwise, where the input is float32")
    if op.name == "FULLY_CONNECTED":
        depths = [math.prod(x.shape[axis:]) for axis in range(len(x.shape))]
        if weights.shape[1] not in depths:
            raise _refusal(op, "does not round the input to 8 bits")
        first, is_offset = depths.index(weights.shape[1]), bool(op.option(3))
    else:
        is_plain = op.name == "CONV_2D" and weights.shape[-1] == x.shape[-1]
        first, is_offset = 1, not is_plain or len(set(weights.scales)) > 1
    axes = range(first, len(x.shape))
    rounded = _in_8_bits(op, x, axes, is_offset)
    op.again(*op.inputs[:at], rounded, *op.inputs[at + 1 :], to=op.output)


def _in_8_bits(op: TfliteOperator, x: TfliteTensor, axes: range, is_offset: bool) -> TfliteTensor:
    """Floats that are rounded to 255 steps across their range, or to 127 on each side of zero."""
    each = x._replace(shape=tuple(1 if n in axes else size for n, size in enumerate(x.shape)))
    along = op.constant(np.array(axes, "i4"))

    def largest(values: TfliteTensor) -> TfliteTensor:
        return op.add("RELU", op.add("REDUCE_MAX", values, along, to=op.temporary(each), option=1))

    above, below = largest(x), largest(op.add("MUL", x, -1))
    span = op.add("ADD" if is_offset else "MAXIMUM", above, below)
    step = op.add("MAXIMUM", op.add("MUL", span, 1 / (255 if is_offset else 127)), 1e-37)
    return op.add("MUL", op.add("FLOOR", op.add("ADD", op.add("DIV", x, step), 0.5)), step)


def _steps(op: TfliteOperator, aligns_corners: int) -> list[Fraction]:
    """How far a resize moves in its input for each row, and for each column."""
    pairs = list(zip(op.inputs[0].shape[1:3], op.output.shape[1:3], strict=True))
    if len(pairs) != 2 or min(map(min, pairs)) < 1:
        raise _refusal(op, "samples other places, which only fixed sizes let tosapy correct")
    if max(map(max, pairs)) > _LARGEST_IMAGE:
        raise _refusal(
            op, f"samples other places, and TOSA resizes up to {_LARGEST_IMAGE:,} pixels"
        )
    return [
        Fraction(a - 1, b - 1) if aligns_corners and b > 1 else Fraction(a, b) for a, b in pairs
    ]


def _resize_nearest(op: TfliteOperator, x: TfliteTensor) -> None:
    """The converter may round a position where TFLite cuts it, and TFLite works in float32."""
    aligns_corners, centre = op.option(0), Fraction(op.option(1), 2)
    chosen, is_faithful = [], True
    for axis, step in enumerate(_steps(op, aligns_corners), 1):
        places, last = np.arange(op.output.shape[axis]), x.shape[axis] - 1
        positions = (places + float(centre)).astype("f4") * np.float32(step)
        chosen.append(np.minimum(positions.astype("f8") + aligns_corners / 2, last).astype("i4"))
        rounded = (
            2 * places * step.numerator + (step.numerator if centre else step.denominator)
        ) // (2 * step.denominator)
        is_faithful &= np.array_equal(chosen[-1], np.minimum(rounded, last))
    if not is_faithful:
        rows = op.temporary(x._replace(shape=(x.shape[0], len(chosen[0]), *x.shape[2:])))
        op.add("GATHER", x, op.constant(chosen[0]), to=rows, option=1)
        op.add("GATHER", rows, op.constant(chosen[1]), to=op.output, option=2)


def _resize_bilinear(op: TfliteOperator, x: TfliteTensor) -> None:
    """On signed integers TFLite rounds the step to 10 bits, so its positions drift from TOSA's."""
    if x.dtype not in ("int8", "int16") or not x.scales:
        return
    centre, positions, drift = op.option(3) / 2, [], 0.0
    for axis, step in enumerate(_steps(op, op.option(2)), 1):
        places, fixed = np.arange(op.output.shape[axis]), int(1024 * step + Fraction(1, 2))
        both = (places * fixed + int(fixed * centre)) / 1024, (places + centre) * float(step)
        drifting, exact = (np.clip(found - centre, 0, x.shape[axis] - 1) for found in both)
        positions.append(drifting)
        drift += np.abs(drifting - exact).max()
    if drift * 2 ** np.iinfo(x.dtype).bits < 1:
        return
    y = op.add("DEQUANTIZE", x, to=op.temporary(x._replace(dtype="float32", quantization=None)))
    for axis, at in enumerate(positions, 1):
        like = y._replace(shape=(*y.shape[:axis], len(at), *y.shape[axis + 1 :]))
        low, high = (
            op.add(
                "GATHER", y, op.constant(end(at).astype("i4")), to=op.temporary(like), option=axis
            )
            for end in (np.floor, np.ceil)
        )
        shares = op.constant((at % 1).astype("f4").reshape(-1, *[1] * (3 - axis)))
        y = op.add("ADD", low, op.add("MUL", op.add("SUB", high, low), shares))
    op.add("QUANTIZE", y, to=op.output)  # which stays between two inputs, and so cannot wrap


def _scatter(op: TfliteOperator, indices: TfliteTensor) -> None:
    if op.output.dtype == "uint8":
        raise _refusal(op, "on uint8 fills the rest with 128")


_REPAIRS: dict[str, Callable[[TfliteOperator, TfliteTensor], None]] = {
    "AVERAGE_POOL_2D": _pool,
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"], _hybrid),
    "CAST": _cast,
    "FLOOR_DIV": _floor_div,
    "GELU": _gelu,
    "LOG_SOFTMAX": _log_softmax,
    "MAX_POOL_2D": _pool,
    "POW": _pow,
    "QUANTIZE": _quantize,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "ROUND": _round,
    "SCATTER_ND": _scatter,
}
