"""A method of an ExecuTorch program as one graph, or one of its partitions alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...disk.files import naming
from ...errors import FormatError, InputError, UnsupportedError, quoted
from ...graph.blocks import Tensor
from ...graph.graph import Contents, Graph, Partition, Quantization
from ...graph.joining import Budget, Joiner, Port, refusal
from ...numerics import dtypes
from ...numerics.dtypes import DType, Shape
from ...numerics.packing import packed_size, unpack
from ...spec.layout import Document
from . import host
from .program import PteProgram, entry

ReadPartition = Callable[[memoryview], Graph]

_TOSA_DELEGATES = ("TOSABackend", "VgfBackend")
_ETHOS_U = "EthosUBackend"
_KERNELS = {host.QUANTIZE: host.quantize, host.DEQUANTIZE: host.dequantize}
_HIGHEST_RANK = 16
_TYPES = {  # by ExecuTorch's ScalarType
    0: dtypes.UINT8,
    1: dtypes.INT8,
    2: dtypes.INT16,
    3: dtypes.INT32,
    4: dtypes.INT64,
    5: dtypes.FP16,
    6: dtypes.FP32,
    11: dtypes.BOOL,
    15: dtypes.BF16,
    23: dtypes.FP8E5M2,
    24: dtypes.FP8E4M3,
    27: dtypes.UINT16,
}


def read_pte(
    data: memoryview, function: str | None, read_partition: ReadPartition, budget: Budget
) -> Graph:
    """`function` is a method, or a partition as `Contents` names it. The default is `forward`."""
    program = PteProgram(data)
    methods = [_Method(program, name, read_partition) for name in program.methods]
    working = [method for method in methods if method.calls]  # others only state a number
    partitions = {
        method.partition(call).name: (method, call)
        for method in working
        for call in method.calls
        if call.is_delegate
    }
    contents = Contents(
        tuple(method.name for method in working),
        tuple(method.partition(call) for method, call in partitions.values()),
        Counter(call.name for method in working for call in method.calls if not call.is_delegate),
        {},
    )
    if function in partitions:
        method, call = partitions[function]
        graph = method.alone(call)
    else:
        method = _chosen(methods, working, function, contents)
        joining = _Joining(method, budget)
        try:
            graph = joining.graph()
        except UnsupportedError as error:
            raise refusal(error.args[0], contents) from None
        contents = contents._replace(host_scales=joining.of_ports(joining.host_scales))
    return replace(graph, function=function, contents=contents)


def _chosen(
    methods: Sequence[_Method], working: Sequence[_Method], function: str | None, contents: Contents
) -> _Method:
    for method in methods:
        if method.name == ("forward" if function is None else function):
            return method
    if function is None and len(working) == 1:
        return working[0]
    if not working:
        raise FormatError("this ExecuTorch program has no method that computes anything")
    choices = quoted([*contents.methods, *(p.name for p in contents.partitions if p.is_tosa)])
    lacks = "no method 'forward'" if function is None else f"no method or partition {function!r}"
    raise InputError(f"it has {lacks}; choose one of {choices} with --function")


class _Call(NamedTuple):
    """An instruction. Its `name` is that of a host operator, or the kind of a delegate."""

    name: str
    args: Sequence[int] = ()
    delegate: int = -1

    @property
    def is_delegate(self) -> bool:
        return self.delegate >= 0


class _HostTensor(NamedTuple):
    """A tensor of the host. Kernels and delegates get its memory, whose axes are in `order`."""

    dtype: DType
    shape: Shape
    order: Shape

    def logical(self, name: str) -> Tensor:
        return Tensor(name, self.shape, dtypes.SIGNLESS.get(self.dtype, self.dtype))

    def in_memory(self, name: str) -> Tensor:
        return replace(self.logical(name), shape=tuple(self.shape[axis] for axis in self.order))

    @property
    def long_axes(self) -> list[int]:
        """Their order is all that matters to the layout."""
        return [axis for axis in self.order if self.shape[axis] != 1]


class _Method:
    """An execution plan."""

    def __init__(self, program: PteProgram, name: str, read_partition: ReadPartition) -> None:
        self.program, self.name, self.read_partition = program, name, read_partition
        self.plan = program.methods[name]
        self.inputs: Sequence[int] = self.plan.get("inputs", ())
        self.outputs: Sequence[int] = self.plan.get("outputs", ())
        self.arguments = frozenset(self.inputs)
        self.calls = list(self._calls())

    def entry(self, what: str, number: int) -> Document:
        found: Document = entry(self.plan.get(f"{what}s", ()), number, what)
        return found

    def _calls(self) -> Iterator[_Call]:
        for chain in self.plan.get("chains", ()):
            for instruction in chain.get("instructions", ()):
                kind, call = instruction.get("call_type"), instruction.get("call", {})
                index, args = call.get("index", 0), call.get("args", ())
                if kind == "KernelCall":
                    stated = self.entry("operator", index)
                    parts = stated.get("name", ""), stated.get("overload")
                    yield _Call(".".join(filter(None, parts)), args)
                elif kind == "DelegateCall":
                    yield _Call(self.entry("delegate", index).get("id", ""), args, index)
                elif kind != "FreeCall":
                    yield _Call(f"{kind} (control flow)")

    def partition(self, call: _Call) -> Partition:
        prefix = "" if self.name == "forward" else f"{self.name}/"
        name = f"{prefix}partition_{call.delegate}"
        return Partition(name, call.name, call.name in _TOSA_DELEGATES)

    def refuse_what_is_not_tosa(self, calls: Sequence[_Call]) -> None:
        for call in calls:
            name = self.partition(call).name
            if call.is_delegate and call.name == _ETHOS_U:
                raise UnsupportedError(
                    f"{name} is compiled by Vela for an Ethos-U, so it is a command stream with no "
                    "TOSA left; export the model with TOSAPartitioner"
                )
            if call.is_delegate and call.name not in _TOSA_DELEGATES:
                raise UnsupportedError(f"{name} is for the delegate {call.name}, which is not TOSA")
        others = dict.fromkeys(c.name for c in calls if not (c.is_delegate or c.name in _KERNELS))
        if others:
            raise UnsupportedError(f"the host runs {', '.join(others)}, outside any TOSA partition")

    def graph_of(self, call: _Call) -> Graph:
        return self.read_partition(
            self.program.delegate_data(self.entry("delegate", call.delegate))
        )

    def kind(self, number: int) -> Any:
        return self.entry("value", number).get("value_type")

    def value(self, number: int, kind: str) -> Document:
        if self.kind(number) != kind:
            raise UnsupportedError(f"the value {number} is not of the kind {kind}")
        found: Document = self.entry("value", number).get("value", {})
        return found

    def number(self, number: int, kind: str) -> Any:
        if number in self.arguments:
            raise UnsupportedError(f"the value {number} is an input that is no tensor")
        return self.value(number, kind).get("number", 0)

    def tensor(self, number: int) -> _HostTensor:
        stated = self.value(number, "Tensor")
        shape, order = stated.get("sizes", ()), tuple(stated.get("dim_order", ()))
        if stated.get("dynamism"):
            raise UnsupportedError("the host has a tensor of dynamic shape")
        if stated.get("type", 0) not in _TYPES:
            raise UnsupportedError(f"TOSA has no type for ExecuTorch's ScalarType {stated['type']}")
        is_sound = len(shape) <= _HIGHEST_RANK and sorted(order) == list(range(len(shape)))
        if not is_sound or min(shape, default=0) < 0 or stated.get("storage_offset"):
            raise FormatError(f"damaged ExecuTorch program: the value {number} has a bad layout")
        return _HostTensor(_TYPES[stated.get("type", 0)], shape, order)

    def parameters(self, call: _Call) -> host.Parameters:
        """Both kernels take `input, scale, zero_point, min, max`, then types, and then `out`."""
        if len(call.args) < 7:
            raise FormatError(f"damaged ExecuTorch program: {call.name} lacks arguments")
        integers = (self.number(number, "Int") for number in call.args[2:5])
        return host.Parameters(self.number(call.args[1], "Double"), *integers)

    def recorded(self, side: str, position: int) -> Quantization | None:
        """Where the exporter took the quantizing of a port away, methods state its parameters."""
        prefix = "" if self.name == "forward" else f"{self.name}_"
        found = []
        for key, kind in (("scale", "Double"), ("zp", "Int")):
            if (name := f"{prefix}{side}{position}_{key}") in self.program.methods:
                method = _Method(self.program, name, self.read_partition)
                found += [
                    method.number(n, kind) for n in method.outputs[:1] if method.kind(n) == kind
                ]
        return Quantization(*found) if len(found) == 2 else None

    def scales(self) -> dict[int, Quantization]:
        """Of each integer value whose meaning the program states."""
        found = {}
        for side, ports in (("input", self.inputs), ("output", self.outputs)):
            for position, number in enumerate(ports):
                if recorded := self.recorded(side, position):
                    found[number] = recorded
        for call in self.calls:
            if call.name in _KERNELS and not call.is_delegate:
                scale, zero_point, _, _ = self.parameters(call)
                number = call.args[-1 if call.name == host.QUANTIZE else 0]
                found[number] = Quantization(scale, zero_point)
        return found

    def alone(self, call: _Call) -> Graph:
        self.refuse_what_is_not_tosa([call])
        with naming(self.partition(call).name):
            graph = self.graph_of(call)
        ports = (*graph.main.inputs, *graph.main.outputs)
        pairs = zip(ports, call.args, strict=True) if len(ports) == len(call.args) else ()
        return self.with_scales(graph, dict(pairs))

    def with_scales(self, graph: Graph, ports: Mapping[str, int]) -> Graph:
        """The graph, with what the host states of the value at each of its `ports`."""
        scales = self.scales()
        found = {name: scales[n] for name, n in ports.items() if n in scales}
        unsigned = (name for name in found if self.tensor(ports[name]).dtype in dtypes.SIGNLESS)
        return replace(graph, quantization=found, unsigned_ports=frozenset(unsigned))


class _Joining:
    """Follows a method's instructions. Each value is `held` as a tensor in its memory's order."""

    def __init__(self, method: _Method, budget: Budget) -> None:
        self.method = method
        # An input that is no tensor was fixed at export, and an output may be None.
        self.inputs = {
            f"input_{n}": value
            for n, value in enumerate(method.inputs)
            if method.kind(value) == "Tensor"
        }
        self.outputs = {
            f"output_{n}": value
            for n, value in enumerate(method.outputs)
            if method.kind(value) != "Null"
        }
        self.joiner = Joiner([*self.inputs, *self.outputs], budget)
        self.out = self.joiner.main
        self.held: dict[int, str] = {}
        self.host_scales: dict[int, Quantization] = {}  # by the number of the float value

    def of_ports(self, scales: dict[int, Quantization]) -> dict[str, Quantization]:
        return {name: scales[n] for name, n in (self.inputs | self.outputs).items() if n in scales}

    def graph(self) -> Graph:
        method = self.method
        method.refuse_what_is_not_tosa(method.calls)
        for name, number in self.inputs.items():
            tensor = method.tensor(number)
            self.held[number] = self.transposed(
                self.out.declare(tensor.logical(name)), tensor.order
            )
        for call in method.calls:
            with naming(method.partition(call).name if call.is_delegate else call.name):
                (self.delegate if call.is_delegate else self.kernel)(call)
        ports = [
            Port(name, self.transposed(self.read(n), np.argsort(method.tensor(n).order).tolist()))
            for name, n in self.outputs.items()
        ]
        graph = self.joiner.finish(list(self.inputs), ports)
        return method.with_scales(graph, self.inputs | self.outputs)

    def transposed(self, name: str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return name
        tensor = self.out.tensors[name]
        if not tensor.is_static:
            raise UnsupportedError(f"{name!r} has both a dynamic shape and an order of its axes")
        shape = tuple(tensor.shape[axis] for axis in order)
        result = self.out.temporary(f"{name}_transposed", shape, tensor.dtype)
        self.out.add("TRANSPOSE", [name], [result], {"perms": order})
        return result

    def read(self, number: int) -> str:
        if number not in self.held:
            self.held[number] = self.constant(number)
        return self.held[number]

    def constant(self, number: int) -> str:
        stated = self.method.value(number, "Tensor")
        extra = stated.get("extra", {})
        name = extra.get("name") or f"value_{number}"
        if extra.get("is_external"):
            raise UnsupportedError(f"the constant {name!r} is in a separate .ptd file")
        if "allocation" in stated or not stated.get("buffer"):
            raise UnsupportedError(f"{name!r} is a buffer that the host keeps between runs")
        tensor = self.method.tensor(number).in_memory(self.out.names.fresh(name))
        data = self.method.program.constant_data(stated["buffer"])
        if len(data) < (size := packed_size(tensor.size, tensor.dtype)):
            raise FormatError(f"damaged ExecuTorch program: the constant {name!r} is cut short")
        self.joiner.budget.spend(size)
        return self.out.define(tensor, unpack(data, tensor.dtype, tensor.shape))

    def write(self, number: int, name: str) -> None:
        self.held[number] = self.joiner.fitted(name, self.method.tensor(number).in_memory(name))

    def delegate(self, call: _Call) -> None:
        """Its arguments are the partition's inputs and then its outputs."""
        graph = self.method.graph_of(call)
        count, ports = len(graph.inputs), len(graph.inputs) + len(graph.outputs)
        if len(call.args) != ports:
            raise UnsupportedError(f"it has {ports} ports, but the host passes {len(call.args)}")
        results = self.joiner.call(graph, list(map(self.read, call.args[:count])))
        for number, name in zip(call.args[count:], results, strict=True):
            self.write(number, name)

    def kernel(self, call: _Call) -> None:
        given = self.method.parameters(call)
        source, result = self.method.tensor(call.args[0]), self.method.tensor(call.args[-1])
        if (source.shape, source.long_axes) != (result.shape, result.long_axes):
            raise UnsupportedError("its input and its result are laid out differently")
        real = call.args[0 if call.name == host.QUANTIZE else -1]
        self.host_scales[real] = Quantization(given.scale, given.zero_point)
        name = self.read(call.args[0])
        self.write(
            call.args[-1], _KERNELS[call.name](self.out, name, source.dtype, result.dtype, given)
        )
