"""What real producers emit beyond the specification. It runs, unless the reader must be strict."""

from __future__ import annotations

from dataclasses import replace

from ...schema.errors import Violation
from ...schema.graph.blocks import DYNAMIC, TO_THE_END, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Node, operand_type
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import FP32, FP64, INT8, INT16, INT32, INT64, UINT8, UINT16, DType
from ...schema.spec.layout import Layout
from ...schema.spec.versions import Version
from ..op import Kind
from ..ops import OPS
from ..rules import ERROR_IF, OUTSIDE, OUTSIDE_RULES, Fault, Faults, outside
from .node import OPERAND_TYPES, signature_faults

DIALECT_TYPES = outside("dialect_types", "MLIR has no ui8, i64 or f64 where the version lacks it")
SLICE_TO_END = outside("slice_to_end", "No size of a SLICE is -1")
# The MLIR reader finds these.
outside("quantized_type", "MLIR has no quantized element types")
outside("rank_broadcast", "MLIR from before 1.0 broadcasts only between equal ranks")
outside("other_dialect", "MLIR has no operation of another dialect, such as `tensor.cast`")
outside("test_harness", "MLIR has no checks, prints or timers")
outside(
    "inexact_stride", "In MLIR from before 1.0, a stride divides the distance that a window travels"
)

_WIDER = {INT64: "i64", FP64: "f64", UINT8: "ui8", UINT16: "ui16"}
_CASTABLE = {*_WIDER, dtypes.BOOL, INT8, INT16, INT32, dtypes.FP16, dtypes.BF16, FP32}
_BLIND_TO_SIGN = (Kind.DATA_LAYOUT, Kind.SCATTER_GATHER, Kind.CONSTANT, Kind.CONVERSION)


def departures_of(graph: Graph) -> list[Violation]:
    return [OUTSIDE_RULES[found.rule](found.text).at(None) for found in graph.departures]


def as_illegal(violation: Violation) -> Violation:
    return replace(violation, kind=ERROR_IF) if violation.kind == OUTSIDE else violation


def check_operands(node: Node, layout: Layout) -> list[Fault]:
    """The faults against the node's signature. Types that only the dialect has are OUTSIDE."""
    faults = signature_faults(node, layout)
    if not layout.is_dialect or not any(fault.rule is OPERAND_TYPES for fault in faults):
        return faults
    if not _has_clear_meaning(node):
        return faults
    types = dict.fromkeys(tensor.dtype for tensor in node.inputs + node.outputs)
    named = [_WIDER[dtype] for dtype in types if dtype in _WIDER] or map(str, types)
    others = [fault for fault in faults if fault.rule is not OPERAND_TYPES]
    does = "casts to its own type," if node.op == "CAST" and len(types) == 1 else "works on"
    return [*others, DIALECT_TYPES(f"it {does} {' and '.join(named)}")]


def _has_clear_meaning(node: Node) -> bool:
    types = {tensor.dtype for tensor in node.inputs + node.outputs}
    is_wider = not types.isdisjoint(_WIDER)
    if node.op == "CAST" and (is_wider or len(types) == 1):
        return types <= _CASTABLE
    if node.op == "CLAMP" and types in ({INT32}, {INT64}, {UINT8}, {UINT16}):
        return True
    if node.op in ("MATMUL", "MAX_POOL2D", "REDUCE_PRODUCT") and types == {INT32}:
        return True
    if OPS[node.op].kind is Kind.SCATTER_GATHER and types == {INT64, INT32}:
        return _operands_agree(node) and _is_supported(_retyped(node, {INT64: INT32}))
    if OPS[node.op].kind in _BLIND_TO_SIGN and not types.isdisjoint(dtypes.SIGNLESS):
        is_rescale = node.op == "RESCALE"  # whose zero points stay signless
        return (is_rescale or _operands_agree(node)) and _is_supported(
            _retyped(node, dtypes.SIGNLESS)
        )
    if FP64 in types and FP32 not in types:
        return _is_supported(_retyped(node, {FP64: FP32}))
    if INT64 in types or node.version < Version.V1_0:  # old MLIR follows no one release
        return any(_is_supported(node, version) for version in Version)
    return False


def _retyped(node: Node, types: dict[DType, DType]) -> Node:
    def retyped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(replace(t, dtype=types.get(t.dtype, t.dtype)) for t in tensors)

    return replace(node, inputs=retyped(node.inputs), outputs=retyped(node.outputs))


def _is_supported(node: Node, version: Version | None = None) -> bool:
    return node.type_row(version) is not None and _operands_agree(node)


def _operands_agree(node: Node) -> bool:
    bound = node.bound_types()
    return all(operand_type(o, bound) in (None, t.dtype) for o, t in node.operands or ())


def check_slice_sizes(node: Node) -> Faults:
    size = node.integers(2) if TO_THE_END in node.attrs and 2 in node.values else ()
    if any(count == DYNAMIC and axis in node.attrs[TO_THE_END] for axis, count in enumerate(size)):
        yield SLICE_TO_END(f'its size {list(size)} has -1 for "to the end"')
