"""File layouts from 0.60 to the pre-release of 1.0, each as a change to the one before."""

from __future__ import annotations

from .layout import Layout, counted, fields
from .versions import Version

_OPS_0_60 = """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL MAX_POOL2D
    TRANSPOSE_CONV2D CLAMP RESERVED SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
    BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
    MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ EXP FLOOR LOG LOGICAL_NOT NEGATE
    RECIPROCAL RSQRT SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN
    REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE
    CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP FFT2D RFFT2D"""

# Attribute tables in the order of the union: the operators that use each, and its fields.
_ATTRIBUTES_0_60 = {
    "Pool": (
        "AVG_POOL2D MAX_POOL2D",
        "pad:[i32] kernel:[i32] stride:[i32] input_zp:i32 output_zp:i32 accum_dtype:DType",
    ),
    "Conv": (
        "CONV2D CONV3D DEPTHWISE_CONV2D",
        "pad:[i32] stride:[i32] dilation:[i32] input_zp:i32 weight_zp:i32",
    ),
    "TransposeConv": (
        "TRANSPOSE_CONV2D",
        "out_pad:[i32] stride:[i32] output_shape:[i32] input_zp:i32 weight_zp:i32",
    ),
    "Pad": ("PAD", "padding:[i32] pad_const_int:i32 pad_const_fp:[u8]"),
    "Axis": (
        "ARGMAX CONCAT REVERSE DIM CONCAT_SHAPE "
        "REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM",
        "axis:i32",
    ),
    "Reshape": ("RESHAPE", "new_shape:[i32]"),
    "Slice": ("SLICE", "start:[i32] size:[i32]"),
    "Tile": ("TILE", "multiples:[i32]"),
    "Resize": ("RESIZE", "scale:[i16] offset:[i16] border:[i16] mode:ResizeMode"),
    "Clamp": ("CLAMP", "min_int:i32 max_int:i32 min_fp:[u8] max_fp:[u8]"),
    "Rescale": (
        "RESCALE",
        "input_zp:i32 output_zp:i32 multiplier:[i32] shift:[i32] "
        "scale32:bool double_round:bool per_channel:bool",
    ),
    "Mul": ("MUL", "shift:i32"),
    "ArithmeticRightShift": ("ARITHMETIC_RIGHT_SHIFT", "round:bool"),
    "CondIf": ("COND_IF", "then_branch:string else_branch:string"),
    "WhileLoop": ("WHILE_LOOP", "cond_branch:string body_branch:string"),
    "Transpose": ("TRANSPOSE", "perms:[i32]"),
    "Table": ("TABLE", "table:[i16]"),
    "MatMul": ("MATMUL", "a_zp:i32 b_zp:i32"),
    "FullyConnected": ("FULLY_CONNECTED", "input_zp:i32 weight_zp:i32"),
    "Negate": ("NEGATE", "input1_zp:i32 output_zp:i32"),
    "Custom": ("CUSTOM", "identifier:string config:string implementation_attrs:[u8]"),
    "FFT": ("FFT2D", "inverse:bool"),
}

STRUCTURE = {
    "TosaGraph": "version:Version regions:[TosaRegion]",
    "Version": "_major:i32=-1 _minor:i32=-1 _patch:i32=-1 _draft:bool=1",
    "TosaRegion": "name:string blocks:[TosaBasicBlock]",
    "TosaBasicBlock": (
        "name:string operators:[TosaOperator] tensors:[TosaTensor] inputs:[string] outputs:[string]"
    ),
    "TosaOperator": (
        "op:Op attribute_type:Attribute attribute:union inputs:[string] outputs:[string]"
    ),
    "TosaTensor": "name:string shape:[i32] type:DType data:[u8]",
}


def _first_layout() -> Layout:
    tables = STRUCTURE | {"Version": "_major:i32 _minor:i32=60 _patch:i32 _draft:bool"}
    attribute_of: dict[str, str] = {}
    for stem, (operators, text) in _ATTRIBUTES_0_60.items():
        tables[f"{stem}Attribute"] = text
        attribute_of |= dict.fromkeys(operators.split(), f"{stem}Attribute")
    enums = {
        "Op": counted(_OPS_0_60),
        "DType": counted("UNKNOWN BOOL UINT8 INT4 INT8 INT16 INT32 INT48 FP32 UINT16 FP16 BF16"),
        "ResizeMode": counted("UNKNOWN NEAREST BILINEAR"),
        "NanPropagationMode": counted("UNKNOWN PROPAGATE IGNORE"),
        "Attribute": counted("NONE " + " ".join(f"{s}Attribute" for s in _ATTRIBUTES_0_60), "u8"),
    }
    parsed = {name: fields(text) for name, text in tables.items()}
    return Layout(Version.V0_60, enums, parsed, attribute_of)


