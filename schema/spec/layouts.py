"""The file layouts of TOSA 1.0 and 1.1, and the wider ones of graphs that were read from MLIR."""

from __future__ import annotations

from dataclasses import replace

from . import old_layouts
from .layout import Enum, Layout, counted, fields
from .old_layouts import STRUCTURE
from .versions import Version

_OPS = """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV
    LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL
    POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN
    SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT
    REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE
    CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE
    SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE
    MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED
    MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER
    MATMUL_T ARGMIN"""

_NAN_MODE = "nan_mode:NanPropagationMode"
_POOL = "kernel:[i32] stride:[i32] pad:[i32]"

# Operators that are not listed have a table without fields.
_ATTRIBUTES = {
    "ARGMAX ARGMIN REDUCE_MAX REDUCE_MIN": f"axis:i32 {_NAN_MODE}",
    "REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM CONCAT REVERSE DIM": "axis:i32",
    "MAXIMUM MINIMUM MAX_POOL2D_ADAPTIVE": _NAN_MODE,
    "AVG_POOL2D": f"{_POOL} acc_type:DType",
    "AVG_POOL2D_ADAPTIVE": "acc_type:DType",
    "MAX_POOL2D": f"{_POOL} {_NAN_MODE}",
    "CONV2D CONV3D DEPTHWISE_CONV2D": (
        "pad:[i32] stride:[i32] dilation:[i32] local_bound:bool acc_type:DType"
    ),
    "TRANSPOSE_CONV2D": "out_pad:[i32] stride:[i32] local_bound:bool acc_type:DType",
    "FFT2D": "inverse:bool local_bound:bool",
    "RFFT2D": "local_bound:bool",
    "CLAMP": f"min_val:[u8] max_val:[u8] {_NAN_MODE}",
    "ARITHMETIC_RIGHT_SHIFT": "round:bool",
    "TRANSPOSE": "perms:[i32]",
    "RESIZE": "mode:ResizeMode",
    "CAST": "input_unsigned:bool",
    "RESCALE": (
        "scale32:bool rounding_mode:RoundingMode per_channel:bool "
        "input_unsigned:bool output_unsigned:bool"
    ),
    "CUSTOM": "operator_name:string domain_name:string implementation_attrs:[u8]",
    "COND_IF": "then_graph:string else_graph:string",
    "WHILE_LOOP": "cond_graph:string body_graph:string",
    "ASSERT_EQUAL_SHAPE": "allow_broadcast:bool",
    "MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED CONV2D_BLOCK_SCALED "
    "RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED": "block_size:BlockSize",
}

_APPENDED = {
    "TosaGraph": "software_version:SoftwareVersion compatibility:SerializationCompatibility",
    "TosaBasicBlock": "shapes:[TosaShape]",
    "TosaOperator": "location:OpLocation",
    "TosaTensor": (
        "variable:bool is_unranked:bool variable_name:string offset:u64 size:u64 scale_type:DType "
        "scale_data:[u8] block_shape:BlockShape scale_offset:u64 scale_size:u64"
    ),
    "TosaShape": "name:string rank:u32 data:[u8]",
    "OpLocation": "text:string",
    "SoftwareVersion": "_major:i32=-1 _minor:i32=-1 _micro:i32=-1 _modifier:string",
    "SerializationCompatibility": "min_reader_version:SoftwareVersion features:u64",
}

_SPELLINGS = {
    "ARGMAX": "ArgMax",
    "ARGMIN": "ArgMin",
    "MATMUL": "MatMul",
    "INTDIV": "IntDiv",
    "FFT2D": "FFT2d",
    "RFFT2D": "RFFT2d",
}

# The newest writer whose files we know whole, and its feature bits (MXFP, CAST_INPUT_UNSIGNED).
KNOWN_WRITER = (2026, 11)
KNOWN_FEATURES = 0b111


def _table_name(op: str) -> str:
    return "".join(_SPELLINGS.get(word, word.capitalize()) for word in op.split("_")) + "Attribute"


def _layout() -> Layout:
    attribute_of = {op: _table_name(op) for op in _OPS.split()}
    tables = dict.fromkeys(attribute_of.values(), "")
    for operators, text in _ATTRIBUTES.items():
        tables |= {attribute_of[op]: text for op in operators.split()}
    for name in STRUCTURE | _APPENDED:
        tables[name] = f"{STRUCTURE.get(name, '')} {_APPENDED.get(name, '')}"
    enums = {
        "Op": counted(f"UNKNOWN {_OPS}"),
        "Attribute": counted(" ".join(["NONE", *attribute_of.values()]), "u8"),
        "DType": counted(
            "UNKNOWN BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2 "
            "FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8"
        ),
        "ResizeMode": counted("UNKNOWN NEAREST BILINEAR"),
        "NanPropagationMode": counted("UNKNOWN PROPAGATE IGNORE"),
        "RoundingMode": counted("UNKNOWN SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND"),
        "BlockSize": Enum({0: "UNKNOWN", 1: "BLOCK_SIZE_1", 32: "BLOCK_SIZE_32"}),
        "BlockShape": Enum({0: "UNKNOWN", 32: "BLOCK_SHAPE_32"}),
    }
    parsed = {name: fields(text) for name, text in tables.items()}
    return Layout(Version.V1_1, enums, parsed, attribute_of)


V1_1 = _layout()
V1_0 = replace(V1_1, version=Version.V1_0)  # one schema serves both; the stamp picks the rules


DIALECT_LAYOUTS = {
    layout.version: replace(layout, is_dialect=True)
    for layout in (old_layouts.V1_0_PRE, V1_0, V1_1)
}
