"""The rules on how a block is wired."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...schema.errors import Violation, quoted, suggestion
from ...schema.ir.nodes import Node
from ...schema.ir.order import needed_names
from ...schema.written.blocks import Block, Tensor
from ..rules import Faults, error_if

DECLARED = error_if("tensor_declared", "Every name that a block uses is declared in it")
PRODUCED = error_if("tensor_produced", "Every tensor that is used is an input or has a producer")
SINGLE_SOURCE = error_if("single_source", "A name has one declaration and one producer")
ACYCLIC = error_if("acyclic", "No tensor depends on itself")
CONSTANT_DATA = error_if("constant_data", "A constant has a fixed shape, and data to fill it")

_MOST_SUGGESTIONS = 3  # each one scans every name


def check_constant(tensor: Tensor) -> Faults:
    if not tensor.is_static:
        yield CONSTANT_DATA(f"constant {tensor.name!r} has a dynamic shape", tensor.name)
    elif missing := tensor.missing_bytes():
        yield CONSTANT_DATA(
            f"the data of {tensor.name!r} is {missing} bytes too short for {tensor.describe()}",
            tensor.name,
        )


def check_names(block: Block) -> Iterator[Violation]:
    for tensor in block.tensors:
        first = block.by_name[tensor.name]
        if first is not tensor and (first.describe(), first.data) != (
            tensor.describe(),
            tensor.data,
        ):
            yield SINGLE_SOURCE(f"{tensor.name!r} is declared twice, differently").at(None)
    for side, names in (("input", block.inputs), ("output", block.outputs)):
        for name in names:
            if name not in block.by_name:
                found = f"{side} {name!r} of block {block.name!r} is not declared"
                yield DECLARED(found, name).at(None)


def check_wiring(block: Block, nodes: Sequence[Node]) -> Iterator[Violation]:
    sources: dict[str, str] = {}
    for name in block.inputs:
        if name in sources:
            yield SINGLE_SOURCE(f"{name!r} is an input of {block.name!r} twice", name).at(None)
        sources[name] = "an input of the block"
    undeclared = 0
    for node in nodes:
        for name in (*node.written.inputs, *node.written.outputs):
            if name not in block.by_name:
                undeclared += 1
                hint = (
                    suggestion(name, block.by_name, 0.8) if undeclared <= _MOST_SUGGESTIONS else ""
                )
                yield DECLARED(f"the tensor {name!r} is not declared{hint}", name).at(node)
        for tensor in node.outputs:
            if tensor.name in sources:
                found = f"{tensor.name!r} is already {sources[tensor.name]}"
                yield SINGLE_SOURCE(found, tensor.name).at(node)
            sources[tensor.name] = "the output of another operator"
    for node in nodes:
        for name in dict.fromkeys(needed_names(node)):
            if name not in sources and name in block.by_name:
                yield PRODUCED(f"nothing produces its input {name!r}", name).at(node)
    for name in block.outputs:
        if name not in sources and name in block.by_name:
            found = f"nothing produces {name!r}, an output of block {block.name!r}"
            yield PRODUCED(found, name).at(None)


def check_cycle(cycle: Sequence[Node]) -> Iterator[Violation]:
    if names := [node.output.name for node in cycle]:
        yield ACYCLIC(f"it is part of a cycle through {quoted(names[:8])}", names[0]).at(cycle[0])
