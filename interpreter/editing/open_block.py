"""A block that the builder is writing, and the constants that it makes of a call's arguments."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...schema.errors import IllegalGraphError, InputError, plural
from ...schema.graph.assembler import BlockBuilder, Names
from ...schema.graph.blocks import DYNAMIC, Block, Tensor, join_parts, parts_of
from ...schema.graph.lower import attribute_fields
from ...schema.graph.nodes import Node, operand_type
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.numerics.floats import round_to
from ...schema.spec.layout import Layout
from ...schema.spec.signatures import Operand, Signature
from ...schema.spec.versions import Version
from ..op import Kind
from ..ops import OPS
from ..rules import LEVELS
from ..runtime.boundary import accept
from ..validation.infer import infer, require_one_output_type, stated_types, suitable_types
from ..validation.node import check_dimensions, folded_shape
from .arguments import as_list, natural_type


def declaration(name: str, shape: Iterable[int | None], dtype: DType) -> Tensor:
    try:
        sizes = tuple(DYNAMIC if size is None else operator.index(size) for size in shape)
    except TypeError:
        raise InputError(f"the shape of {name!r} must be integers, not {shape!r:.80}") from None
    if max(sizes, default=0) > dtypes.INT32.high:
        raise InputError(f"{name!r} is {list(sizes)}, but a file holds each size as an int32")
    tensor = Tensor(name, sizes, dtype)
    if faults := list(check_dimensions(tensor)):
        raise IllegalGraphError([fault.at(None) for fault in faults])
    return tensor


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InputError(f"a name must be a string that is not empty, not {name!r:.80}")
    return name


class OpenBlock:
    """A block that the builder is writing.

    Only the methods that return nothing change it, and they refuse nothing.
    """

    def __init__(self, layout: Layout, name: str) -> None:
        self.block = BlockBuilder(layout, name)
        self.inputs: list[str] = []
        self.values: dict[Tensor, Array] = {}  # of constants and folded shapes

    def unused(self, given: object) -> str:
        if (name := checked_name(given)) in self.block.tensors:
            raise InputError(f"there is a tensor called {name!r} already")
        return name

    def free(self, hint: str) -> str:
        while hint in self.block.tensors:
            hint += "_"
        return hint

    def output_names(self, op: str, given: str | Sequence[str] | None, count: int) -> list[str]:
        if given is None:
            stem = f"{op.lower()}_{len(self.block.operators)}"
            return [self.free(stem if count == 1 else f"{stem}_{n}") for n in range(count)]
        names = [self.unused(name) for name in as_list(given)]
        if len(set(names)) != count or len(names) != count:
            raise InputError(f"{op} has {plural(count, 'output')} to name, but name is {given!r}")
        return names

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        outputs: Sequence[str | Tensor],
        *,
        new_constants: Mapping[Tensor, Array],
        dtype: DType | None = None,
    ) -> Node:
        """The operator that would come next, if it is legal."""
        known = {tensor: self.values[tensor] for tensor in inputs if tensor in self.values}
        return infer(
            op,
            inputs,
            attrs,
            outputs,
            version=self.block.layout.version,
            values={**known, **new_constants},
            dtype=dtype,
            position=len(self.block.operators) + len(new_constants),
            block=self.block.name,
        )

    def define(self, tensor: Tensor, value: Array) -> None:
        self.block.define(tensor, value)
        self.values[tensor] = value

    def keep(self, node: Node) -> None:
        for tensor in node.outputs:
            self.block.declare(tensor)
        self.block.operators.append(node.written)
        if node.outputs and node.output.dtype is dtypes.SHAPE:
            operands = [self.values.get(tensor) for tensor in node.inputs]
            if (value := folded_shape(node, operands, LEVELS["none"])) is not None:
                self.values[node.output] = value

    def finished(self, outputs: Mapping[str, Tensor]) -> Block:
        """Each output takes its name, through a copy if it must keep another as well."""
        pinned = set(self.inputs) | {name for name, t in outputs.items() if t.name == name}
        pinned |= {t.name for t in self.block.tensors.values() if t.variable}
        renamed: dict[str, str] = {}
        copies = {}
        for name, tensor in outputs.items():
            if tensor.name == name:
                continue
            if name in pinned:
                raise InputError(f"the output {name!r} needs another name: an input has that one")
            if tensor.name in pinned or tensor.name in renamed:
                copies[name] = tensor
            else:
                renamed[tensor.name] = name
        names = Names([*self.block.tensors, *outputs])
        for name in outputs.keys() & self.block.tensors.keys() - pinned - renamed.keys():
            renamed[name] = names.fresh(name)  # it makes way for the output
        tensors = [
            replace(t, name=renamed.get(t.name, t.name)) for t in self.block.tensors.values()
        ]
        operators = [written.renamed(renamed) for written in self.block.operators]
        for name, tensor in copies.items():
            source = replace(tensor, name=renamed.get(tensor.name, tensor.name))
            copy = self.node("IDENTITY", [source], {}, [name], new_constants={})
            tensors.append(copy.output)
            operators.append(copy.written)
        ports = tuple(self.inputs), tuple(outputs)
        return Block(self.block.name, tuple(operators), tuple(tensors), *ports)


# What Python's own numbers become in NumPy. Such an array has no TOSA type until it is used.
_UNTYPED = {"int64": dtypes.INT32, "uint64": dtypes.INT32, "float64": dtypes.FP32}


@dataclass(frozen=True)
class Given:
    """An operand of a call: a tensor of the graph, or an array that is to become a constant."""

    place: Operand
    content: Tensor | Array

    @property
    def own_type(self) -> DType | None:
        if isinstance(self.content, Tensor):
            return self.content.dtype
        if self.place.is_parameter or self.content.dtype.name in _UNTYPED:
            return None
        return type_of(self.content)


def as_array(what: str, given: Any) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind in "OUScMm":
        raise InputError(f"{what} must be a value, an array or numbers, not {given!r:.80}")
    return array


def type_of(array: Array) -> DType:
    """The type of an array when nothing asks for another."""
    if array.dtype.names:
        found = dtypes.BLOCK_SCALED.get(natural_type(array.dtype[0].name) or dtypes.UNKNOWN)
        return found or dtypes.BLOCK_SCALED[dtypes.MXINT8]
    return _UNTYPED.get(array.dtype.name) or natural_type(array.dtype.name) or dtypes.INT32


def converted(name: str, given: Any, dtype: DType, *, unsigned: bool = False) -> Array:
    """Floats round to the nearest. Integers must fit."""
    if dtype.element:
        pair = dtypes.split_blocks(given) if isinstance(given, np.ndarray) else given
        parts = parts_of(Tensor(name, (), dtype, ranked=False))
        arrays = [converted(p.name, x, p.dtype) for p, x in zip(parts, pair, strict=True)]
        return join_parts(Tensor(name, (), dtype), arrays)
    array = as_array(repr(name), given)
    if dtype.is_float and array.dtype != dtype.numpy:
        array = round_to(array.astype(np.float64), dtype)
    elif dtype is dtypes.BOOL and np.isin(array, (0, 1)).all():
        array = array.astype(bool)
    elif dtype.is_integer and array.dtype.kind == "f" and _are_whole(array):
        array = array.astype(np.int64)
    if not array.size:
        return array.astype(dtype.numpy)  # the rule on dimensions has the word on this
    return np.array(accept(Tensor(name, array.shape, dtype), array, unsigned=unsigned))


def _are_whole(array: Array) -> bool:
    return bool(np.all((array == np.rint(array)) & (np.abs(array.astype(np.float64)) < 2**53)))


def with_inferred(op: str, operands: Sequence[Given], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the attributes that the operands imply."""
    named = {operand.place.name: operand for operand in operands}
    first = operands[0].own_type if operands else None
    inferred: dict[str, Any] = {}
    if multiplier := named.get("multiplier"):
        is_short = _content_type(multiplier) is dtypes.INT16 or first is dtypes.INT48
        inferred["scale32"] = not is_short
        inferred["per_channel"] = max(multiplier.content.size, named["shift"].content.size) > 1
    has_scales = any(name.endswith(("_scale", "scales")) for name in named)
    is_blocked = has_scales or OPS[op].kind is Kind.BLOCK_CONVERSION
    inferred["block_size"] = dtypes.BLOCK_SIZE if is_blocked else 1
    if first is not None and first.is_integer:
        inferred |= {"min_val": first.low, "max_val": first.high}
    else:
        inferred |= {"min_val": -np.inf, "max_val": np.inf}
    return {name: inferred[name] for name in attribute_fields(op) if name in inferred} | {**attrs}


