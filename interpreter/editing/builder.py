"""The public way to write a graph. Each call is checked by the rules that check a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...schema.errors import IllegalGraphError, InputError, UnsupportedError, suggestion
from ...schema.graph.assembler import Names, graph_of
from ...schema.graph.blocks import Block, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.spec.layouts import V1_0, V1_1
from ...schema.spec.signatures import Operand, signature_for
from ...schema.spec.versions import Version, parse_version
from ..ops.control_flow import check_calls
from . import arguments, open_block
from .arguments import ArgumentError, as_list, parse_dtype
from .open_block import Given, OpenBlock, checked_name, declaration


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph that is being built. A size of -1 is dynamic, as is a shape of None."""

    _tensor: Tensor
    _draft: OpenBlock

    @property
    def name(self) -> str:
        return self._tensor.name

    @property
    def shape(self) -> Shape | None:
        return self._tensor.shape if self._tensor.ranked else None

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self._tensor.describe()}>"


@dataclass
class _Shared:
    """What all the blocks of one graph have in common."""

    block_names: Names = field(default_factory=lambda: Names(["main"]))
    variables: dict[str, tuple[Tensor, Array | None]] = field(default_factory=dict)


class Builder:
    """Builds a graph of TOSA 1.0, or of `version="1.1"`.

    Each operator has a method, named in lower case: see `help(builder.conv2d)`. It takes operands
    in the specification's order or by name, and attributes by name. Arrays and numbers become
    constants. A call that is refused adds nothing to the graph.
    """

    def __init__(self, version: str = "1.0") -> None:
        self._version = parse_version(str(version))
        if self._version < Version.V1_0:
            raise UnsupportedError(f"the builder writes TOSA 1.0 and 1.1, not {version}")
        self._layout = V1_0 if self._version == Version.V1_0 else V1_1
        self._draft = OpenBlock(self._layout, "main")
        self._called: list[Block] = []
        self._shared = _Shared()

    def input(self, name: str, shape: Sequence[int | None], dtype: Any) -> Value:
        """An input of the graph. A size of -1 or None is dynamic."""
        if self._draft.block.name != "main":
            raise InputError("a block's inputs are the values that its function is given")
        return self._input(declaration(self._draft.unused(name), shape, self._storable(dtype)))

    def const(self, values: Any, dtype: Any = None, *, name: str | None = None) -> Value:
        """A constant. Floats are rounded to `dtype`, and integers must fit it.

        A block-scaled constant is the pair (values, scales).
        """
        (name,) = self._draft.output_names("CONST", name, 1)
        wanted = self._storable(dtype or open_block.type_of(open_block.as_array("values", values)))
        array = open_block.converted(name, values, wanted)
        tensor = declaration(name, array.shape, wanted)
        if wanted is dtypes.SHAPE:
            self._draft.node("CONST_SHAPE", [], {}, [tensor], new_constants={})
        self._draft.define(tensor, array)
        return Value(tensor, self._draft)

    def const_shape(self, values: Sequence[int], *, name: str | None = None) -> Value:
        """A constant shape."""
        return self.const(values, dtypes.SHAPE, name=name)

    def call(self, op: str, /, *operands: Any, **named: Any) -> Any:
        """Add the operator that is named, such as "CONV2D", as its own method would."""
        if op.upper() not in V1_1.attribute_of:
            raise InputError(f"TOSA has no operator {op!r}{suggestion(op, V1_1.attribute_of)}")
        if op.lower() in vars(Builder):
            return getattr(self, op.lower())(*operands, **named)
        return self._add(op.upper(), *operands, **named)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The operators' methods come from their signatures, so a new operator needs none."""
        op = name.upper()
        if op not in V1_1.attribute_of or not name.islower():
            hint = suggestion(name, [known.lower() for known in V1_1.attribute_of])
            raise AttributeError(f"Builder has no method {name!r}{hint}")

        def method(*operands: Any, **named: Any) -> Any:
            return self._add(op, *operands, **named)

        arguments.document(method, op, self._version)
        return method

    def __dir__(self) -> list[str]:
        ops = [op.lower() for op in V1_1.attribute_of if signature_for(op, self._version, 0)]
        return sorted({*super().__dir__(), *ops})

    def cond_if(
        self,
        condition: Any,
        input_list: Any = (),
        *,
        then_graph: Callable[..., Any],
        else_graph: Callable[..., Any],
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """Run one of two blocks. Each is a `function(builder, *values)` that returns results."""
        inputs, made, _ = self._operands("COND_IF", [condition, input_list], {}, None)
        blocks = {
            "then_graph": self._block("then", then_graph, inputs[1:]),
            "else_graph": self._block("else", else_graph, inputs[1:]),
        }
        first = blocks["then_graph"][0]
        results = first.declared(first.outputs)
        return self._add_calling("COND_IF", inputs, made, blocks, results, name)

    def while_loop(
        self,
        input_list: Any,
        *,
        cond_graph: Callable[..., Any],
        body_graph: Callable[..., Any],
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """A loop. Each block is a `function(builder, *values)`; the body gives the next values."""
        inputs, made, _ = self._operands("WHILE_LOOP", [input_list], {}, None)
        blocks = {
            "cond_graph": self._block("cond", cond_graph, inputs),
            "body_graph": self._block("body", body_graph, inputs),
        }
        return self._add_calling("WHILE_LOOP", inputs, made, blocks, inputs, name)

    def custom(
        self,
        input_list: Any = (),
        *,
        operator_name: str,
        outputs: Sequence[tuple[Sequence[int], Any]],
        domain_name: str = "",
        implementation_attrs: bytes = b"",
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """An operator of your own. `outputs` gives a (shape, dtype) for each result."""
        inputs, made, _ = self._operands("CUSTOM", [input_list], {}, None)
        names = self._draft.output_names("CUSTOM", name, len(outputs))
        results = [
            declaration(label, shape, self._storable(dtype))
            for label, (shape, dtype) in zip(names, outputs, strict=True)
        ]
        attrs = {
            "operator_name": operator_name,
            "domain_name": domain_name,
            "implementation_attrs": implementation_attrs,
        }
        node = self._draft.node("CUSTOM", inputs, attrs, results, new_constants=made)
        return self._keep(node, made)

    def variable(
        self,
        name: str,
        initial_value: Any = None,
        *,
        var_shape: Sequence[int] | None = None,
        dtype: Any = None,
    ) -> str:
        """Declare a variable and return its name. Without a value, give `var_shape` and `dtype`."""
        array = None
        if initial_value is not None:
            dtype = dtype or open_block.type_of(open_block.as_array("initial_value", initial_value))
            array = open_block.converted(name, initial_value, parse_dtype(dtype))
            if var_shape is not None and tuple(var_shape) != array.shape:
                raise InputError(f"initial_value is {list(array.shape)}, not {list(var_shape)}")
            var_shape = array.shape
        if var_shape is None or dtype is None:
            raise ArgumentError("variable needs 'initial_value', or 'var_shape' and 'dtype'")
        if self._draft.unused(name) in self._shared.variables:
            raise InputError(f"there is a variable called {name!r} already")
        tensor = replace(declaration(name, var_shape, self._storable(dtype)), variable=name)
        self._shared.variables[name] = tensor, array
        self._draft.block.declare(tensor, array)
        return name

    # Both are written as an IDENTITY on the variable's tensor, the form that Arm's model runs.
    def variable_read(self, name: str) -> Value:
        """The value that the variable has at this point."""
        variable = self._variable(name)
        (copy,) = self._draft.output_names("VARIABLE_READ", None, 1)
        result = Tensor(copy, variable.shape, variable.dtype)
        node = self._draft.node("IDENTITY", [variable], {}, [result], new_constants={})
        self._keep(node, {})
        self._draft.block.declare(*self._shared.variables[name])
        return Value(result, self._draft)

    def variable_write(self, input1: Any, name: str) -> None:
        """Give the variable a new value."""
        variable = self._variable(name)
        inputs, made, _ = self._operands("IDENTITY", [input1], {}, variable.dtype)
        self._keep(self._draft.node("IDENTITY", inputs, {}, [variable], new_constants=made), made)
        self._draft.block.declare(*self._shared.variables[name])

    def build(self, outputs: Mapping[str, Value] | Sequence[Value] | Value) -> Graph:
        """The graph so far. A dictionary gives the outputs their names."""
        if isinstance(outputs, Mapping):
            named = {checked_name(name): self._own(value) for name, value in outputs.items()}
        else:
            named = self._by_own_names(outputs)
        return graph_of([self._draft.finished(named), *self._called], self._layout)

    def _add(
        self, op: str, /, *positional: Any, dtype: Any = None, name: Any = None, **named: Any
    ) -> Any:
        wanted = None if dtype is None else parse_dtype(dtype)
        inputs, made, attrs = self._operands(op, positional, named, wanted)
        signature = signature_for(op, self._version, len(inputs))
        assert signature is not None
        names = self._draft.output_names(op, name, len(signature.outputs))
        node = self._draft.node(op, inputs, attrs, names, new_constants=made, dtype=wanted)
        if wanted and node.outputs and node.output.dtype is not wanted:
            raise InputError(f"{op} gives {node.output.dtype} here, so dtype cannot be {wanted}")
        return self._keep(node, made)

    def _operands(
        self, op: str, positional: Sequence[Any], named: Mapping[str, Any], dtype: DType | None
    ) -> tuple[list[Tensor], dict[Tensor, Array], dict[str, Any]]:
        """The inputs of a call, the values of those that are new constants, and its attributes."""
        signature, bound, attrs = arguments.bind(op, self._version, positional, named)
        operands = [self._given(place, value) for place, value in bound]
        attrs = open_block.with_inferred(op, operands, attrs)
        types = open_block.operand_types(op, signature, self._version, operands, attrs, dtype)
        (stem,) = self._draft.output_names(op, None, 1)
        inputs: list[Tensor] = []
        made = {}
        for operand, wanted in zip(operands, types, strict=True):
            if isinstance(operand.content, Tensor):
                inputs.append(operand.content)
                continue
            array = open_block.constant_for(op, operand, wanted, operands, attrs)
            role = f"operand{len(inputs)}" if operand.place.is_list else operand.place.name
            inputs.append(declaration(self._draft.free(f"{stem}_{role}"), array.shape, wanted))
            made[inputs[-1]] = array
        return inputs, made, attrs

    def _given(self, place: Operand, value: Any) -> Given:
        if isinstance(value, Value):
            return Given(place, self._own(value))
        return Given(place, open_block.as_array(place.name, value))

    def _own(self, value: object) -> Tensor:
        if not isinstance(value, Value):
            raise InputError(f"expected a value that the builder returned, not {value!r:.80}")
        if value._draft is not self._draft:
            raise InputError(
                f"{value.name!r} belongs to another block or builder; "
                "a block gets its values through input_list"
            )
        return value._tensor

    def _by_own_names(self, values: Any) -> dict[str, Tensor]:
        named: dict[str, Tensor] = {}
        for tensor in map(self._own, as_list(values)):
            again = self._draft.free(f"{tensor.name}_output{len(named)}")
            named[again if tensor.name in named else tensor.name] = tensor
        return named

    def _keep(self, node: Node, made: Mapping[Tensor, Array]) -> Any:
        for tensor, array in made.items():
            self._draft.define(tensor, array)
        self._draft.keep(node)
        values = tuple(Value(tensor, self._draft) for tensor in node.outputs)
        return values[0] if len(values) == 1 else values or None

    def _input(self, tensor: Tensor) -> Value:
        self._draft.inputs.append(self._draft.block.declare(tensor))
        return Value(tensor, self._draft)

    def _storable(self, given: Any) -> DType:
        """The type, unless this version has no tensor of it."""
        dtype = parse_dtype(given)
        if dtype is not dtypes.SHAPE:
            sample = Tensor("tensor", (dtypes.BLOCK_SIZE,), dtype)
            try:
                self._draft.node("CONST", [], {}, [sample], new_constants={})
            except IllegalGraphError as error:  # its message is about the sample
                found = f"TOSA {self._version.label} has no tensors of {dtype}"
                fault = replace(error.violations[0], message=found, operator=None, tensor=None)
                raise IllegalGraphError([fault]) from None
        return dtype

    def _variable(self, name: str) -> Tensor:
        variables = self._shared.variables
        if name not in variables:
            raise InputError(f"there is no variable {name!r}{suggestion(str(name), variables)}")
        if not self._draft.block.tensors.get(name, variables[name][0]).variable:
            raise InputError(f"a tensor of this block has the name of the variable {name!r}")
        return variables[name][0]

    def _block(
        self, role: str, function: Callable[..., Any], operands: Sequence[Tensor]
    ) -> list[Block]:
        """The block that `function` builds, and then those that it calls."""
        if not callable(function):
            raise ArgumentError(f"{role}_graph must be a function(builder, *values)")
        inner = Builder(self._version.label)
        inner._draft = OpenBlock(self._layout, self._shared.block_names.fresh(role))
        inner._shared = self._shared
        values = [
            inner._input(replace(tensor, name=f"{inner._draft.block.name}_input{position}"))
            for position, tensor in enumerate(operands)
        ]
        results = function(inner, *values)
        named = inner._by_own_names(() if results is None else results)
        return [inner._draft.finished(named), *inner._called]

    def _add_calling(
        self,
        op: str,
        inputs: Sequence[Tensor],
        made: Mapping[Tensor, Array],
        blocks: Mapping[str, Sequence[Block]],
        results: Sequence[Tensor],
        name: str | Sequence[str] | None,
    ) -> Any:
        names = self._draft.output_names(op, name, len(results))
        outputs = [
            Tensor(label, tensor.shape, tensor.dtype, tensor.ranked)
            for label, tensor in zip(names, results, strict=True)
        ]
        attrs = {attribute: called[0].name for attribute, called in blocks.items()}
        node = self._draft.node(op, inputs, attrs, outputs, new_constants=made)
        called = {block.name: block for group in blocks.values() for block in group}
        if faults := list(check_calls(node, called)):
            raise IllegalGraphError([fault.at(node) for fault in faults])
        self._called += called.values()
        return self._keep(node, made)
