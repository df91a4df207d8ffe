"""A whole graph, built from the document of any reader.

Arm's models of those versions allow this. Here such a constant is repeated in the block, and any
other tensor becomes one more operand, so that nothing downstream has scopes.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..errors import FormatError, InputError
from ..numerics import dtypes
from ..spec.layout import NO_BYTES, Document, Layout, blocks_in
from ..spec.versions import Version
from .blocks import CONSTANT_OPS, Block, Filling, Operator, Tensor

if TYPE_CHECKING:
    from .views import OperatorView, TensorView

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Region:
    """Named blocks, of which control flow calls the first."""

    name: str
    blocks: tuple[Block, ...]


class Departure(NamedTuple):
    """Something outside the specification that leaves no trace in the graph, once it is read."""

    rule: str
    text: str


class Quantization(NamedTuple):
    """An integer `q` stands for the real number `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


class Partition(NamedTuple):
    """A part of a deployed program: a delegate of a `.pte` file, or a segment of a `.vgf`."""

    name: str
    kind: str
    is_tosa: bool


class Contents(NamedTuple):
    """What a deployed program holds. Each host operator comes with its number of calls.

    `host_scales` are those by which the host turns a float port into integers, or back.
    """

    methods: tuple[str, ...]
    partitions: tuple[Partition, ...]
    host_operators: Mapping[str, int]
    host_scales: Mapping[str, Quantization]


class Expectation(NamedTuple):
    """The result that the graph's own file expects of an output, and where it says so.

    `value` is a constant, or else another tensor of the main block.
    """

    output: str
    value: Tensor
    atol: float
    rtol: float
    source: str


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A loaded or built graph.

    `version`, `inputs`, `outputs`, `operators` and `tensors` are public.
    """

    regions: tuple[Region, ...]
    layout: Layout
    document: Document  # kept so that saving loses nothing
    departures: tuple[Departure, ...] = ()
    function: str | None = None  # that was chosen in its file
    expectations: tuple[Expectation, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of ports, to their own
    quantization: Mapping[str, Quantization] = field(default_factory=dict)  # of ports, if recorded
    unsigned_ports: frozenset[str] = frozenset()  # whose host holds them so, in a signless type
    contents: Contents | None = None  # of the deployed program that it was read from

    def with_own_names(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """The same values, with a port's own name in place of each alias."""
        found: dict[str, Value] = {}
        for name, value in given.items():
            if (own := self.aliases.get(name, name)) in found:
                alias = next(other for other in given if self.aliases.get(other) == own)
                raise InputError(f"{alias!r} is another name of {own!r}; give only one")
            found[own] = value
        return found

    @property
    def version(self) -> str:
        return self.layout.version.label

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.main.declared(self.main.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.main.declared(self.main.outputs)

    @cached_property
    def operators(self) -> tuple[OperatorView, ...]:
        """Those of the main block, in running order."""
        from .views import operator_views

        return operator_views(self.main, self.stated_operators(self.main), self.layout.version)

    @property
    def tensors(self) -> Mapping[str, TensorView]:
        """Those of the main block, by name."""
        return MappingProxyType(self._tensors)

    @cached_property
    def _tensors(self) -> dict[str, TensorView]:
        from .views import tensor_views

        return tensor_views(self.main)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for region in self.regions for block in region.blocks)

    @cached_property
    def callable_blocks(self) -> Mapping[str, Block]:
        """Control flow names a region since 1.0, and a block before."""
        regions = {r.name: r.blocks[0] for r in reversed(self.regions) if r.blocks}
        return regions | {block.name: block for block in reversed(self.blocks)}

    @cached_property
    def written(self) -> Mapping[Block, Document]:
        """Each block as the file has it, before it was isolated from its caller."""
        return dict(zip(self.blocks, blocks_in(self.document), strict=True))

    def stated_operators(self, block: Block) -> tuple[Operator, ...]:
        """Without the constants that isolating the block repeated in it."""
        return block.operators[: len(self.written[block].get("operators", ()))]

    @cached_property
    def main(self) -> Block:
        return self.callable_blocks.get("main") or self.blocks[0]

    def __repr__(self) -> str:
        return (
            f"<TOSA {self.version} graph of {sum(len(b.operators) for b in self.blocks)} operators>"
        )


def build_graph(document: Document, layout: Layout) -> Graph:
    regions = tuple(
        Region(region.get("name", ""), tuple(_block(b, layout) for b in region.get("blocks", ())))
        for region in document.get("regions", ())
    )
    if not any(region.blocks for region in regions):
        raise FormatError("the graph has no blocks, so there is nothing to run")
    graph = Graph(regions, layout, document)
    if layout.version >= Version.V1_0 and not layout.is_dialect:
        return graph

    try:
        changed = isolate(graph.main, graph.callable_blocks)
    except RecursionError:
        return graph  # validation refuses such nesting
    regions = tuple(Region(r.name, tuple(changed.get(b, b) for b in r.blocks)) for r in regions)
    return Graph(regions, layout, document)


def _block(block: Document, layout: Layout) -> Block:
    tensors = [_tensor(tensor, layout.version) for tensor in block.get("tensors", ())]
    tensors += [
        _tensor(shape | {"shape": (shape.get("rank", 0),), "type": "SHAPE"}, layout.version)
        for shape in block.get("shapes", ())
    ]
    return Block(
        block.get("name", ""),
        tuple(_operator(operator, layout) for operator in block.get("operators", ())),
        tuple(tensors),
        tuple(block.get("inputs", ())),
        tuple(block.get("outputs", ())),
    )


def _operator(operator: Document, layout: Layout) -> Operator:
    table = operator.get("attribute_type", "NONE")
    own_table = layout.attribute_of.get(operator["op"], "NONE")
    stated = operator.get("attribute", {}) if table == own_table else {}
    return Operator(
        operator["op"],
        layout.with_defaults(own_table, stated),
        tuple(operator.get("inputs", ())),
        tuple(operator.get("outputs", ())),
        table,
        operator.get("location", {}).get("text", ""),
    )


def _tensor(tensor: Document, version: Version) -> Tensor:
    name, shape = tensor.get("name", ""), tuple(tensor.get("shape", ()))
    data = tensor.get("data", NO_BYTES)
    dtype = dtypes.DTYPES[tensor.get("type", "UNKNOWN")]
    scaling = tensor.get("scale_type", "UNKNOWN"), tensor.get("block_shape", "UNKNOWN")
    if scaling != ("UNKNOWN", "UNKNOWN"):
        supported = scaling == ("FP8UE8M0", "BLOCK_SHAPE_32")
        dtype = dtypes.BLOCK_SCALED.get(dtype, dtypes.UNKNOWN) if supported else dtypes.UNKNOWN
    stored_as = None
    if dtype is dtypes.BF16 and version < Version.V1_0_PRE:
        stored_as = dtypes.FP32
    elif (
        dtype is dtypes.SHAPE and version == Version.V0_80 and len(data) < 8 * max(shape, default=1)
    ):
        stored_as = dtypes.INT48
    return Tensor(
        name,
        shape,
        dtype,
        not tensor.get("is_unranked", False),
        (tensor.get("variable_name") or name) if tensor.get("variable") else None,
        data,
        tensor.get("scale_data", NO_BYTES),
        stored_as,
        tensor.get("filling", Filling.WHOLE),
    )


# A tensor that an enclosing block declares, and its operator if it is a constant.
Scope = Mapping[str, tuple[Tensor, Operator | None]]


def isolate(main: Block, named: Mapping[str, Block]) -> dict[Block, Block]:
    """A replacement for each block that changes. A block with several callers has no one scope."""
    blocks = set(named.values())
    if not any(_undeclared(block) for block in blocks - {main}):
        return {}
    callers = Counter(b for block in blocks for o in block.operators for b in _callees(o, named))
    changed: dict[Block, Block] = {}

    def visit(block: Block, outer: ChainMap[str, tuple[Tensor, Operator | None]]) -> Block:
        makers = {name: o for o in block.operators if o.op in CONSTANT_OPS for name in o.outputs}
        scope = outer.new_child({t.name: (t, makers.get(t.name)) for t in block.tensors})
        operators, extra = [], []
        for operator in block.operators:
            callees = _callees(operator, named)
            if len(callees) == 2 and all(callers[b] == 1 and b is not main for b in callees):
                inner = [_with_constants(visit(callee, scope), scope) for callee in callees]
                operator, inner, carried = _with_operands(operator, inner, scope)
                changed.update(zip(callees, inner, strict=True))
                extra += carried
            operators.append(operator)
        return replace(block, operators=tuple(operators), tensors=(*block.tensors, *extra))

    changed[main] = visit(main, ChainMap())
    return changed


def _callees(operator: Operator, named: Mapping[str, Block]) -> list[Block]:
    names = operator.attributes.values() if operator.op in ("COND_IF", "WHILE_LOOP") else ()
    return [named[name] for name in names if name in named]


def _undeclared(block: Block) -> list[str]:
    used = [*(name for operator in block.operators for name in operator.inputs), *block.outputs]
    return [name for name in dict.fromkeys(used) if name not in block.by_name]


def _with_constants(block: Block, scope: Scope) -> Block:
    """Variables are shared by name, so they need only their declaration."""
    found = [scope[name] for name in _undeclared(block) if name in scope]
    tensors = [tensor for tensor, maker in found if maker or tensor.variable]
    makers = [maker for _, maker in found if maker]
    return replace(block, operators=(*block.operators, *makers), tensors=(*block.tensors, *tensors))


def _with_operands(
    operator: Operator, blocks: Sequence[Block], scope: Scope
) -> tuple[Operator, list[Block], list[Tensor]]:
    """The operator, its blocks, and the outputs that a loop gains by carrying more."""
    names = [n for n in dict.fromkeys(n for b in blocks for n in _undeclared(b)) if n in scope]
    passed = [scope[name][0] for name in names]
    is_loop = operator.op == "WHILE_LOOP"
    rewritten = []
    for position, block in enumerate(blocks):
        own = [replace(t, name=f"{t.name}@outer") if t.name in block.by_name else t for t in passed]
        more = tuple(tensor.name for tensor in own)
        outputs = block.outputs + more if is_loop and position == 1 else block.outputs
        rewritten.append(
            replace(
                block, tensors=(*block.tensors, *own), inputs=block.inputs + more, outputs=outputs
            )
        )
    carried = [replace(t, name=f"{t.name}@{blocks[1].name}") for t in passed if is_loop]
    outputs = (*operator.outputs, *(tensor.name for tensor in carried))
    return replace(operator, inputs=(*operator.inputs, *names), outputs=outputs), rewritten, carried
