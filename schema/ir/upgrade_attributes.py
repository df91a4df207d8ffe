"""Attributes of every version, as the internal form wants them.

Values that 1.0 moved into operands become literals, which always follow the written operands.
Where versions differ in meaning, an attribute says so:

- `nan_mode` of ARGMAX may be NEVER_WINS (to 0.70) or RESTARTS (0.80, 0.90).
- `max_shift` of the logical shifts is 31 for every width before 1.0.
- `stretches` lets a 0.60 output be larger than the broadcast of its inputs.
- `bias_first` starts an old TRANSPOSE_CONV2D from the bias, which decides when it overflows.
- `to_the_end` holds the axes on which SLICE takes a size of -1: in MLIR all, else the dynamic ones.
"""

from __future__ import annotations

import sys
from collections.abc import Container
from typing import Any

import numpy as np

from ..numerics import dtypes
from ..numerics.dtypes import DType
from ..numerics.floats import round_to, widen
from ..numerics.packing import packed_size, unpack
from ..spec.versions import Version
from ..written.blocks import CONVOLUTIONS, DYNAMIC, TO_THE_END, Operator, Tensor
from .nodes import Literal

Attributes = dict[str, Any]

_RENAMED = {
    "accum_dtype": "acc_type",
    "then_branch": "then_graph",
    "else_branch": "else_graph",
    "cond_branch": "cond_graph",
    "body_branch": "body_graph",
    "identifier": "operator_name",
    "config": "domain_name",
}
_PROPAGATING = ("MAX_POOL2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "CLAMP", "ARGMAX")

# For each operator: the attributes that are operands now, and the last version that has them.
_MOVED: dict[str, tuple[tuple[str, Version], ...]] = {
    **dict.fromkeys(CONVOLUTIONS, (("input_zp weight_zp", Version.V1_0_PRE),)),
    "AVG_POOL2D": (("input_zp output_zp", Version.V1_0_PRE),),
    "MATMUL": (("a_zp b_zp", Version.V1_0_PRE),),
    "NEGATE": (("input1_zp output_zp", Version.V1_0_PRE),),
    "RESCALE": (("multiplier shift", Version.V0_90), ("input_zp output_zp", Version.V1_0_PRE)),
    "MUL": (("shift", Version.V1_0_PRE),),
    "TABLE": (("table", Version.V1_0_PRE),),
    "RESIZE": (("scale offset border", Version.V1_0_PRE),),
    "PAD": (("padding", Version.V0_80), ("pad_const", Version.V1_0_PRE)),
    "RESHAPE": (("new_shape", Version.V0_80),),
    "SLICE": (("start size", Version.V0_80),),
    "TILE": (("multiples", Version.V0_80),),
}
# These became operands during the pre-release, so the count tells which form a file has.
_FINAL_INPUT_COUNT = {**dict.fromkeys(CONVOLUTIONS, 5), "MATMUL": 4, "MUL": 3, "TABLE": 2}
_FINAL_INPUT_COUNT["RESIZE"] = 4


def upgrade_attributes(
    operator: Operator, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], version: Version
) -> tuple[Attributes, tuple[Literal, ...]]:
    op = operator.op
    if version >= Version.V1_0 and not operator.attributes and op not in ("CLAMP", "SLICE"):
        return {}, ()
    attrs = {_RENAMED.get(name, name): value for name, value in operator.attributes.items()}
    source, weight = ([tensor.dtype for tensor in inputs] + [dtypes.UNKNOWN] * 2)[:2]
    result = outputs[0].dtype if outputs else dtypes.UNKNOWN
    if op == "CLAMP":
        attrs |= {f"{end}_val": _scalar(attrs, end, source) for end in ("min", "max")}
    if op == "SLICE" and inputs:
        attrs[TO_THE_END] = _open_axes(inputs[0], attrs.get(TO_THE_END, False))
    if isinstance(size := attrs.get("block_size"), str) and size != "UNKNOWN":
        attrs["block_size"] = int(size.removeprefix("BLOCK_SIZE_"))
    elif size is not None:
        attrs["block_size"] = f"{size}"
    if version >= Version.V1_0:
        return attrs, ()

    attrs |= _old_meaning(op, attrs, source, result, version)
    if version == Version.V1_0_PRE and len(inputs) == _FINAL_INPUT_COUNT.get(op):
        return attrs, ()
    types = {
        **dict.fromkeys(["input_zp", "input1_zp", "a_zp", "pad_const", "table"], source),
        **dict.fromkeys(["weight_zp", "b_zp"], weight),
        "output_zp": result,
        "shift": dtypes.INT8,
        "multiplier": dtypes.INT32 if attrs.get("scale32") else dtypes.INT16,
    }
    moved = [
        name for names, last in _MOVED.get(op, ()) if version <= last for name in names.split()
    ]
    literals = tuple(_literal(n, attrs.pop(n), types.get(n, dtypes.SHAPE)) for n in moved)
    return attrs, literals


def _open_axes(source: Tensor, everywhere: bool) -> Container[int]:
    if everywhere or not source.ranked:
        return range(sys.maxsize)
    return [axis for axis, size in enumerate(source.shape) if size == DYNAMIC]


def _old_meaning(
    op: str, attrs: Attributes, source: DType, result: DType, version: Version
) -> Attributes:
    meaning: Attributes = {"stretches": True} if version == Version.V0_60 else {}
    if op in _PROPAGATING and attrs.get("nan_mode", "UNKNOWN") == "UNKNOWN":
        meaning["nan_mode"] = "PROPAGATE"
    if op == "PAD":
        meaning["pad_const"] = _scalar(attrs, "pad_const", source)
    elif op == "RESCALE":
        meaning["rounding_mode"] = "DOUBLE_ROUND" if attrs["double_round"] else "SINGLE_ROUND"
        for side, dtype in (("input_unsigned", source), ("output_unsigned", result)):
            meaning[side] = attrs.get(side, False) or dtype in (dtypes.UINT8, dtypes.UINT16)
    elif op in CONVOLUTIONS and "acc_type" not in attrs:
        meaning |= {"acc_type": result.name, "bias_first": op == "TRANSPOSE_CONV2D"}
    elif op == "ARGMAX" and version < Version.V1_0_PRE:
        meaning["nan_mode"] = "NEVER_WINS" if version <= Version.V0_70 else "RESTARTS"
    elif op.startswith("LOGICAL_") and op.endswith("_SHIFT") and version < Version.V1_0_PRE:
        meaning["max_shift"] = 31
    return meaning


def _scalar(attrs: Attributes, stem: str, dtype: DType) -> float | None:
    """A number kept as raw bytes or, before 1.0, as an int32 or a float32. None if it is short."""
    if f"{stem}_int" not in attrs:
        data, stored = attrs[stem if stem in attrs else f"{stem}_val"], dtype.element or dtype
    elif dtype.is_float:
        data, stored = attrs[f"{stem}_fp"], dtypes.FP32
    else:
        return int(attrs[f"{stem}_int"])
    if len(data) < packed_size(1, stored):
        return None
    value = unpack(data, stored, ())
    return float(widen(value, stored)) if stored.is_float else int(value)


def _literal(name: str, value: Any, dtype: DType) -> Literal:
    array = np.array(() if value is None else value, np.float64 if dtype.is_float else np.int64)
    array = array.reshape(-1)
    if dtype.is_float and name == "pad_const":
        array = round_to(array, dtype)
    return Literal(name, array.shape, dtype, value=array)
