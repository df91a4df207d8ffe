"""The rules on one node: its signature, its own checks, its shapes and its level."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ...schema.errors import UnpredictableError, Violation
from ...schema.graph.blocks import DYNAMIC, Tensor
from ...schema.graph.nodes import Literal, Node, NotYetKnownError, operand_type
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ...schema.spec.layout import Layout
from ...schema.spec.signatures import SIGNATURES, Operand, Signature, parse_rows, spread
from ...schema.spec.versions import Version
from .. import rules
from ..op import Call, declared_shapes
from ..ops import OPS
from ..ops.common import check_whole_blocks
from ..rules import Fault, Faults, Level, Measures, error_if

OPERATOR_VERSION = error_if("operator_version", "The operator exists in the graph's version")
ATTRIBUTE_TABLE = error_if("attribute_table", "An operator carries its own kind of attributes")
OPERAND_COUNT = error_if("operand_count", "An operator has as many operands as it defines")
OPERAND_TYPES = error_if("operand_types", "The types of the operands are a supported row")
OPERAND_RANK = error_if("operand_rank", "Each operand has a rank, or shape, that is allowed")
ATTRIBUTE_RANGE = error_if("attribute_range", "An attribute's value fits the type it stands for")
OUTPUT_SHAPE = error_if("output_shape", "A declared output shape is what the operator computes")
DIMENSION = error_if("dimension", "Every dimension is positive, or -1 for a dynamic one")

HIGHEST_RANK = rules.LEVELS["none"].limits[rules.MAX_RANK]
# Within every level, even with elements of eight bytes.
_SAFE_RANK = min(level.limits[rules.MAX_RANK] for level in rules.LEVELS.values())
_SAFE_SIZE = min(level.limits[rules.MAX_BYTES] for level in rules.LEVELS.values()) // 8

_FORMS_REMEMBERED = 4096
_sound_forms: set[Hashable] = set()


def check_dimensions(tensor: Tensor) -> Faults:
    if not _are_sizes(tensor.shape, tensor, or_dynamic=True):
        yield DIMENSION(f"{tensor.name!r} has the shape {list(tensor.shape)}", tensor.name)
    elif tensor.dtype.element and tensor.ranked and tensor.shape[-1:] != (DYNAMIC,):
        yield from check_whole_blocks(tensor.name, tensor.shape)


def _are_sizes(shape: Shape, tensor: Tensor, *, or_dynamic: bool = False) -> bool:
    least = 0 if tensor.dtype is dtypes.SHAPE else 1  # the shape of a scalar is empty
    if not shape or min(shape) >= least:
        return True
    return or_dynamic and all(size >= least or size == DYNAMIC for size in shape)


def signature_faults(node: Node, layout: Layout) -> list[Fault]:
    """`check_signature`, skipped for a form that has passed it.

    It looks only at types, ranks and the lengths of vectors, so most nodes of a network repeat a
    form. That saves a tenth of a small network's first run.
    """
    written = node.written
    form: list[Hashable] = [layout, node.version, node.op, written.op, written.attribute_table]
    form += node.attrs.get("acc_type"), len(node.inputs)
    for tensor in node.inputs + node.outputs:
        if isinstance(tensor, Literal):  # its value is checked too
            return list(check_signature(node, layout))
        shape = tensor.shape
        form += tensor.dtype, tensor.ranked, shape if len(shape) == 1 else len(shape)
    if (key := tuple(form)) in _sound_forms:
        return []
    faults = list(check_signature(node, layout))
    if not faults:
        if len(_sound_forms) >= _FORMS_REMEMBERED:
            _sound_forms.clear()
        _sound_forms.add(key)
    return faults


def check_signature(node: Node, layout: Layout) -> Faults:
    written, signature = node.written, node.signature
    if signature is None:
        exists = [v.label for v in Version for f in SIGNATURES[node.op] if f.since <= v <= f.until]
        yield OPERATOR_VERSION(
            f"TOSA {node.version.label} has no such operator, but {', '.join(exists)} has; "
            "if the file's stamp is wrong, give --tosa-version"
        )
    elif not layout.may_carry(written.op, written.attribute_table):
        yield ATTRIBUTE_TABLE(f"it carries a {written.attribute_table}")
    elif node.operands is None:
        yield from _check_counts(node, signature)
    else:
        yield from _check_types(node, signature)
        yield from check_ranks(node)
        for tensor in node.inputs:
            if isinstance(tensor, Literal):
                yield from _check_literal(node, tensor)


def _check_counts(node: Node, signature: Signature) -> Faults:
    literals = sum(isinstance(tensor, Literal) for tensor in node.inputs)
    for side, operands, count, added in (
        ("inputs", signature.inputs, len(node.inputs), literals),
        ("outputs", signature.outputs, len(node.outputs), 0),
    ):
        if spread(operands, count) is None:
            wanted = ", ".join(o.name for o in operands[: len(operands) - added]) or "none"
            yield OPERAND_COUNT(f"it has {count - added} {side}, but takes {wanted}")


def _check_types(node: Node, signature: Signature) -> Faults:
    bound = node.bound_types()
    for operand, tensor in node.operands or ():
        wanted = operand_type(operand, bound) or tensor.dtype
        if tensor.dtype is dtypes.UNKNOWN and not isinstance(tensor, Literal):
            yield OPERAND_TYPES(f"{operand.name} {tensor.name!r} has no known type", tensor.name)
            return
        if tensor.dtype is not wanted:
            found = f"{operand.name} {tensor.name!r} is {tensor.dtype}, but must be {wanted}"
            yield OPERAND_TYPES(found, tensor.name)
    if node.type_row() is None and node.inputs + node.outputs:
        yield OPERAND_TYPES(_unsupported_row(node, signature))


def _unsupported_row(node: Node, signature: Signature) -> str:
    bound = node.bound_types()
    names = {operand.type: operand.name for operand, _ in reversed(node.operands or ())}
    found = ", ".join(
        f"{names.get(variable, 'acc_type')} {bound.get(variable, dtypes.UNKNOWN)}"
        for variable in signature.variables
    )
    message = f"TOSA {node.version.label} does not support {found}"
    if others := [version.label for version in Version if node.type_row(version)]:
        return f"{message}, but {', '.join(others)} does"
    rows = list(parse_rows(signature.rows, node.version))
    near = [row for row in rows if row[0] is bound.get(signature.variables[0])] or rows
    listed = "; ".join(", ".join(map(str, row)) for row in near[:8])
    return f"{message}; it supports {listed}{'; ...' if len(near) > 8 else ''}"


def check_ranks(node: Node) -> Faults:
    for operand, tensor in node.operands or ():
        yield from _check_rank(operand, tensor)


def _check_rank(operand: Operand, tensor: Tensor) -> Faults:
    if not tensor.ranked:
        return
    if operand.shape is not None and not tensor.accepts(operand.shape):
        wanted = f"the shape {list(operand.shape)}"
    elif not operand.min_rank <= len(tensor.shape) <= operand.max_rank:
        upper = "or more" if operand.max_rank == np.inf else f"to {operand.max_rank}"
        wanted = f"rank {operand.min_rank}"
        if operand.max_rank > operand.min_rank:
            wanted += f" {upper}"
    else:
        return
    found = f"{operand.name} {tensor.name!r} is {list(tensor.shape)}, but must have {wanted}"
    yield OPERAND_RANK(found, tensor.name)


def _check_literal(node: Node, literal: Literal) -> Faults:
    dtype, values = literal.dtype, literal.value
    if not dtype.is_integer:
        return
    is_unsigned = node.attrs.get(literal.name.replace("_zp", "_unsigned")) is True
    high = (1 << dtype.bits) - 1 if is_unsigned else dtype.high
    outside = values[(values < dtype.low) | (values > high)]
    if outside.size:
        yield ATTRIBUTE_RANGE(f"{literal.name} holds {outside[0]}, which is not {dtype}")


def resolve(node: Node) -> tuple[Node, list[Fault]]:
    """Run the operator's checks, as far as shapes and values are known, and fill in its outputs."""
    op, faults = OPS[node.op], []
    is_complete = True
    for check in op.checks:
        try:
            for fault in check(node):
                if fault.rule.applies_to(node.version):
                    faults.append(fault)
        except NotYetKnownError:
            is_complete = False
    # DIM gives one number, whether or not its axis could be checked.
    if faults or (not is_complete and op.reads_values) or op.shapes is declared_shapes:
        return node, faults
    try:
        shapes = op.shapes(node)
    except NotYetKnownError:
        return node, faults
    filled = {}
    for tensor, shape in zip(node.outputs, shapes, strict=True):
        faults += check_output(tensor, shape)
        if not tensor.is_static and not faults:
            filled[tensor] = replace(tensor, shape=shape, ranked=True)
            faults += check_dimensions(filled[tensor])
    if faults or not filled:
        return node, faults
    return replace(node, outputs=tuple(filled.get(t, t) for t in node.outputs)), faults


