"""Which TOSA a file is written in, and its older operations in the words of 1.0's pre-release.

Few files state their version, so their spelling decides.

That layout has every old operator with the meaning that the dialect gives it, so the upgrades of
`ir` do the rest. The dialect changed one operator at a time, so any mixture of forms is read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ...errors import InputError
from ...graph.blocks import CONVOLUTIONS, DYNAMIC, Block, Tensor
from ...graph.nodes import Node
from ...graph.upgrade import upgrade_block
from ...numerics import dtypes
from ...numerics.dtypes import INT8, INT16, INT32, INT64, SHAPE, Array, DType, Shape
from ...numerics.floats import widen
from ...spec.layout import proposed_version
from ...spec.layouts import V1_0
from ...spec.signatures import signature_for
from ...spec.versions import Version
from .symbols import Module
from .syntax import VERSION_HINT, Operation
from .translation import Translation

_OLD_NAMES = {
    "tosa.div": "INTDIV",
    "tosa.int_div": "INTDIV",
    "tosa.reduce_prod": "REDUCE_PRODUCT",
    "tosa.fully_connected": "FULLY_CONNECTED",
    "tosa.variable.read": "VARIABLE_READ",
    "tosa.variable.write": "VARIABLE_WRITE",
}
_OLD_ATTRIBUTES = {
    "tosa.const": {"value"},
    "tosa.const_shape": {"value"},
    "tosa.clamp": {"min_int", "max_int", "min_fp", "max_fp"},
    "tosa.custom": {"identifier"},
    "tosa.mul": {"shift"},
    "tosa.rescale": {"double_round", "multiplier"},
    "tosa.reshape": {"new_shape"},
    "tosa.resize": {"scale"},
    "tosa.slice": {"start"},
    "tosa.tile": {"multiples"},
    "tosa.transpose_conv2d": {"out_shape"},
}
_ZERO_POINTS = {
    "quantization_info",
    "input_zp",
    "input1_zp",
    "output_zp",
    "weight_zp",
    "a_zp",
    "b_zp",
}
# Counts of operands that only the old dialect has.
_OLD_COUNTS = {
    **dict.fromkeys(["CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"], 3),
    **dict.fromkeys(["MATMUL", "MUL", "PAD", "TRANSPOSE"], 2),
    **dict.fromkeys(["AVG_POOL2D", "NEGATE"], 1),
}


def operator_name(operation: Operation) -> str:
    return _OLD_NAMES.get(operation.name) or operation.name.removeprefix("tosa.").upper()


def broadcast_operands(op: str) -> int:
    """How many of the operator's first operands are broadcast against each other."""
    signature = signature_for(op, Version.V1_0, 0)
    operands = signature.inputs if signature else ()
    count = sum(operand.name in ("input1", "input2", "input3") for operand in operands)
    return count if count > 1 else 0


def version_of(
    module: Module, operations: Sequence[Operation], forced: Version | None
) -> Version | None:
    """None leaves the choice between 1.0 and 1.1 to `needs_draft`."""
    old = next(filter(_is_spelt_the_old_way, operations), None)
    if forced is not None and forced < Version.V1_0_PRE:
        raise InputError(f"MLIR is read as TOSA 1.0-pre, 1.0 or 1.1, not as {forced.label}")
    if forced is not None and forced >= Version.V1_0 and old is not None:
        raise module.scanner.error(f"{old.name} is spelt as before TOSA 1.0", old.at)
    if forced is not None:
        return forced
    if old is not None:
        return Version.V1_0_PRE
    if hinted := _hinted_version(module):
        return hinted
    # In a file that shows its age otherwise, these are mistakes, and must not be repaired.
    is_new = any("values" in operation.attributes for operation in operations)
    if not is_new and any(map(_has_old_operands, operations)):
        return Version.V1_0_PRE
    return None


def _is_spelt_the_old_way(operation: Operation) -> bool:
    names = operation.attributes.keys()
    return (
        operation.name in _OLD_NAMES
        or not names.isdisjoint(_ZERO_POINTS)
        or not names.isdisjoint(_OLD_ATTRIBUTES.get(operation.name, ()))
    )


def _has_old_operands(operation: Operation) -> bool:
    op, types = operator_name(operation), operation.operand_types or []
    ranks = {len(t.shape) for t in types[: broadcast_operands(op)] if t.shape is not None}
    if op == "PAD" and len(types) > 1 and types[1].dtype is not dtypes.SHAPE:
        return True
    return len(ranks) > 1 or len(types) == _OLD_COUNTS.get(op)


