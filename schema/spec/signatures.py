"""Operands, ranks and supported types of every operator, and what each type needs of a target.

A row lists one type for each type variable of the operator. `a|b` gives alternatives and `=`
repeats the first type. Then come optional flags: `any` (either profile), `+NAME` (the extension
EXT-NAME), `>=VERSION` and `<VERSION`. Whatever follows from the types alone is deduced.

An operand reads `name:TYPE:RANK`. TYPE is a fixed type in capitals, a type variable of the rows,
`var.zp` for that variable's zero point, or `any`. RANK is `4`, `1+`, `1-4`, or an exact shape such
as `[1]`. A final `!` marks a compile-time constant and a final `*` a list. The variable `acc` is
the attribute `acc_type`. `type_rows` explains the rows.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from ..numerics import dtypes
from ..numerics.dtypes import DType, Shape
from .versions import NEWEST, OLDEST, Version, parse_version

PROFILES = ("PRO-INT", "PRO-FP")
EXTENSIONS = tuple(
    f"EXT-{name}"
    for name in (
        *("INT4", "INT16", "INT64", "BF16", "FP8E4M3", "FP8E5M2", "FFT", "VARIABLE"),
        *("CONTROLFLOW", "DYNAMIC", "DOUBLEROUND", "INEXACTROUND", "SHAPE", "ARGMIN", "MXFP-CONV"),
        *("MX-COMMON", "MX-FP4E2M1", "MX-FP6E2M3", "MX-FP6E3M2", "MX-FP8E4M3", "MX-FP8E5M2"),
        "MX-INT8",
    )
)

_GROUPS = {
    "INT": ("INT8", "INT16", "INT32"),
    "FLOAT": ("FP16", "BF16", "FP32"),
    "FP8": ("FP8E4M3", "FP8E5M2"),
    "MXFP": ("FP8E4M3", "FP8E5M2", "FP6E2M3", "FP6E3M2", "FP4E2M1"),
    "SCALED": tuple(scaled.name for scaled in dtypes.BLOCK_SCALED.values()),
}
_EXTENSION_OF = {
    dtypes.INT4: "INT4",
    dtypes.INT48: "INT16",
    dtypes.INT64: "INT64",
    dtypes.BF16: "BF16",
    dtypes.FP8E4M3: "FP8E4M3",
    dtypes.FP8E5M2: "FP8E5M2",
    dtypes.FP6E2M3: "MX-FP6E2M3",
    dtypes.FP6E3M2: "MX-FP6E3M2",
    dtypes.FP4E2M1: "MX-FP4E2M1",
    dtypes.MXINT8: "MX-INT8",
    dtypes.FP8UE8M0: "MX-COMMON",
}


class Row(NamedTuple):
    types: tuple[DType, ...]
    since: Version
    until: Version
    profiles: frozenset[str]  # any one of them
    extensions: frozenset[str]  # all of them


@functools.cache
def parse_rows(
    text: str, version: Version, near: tuple[DType, ...] = ()
) -> Mapping[tuple[DType, ...], Row]:
    """The rows of `text`, separated by semicolons, that hold in `version`.

    A table can have hundreds. With `near`, those that cannot be these types are left out.
    """
    rows = (row for line in text.split(";") for row in _expand(line.split(), near))
    return {row.types: row for row in rows if row.since <= version <= row.until}


def _expand(words: list[str], near: tuple[DType, ...]) -> Iterator[Row]:
    flags = [word for word in words if word[0] in "+<>" or word == "any"]
    choices = [
        [name for part in word.split("|") for name in _GROUPS.get(part, (part,))]
        for word in words
        if word not in flags
    ]
    for choice, wanted in zip(choices, near, strict=False):
        choice[:] = [name for name in choice if name in ("=", wanted.name)]
    for names in itertools.product(*choices):
        yield _row(tuple(dtypes.DTYPES[names[0] if n == "=" else n] for n in names), flags)


def _row(types: tuple[DType, ...], flags: list[str]) -> Row:
    extensions = {flag[1:] for flag in flags if flag[0] == "+"}
    for dtype in types:
        name = _EXTENSION_OF.get(dtype.element or dtype, "")
        if dtype.element or dtypes.FP8UE8M0 in types:
            extensions.add("MX-COMMON")
            name = name.replace("FP8E", "MX-FP8E")
        extensions |= {name} - {""}
    since = [parse_version(flag[2:]) for flag in flags if flag[0] == ">"]
    if any(name.startswith(("MX", "INT64")) for name in extensions):
        since.append(Version.V1_1)
    elif any(name.startswith("FP8") for name in extensions):
        since.append(Version.V1_0_PRE)
    before = [Version(parse_version(flag[1:]) - 1) for flag in flags if flag[0] == "<"]
    if any(dtype.is_float or dtype.element for dtype in types):
        profiles: tuple[str, ...] = ("PRO-FP",)
    else:
        profiles = PROFILES if "any" in flags or dtypes.INT64 in types else ("PRO-INT",)
    return Row(
        types,
        max(since, default=OLDEST),
        min(before, default=NEWEST),
        frozenset(profiles),
        frozenset(f"EXT-{name}" for name in extensions),
    )


V0_60, V0_70, V0_80, V0_90, V1_0_PRE, V1_0, V1_1 = Version


class Operand(NamedTuple):
    name: str
    type: str
    min_rank: int = 0
    max_rank: float = math.inf
    shape: Shape | None = None
    is_parameter: bool = False
    is_list: bool = False


class Signature(NamedTuple):
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    variables: tuple[str, ...]
    rows: str
    since: Version
    until: Version
    extension: str | None
    parameters: tuple[int, ...]  # the places of those inputs


SIGNATURES: defaultdict[str, list[Signature]] = defaultdict(list)


@lru_cache(1024)
def signature_for(op: str, version: Version, input_count: int) -> Signature | None:
    """The form of the operator in this version, chosen by operand count if it has several."""
    forms = [form for form in SIGNATURES.get(op, ()) if form.since <= version <= form.until]
    return next((f for f in forms if len(f.inputs) == input_count), forms[0] if forms else None)


def spread(operands: Sequence[Operand], count: int) -> Sequence[Operand] | None:
    """One operand for each of `count` tensors, or None if the count is wrong."""
    if operands and operands[-1].is_list and count >= len(operands) - 1:
        return [*operands[:-1], *[operands[-1]] * (count - len(operands) + 1)]
    return operands if len(operands) == count else None


@cache
def _operand(text: str) -> Operand:
    name, type_name, rank = [*text.rstrip("!*").split(":"), "0+"][:3]
    shape = (int(rank[1:-1]),) if rank[0] == "[" else None
    low, _, high = ("1" if shape else rank).rstrip("+").partition("-")
    max_rank = math.inf if rank.endswith("+") else int(high or low)
    return Operand(name, type_name, int(low), max_rank, shape, "!" in text, "*" in text)


def _define(
    ops: str,
    operands: str,
    rows: str = "any",
    since: Version = OLDEST,
    until: Version = NEWEST,
    extension: str | None = None,
) -> None:
    """`rows` starts with the names of its variables and a colon, unless there are none."""
    inputs, outputs = (tuple(map(_operand, side.split())) for side in operands.split("->"))
    variables, _, rows = rows.rpartition(":")
    parameters = tuple(at for at, operand in enumerate(inputs) if operand.is_parameter)
    names = tuple(variables.split())
    form = Signature(inputs, outputs, names, rows, since, until, extension, parameters)
    for op in ops.split():
        SIGNATURES[op].append(form)


# Tensor operators
_ARG_ROWS = """in out: INT8|FLOAT|FP8 INT32; INT16 INT32 +INT16; INT|INT64|FLOAT|FP8 INT64"""
_define("ARGMAX", "input:in:1-4 -> output:out", _ARG_ROWS, until=V0_60)
_define("ARGMAX", "input:in:1+ -> output:out", _ARG_ROWS, since=V0_70)
_define("ARGMIN", "input:in:1+ -> output:out", _ARG_ROWS, since=V1_1, extension="ARGMIN")

_WINDOW = "kernel:SHAPE:[2]! stride:SHAPE:[2]! pad:SHAPE:[4]!"
_AVERAGE = "input:t:4 input_zp:t:[1]! output_zp:t:[1]!"
_AVERAGE_ROWS = "t acc: INT8 INT32; INT16 INT32 +INT16; FP8|FP16 FP16; FLOAT FP32"
_MAX_POOL_ROWS = "t: INT8|FLOAT|FP8; INT16 +INT16"
_define("AVG_POOL2D", f"{_AVERAGE} -> output:t:4", _AVERAGE_ROWS)
_define("AVG_POOL2D_ADAPTIVE", f"{_AVERAGE} {_WINDOW} -> output:t:4", _AVERAGE_ROWS, V1_1)
_define("MAX_POOL2D", "input:t:4 -> output:t:4", _MAX_POOL_ROWS)
_define("MAX_POOL2D_ADAPTIVE", f"input:t:4 {_WINDOW} -> output:t:4", _MAX_POOL_ROWS, V1_1)

_CONV = (
    "input:in:{0} weight:weight:{0} bias:out:1 input_zp:in.zp:[1]! weight_zp:weight.zp:[1]! "
    "-> output:out:{0}"
)
_CONV_ROWS = """in weight out acc: INT8 INT8|INT4 INT32 INT32; INT16 INT8 INT48 INT48;
    FP8|FP16 = FP16 FP16; FP32 = = =; FP16|BF16 = FP32 FP32 <1.0-pre; FP16|BF16 = = FP32 >=1.0-pre;
    FP8 = FP32 FP32 >=1.1"""
_MIXED_CONV_ROWS = f"""{_CONV_ROWS};
    FP8|FP16|SCALED FP8|FP16|SCALED FP16 FP16|FP32 >=1.1;
    FP8|BF16|SCALED FP8|BF16|SCALED BF16 BF16|FP32 >=1.1;
    FP8|FLOAT|SCALED FP8|FLOAT|SCALED FP32 FP32 >=1.1"""
_define("CONV2D TRANSPOSE_CONV2D", _CONV.format(4), _MIXED_CONV_ROWS)
_define("CONV3D", _CONV.format(5), _MIXED_CONV_ROWS)
_define("DEPTHWISE_CONV2D", _CONV.format(4), _CONV_ROWS)
_define(
    "FULLY_CONNECTED",
    _CONV.format(2),
    f"{_CONV_ROWS}; FP16|BF16 = FP32 FP32; BF16 = = =",
    until=V1_0_PRE,
)
_define(
    "CONV2D_BLOCK_SCALED",
    "input_data:t:4 input_scale:scale:4 weight_data:t:4 weight_scale:scale:4 bias:FP32:1 "
    "pad:SHAPE:[4]! stride:SHAPE:[2]! dilation:SHAPE:[2]! -> output:FP32:4",
    "t scale: MXFP FP8UE8M0",
    V1_1,
    extension="MXFP-CONV",
)

_MATMUL = "A:A:{0} B:B:{0} A_zp:A.zp:[1]! B_zp:B.zp:[1]! -> output:out:{0}"
_PLAIN_MATMUL_ROWS = "A B out: INT8 = INT32; INT16 = INT48; FP16 = FP16; FLOAT = FP32"
_MATMUL_ROWS = f"{_PLAIN_MATMUL_ROWS}; FP8 = FP16; FP8 FP8 FP16|FP32 >=1.1"
_define("MATMUL", _MATMUL.format(3), _MATMUL_ROWS, until=V1_0)
_define("MATMUL", _MATMUL.format("2+"), _MATMUL_ROWS, since=V1_1)
_define(
    "MATMUL_T",
    _MATMUL.format("2+"),
    f"""{_PLAIN_MATMUL_ROWS}; FP8|BF16|SCALED FP8|FP16|BF16|SCALED BF16; FP16 FP8|BF16|SCALED BF16;
    FP8|FLOAT|SCALED FP8|FLOAT|SCALED FP32""",
    V1_1,
)
_define(
    "MATMUL_T_BLOCK_SCALED",
    "A_data:t:3 A_scale:scale:3 B_data:t:3 B_scale:scale:3 -> output:FP32:3",
    "t scale: MXFP|MXINT8 FP8UE8M0",
    V1_1,
)

_SPECTRUM = "-> output_real:t:3 output_imag:t:3"
_define("FFT2D", f"input_real:t:3 input_imag:t:3 {_SPECTRUM}", "t: FP32", extension="FFT")
_define("RFFT2D", f"input_real:t:3 {_SPECTRUM}", "t: FP32", extension="FFT")

# Activation functions and elementwise operators
_ACTIVATION = "input:t -> output:t"
_UNARY = "input1:t -> output:t"
_BINARY = "input1:t input2:t -> output:t"
_define("CLAMP", _ACTIVATION, "t: INT8|FLOAT; INT16 +INT16")
_define("SIGMOID TANH", _ACTIVATION, "t: FLOAT")
_define("CEIL EXP FLOOR LOG RECIPROCAL RSQRT", _UNARY, "t: FLOAT")
_define("ERF", _ACTIVATION, "t: FLOAT", V0_80)
_define("COS SIN", _UNARY, "t: FLOAT", V1_0_PRE)
_define("ABS", _UNARY, "t: INT32|INT64|FLOAT")
_define("BITWISE_NOT", _UNARY, "t: INT|INT64")
_define("CLZ", _UNARY, "t: INT32|INT64")
_define("LOGICAL_NOT", _UNARY, "t: BOOL any")
_define("NEGATE", "input1:t input1_zp:t:[1]! output_zp:t:[1]! -> output:t", "t: INT|INT64|FLOAT")

_define("ADD SUB", _BINARY, "t: INT32|INT64|FLOAT any; SHAPE any >=0.80 <0.90")
_define("INTDIV", _BINARY, "t: INT32|INT64 any; SHAPE any >=0.80 <0.90")
_define("ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR", _BINARY, "t: INT|INT64")
_define("LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT", _BINARY, "t: INT|INT64 any")
_define("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", _BINARY, "t: BOOL any")
_define("MAXIMUM MINIMUM", _BINARY, "t: INT32|INT64|FLOAT")
_define("POW", _BINARY, "t: FLOAT")
_MUL = "input1:in input2:in shift:INT8:{}! -> output:out"
_MUL_ROWS = "in out: INT8|INT16 INT32; INT32|INT64|FLOAT = any; SHAPE = any >=0.80 <0.90"
_define("MUL", _MUL.format("0-1"), _MUL_ROWS, until=V1_0_PRE)
_define("MUL", _MUL.format("[1]"), _MUL_ROWS, since=V1_0)
_define("TABLE", "input1:in table:in:1! -> output:out", "in out: INT8 INT8; INT16 INT32 +INT16")
_define("SELECT", "input1:BOOL input2:t input3:t -> output:t", "t: BOOL any; INT|INT64|FLOAT")
_define("EQUAL GREATER GREATER_EQUAL", "input1:t input2:t -> output:BOOL", "t: INT32|INT64|FLOAT")

# Reductions
for _ops, _rows in {
    "REDUCE_ALL REDUCE_ANY": "t: BOOL any",
    "REDUCE_MAX REDUCE_MIN": "t: INT|INT64|FLOAT",
    "REDUCE_PRODUCT": "t: FLOAT",
    "REDUCE_SUM": "t: INT32|INT64|FLOAT",
}.items():
    _define(_ops, "input:t:1-4 -> output:t:1-4", _rows, until=V0_70)
    _define(_ops, "input:t:1+ -> output:t:1+", _rows, since=V0_80)

# Data layout
_PADDABLE = "t: BOOL any; INT|INT64|FLOAT|FP8"
_MOVABLE = f"{_PADDABLE}|SCALED"
_MOVABLE_OR_SHAPE = f"{_MOVABLE}; SHAPE any >=0.80 <0.90"
_define("CONCAT", "input1:t* -> output:t:1+", _MOVABLE_OR_SHAPE, V0_80, V0_90)
_define("CONCAT", "input1:t:1+* -> output:t:1+", _MOVABLE, until=V0_70)
_define("CONCAT", "input1:t:1+* -> output:t:1+", f"{_MOVABLE}; INT16 +INT16", V1_0_PRE)
for _rank, _since, _until in (("0+", V0_60, V0_60), ("1+", V0_70, NEWEST)):
    for _op, _parameters, _rows in (
        ("PAD", "padding:SHAPE:1! pad_const:t:[1]!", _PADDABLE),
        ("REVERSE", "", _MOVABLE_OR_SHAPE),
        ("SLICE", "start:SHAPE:1! size:SHAPE:1!", _MOVABLE),
        ("TILE", "multiples:SHAPE:1!", _MOVABLE),
        ("TRANSPOSE", "", _MOVABLE),
    ):
        _define(_op, f"input1:t:{_rank} {_parameters} -> output:t:{_rank}", _rows, _since, _until)
_define("RESHAPE", "input1:t shape:SHAPE:1! -> output:t", _MOVABLE)
_define("RESHAPE_BLOCK_SCALED", "input:t new_value_shape:SHAPE:1! -> output:t", _PADDABLE, V1_1)
_define(
    "RESHAPE_BLOCK_SCALED",
    "input:t:1+ input_scale:scale:1+ new_value_shape:SHAPE:1! -> output:t:1+ output_scale:scale:1+",
    "t scale: MXFP|MXINT8 FP8UE8M0",
    V1_1,
)

# Scatter and gather
_INDEXED = """t index: INT|FLOAT|FP8 INT32; INT|BOOL|SCALED INT32 any >=1.1;
    INT|INT64|BOOL|FLOAT|FP8|SCALED INT64"""
_ROWS_OF = "indices:index:2 row_count:INT32:[1]!"
_define("GATHER", "values:t:3 indices:index:2 -> output:t:3", _INDEXED)
_define("SCATTER", "values_in:t:3 indices:index:2 input:t:3 -> values_out:t:3", _INDEXED)
_define("ROW_GATHER", f"values:t:3 {_ROWS_OF} -> output:t:3", f"{_INDEXED}; INT64 INT32", V1_1)
_define("ROW_GATHER_BLOCK_SCALED", f"values:t:3 {_ROWS_OF} -> output:t:3", _INDEXED, V1_1)
_define(
    "ROW_GATHER_BLOCK_SCALED",
    f"values:t:3 scales:scale:3 {_ROWS_OF} -> output:t:3 output_scale:scale:3",
    "t scale index: MXFP|MXINT8 FP8UE8M0 INT32|INT64",
    V1_1,
)

# Image and type conversion
_define(
    "RESIZE",
    "input:in:4 scale:SHAPE:[4]! offset:SHAPE:[2]! border:SHAPE:[2]! -> output:out:4",
    "in out: INT8 INT8|INT32; INT16 INT16|INT48 +INT16; FLOAT =; FP8|SCALED = >=1.1",
)
_define(
    "CAST",
    "input:in -> output:out",
    """in out: BOOL INT; INT BOOL|FLOAT; INT8 INT16|INT32; INT16 INT8|INT32; INT32 INT8|INT16;
    FLOAT INT|FP8; FP16|BF16 FP32; FP32 FP16|BF16; FP8 FLOAT; BOOL|INT32 INT64; INT64 BOOL|INT32;
    BOOL FP32 >=1.1; FP32 BOOL >=1.1; FLOAT|FP8 SCALED; SCALED FLOAT|FP8""",
)
_define(
    "CAST_FROM_BLOCK_SCALED",
    "input_data:in:1+ input_scale:scale:1+ -> output:out:1+",
    "in scale out: MXFP|MXINT8 FP8UE8M0 BF16|FP32",
    V1_1,
)
_define(
    "CAST_TO_BLOCK_SCALED",
    "input_data:in:1+ -> output_data:out:1+ output_scale:scale:1+",
    "in out scale: BF16|FP32 MXFP|MXINT8 FP8UE8M0",
    V1_1,
)
_define(
    "RESCALE",
    "input:in multiplier:any:1! shift:INT8:1! input_zp:in:[1]! output_zp:out:[1]! -> output:out",
    """in out: INT|INT48 INT; UINT8 INT8|INT16 <1.0; UINT16 INT16 <1.0; INT8|INT16 UINT8 <1.0;
    INT16 UINT16 <1.0""",
)

# Data nodes, custom operators, control flow and variables
_STORABLE = "t: BOOL|INT|INT64|FLOAT|FP8|SCALED any"
_define(
    "CONST",
    "-> output:t",
    f"{_STORABLE}; INT4|INT48|MXFP|MXINT8|FP8UE8M0; UINT8|UINT16 <1.0; SHAPE any >=0.80 <0.90",
)
_define("IDENTITY", _UNARY, f"{_STORABLE}; INT4|INT48 >=0.90")
_define("CUSTOM", "input_list:any* -> output_list:any*")
_define("COND_IF", "condition:BOOL input_list:any* -> output_list:any*", extension="CONTROLFLOW")
_define("WHILE_LOOP", "input_list:any* -> output_list:any*", extension="CONTROLFLOW")
_define("VARIABLE", "->", since=V0_80, extension="VARIABLE")
_define("VARIABLE_READ", "-> output:any", since=V0_80, extension="VARIABLE")
_define("VARIABLE_WRITE", "input1:any ->", since=V0_80, extension="VARIABLE")

# Shape operators
_SHAPES = "input1:SHAPE:1 input2:SHAPE:1"
_MEASURABLE = f"{_MOVABLE}|MXFP|MXINT8|FP8UE8M0"
_define("CONST_SHAPE", "-> output:SHAPE:1", since=V0_90)
_define("DIM", "input1:t:1+ -> output:SHAPE:0", _MEASURABLE, V0_80, V0_80)
_define("DIV_SHAPE", f"{_SHAPES} -> output:SHAPE:1", since=V0_90, until=V1_0_PRE)
for _since, _until, _extension in ((V0_90, V1_0_PRE, None), (V1_1, NEWEST, "SHAPE")):
    for _ops, _operands, _rows in (
        ("DIM", "input1:t:1+ -> output:SHAPE:1", _MEASURABLE),
        ("ADD_SHAPE SUB_SHAPE MUL_SHAPE", f"{_SHAPES} -> output:SHAPE:1", "any"),
        ("CONCAT_SHAPE", "input:SHAPE:1* -> output:SHAPE:1", "any"),
    ):
        _define(_ops, _operands, _rows, _since, _until, _extension)
for _ops, _operands in {
    "DIV_CEIL_SHAPE DIV_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE": f"{_SHAPES} -> output:SHAPE:1",
    "EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE": "input:SHAPE:1 -> output:SHAPE:1",
    "SLICE_SHAPE": "input:SHAPE:1 start:INT32:[1]! size:INT32:[1]! -> output:SHAPE:1",
    "ASSERT_EQUAL_SHAPE": "input1:SHAPE:1! input2:SHAPE:1! ->",
}.items():
    _define(_ops, _operands, since=V1_1, extension="SHAPE")