def check_output(tensor: Tensor, shape: Shape) -> Faults:
    if not tensor.accepts(shape):
        found = f"{tensor.name!r} is declared {list(tensor.shape)}, but the result is {list(shape)}"
        yield OUTPUT_SHAPE(found, tensor.name)
    elif not _are_sizes(shape, tensor):
        yield DIMENSION(f"{tensor.name!r} would have the shape {list(shape)}", tensor.name)


def measure_tensor(tensor: Tensor) -> Measures:
    rank, is_shape = len(tensor.shape), tensor.dtype is dtypes.SHAPE
    if rank <= _SAFE_RANK and tensor.size <= _SAFE_SIZE and not is_shape:
        return
    name = repr(tensor.name)
    yield rules.MAX_RANK, f"the rank of {name}", rank
    if tensor.is_static and rank <= HIGHEST_RANK:
        if is_shape:
            yield rules.MAX_SHAPE, f"the length of {name}", tensor.size
        size = tensor.size * (tensor.dtype.bits // 8 or 1)
        yield rules.MAX_BYTES, f"the size of {name} in bytes", size


def measure_node(node: Node) -> Measures:
    for tensor in node.outputs:
        yield from measure_tensor(tensor)
    signature = node.signature
    if signature and signature.inputs and signature.inputs[-1].is_list:
        inputs = len(node.inputs) - len(signature.inputs) + 1
        yield rules.MAX_LIST, "the length of an operand list", max(inputs, len(node.outputs))
    try:
        yield from OPS[node.op].measures(node)
    except NotYetKnownError:
        return


def check_level(measures: Measures, level: Level, version: Version) -> Faults:
    for rule, what, value in measures:
        if value > (limit := level.limit(rule, version)) and rule.applies_to(version):
            yield rule(f"{what} is {value}, above the {limit} of level {level.name}")


_LONGEST_FOLDED_SHAPE = 4096


class _Folding:
    """Stands in for a run while a shape is folded."""

    precise = False

    def __init__(self, level: Level) -> None:
        self.level = level

    def report(self, node: Node, violation: Violation) -> None:
        raise UnpredictableError([violation])


def folded_shape(node: Node, operands: Sequence[Array | None], level: Level) -> Array | None:
    """The value of a shape that `node` makes, if its constant operands settle it."""
    op = OPS[node.op]
    is_static = all(tensor.is_static for tensor in node.inputs + node.outputs)
    if op.has_effects or not is_static or node.output.size > _LONGEST_FOLDED_SHAPE:
        return None
    known = [operand for operand in operands if operand is not None]
    if op.reads_values and len(known) < len(node.inputs):
        return None
    try:
        with np.errstate(all="ignore"):
            return op.run(Call(node, _Folding(level)), known)[0].astype(np.int64)
    except UnpredictableError:
        return None  # the run will report it
