"""What the reader and the writer both know: the names of types and enums, and strings."""

from __future__ import annotations

import re

from ...numerics import dtypes
from ...numerics.dtypes import DType, Shape
from ...written.blocks import DYNAMIC

ELEMENT_NAMES: dict[DType, str] = {
    dtypes.BOOL: "i1",
    dtypes.INT4: "i4",
    dtypes.INT8: "i8",
    dtypes.INT16: "i16",
    dtypes.INT32: "i32",
    dtypes.INT48: "i48",
    dtypes.INT64: "i64",
    dtypes.UINT8: "ui8",
    dtypes.UINT16: "ui16",
    dtypes.SHAPE: "index",
    dtypes.FP16: "f16",
    dtypes.BF16: "bf16",
    dtypes.FP32: "f32",
    dtypes.FP64: "f64",
    dtypes.FP8E4M3: "f8E4M3FN",
    dtypes.FP8E5M2: "f8E5M2",
    dtypes.FP8UE8M0: "f8E8M0FNU",
    dtypes.FP6E2M3: "f6E2M3FN",
    dtypes.FP6E3M2: "f6E3M2FN",
    dtypes.FP4E2M1: "f4E2M1FN",
    dtypes.MXINT8: "!tosa.mxint8",  # trunk also has `mxi8`, which LLVM 22 does not read
}

# The dialect's name for each enum of the flatbuffer schema.
ENUM_NAMES = {
    "ResizeMode": "resize_mode",
    "NanPropagationMode": "nan_mode",
    "RoundingMode": "rounding_mode",
    "BlockSize": "block_size",
}
MEMBER_NAMES = {"NEAREST": "NEAREST_NEIGHBOR"}  # where they differ

HIGHEST_RANK = 32  # of a constant: the most that every NumPy holds
PORT_NAME = "tosa.tensor_name"
VERSION_HINT = "tosa.fbs_version"


def tensor_type(shape: Shape | None, element: str) -> str:
    sizes = ["*"] if shape is None else ["?" if n == DYNAMIC else str(n) for n in shape]
    return f"tensor<{'x'.join([*sizes, element])}>"


def quote(text: str | bytes | memoryview) -> str:
    data = text.encode(errors="replace") if isinstance(text, str) else bytes(text)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], data)
    return f'"{escaped.decode()}"'
