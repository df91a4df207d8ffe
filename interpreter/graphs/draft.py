"""A block that is being built: its names, its constants, and the operators so far."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...schema.errors import IllegalGraphError, InputError, plural
from ...schema.graph.assembler import BlockBuilder, Names
from ...schema.ir.nodes import Node
from ...schema.layouts.layout import Layout
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType
from ...schema.written.blocks import DYNAMIC, Block, Operator, Tensor
from ..rules import LEVELS
from ..validation.folding import folded_shape
from ..validation.infer import infer
from ..validation.node import check_dimensions
from .arguments import as_list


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


class Draft:
    """Only the methods that return nothing change it, and they refuse nothing."""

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
        operators = [_renamed(written, renamed) for written in self.block.operators]
        for name, tensor in copies.items():
            source = replace(tensor, name=renamed.get(tensor.name, tensor.name))
            copy = self.node("IDENTITY", [source], {}, [name], new_constants={})
            tensors.append(copy.output)
            operators.append(copy.written)
        ports = tuple(self.inputs), tuple(outputs)
        return Block(self.block.name, tuple(operators), tuple(tensors), *ports)


def _renamed(written: Operator, names: Mapping[str, str]) -> Operator:
    if names.keys().isdisjoint(written.inputs + written.outputs):
        return written
    inputs = tuple(names.get(name, name) for name in written.inputs)
    return replace(written, inputs=inputs, outputs=tuple(names.get(n, n) for n in written.outputs))
