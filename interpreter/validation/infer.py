"""Working out the output types and shapes of an operator that does not declare them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...schema.errors import IllegalGraphError, InputError, Violation
from ...schema.graph.blocks import DYNAMIC, Tensor
from ...schema.graph.lower import lower
from ...schema.graph.nodes import Node, operand_type
from ...schema.graph.upgrade import upgrade_attributes
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.spec.layouts import V1_1
from ...schema.spec.signatures import Operand, Signature, parse_rows, signature_for, spread
from ...schema.spec.versions import Version
from ..op import Kind
from ..ops import OPS
from ..rules import Fault
from .node import check_ranks, check_signature, resolve

Types = Mapping[str, DType]  # by the type variables of a signature

# Stand-ins for a dynamic size. They divide by whatever a RESHAPE is likely to ask.
_PROBES = (6720, 13440)


def infer(
    op: str,
    inputs: Sequence[Tensor],
    attrs: Mapping[str, Any],
    outputs: Sequence[str | Tensor],
    *,
    version: Version,
    values: Mapping[Tensor, Array],
    dtype: DType | None = None,
    position: int = 0,
    block: str = "main",
) -> Node:
    """A legal node of 1.0 or later, or an error that names the rule.

    An output that is only a name gets the first supported type that suits, or `dtype`, and so does
    `acc_type` if it is left out. `values` holds those inputs that are constant.
    """
    signature = signature_for(op, version, len(inputs))
    names = [output if isinstance(output, str) else output.name for output in outputs]
    first_type = inputs[0].dtype if inputs else dtypes.UNKNOWN
    first_faults: list[Violation] = []
    for types in _candidates(op, signature, version, inputs, attrs, dtype):
        stated = {"acc_type": types["acc"].name, **attrs} if "acc" in types else attrs
        written = lower(op, stated, [tensor.name for tensor in inputs], names, first_type)
        complete = V1_1.with_defaults(written.attribute_table, dict(written.attributes))
        written = replace(written, attributes=complete)
        made = _open_outputs(signature, outputs, types)
        decoded, _ = upgrade_attributes(written, tuple(inputs), made, version)
        node = Node(op, decoded, tuple(inputs), made, version, written, position, block)
        known = {
            at: values[t] for at, t in enumerate(inputs) if at in node.parameters and t in values
        }
        node, faults = _checked(replace(node, values=known))
        if not faults:
            return node
        first_faults = first_faults or [fault.at(node) for fault in faults]
    raise IllegalGraphError(first_faults)


def suitable_types(signature: Signature, version: Version, known: Types) -> list[Types]:
    """The supported rows that agree with `known`, in the table's order.

    If none does, the nearest row with `known` put in it, so that validation can say what is wrong.
    """
    rows = list(parse_rows(signature.rows, version))
    wanted = [(at, known[name]) for at, name in enumerate(signature.variables) if name in known]
    agreeing = [row for row in rows if all(row[at] is dtype for at, dtype in wanted)]
    if not agreeing:
        agreeing = [max(rows, key=lambda row: [row[at] is dtype for at, dtype in wanted])]
    return [{**dict(zip(signature.variables, row, strict=True)), **known} for row in agreeing]


def stated_types(
    signature: Signature,
    operands: Sequence[tuple[Operand, DType]],
    attrs: Mapping[str, Any],
    dtype: DType | None,
) -> Types:
    """The type variables that a call settles. The first operand that uses one sets it."""
    known: dict[str, DType] = {}
    for operand, given in operands:
        known.setdefault(operand.type, given)
    if dtype and signature.outputs:
        known.setdefault(signature.outputs[0].type, dtype)
    if "acc_type" in attrs:
        known["acc"] = dtypes.DTYPES.get(str(attrs["acc_type"]).upper(), dtypes.UNKNOWN)
    return {name: known[name] for name in signature.variables if name in known}


def _candidates(
    op: str,
    signature: Signature | None,
    version: Version,
    inputs: Sequence[Tensor],
    attrs: Mapping[str, Any],
    dtype: DType | None,
) -> list[Types]:
    if signature is None:
        return [{}]
    places = spread(signature.inputs, len(inputs)) or ()
    operands = [(place, tensor.dtype) for place, tensor in zip(places, inputs, strict=False)]
    candidates = suitable_types(signature, version, stated_types(signature, operands, attrs, dtype))
    require_one_output_type(op, signature, candidates)
    return candidates


def require_one_output_type(op: str, signature: Signature, candidates: Sequence[Types]) -> None:
    """A conversion has no plainest result, so its caller must choose."""
    if OPS[op].kind in (Kind.CONVERSION, Kind.BLOCK_CONVERSION):
        choices = dict.fromkeys(str(types[signature.outputs[0].type]) for types in candidates)
        if len(choices) > 1:
            raise InputError(f"{op} needs the type of its result: dtype={' or '.join(choices)}")


def _open_outputs(
    signature: Signature | None, outputs: Sequence[str | Tensor], types: Types
) -> tuple[Tensor, ...]:
    """Outputs with their types, and with as much of a shape as the signature gives."""
    places = spread(signature.outputs, len(outputs)) if signature else None
    made = []
    for at, output in enumerate(outputs):
        if isinstance(output, Tensor):
            made.append(output)
        elif places is None:
            made.append(Tensor(output, (), dtypes.UNKNOWN, ranked=False))
        else:
            dtype = operand_type(places[at], types) or dtypes.UNKNOWN
            ranked = places[at].min_rank == places[at].max_rank
            shape = (DYNAMIC,) * places[at].min_rank if ranked else ()
            made.append(Tensor(output, shape, dtype, ranked))
    return tuple(made)


def _checked(node: Node) -> tuple[Node, list[Fault]]:
    if faults := list(check_signature(node, V1_1)):
        return node, faults
    node, faults = resolve(node)
    if not faults and not all(tensor.is_static for tensor in node.outputs):
        node = _with_fixed_sizes(node)
    return node, faults or list(check_ranks(node))


def _with_fixed_sizes(node: Node) -> Node:
    """Try two values for the dynamic sizes of the inputs. An output size that stays is fixed."""
    tried = []
    for probe in _PROBES:
        inputs = tuple(
            replace(tensor, shape=tuple(probe if n == DYNAMIC else n for n in tensor.shape))
            for tensor in node.inputs
        )
        probed, faults = resolve(replace(node, inputs=inputs))
        if faults or not all(tensor.is_static for tensor in probed.outputs):
            return node
        tried.append(probed.outputs)
    outputs = []
    for first, second in zip(*tried, strict=True):
        sizes = zip(first.shape, second.shape, strict=True)
        outputs.append(replace(first, shape=tuple(a if a == b else DYNAMIC for a, b in sizes)))
    return replace(node, outputs=tuple(outputs))
