"""Which TOSA a file is written in. Few files say, so their spelling decides."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ...errors import InputError
from ...ir.nodes import Node
from ...ir.upgrade import upgrade_block
from ...layouts.stamps import proposed_version
from ...numerics import dtypes
from ...spec.signatures import signature_for
from ...spec.versions import Version
from ...written.blocks import Block
from .spelling import VERSION_HINT
from .symbols import Module
from .syntax import Operation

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
