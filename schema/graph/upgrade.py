"""From operators as written to nodes. It never repairs an illegal graph or breaks a legal one.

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
from dataclasses import replace
from typing import Any

import numpy as np

from ..numerics import dtypes
from ..numerics.dtypes import DType
from ..numerics.floats import round_to, widen
from ..numerics.packing import packed_size, unpack
from ..spec.versions import Version
from .blocks import CONSTANT_OPS, CONVOLUTIONS, DYNAMIC, TO_THE_END, Block, Operator, Tensor
from .nodes import Literal, Node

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


def upgrade_block(block: Block, version: Version) -> list[Node]:
    """Nodes in the order of the file. Variables are only touched by explicit reads and writes."""
    nodes = [
        _node(operator, position, block, version)
        for position, operator in enumerate(block.operators)
        if not is_lazy_constant(operator, block)
    ]
    variables = variables_of(block)
    if not variables and not any(node.op.startswith("VARIABLE") for node in nodes):
        return nodes
    explicit = [step for node in nodes for step in _with_explicit_state(node, variables, block)]
    for name in dict.fromkeys(block.outputs):
        if name in variables:
            source = Operator("VARIABLE_READ", {}, (name,), (name,))
            base = Node(source.op, {}, (), (), version, source, len(nodes), block.name)
            explicit.append(_read(base, variables[name], variables[name]))
    return explicit


def is_lazy_constant(operator: Operator, block: Block) -> bool:
    """Arm's lazy tests write a constant as both an input of `main` and a CONST without data."""
    if operator.op not in CONSTANT_OPS or operator.inputs or len(operator.outputs) != 1:
        return False
    if block.name != "main" or operator.outputs[0] not in block.inputs:
        return False
    return not len(block.declared(operator.outputs)[0].data)


def lazy_constants(block: Block) -> set[str]:
    return {o.outputs[0] for o in block.operators if is_lazy_constant(o, block)}


def variables_of(block: Block) -> dict[str, Tensor]:
    declared = {name for op in block.operators if op.op == "VARIABLE" for name in op.outputs}
    return {
        tensor.name: replace(tensor, variable=tensor.variable or tensor.name)
        for tensor in block.tensors
        if (tensor.variable or tensor.name in declared) and tensor.name not in block.inputs
    }


def _node(operator: Operator, position: int, block: Block, version: Version) -> Node:
    inputs, outputs = block.declared(operator.inputs), block.declared(operator.outputs)
    attrs, literals = upgrade_attributes(operator, inputs, outputs, version)
    return Node(
        operator.op, attrs, inputs + literals, outputs, version, operator, position, block.name
    )


def _read(base: Node, variable: Tensor, into: Tensor) -> Node:
    return replace(
        base, op="VARIABLE_READ", attrs={"variable": variable}, inputs=(), outputs=(into,)
    )


def _write(base: Node, variable: Tensor, value: Tensor) -> Node:
    attrs = {"variable": variable}
    return replace(base, op="VARIABLE_WRITE", attrs=attrs, inputs=(value,), outputs=())


def _with_explicit_state(node: Node, variables: dict[str, Tensor], block: Block) -> list[Node]:
    """Files name a variable as an ordinary operand, of IDENTITY as a rule."""
    counts = len(node.inputs), len(node.outputs)
    if node.op == "VARIABLE" and counts == (0, 1):
        variable = variables.get(node.output.name, node.output)
        return [replace(node, attrs={"variable": variable}, outputs=())]
    if node.op == "VARIABLE_READ" and counts == (1, 1):
        return [_read(node, variables.get(node.inputs[0].name, node.inputs[0]), node.output)]
    if node.op == "VARIABLE_WRITE" and counts == (1, 1):
        return [_write(node, variables.get(node.output.name, node.output), node.inputs[0])]

    def unused(name: str) -> str:
        while name in block.by_name:
            name += "_"
        return name

    def stand_ins(tensors: tuple[Tensor, ...], role: str) -> dict[str, Tensor]:
        return {
            t.name: replace(t, name=unused(f"{t.name}@{role}{node.position}"), variable=None)
            for t in tensors
            if t.name in variables
        }

    read, written = stand_ins(node.inputs, "read"), stand_ins(node.outputs, "write")
    return [
        *(_read(node, variables[name], tensor) for name, tensor in read.items()),
        replace(
            node,
            inputs=tuple(read.get(tensor.name, tensor) for tensor in node.inputs),
            outputs=tuple(written.get(tensor.name, tensor) for tensor in node.outputs),
        ),
        *(_write(node, variables[name], tensor) for name, tensor in written.items()),
    ]
