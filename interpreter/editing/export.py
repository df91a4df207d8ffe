"""Saving a graph, and rewriting one from before 1.0 as a TOSA 1.0 graph that computes the same.

This lives above `schema` because a change of format can need a checked graph.

It lives here rather than in `schema` because it needs validated shapes and folded shape values.
A graph that was read from MLIR takes the same way into a flatbuffer, whatever its version.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...schema.disk.files import PathLike, write_file
from ...schema.disk.guard import Guard
from ...schema.errors import IllegalGraphError, UnsupportedError
from ...schema.formats import load_save
from ...schema.graph.assembler import BlockBuilder, graph_of
from ...schema.graph.blocks import CONSTANT_OPS, CONVOLUTIONS, DYNAMIC, Block, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.lower import current_attributes
from ...schema.graph.nodes import Literal, Node
from ...schema.graph.upgrade import Attributes
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import FP32, INT32, SHAPE, Array, DType, Shape
from ...schema.numerics.floats import widen
from ...schema.spec.layout import Layout
from ...schema.spec.layouts import DIALECT_LAYOUTS, V1_0, V1_1
from ...schema.spec.versions import Version
from ..rules import LEVELS
from ..validation.graph import CheckedBlock, Validation, validate


def rewrite_as_1_0(graph: Graph, shape_inputs: Mapping[str, Array] | None = None) -> Graph:
    """`shape_inputs` gives values for inputs of type shape, which 1.0 needs as constants."""
    if graph.layout.version >= Version.V1_0:
        return graph
    layout = DIALECT_LAYOUTS[Version.V1_0] if graph.layout.is_dialect else V1_0
    result = graph_of(_rewritten_blocks(_checked(graph, None, shape_inputs), layout), layout)
    for violation in validate(result, LEVELS["none"], Limits()).illegal:
        raise _refusal(str(violation))
    return result


def within_specification(graph: Graph, input_shapes: Mapping[str, Shape] | None = None) -> Graph:
    """A graph from MLIR as plain TOSA: 1.0 if that can express it, or else 1.1."""
    if not graph.layout.is_dialect:
        return graph
    checked = _checked(graph, input_shapes, None)
    for tensor in (t for block in checked.blocks.values() for t in block.tensors.values()):
        if not tensor.is_static or max(tensor.shape, default=0) > INT32.high:
            raise _beyond(
                f"{tensor.name!r} is {tensor.describe()}, but every size must be fixed and fit "
                "int32; convert a test folder, whose inputs set the dynamic sizes"
            )
    for node in checked.nodes:
        if any(tensor.dtype is dtypes.FP64 for tensor in node.inputs + node.outputs):
            raise _beyond(f"{node.label} works on f64, and there is no such type")
        if node.op == "CAST" and node.output.dtype in dtypes.SIGNLESS:
            raise _beyond(
                f"{node.label} gives {node.output.dtype}, and CAST has no unsigned result"
            )
    for tensor in (tensor for block in graph.blocks for tensor in block.tensors):
        if tensor.dtype is dtypes.FP64:  # which no operator touches
            raise _beyond(f"{tensor.name!r} is of f64, and there is no such type")
    blocks = _rewritten_blocks(checked, V1_0)
    for layout in (V1_1,) if graph.layout.version == Version.V1_1 else (V1_0, V1_1):
        result = graph_of(blocks, layout)
        if not (illegal := validate(result, LEVELS["none"], Limits()).illegal):
            return result
    raise _beyond(str(illegal[0]))


def _checked(
    graph: Graph, shapes: Mapping[str, Shape] | None, values: Mapping[str, Array] | None
) -> Validation:
    checked = validate(graph, LEVELS["none"], Limits(), shapes, values)
    if checked.illegal:
        raise IllegalGraphError(checked.illegal)
    return checked


def _rewritten_blocks(checked: Validation, layout: Layout) -> list[Block]:
    graph = checked.graph
    names = {block: block.name for block in graph.blocks} | {graph.main: "main"}
    renamed = {name: names[block] for name, block in graph.callable_blocks.items()}
    order = sorted(graph.blocks, key=lambda block: block is not graph.main)
    return [_Rewriter(checked.blocks[b], names[b], renamed, layout).rewrite() for b in order]


def signless(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype=dtypes.SIGNLESS.get(tensor.dtype, tensor.dtype), stored_as=None)


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"TOSA 1.0 cannot express this graph: {reason}")


def _beyond(reason: str) -> UnsupportedError:
    return UnsupportedError(f"the TOSA specification cannot express this graph: {reason}")


def _is_scalar(tensor: Tensor) -> bool:
    return tensor.ranked and not tensor.shape


def _require_ranks(node: Node) -> None:
    """For a node that becomes several, whose tensors must be declared."""
    for tensor in node.inputs + node.outputs:
        if not tensor.ranked:
            raise _refusal(f"{node.label} can be rewritten only if {tensor.name!r} has a rank")


class _Rewriter:
    """Rewrites the operators of one block as those of 1.0."""

    def __init__(
        self, block: CheckedBlock, name: str, renamed: Mapping[str, str], layout: Layout
    ) -> None:
        self.block = block
        self.renamed = renamed
        self.still_rank_4: dict[Tensor, Tensor] = {}  # int48 products, reshaped once rescaled
        variables = [node.attrs["variable"] for node in block.nodes if "variable" in node.attrs]
        self.out = BlockBuilder(layout, name, [*block.tensors, *(v.name for v in variables)])
        for variable in variables:
            self.out.declare(
                self.stored(variable), variable.decode() if variable.has_value else None
            )

    def stored(self, tensor: Tensor) -> Tensor:
        """MLIR keeps unsigned types."""
        return tensor if self.out.layout.is_dialect else signless(tensor)

    def rewrite(self) -> Block:
        for tensor in self.block.outputs:
            if tensor.dtype is SHAPE:
                raise _refusal(f"the output {tensor.name!r} is a shape, and only tensors can be")
        inputs = [tensor for tensor in self.block.inputs if tensor not in self.block.constants]
        for tensor in inputs:
            if tensor.dtype is SHAPE:
                raise _refusal(f"the input {tensor.name!r} is a shape, which must be a constant")
            self.out.declare(self.stored(tensor))
        for node in self.block.nodes:
            first = len(self.out.operators)
            self.rewrite_node(node)
            self.out.operators[first:] = [
                replace(operator, location=node.written.location)
                for operator in self.out.operators[first:]
            ]
        return self.out.finish([t.name for t in inputs], [t.name for t in self.block.outputs])

    def operand(self, node: Node, tensor: Tensor) -> str:
        """Attributes and shape values become constants where they are used."""
        is_open = node.op in ("RESHAPE", "SLICE") and tensor is node.inputs[-1]
        if (
            is_open
            and node.output.is_static
            and DYNAMIC in node.values.get(len(node.inputs) - 1, ())
        ):
            return self.out.constant(f"{node.output.name}_{tensor.name}", node.output.shape, SHAPE)
        is_old_shape = tensor.dtype is SHAPE and node.version < Version.V1_0
        if not isinstance(tensor, Literal) and not is_old_shape:
            return tensor.name
        value = tensor.value if isinstance(tensor, Literal) else self.block.constant(tensor)
        if value is None:
            raise _refusal(f"{node.label} needs the shape {tensor.name!r}, which is not constant")
        hint = f"{node.outputs[0].name if node.outputs else node.op}_{tensor.name}"
        # The zero points of RESCALE are signless in MLIR too.
        stored = signless(tensor) if node.op == "RESCALE" else self.stored(tensor)
        return self.out.constant(hint, value.reshape(-1), stored.dtype)

    def rewrite_node(self, node: Node) -> None:
        is_old = node.version < Version.V1_0
        if is_old and node.outputs and node.output.dtype is SHAPE:
            return
        if node.op in CONSTANT_OPS:
            self.out.define(self.stored(node.output), node.output.decode())
            return
        inputs = [self.operand(node, tensor) for tensor in node.inputs]
        outputs = [t.name if t.variable else self.out.declare(self.stored(t)) for t in node.outputs]
        attrs = dict(node.attrs)
        if node.op.startswith("VARIABLE"):  # IDENTITY is the form that Arm's model runs
            name = node.attrs["variable"].name
            if (inputs or [name]) != (outputs or [name]):
                self.out.add("IDENTITY", inputs or [name], outputs or [name])
            return
        attrs |= {key: self.renamed[name] for key, name in attrs.items() if key.endswith("_graph")}
        loses_sign = any(self.stored(t).dtype is not t.dtype for t in node.inputs[:1])
        if node.op == "CAST" and loses_sign:
            attrs["input_unsigned"] = True
        if node.op == "CAST" and self.stored(node.inputs[0]).dtype is node.output.dtype:
            self.out.add("IDENTITY", inputs, outputs)
        elif node.op == "CLAMP" and loses_sign:
            self.unsigned_clamp(node, inputs, attrs)
        elif is_old and (rewrite := _REWRITES.get(node.op)):
            rewrite(self, node, inputs, attrs)
        else:
            self.out.add(node.op, inputs, outputs, current_attributes(node.op, attrs))

    def step(
        self, node: Node, op: str, inputs: list[str], like: Tensor, dtype: DType, **attrs: object
    ) -> str:
        _require_ranks(node)
        name = self.out.temporary(f"{node.output.name}_{op.lower()}", like.shape, dtype)
        self.out.add(op, inputs, [name], current_attributes(op, attrs))
        return name

    def last_step(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        self.out.add(node.op, inputs, [node.output.name], current_attributes(node.op, attrs))

    def reshape(
        self, source: str, tensor: Tensor, shape: tuple[int, ...], into: str | None = None
    ) -> str:
        into = into or self.out.temporary(f"{source}_reshaped", shape, tensor.dtype)
        self.out.add("RESHAPE", [source, self.out.constant(f"{into}_shape", shape, SHAPE)], [into])
        return into

    def convolution(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        if node.dtype.is_float and node.output.dtype is FP32 and node.dtype is not FP32:
            # 1.0 keeps a narrow float's type for the output. Widening first loses nothing.
            inputs[:2] = [
                self.step(node, "CAST", [inputs[i]], node.inputs[i], FP32) for i in (0, 1)
            ]
            inputs[3:] = [self.out.constant(f"{node.output.name}_zero", [0], FP32)] * 2
        if node.op != "FULLY_CONNECTED":
            self.last_step(node, inputs, attrs)
            return
        _require_ranks(node)
        for i, tensor in enumerate(node.inputs[:2]):
            shape = (tensor.shape[0], 1, 1, tensor.shape[1])
            if tensor.dtype is dtypes.INT4:  # RESHAPE does not take it
                if (value := self.block.constant(tensor)) is None:
                    raise _refusal(f"{node.label} has int4 weights that are not constant")
                inputs[i] = self.out.constant(
                    f"{tensor.name}_4d", value.reshape(shape), tensor.dtype
                )
            else:
                dtype = self.out.tensors[inputs[i]].dtype
                inputs[i] = self.reshape(inputs[i], replace(tensor, dtype=dtype), shape)
        rows, columns = node.output.shape
        wide = replace(node.output, shape=(rows, 1, 1, columns))
        window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "local_bound": True}
        product = self.step(node, "CONV2D", inputs, wide, wide.dtype, **attrs | window)
        if wide.dtype is not dtypes.INT48:
            self.reshape(product, wide, node.output.shape, node.output.name)
            return
        readers = {other.op for other in self.block.nodes if node.output in other.inputs}
        if readers - {"RESCALE"} or node.output in self.block.outputs:
            raise _refusal(f"{node.label} gives int48, which RESHAPE cannot bring back to rank 2")
        del self.out.tensors[node.output.name]
        self.still_rank_4[node.output] = replace(wide, name=product)

    def logical_shift(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        """A narrow type could be shifted by up to 31, which in 1.0 only int32 may."""
        amounts = self.block.constant(node.inputs[1])
        is_small = amounts is not None and amounts.max() < node.dtype.bits
        if node.dtype is INT32 or is_small or "max_shift" not in attrs:
            self.last_step(node, inputs, attrs)
            return
        wide = [self.step(node, "CAST", [inputs[i]], node.inputs[i], INT32) for i in (0, 1)]
        if node.op == "LOGICAL_RIGHT_SHIFT":
            ones = np.full((1,) * node.rank(), (1 << node.dtype.bits) - 1)
            mask = self.out.constant(f"{node.output.name}_mask", ones, INT32)
            wide[0] = self.step(node, "BITWISE_AND", [wide[0], mask], node.inputs[0], INT32)
        self.out.add(
            "CAST", [self.step(node, node.op, wide, node.output, INT32)], [node.output.name]
        )

    def clamp(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        if node.dtype.is_integer:  # old files may state a wider range than the type's
            attrs["min_val"] = max(attrs["min_val"], node.dtype.low)
            attrs["max_val"] = min(attrs["max_val"], node.dtype.high)
        self.last_step(node, inputs, attrs)

    def unsigned_clamp(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        """Signless numbers compare as signed. Flipping the top bit keeps the unsigned order."""
        _require_ranks(node)
        dtype = dtypes.SIGNLESS[node.dtype]
        top_bit = np.full((1,) * node.rank(), dtype.low)
        mask = self.out.constant(f"{node.output.name}_top_bit", top_bit, dtype)
        attrs["min_val"] = max(attrs["min_val"], 0) + dtype.low
        attrs["max_val"] = min(attrs["max_val"], node.dtype.high) + dtype.low
        flipped = self.step(node, "BITWISE_XOR", [inputs[0], mask], node.output, dtype)
        clamped = self.step(node, "CLAMP", [flipped], node.output, dtype, **attrs)
        self.out.add("BITWISE_XOR", [clamped, mask], [node.output.name])

    def argmax(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        if node.dtype.is_float and attrs["nan_mode"] == "RESTARTS":
            raise _refusal(f"{node.label} restarts its search after a NaN, which no nan_mode does")
        if node.dtype.is_float and attrs["nan_mode"] == "NEVER_WINS":  # NaN becomes -inf
            clamp = {"min_val": -np.inf, "max_val": np.inf, "nan_mode": "IGNORE"}
            inputs = [self.step(node, "CLAMP", inputs, node.inputs[0], node.dtype, **clamp)]
        if attrs["nan_mode"] != "IGNORE":
            attrs["nan_mode"] = "PROPAGATE"
        self.last_step(node, inputs, attrs)

    def power(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        """The dialect has one `tosa.pow` for every age, so MLIR keeps it whatever the base."""
        base = self.block.constant(node.inputs[0])
        is_positive = base is not None and (widen(base, node.dtype) > 0).all()
        if not (is_positive or self.out.layout.is_dialect):
            raise _refusal(
                f"{node.label} may have a base of 0 or less, for which 1.0 defines nothing"
            )
        self.last_step(node, inputs, attrs)

    def rescale(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        if _is_scalar(node.inputs[0]):
            attrs["per_channel"] = False
        if wide := self.still_rank_4.get(node.inputs[0]):
            wide, inputs[0] = replace(wide, dtype=self.stored(node.output).dtype), wide.name
            narrow = self.step(node, "RESCALE", inputs, wide, wide.dtype, **attrs)
            self.reshape(narrow, wide, node.output.shape, node.output.name)
        else:
            self.last_step(node, inputs, attrs)

    def concat(self, node: Node, inputs: list[str], attrs: Attributes) -> None:
        pairs = zip(inputs, node.inputs, strict=True)
        inputs = [self.reshape(name, t, (1,)) if _is_scalar(t) else name for name, t in pairs]
        self.last_step(node, inputs, attrs)


_REWRITES = {
    **dict.fromkeys(CONVOLUTIONS, _Rewriter.convolution),
    "LOGICAL_LEFT_SHIFT": _Rewriter.logical_shift,
    "LOGICAL_RIGHT_SHIFT": _Rewriter.logical_shift,
    "CLAMP": _Rewriter.clamp,
    "ARGMAX": _Rewriter.argmax,
    "POW": _Rewriter.power,
    "RESCALE": _Rewriter.rescale,
    "CONCAT": _Rewriter.concat,
}


def save(graph: Graph, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a graph as JSON, a flatbuffer or MLIR text, by the suffix `.json`, `.tosa` or `.mlir`.

    It keeps its version, except that MLIR text, and a graph that came from it, are at least 1.0.
    """
    path = Guard(overwrite=overwrite).claim(path, "the graph")
    write_file(path, *encode(graph, path.suffix))


def encode(graph: Graph, suffix: str) -> list[bytes | memoryview]:
    """The parts of the file that `save` writes."""
    if suffix.lower() == ".mlir":
        graph = rewrite_as_1_0(graph)
    elif suffix.lower() in (".json", ".tosa"):
        graph = within_specification(graph)
    if graph.layout.version >= Version.V1_0:
        _refuse_open_shapes(graph)
    return load_save.encode(graph, suffix)


def _refuse_open_shapes(graph: Graph) -> None:
    for block in graph.blocks:
        for tensor in block.tensors:
            if tensor.dtype is SHAPE and not tensor.is_static:
                raise UnsupportedError(
                    f"the shape {tensor.name!r} has no fixed length, which no file can state"
                )


def mlir_text(graph: Graph) -> str:
    return b"".join(encode(graph, ".mlir")).decode()
