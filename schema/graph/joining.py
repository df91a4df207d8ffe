"""One graph from the partitions of a deployed program, and what such a program holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import FormatError, UnsupportedError
from ..limits import Limits, format_bytes, past_limit
from ..numerics import dtypes
from ..spec.layouts import V1_0, V1_1
from ..spec.versions import Version
from .assembler import BlockBuilder, Names, graph_of
from .blocks import Block, Operator, Tensor
from .graph import Contents, Graph

_BYTES_OF_AN_ITEM = 1024  # roughly, for an operator or a declaration


class PartlyTosaError(UnsupportedError):
    """A program cannot run as a whole, but some of the partitions in its `contents` can."""

    contents: Contents
    reason: str


def refusal(reason: str, contents: Contents) -> UnsupportedError:
    """The error for a program that cannot run, with the way to run what can."""
    names = [partition.name for partition in contents.partitions if partition.is_tosa]
    if not names:
        return UnsupportedError(reason)
    error = PartlyTosaError(
        f"{reason}; `tosapy info` lists the partitions, and --function {names[0]} runs one"
    )
    error.contents, error.reason = contents, reason
    return error


class Budget:
    """What a reader may still allocate, since a few bytes of a file can ask for a great deal."""

    def __init__(self, limits: Limits) -> None:
        self.limit = self.left = limits.memory

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise past_limit("memory", f"reading it takes more than {format_bytes(self.limit)}")


class Port(NamedTuple):
    """An output of the joined graph, and the tensor that gives it."""

    name: str
    source: str


class Joiner:
    """Copies graphs into one main block. Their tensors keep their names, unless those are taken."""

    def __init__(self, port_names: Sequence[str], budget: Budget) -> None:
        self.main = BlockBuilder(V1_0, "main", port_names)
        self.budget = budget
        self.version = Version.V1_0
        self.blocks: list[Block] = []
        self.block_names = Names(["main"])

    def call(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        """Copy a graph that reads these tensors, and return the names of its outputs."""
        block = graph.main
        if graph.layout.version < Version.V1_0:
            raise UnsupportedError(f"it is TOSA {graph.version}, and only 1.0 and later are joined")
        if any(tensor.variable for each in graph.blocks for tensor in each.tensors):
            raise UnsupportedError("it has variables, and such a partition is not joined")
        if len(block.by_name) < len(block.tensors) or len(set(block.inputs)) < len(block.inputs):
            raise FormatError("it declares a tensor twice")
        items = sum(len(each.operators) + len(each.tensors) for each in graph.blocks)
        self.budget.spend(items * _BYTES_OF_AN_ITEM)
        self.version = max(self.version, graph.layout.version)

        names = {
            port.name: self.fitted(given, port)
            for port, given in zip(graph.inputs, inputs, strict=True)
        }
        used = [name for o in block.operators for name in (*o.inputs, *o.outputs)]
        for name in (*block.by_name, *used, *block.outputs):
            if name not in names:
                names[name] = self.main.names.fresh(name)
                if name in block.by_name:
                    self.main.tensors[names[name]] = replace(block.by_name[name], name=names[name])
        if missing := set(block.outputs) - block.by_name.keys():
            raise FormatError(f"it does not declare its output {min(missing)!r}")
        callees = self._copy_inner_blocks(graph)
        self.main.operators += [_calling(o, callees).renamed(names) for o in block.operators]
        return [names[name] for name in block.outputs]

    def _copy_inner_blocks(self, graph: Graph) -> Mapping[str, str]:
        """Returns their new names. One that leads nowhere still does, for validation to report."""
        inner = {b: self.block_names.fresh(b.name) for b in graph.blocks if b is not graph.main}
        callees: dict[str, str] = defaultdict(lambda: self.block_names.fresh("undefined"))
        callees.update({name: inner[b] for name, b in graph.callable_blocks.items() if b in inner})
        for block, name in inner.items():
            operators = tuple(_calling(operator, callees) for operator in block.operators)
            self.blocks.append(replace(block, name=name, operators=operators))
        return callees

    def fitted(self, name: str, port: Tensor) -> str:
        """The tensor with the port's shape. Memory is the same with or without sizes of 1."""
        tensor = self.main.tensors[name]
        if tensor.dtype is port.dtype and tensor.may_match(port):
            return name
        sizes = [[size for size in each.shape if size != 1] for each in (tensor, port)]
        if tensor.dtype is not port.dtype or sizes[0] != sizes[1]:
            raise FormatError(
                f"{port.name!r} is {port.describe()}, but is joined to {tensor.describe()}"
            )
        shape = self.main.constant(f"{name}_shape", port.shape, dtypes.SHAPE)
        result = self.main.temporary(f"{name}_reshaped", port.shape, port.dtype)
        self.main.add("RESHAPE", [name, shape], [result])
        return result

    def finish(self, inputs: Sequence[str], outputs: Sequence[Port]) -> Graph:
        """Each source takes its port's name, or is copied if it is a port already."""
        main, ports = self.main, set(inputs)
        names = {name: name for name in main.tensors}
        for name, source in outputs:
            if source in ports:
                main.add(
                    "IDENTITY", [source], [main.declare(replace(main.tensors[source], name=name))]
                )
            else:
                names[source] = name
                ports.add(source)
        block = Block(
            "main",
            tuple(operator.renamed(names) for operator in main.operators),
            tuple(replace(t, name=names.get(t.name, t.name)) for t in main.tensors.values()),
            tuple(inputs),
            tuple(port.name for port in outputs),
        )
        return graph_of([block, *self.blocks], V1_1 if self.version == Version.V1_1 else V1_0)


def _calling(operator: Operator, callees: Mapping[str, str]) -> Operator:
    stated = operator.attributes
    new = {key: callees[name] for key, name in stated.items() if key.endswith("_graph")}
    return replace(operator, attributes={**stated, **new}) if new else operator
