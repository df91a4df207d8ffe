"""The segments of a VGF file, joined into one graph by the resources that they share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...disk.files import naming
from ...errors import FormatError, InputError, UnsupportedError, quoted
from ...graph.assembler import Names
from ...graph.blocks import DYNAMIC, Tensor
from ...graph.graph import Contents, Graph, Partition
from ...graph.joining import Budget, Joiner, Port, refusal
from ...numerics import dtypes
from ...numerics.dtypes import Array, DType
from ...numerics.packing import unpack
from ...spec.versions import Version
from ..converters import from_vgf
from .spirv import Segment, read_segment

_FORMATS = {  # Vulkan's numbers. TOSA's integers are signless, so UINT and SINT are alike
    **dict.fromkeys((13, 14), dtypes.INT8),
    **dict.fromkeys((74, 75), dtypes.INT16),
    **dict.fromkeys((98, 99), dtypes.INT32),
    **dict.fromkeys((110, 111), dtypes.INT48),
    76: dtypes.FP16,
    100: dtypes.FP32,
    1000460000: dtypes.BOOL,
    1000460001: dtypes.BF16,
    1000460002: dtypes.FP8E4M3,
    1000460003: dtypes.FP8E5M2,
}


def read_vgf(
    data: memoryview, forced: Version | None, function: str | None, budget: Budget
) -> Graph:
    """The whole sequence, or the one segment that `function` names."""
    if forced not in (None, Version.V1_0):
        raise InputError("a VGF file holds TOSA 1.0, so it takes no other version")
    file = _File(*from_vgf(data), budget)
    contents = file.contents()
    names = [partition.name for partition in contents.partitions]
    if function is None:
        try:
            graph = file.joined(names)
        except UnsupportedError as error:
            raise refusal(error.args[0], contents) from None
    elif function in names:
        graph = file.alone(names.index(function), function)
    else:
        raise InputError(f"it has no segment {function!r}; it has {quoted(names) or 'none'}")
    return replace(graph, function=function, contents=contents)


class _File:
    """An unpacked file, as `container` describes it."""

    def __init__(self, index: Any, blobs: memoryview, budget: Budget) -> None:
        self.index, self.blobs, self.budget = index, blobs, budget

    def entry(self, table: str, number: int) -> Any:
        if not 0 <= number < len(self.index[table]):
            raise FormatError(f"damaged VGF file: it has no {table[:-1]} {number}")
        return self.index[table][number]

    def contents(self) -> Contents:
        partitions, names = [], Names()
        for segment in self.index["segments"]:
            module = self.entry("modules", segment["module"])
            kind = "graph" if module["is_graph"] else f"shader {module['name']}"
            partitions.append(Partition(names.fresh(segment["name"]), kind, module["is_graph"]))
        return Contents((), tuple(partitions), {}, {})

    def resource(self, number: int, name: str) -> Tensor:
        stated = self.entry("resources", number)
        if stated["format"] not in _FORMATS:
            raise UnsupportedError(
                f"{name!r} has the Vulkan format {stated['format']}, not a TOSA type"
            )
        shape = tuple(max(size, DYNAMIC) for size in stated["shape"])
        if not all(0 < size <= dtypes.INT32.high for size in map(abs, shape)):
            raise FormatError(f"damaged VGF file: {name!r} has the shape {list(shape)}")
        dtype = _FORMATS[stated["format"]]
        # A scalar has one dimension in SPIR-V, and RESHAPE cannot take that from int48.
        return Tensor(name, shape or ((1,) if dtype is dtypes.INT48 else ()), dtype)

    def memory_of(self, resource: int) -> tuple[str, int]:
        """Resources of one alias group are the same bytes."""
        group = self.entry("resources", resource)["alias"]
        return ("resource", resource) if group is None else ("group", group)

    def segment(self, number: int) -> Segment:
        stated = self.index["segments"][number]
        module, bound = self.entry("modules", stated["module"]), dict(stated["constants"])
        if not module["is_graph"]:
            raise UnsupportedError(f"it is the custom shader {module['name']!r}, which is not TOSA")

        def constant_of(number: int, wanted: Tensor) -> Array:
            constant = self.entry("constants", bound[number])
            own = self.resource(constant["resource"], f"constant {number}")
            data = self.blobs[slice(*constant["data"])]
            held: DType = dtypes.INT64 if own.dtype is dtypes.INT48 else own.dtype
            size = math.prod(wanted.shape) * held.numpy.itemsize
            if own.dtype is not wanted.dtype or len(data) != size:
                raise FormatError(f"{own.name} is not the {wanted.describe()} that its graph needs")
            if self.entry("resources", constant["resource"])["strides"]:
                raise UnsupportedError(f"{own.name} is stored with strides")
            return np.asarray(unpack(data, held, wanted.shape))

        code = self.blobs[slice(*module["code"])]
        self.budget.spend(len(code))
        return read_segment(code, module["entry"], constant_of, self.budget)

    def alone(self, number: int, name: str) -> Graph:
        with naming(name):
            graph = self.segment(number).graph
            names = [f"output_{n}" for n in range(len(graph.outputs))]
            joiner = Joiner(names, self.budget)
            inputs = list(map(joiner.main.declare, graph.inputs))
            return joiner.finish(inputs, list(map(Port, names, joiner.call(graph, inputs))))

    def ports(self, side: str, names: Names) -> dict[str, int]:
        """The resource of each port, by its name."""
        stated = self.index[f"{side}s"]
        own = dict(enumerate(stated["names"]))
        return {
            names.fresh(own.get(n) or f"{side}_{n}"): resource
            for n, resource in enumerate(stated["resources"])
        }

    def joined(self, segment_names: Sequence[str]) -> Graph:
        names = Names()
        inputs, outputs = self.ports("input", names), self.ports("output", names)
        joiner = Joiner([*inputs, *outputs], self.budget)
        held = {
            self.memory_of(resource): joiner.main.declare(self.resource(resource, name))
            for name, resource in inputs.items()
        }
        if len(held) < len(inputs):
            raise UnsupportedError("two of its inputs share their memory")

        def read(resource: int, name: str) -> str:
            if (source := held.get(self.memory_of(resource))) is None:
                raise FormatError(f"nothing writes the resource {resource}, which is {name!r}")
            return joiner.fitted(source, self.resource(resource, name))

        for number, name in enumerate(segment_names):
            with naming(name):
                graph, input_slots, output_slots = self.segment(number)
                bound = {(s, b): r for s, b, r in self.index["segments"][number]["bindings"]}
                if missing := {*input_slots, *output_slots} - bound.keys():
                    raise FormatError(
                        "nothing is bound to set {}, binding {}".format(*min(missing))
                    )
                given = [
                    read(bound[slot], n)
                    for slot, n in zip(input_slots, graph.main.inputs, strict=True)
                ]
                for slot, result in zip(output_slots, joiner.call(graph, given), strict=True):
                    held[self.memory_of(bound[slot])] = result
        ports = [Port(name, read(resource, name)) for name, resource in outputs.items()]
        return joiner.finish(list(inputs), ports)
