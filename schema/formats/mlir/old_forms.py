"""Operations as LLVM spelt them before TOSA 1.0, in the words of 1.0's pre-release.

That layout has every old operator with the meaning that the dialect gives it, so the upgrades of
`ir` do the rest. The dialect changed one operator at a time, so any mixture of forms is read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ...layouts.current import V1_0
from ...numerics import dtypes
from ...numerics.dtypes import INT8, INT16, INT32, INT64, SHAPE, Array, DType, Shape
from ...numerics.floats import widen
from ...written.blocks import CONVOLUTIONS, DYNAMIC, Tensor
from .ages import broadcast_operands
from .step import Step

_WINDOWED = tuple(op for op in CONVOLUTIONS if op != "FULLY_CONNECTED")
_SHAPE_ATTRIBUTES = {"RESHAPE": ("new_shape",), "SLICE": ("start", "size"), "TILE": ("multiples",)}


class Target(Protocol):
    """The block that is being written."""

    def constant(self, step: Step, role: str, value: Array, dtype: DType) -> Tensor: ...

    def absorb(self, step: Step, operand: Tensor, role: str) -> Array:
        """The value of an operand that has to be an attribute."""

    def raise_rank(self, step: Step, operand: int, shape: Shape) -> Tensor: ...


def respell(step: Step, block: Target) -> None:
    zero_points = step.stated.pop("quantization_info", {})
    if not isinstance(zero_points, dict):
        raise step.error("needs zero points in quantization_info")
    step.stated |= zero_points
    if count := broadcast_operands(step.op):
        _equalise_ranks(step, block, count)
    if step.op == "CUSTOM":
        _custom(step)
    elif step.inputs and step.outputs and (form := _FORMS.get(step.op)):
        form(step, block)


def _equalise_ranks(step: Step, block: Target, count: int) -> None:
    """Before 1.0 the dialect lines up operands at their last axes, as NumPy does."""
    operands = step.inputs[:count]
    rank = max((len(tensor.shape) for tensor in operands if tensor.ranked), default=0)
    for position, tensor in enumerate(operands):
        if tensor.ranked and len(tensor.shape) < rank:
            shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
            step.inputs[position] = block.raise_rank(step, position, shape)


def _scalar(step: Step, block: Target, operand: Tensor, role: str) -> float:
    value = block.absorb(step, operand, role)
    if value.size != 1 or operand.dtype.element:
        raise step.error(f"needs one number for {role}, not {operand.describe()}")
    number: float = (widen(value, operand.dtype) if operand.dtype.is_float else value).item()
    return number


def _integers(step: Step, block: Target, operand: Tensor, role: str) -> Array:
    if not operand.dtype.is_integer:
        raise step.error(f"needs integers for {role}, not {operand.describe()}")
    return block.absorb(step, operand, role).reshape(-1)


def _zero_point_operands(step: Step, block: Target, first: int, names: tuple[str, str]) -> None:
    if len(step.inputs) != first + 2:
        return
    sides = step.inputs[0], step.outputs[0]
    for name, operand, side in zip(names, step.inputs[first:], sides, strict=True):
        value = _scalar(step, block, operand, name)
        is_unsigned = side.dtype.is_integer and side.dtype.low == 0
        step.attrs[name] = value % (1 << side.dtype.bits) if is_unsigned else value
    del step.inputs[first:]


def _default_accumulator(step: Step, dtype: DType) -> None:
    if "acc_type" not in step.stated:
        step.attrs["acc_type"] = (dtypes.FP32 if dtype is dtypes.BF16 else dtype).name


def _convolution(step: Step, block: Target) -> None:
    _default_accumulator(step, step.outputs[0].dtype)
    if step.op == "TRANSPOSE_CONV2D":
        step.stated.pop("out_shape", None)  # the type of the result says the same
        if "dilation" in step.stated and set(step.integers("dilation")) != {1}:
            raise step.scanner.unsupported("TOSA has no dilation here", step.operation.at)


def _average_pool(step: Step, block: Target) -> None:
    _default_accumulator(step, dtypes.FP32 if step.dtype.is_float else INT32)
    _zero_point_operands(step, block, 1, ("input_zp", "output_zp"))


def _negate(step: Step, block: Target) -> None:
    if "input_zp" in step.stated:
        step.stated["input1_zp"] = step.take("input_zp")
    _zero_point_operands(step, block, 1, ("input1_zp", "output_zp"))


def _clamp(step: Step, block: Target) -> None:
    """Both kinds of bound are stated, in wide types, and the input's type picks one kind."""
    used, unused = ("fp", "int") if step.dtype.is_float else ("int", "fp")
    for end in ("min", "max"):
        step.stated.pop(f"{end}_{unused}", None)
        if f"{end}_val" not in step.stated:
            name = f"{end}_{used}"
            bound = step.number(name, step.take(name))
            if step.dtype.is_integer:
                bound = min(max(bound, step.dtype.low), step.dtype.high)
            step.attrs[f"{end}_val"] = step.packed(name, bound)