def _revise(
    base: Layout,
    version: Version,
    *,
    values: dict[str, str] | None = None,
    dropped: str = "",
    appended: dict[str, str] | None = None,
    replaced: dict[str, str] | None = None,
    attribute_of: dict[str, str] | None = None,
) -> Layout:
    """`values` grow enums, `dropped` leave the union, and tables gain or replace fields."""
    enums = dict(base.enums)
    for name, more in (values or {}).items():
        kept = [value for value in enums[name].names.values() if value not in dropped.split()]
        enums[name] = counted(" ".join([*kept, more]), enums[name].scalar)
    tables = {name: table for name, table in base.tables.items() if name not in dropped.split()}
    tables |= {name: {**tables[name], **fields(text)} for name, text in (appended or {}).items()}
    tables |= {name: fields(text) for name, text in (replaced or {}).items()}
    return Layout(version, enums, tables, {**base.attribute_of, **(attribute_of or {})})


V0_60 = _first_layout()
# Some files that shipped with 0.60 still state an accumulator, a field that its schema dropped.
V0_60_EARLY = _revise(
    V0_60,
    Version.V0_60,
    appended={
        f"{stem}Attribute": "accum_dtype:DType"
        for stem in ("Conv", "TransposeConv", "MatMul", "FullyConnected")
    },
)
V0_70 = _revise(V0_60, Version.V0_70, replaced={"Version": STRUCTURE["Version"]})
V0_80 = _revise(
    V0_70,
    Version.V0_80,
    values={"DType": "SHAPE", "Op": "ERF DIM", "Attribute": "RFFTAttribute"},
    appended={
        "TosaTensor": "variable:bool is_unranked:bool variable_name:string",
        "RescaleAttribute": "input_unsigned:bool output_unsigned:bool",
        "ConvAttribute": "local_bound:bool",
        "TransposeConvAttribute": "local_bound:bool",
        "FFTAttribute": "local_bound:bool",
    },
    replaced={
        "RFFTAttribute": "local_bound:bool",
        "CustomAttribute": "operator_name:string domain_name:string implementation_attrs:[u8]",
    },
    attribute_of={"RFFT2D": "RFFTAttribute"},
)
V0_90 = _revise(
    V0_80,
    Version.V0_90,
    values={"Op": "CONST_SHAPE CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE DIV_SHAPE"},
)
V1_0_PRE = _revise(
    V0_90,
    Version.V1_0_PRE,
    values={
        "DType": "FP8E4M3 FP8E5M2",
        "Op": "COS SIN",
        "Attribute": "RandUniformAttribute NanPropagationAttribute",
    },
    dropped="ReshapeAttribute SliceAttribute TileAttribute",
    appended={"ConvAttribute": "acc_type:DType", "AxisAttribute": "nan_mode:NanPropagationMode"},
    replaced={
        "PoolAttribute": "pad:[i32] kernel:[i32] stride:[i32] input_zp:i32 output_zp:i32 "
        "acc_type:DType nan_mode:NanPropagationMode",
        "TransposeConvAttribute": "out_pad:[i32] stride:[i32] input_zp:i32 weight_zp:i32 "
        "local_bound:bool acc_type:DType",
        "PadAttribute": "pad_const:[u8]",
        "ClampAttribute": "min_val:[u8] max_val:[u8] nan_mode:NanPropagationMode",
        "RescaleAttribute": "input_zp:i32 output_zp:i32 scale32:bool double_round:bool "
        "per_channel:bool input_unsigned:bool output_unsigned:bool",
        "CondIfAttribute": "then_graph:string else_graph:string",
        "WhileLoopAttribute": "cond_graph:string body_graph:string",
        "RandUniformAttribute": "use_seed:bool",
        "NanPropagationAttribute": "nan_mode:NanPropagationMode",
    },
    attribute_of=dict.fromkeys(["MAXIMUM", "MINIMUM"], "NanPropagationAttribute"),
)
# From December 2024 the zero points of convolutions are operands, and the later fields move up.
V1_0_PRE_LATE = _revise(
    V1_0_PRE,
    Version.V1_0_PRE,
    replaced={
        "ConvAttribute": "pad:[i32] stride:[i32] dilation:[i32] local_bound:bool acc_type:DType",
        "TransposeConvAttribute": "out_pad:[i32] stride:[i32] local_bound:bool acc_type:DType",
    },
)