def _content_type(operand: Given) -> DType:
    content = operand.content
    return content.dtype if isinstance(content, Tensor) else type_of(content)


def operand_types(
    op: str,
    signature: Signature,
    version: Version,
    operands: Sequence[Given],
    attrs: Mapping[str, Any],
    dtype: DType | None,
) -> list[DType]:
    """The type of each operand. One that has none of its own takes what the operator needs."""
    typed = [(operand.place, own) for operand in operands if (own := operand.own_type)]
    known = stated_types(signature, typed, attrs, dtype)
    candidates = suitable_types(signature, version, known)
    if signature.variables and signature.variables[0] not in known:
        leader = signature.variables[0]
        natural = next((_content_type(o) for o in operands if o.place.type == leader), None)
        candidates = [types for types in candidates if types[leader] is natural] or candidates
    require_one_output_type(op, signature, candidates)
    types = []
    for operand in operands:
        wanted = operand.own_type or operand_type(operand.place, candidates[0])
        if wanted is None and operand.place.name == "multiplier":
            wanted = dtypes.INT32 if attrs["scale32"] else dtypes.INT16
        types.append(wanted or _content_type(operand))
    return types


def constant_for(
    op: str, operand: Given, dtype: DType, operands: Sequence[Given], attrs: Mapping[str, Any]
) -> Array:
    """A bare number takes the rank that its place needs, and repeats for each channel."""
    place, array = operand.place, np.asarray(operand.content)
    if array.ndim == 0 and attrs.get("per_channel") and place.name in ("multiplier", "shift"):
        array = np.full(max(other.content.size for other in operands[1:3]), array)
    elif array.ndim == 0 and OPS[op].kind is Kind.ELEMENTWISE and not place.is_parameter:
        ranks = [len(other.content.shape) for other in operands if not other.place.is_parameter]
        array = array.reshape((1,) * max(ranks))
    elif array.ndim == 0:
        array = array.reshape((1,) * place.min_rank)
    is_unsigned = attrs.get(place.name.replace("_zp", "_unsigned")) is True
    return converted(place.name, array, dtype, unsigned=is_unsigned)