def _rescale(step: Step, block: Target) -> None:
    if "rounding_mode" in step.stated:
        modes = list(V1_0.enums["RoundingMode"].numbers)[1:]
        mode = step.member("rounding_mode", step.take("rounding_mode"), modes)
        if mode == "INEXACT_ROUND":
            raise step.error("has INEXACT_ROUND, among operations from before TOSA 1.0")
        step.attrs["double_round"] = mode == "DOUBLE_ROUND"
    else:
        step.attrs["double_round"] = step.flag("double_round", step.take("double_round"))
    scale32 = step.attrs["scale32"] = step.flag("scale32", step.take("scale32"))
    if len(step.inputs) == 1:
        for name, dtype in (("multiplier", INT32 if scale32 else INT16), ("shift", INT8)):
            value = np.array(step.integers(name, dtype))
            step.inputs.append(block.constant(step, name, value, dtype))
    if len(step.inputs) == 3:
        for name in ("input_zp", "output_zp"):
            step.attrs[name] = step.integer(name, step.take(name))
    _zero_point_operands(step, block, 3, ("input_zp", "output_zp"))


def _shape_attributes(step: Step, block: Target) -> None:
    if len(step.inputs) > 1:
        return
    result = step.outputs[0]
    for name in _SHAPE_ATTRIBUTES[step.op]:
        # Some producers write MLIR's own mark for a dynamic size.
        sizes = [DYNAMIC if size == INT64.low else size for size in step.integers(name, INT64)]
        if step.op == "RESHAPE" and sizes.count(DYNAMIC) > 1 and len(sizes) == len(result.shape):
            pairs = zip(sizes, result.shape, strict=True)
            sizes = [declared if size == DYNAMIC else size for size, declared in pairs]
        step.inputs.append(block.constant(step, name, np.array(sizes), SHAPE))


def _pad(step: Step, block: Target) -> None:
    """Without a value, the padding is the zero point."""
    if len(step.inputs) > 1 and step.inputs[1].dtype is not SHAPE:
        padding = _integers(step, block, step.inputs[1], "padding")
        step.inputs[1] = block.constant(step, "padding", padding, SHAPE)
    value: float = 0
    if "input_zp" in step.stated:
        value = step.integer("input_zp", step.take("input_zp"))
    if len(step.inputs) == 3:
        value = _scalar(step, block, step.inputs.pop(), "pad_const")
    step.attrs["pad_const"] = step.packed("pad_const", value)


def _argmax(step: Step, block: Target) -> None:
    """LLVM passed over NaN until the dialect gained a `nan_mode`."""
    step.stated.setdefault("nan_mode", "IGNORE")


def _transpose(step: Step, block: Target) -> None:
    if len(step.inputs) == 2:
        step.attrs["perms"] = tuple(_integers(step, block, step.inputs.pop(), "perms").tolist())


def _resize(step: Step, block: Target) -> None:
    if len(step.inputs) == 1:
        step.attrs |= {name: step.integers(name) for name in ("scale", "offset", "border")}


def _custom(step: Step) -> None:
    for old, new in (("identifier", "operator_name"), ("config", "domain_name")):
        if old in step.stated:
            step.stated[new] = step.take(old)
    step.stated = {"domain_name": b"", "implementation_attrs": b""} | step.stated


_FORMS: dict[str, Callable[[Step, Target], None]] = {
    **dict.fromkeys(_WINDOWED, _convolution),
    **dict.fromkeys(_SHAPE_ATTRIBUTES, _shape_attributes),
    "ARGMAX": _argmax,
    "AVG_POOL2D": _average_pool,
    "CLAMP": _clamp,
    "NEGATE": _negate,
    "PAD": _pad,
    "RESCALE": _rescale,
    "RESIZE": _resize,
    "TRANSPOSE": _transpose,
}
