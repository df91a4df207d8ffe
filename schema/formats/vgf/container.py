"""A program that unpacks a VGF file with Arm's library, which a damaged file can crash.

Usage: python container.py FILE -o OUT. It writes one line of JSON, and then the bytes that the JSON
refers to by start and end. It imports nothing of tosapy, so that it starts quickly.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

_NO_SET_INDEX = 0xFFFFFFFF


class _Unpacker:
    """Decodes the four sections of a file."""

    def __init__(self, data: bytes) -> None:
        import vgfpy

        if len(data) < vgfpy.HeaderSize():
            raise ValueError("it ends within its header")
        header = vgfpy.CreateHeaderDecoder(data, vgfpy.HeaderSize(), len(data))
        if header is None or not header.IsValid() or not header.CheckVersion():
            raise ValueError("it is truncated, or its header is damaged or of a newer version")

        def section(name: str, decoder: str = "") -> Any:
            start, size = (getattr(header, f"Get{name}{end}")() for end in ("Offset", "Size"))
            part = memoryview(data)[start : start + size]
            found = getattr(vgfpy, f"Create{decoder or name}Decoder")(part, len(part))
            if found is None:
                raise ValueError(f"its section {name} is damaged")
            return found

        self.data = data  # the decoders point into it
        self.modules = section("ModuleTable")
        self.sequence = section("ModelSequenceTable")
        self.resources = section("ModelResourceTable")
        self.constants = section("Constants", "Constant")
        self.blobs = bytearray()
        # Offsets may share a target, so a small file could otherwise unfold without end.
        self.budget = 4 * len(data)

    def spend(self, amount: int) -> int:
        self.budget -= amount
        if self.budget < 0:
            raise ValueError("it describes far more than its size can hold")
        return amount

    def blob(self, view: Any) -> list[int]:
        start, data = len(self.blobs), b"" if view is None else bytes(view)
        self.blobs += data
        return [start, start + self.spend(len(data))]

    def numbers(self, view: Any) -> list[int]:
        numbers = [] if view is None else memoryview(view).tolist()
        self.spend(len(numbers))
        return numbers

    def text(self, text: str) -> str:
        self.spend(len(text))
        return text

    def slots(self, handle: Any) -> list[list[int]]:
        """Each binding with its resource."""
        table = self.sequence
        return [
            [table.getBindingSlotBinding(handle, n), table.getBindingSlotMrtIndex(handle, n)]
            for n in range(self.spend(table.getBindingsSize(handle)))
        ]

    def ports(self, side: str) -> dict[str, Any]:
        table = self.sequence
        names = getattr(table, f"getModelSequence{side}NamesHandle")()
        count = 0 if names is None else self.spend(table.getNamesSize(names))
        slots = self.slots(getattr(table, f"getModelSequence{side}BindingSlotsHandle")())
        return {
            "names": [self.text(table.getName(names, n)) for n in range(count)],
            "resources": [resource for _, resource in slots],
        }

    def segment(self, at: int) -> dict[str, Any]:
        table, bindings = self.sequence, []
        for n in range(self.spend(table.getSegmentDescriptorSetInfosSize(at))):
            stated = table.getSegmentDescriptorSetIndex(at, n)
            slots = self.slots(table.getDescriptorBindingSlotsHandle(at, n))
            bindings += [[n if stated == _NO_SET_INDEX else stated, *slot] for slot in slots]
        constants = table.getSegmentConstantBindings(at)
        self.spend(len(constants))
        return {
            "name": self.text(table.getSegmentName(at)),
            "module": table.getSegmentModuleIndex(at),
            "bindings": bindings,
            "constants": [[bound.graphConstantId, bound.constantIndex] for bound in constants],
        }

    def module(self, at: int) -> dict[str, Any]:
        table = self.modules
        return {
            "name": self.text(table.getModuleName(at)),
            "entry": self.text(table.getModuleEntryPoint(at)),
            "is_graph": table.getModuleType(at).name == "Graph",
            "code": self.blob(table.getSPIRVModuleCode(at) if table.hasSPIRVCode(at) else None),
        }

    def resource(self, at: int) -> dict[str, Any]:
        table = self.resources
        return {
            "format": table.getVkFormat(at),
            "shape": self.numbers(table.getTensorShape(at)),
            "strides": self.numbers(table.getTensorStride(at)),
            "alias": table.getAliasGroupId(at),
        }

    def constant(self, at: int) -> dict[str, Any]:
        """One that is marked as sparse is stored whole all the same."""
        table = self.constants
        return {"resource": table.getConstantMrtIndex(at), "data": self.blob(table.getConstant(at))}

    def index(self) -> dict[str, Any]:
        return {
            "inputs": self.ports("Input"),
            "outputs": self.ports("Output"),
            "segments": list(map(self.segment, range(self.sequence.modelSequenceTableSize()))),
            "modules": list(map(self.module, range(self.modules.size()))),
            "resources": list(map(self.resource, range(self.resources.size()))),
            "constants": list(map(self.constant, range(self.constants.size()))),
        }


def main(source: str, _flag: str, target: str) -> None:
    try:
        unpacker = _Unpacker(Path(source).read_bytes())
        index = json.dumps(unpacker.index())
    except Exception as error:
        sys.exit(str(error))
    Path(target).write_bytes(index.encode() + b"\n" + unpacker.blobs)


if __name__ == "__main__":
    main(*sys.argv[1:])