def _hinted_version(module: Module) -> Version | None:
    target = module.attributes.get("tosa.target_env")
    stated = target.get("specification_version") if isinstance(target, dict) else None
    stated = stated or module.attributes.get(VERSION_HINT)
    release = re.match(rb"(\d{1,4})\.(\d{1,4})", stated) if isinstance(stated, bytes) else None
    if release is None or int(release[1]) == 0:
        return None
    return proposed_version((int(release[1]), int(release[2])))


def needs_draft(block: Block) -> bool:
    """Whether an operator is legal only in 1.1. Producers of 1.0 use i64, so that says nothing."""
    kinds = {}
    for operator in block.operators:
        tensors = block.declared(operator.inputs + operator.outputs)
        flags = operator.attributes.get("acc_type"), operator.attributes.get("input_unsigned")
        types = tuple((tensor.dtype, len(tensor.shape)) for tensor in tensors)
        kinds[operator.op, flags, types] = operator
    nodes = upgrade_block(replace(block, operators=tuple(kinds.values())), Version.V1_0)
    return any(map(_is_of_the_draft, nodes))


def _is_of_the_draft(node: Node) -> bool:
    if node.signature is None or (node.op == "CAST" and node.attrs["input_unsigned"]):
        return True
    if any(tensor.dtype is dtypes.INT64 for tensor in node.inputs + node.outputs):
        return False
    return not _fits(node) and _fits(replace(node, version=Version.V1_1))


def _fits(node: Node) -> bool:
    return node.type_row() is not None and all(
        operand.min_rank <= len(tensor.shape) <= operand.max_rank
        for operand, tensor in node.operands or ()
        if tensor.ranked
    )


_WINDOWED = tuple(op for op in CONVOLUTIONS if op != "FULLY_CONNECTED")
# Of the weights. A pool states its kernel as an attribute.
_KERNEL_AXES = {
    **dict.fromkeys(["CONV2D", "CONV3D"], slice(1, -1)),
    "DEPTHWISE_CONV2D": slice(2),
    **dict.fromkeys(["AVG_POOL2D", "MAX_POOL2D"], slice(0)),
}
_SHAPE_ATTRIBUTES = {"RESHAPE": ("new_shape",), "SLICE": ("start", "size"), "TILE": ("multiples",)}


class BlockWriter(Protocol):
    """The block that is being written."""

    def constant(self, step: Translation, role: str, value: Array, dtype: DType) -> Tensor: ...

    def absorb(self, step: Translation, operand: Tensor, role: str) -> Array:
        """The value of an operand that has to be an attribute."""

    def raise_rank(self, step: Translation, operand: int, shape: Shape) -> Tensor: ...

    def slice(self, step: Translation, x: Tensor, start: Shape, size: Shape) -> Tensor: ...

    def depart(self, step: Translation, rule: str, found: str) -> None: ...


def respell(step: Translation, block: BlockWriter) -> None:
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


def trim_window(step: Translation, block: BlockWriter) -> None:
    """Drop the padding and the input past the last window, which LLVM ignored before 1.0."""
    if step.op not in _KERNEL_AXES or not step.inputs or len(step.outputs) != 1:
        return
    x, result, attrs = step.inputs[0], step.outputs[0], step.attrs
    kernel = (
        attrs.get("kernel")
        or step.inputs[min(1, len(step.inputs) - 1)].shape[_KERNEL_AXES[step.op]]
    )
    sizes, pad, strides = list(x.shape[1:-1]), list(attrs["pad"]), attrs["stride"]
    dilations, counts = (
        attrs.get("dilation", (1, 1)),
        result.shape[1:-1] if result.ranked else [DYNAMIC] * len(sizes),
    )
    lengths = {
        len(vector) for vector in (kernel, sizes, strides, dilations, counts, pad[::2], pad[1::2])
    }
    if len(lengths) > 1 or min([*kernel, *strides, *dilations], default=0) < 1 or min(pad) < 0:
        return  # the validator says what is wrong
    if "kernel" in attrs and any(amount >= kernel[side // 2] for side, amount in enumerate(pad)):
        return
    for axis, size in enumerate(sizes):
        travel = size + sum(pad[2 * axis : 2 * axis + 2]) - 1 - (kernel[axis] - 1) * dilations[axis]
        steps, spare = divmod(travel, strides[axis])
        cut = max(0, spare - pad[2 * axis + 1])
        if spare and travel > 0 and size > cut and counts[axis] in (steps + 1, DYNAMIC):
            found = f"along axis {axis + 1} its stride leaves {spare} unused at the end"
            block.depart(step, "inexact_stride", found)
            pad[2 * axis + 1] -= spare - cut
            sizes[axis] -= cut
    attrs["pad"] = tuple(pad)
    if (shape := (x.shape[0], *sizes, x.shape[-1])) != x.shape:
        step.inputs[0] = block.slice(step, x, (0,) * len(shape), shape)


def _equalise_ranks(step: Translation, block: BlockWriter, count: int) -> None:
    """Before 1.0 the dialect lines up operands at their last axes, as NumPy does."""
    operands = step.inputs[:count]
    rank = max((len(tensor.shape) for tensor in operands if tensor.ranked), default=0)
    for position, tensor in enumerate(operands):
        if tensor.ranked and len(tensor.shape) < rank:
            shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
            step.inputs[position] = block.raise_rank(step, position, shape)


def _scalar(step: Translation, block: BlockWriter, operand: Tensor, role: str) -> float:
    value = block.absorb(step, operand, role)
    if value.size != 1 or operand.dtype.element:
        raise step.error(f"needs one number for {role}, not {operand.describe()}")
    number: float = (widen(value, operand.dtype) if operand.dtype.is_float else value).item()
    return number


def _integers(step: Translation, block: BlockWriter, operand: Tensor, role: str) -> Array:
    if not operand.dtype.is_integer:
        raise step.error(f"needs integers for {role}, not {operand.describe()}")
    return block.absorb(step, operand, role).reshape(-1)


def _zero_point_operands(
    step: Translation, block: BlockWriter, first: int, names: tuple[str, str]
) -> None:
    if len(step.inputs) != first + 2:
        return
    sides = step.inputs[0], step.outputs[0]
    for name, operand, side in zip(names, step.inputs[first:], sides, strict=True):
        value = _scalar(step, block, operand, name)
        is_unsigned = side.dtype.is_integer and side.dtype.low == 0
        step.attrs[name] = value % (1 << side.dtype.bits) if is_unsigned else value
    del step.inputs[first:]


def _default_accumulator(step: Translation, dtype: DType) -> None:
    if "acc_type" not in step.stated:
        step.attrs["acc_type"] = (dtypes.FP32 if dtype is dtypes.BF16 else dtype).name


def _convolution(step: Translation, block: BlockWriter) -> None:
    _default_accumulator(step, step.outputs[0].dtype)
    if step.op == "TRANSPOSE_CONV2D":
        step.stated.pop("out_shape", None)  # the type of the result says the same
        if "dilation" in step.stated and set(step.integers("dilation")) != {1}:
            raise step.scanner.unsupported("TOSA has no dilation here", step.operation.at)


def _average_pool(step: Translation, block: BlockWriter) -> None:
    _default_accumulator(step, dtypes.FP32 if step.dtype.is_float else INT32)
    _zero_point_operands(step, block, 1, ("input_zp", "output_zp"))


def _negate(step: Translation, block: BlockWriter) -> None:
    if "input_zp" in step.stated:
        step.stated["input1_zp"] = step.take("input_zp")
    _zero_point_operands(step, block, 1, ("input1_zp", "output_zp"))


def _clamp(step: Translation, block: BlockWriter) -> None:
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


def _rescale(step: Translation, block: BlockWriter) -> None:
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


def _shape_attributes(step: Translation, block: BlockWriter) -> None:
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


def _pad(step: Translation, block: BlockWriter) -> None:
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


def _argmax(step: Translation, block: BlockWriter) -> None:
    """LLVM passed over NaN until the dialect gained a `nan_mode`."""
    step.stated.setdefault("nan_mode", "IGNORE")


def _transpose(step: Translation, block: BlockWriter) -> None:
    if len(step.inputs) == 2:
        step.attrs["perms"] = tuple(_integers(step, block, step.inputs.pop(), "perms").tolist())


def _resize(step: Translation, block: BlockWriter) -> None:
    if len(step.inputs) == 1:
        step.attrs |= {name: step.integers(name) for name in ("scale", "offset", "border")}


def _custom(step: Translation) -> None:
    for old, new in (("identifier", "operator_name"), ("config", "domain_name")):
        if old in step.stated:
            step.stated[new] = step.take(old)
    step.stated = {"domain_name": b"", "implementation_attrs": b""} | step.stated


_FORMS: dict[str, Callable[[Translation, BlockWriter], None]] = {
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
