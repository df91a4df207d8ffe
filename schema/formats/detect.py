"""Which layout a file has, or why it cannot be read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..errors import FormatError, TosaError, UnsupportedError
from ..graph.blocks import CONVOLUTIONS, Tensor
from ..graph.graph import Graph, build_graph
from ..graph.upgrade import upgrade_block
from ..numerics.packing import packed_size
from ..spec import layouts, old_layouts
from ..spec.layout import ROOT, Document, Layout, blocks_in, fields, proposed_version
from ..spec.versions import Version
from .binary_reader import read_binary

Read = Callable[[Layout], tuple[Document, list[str]]]

_LAYOUTS = (
    *(
        old_layouts.V0_60,
        old_layouts.V0_60_EARLY,
        old_layouts.V0_70,
        old_layouts.V0_80,
        old_layouts.V0_90,
        old_layouts.V1_0_PRE,
        old_layouts.V1_0_PRE_LATE,
    ),
    *(layouts.V1_0, layouts.V1_1),
)
_SHAPE_OPERAND_OPS = ("PAD", "RESHAPE", "SLICE", "TILE")


class _Reading(NamedTuple):
    """A file read with one layout. `unknown` makes it unusable; `odd` only makes it unlikely."""

    layout: Layout
    document: Document
    unknown: list[str]
    odd: int = 0
    error: FormatError | None = None

    @property
    def fits(self) -> bool:
        return not (self.error or self.unknown or self.odd)

    def graph(self) -> Graph:
        return build_graph(self.document, self.layout)


def detect(read: Read, stamp: Document, forced: Version | None, *, numbered: bool) -> Graph:
    """`numbered` says that operators and types are stored as numbers, which layouts reuse."""
    release = _release(stamp)
    if forced is None and release[:2] < (0, 60) and release[:2] != (-1, -1):
        raise too_old(f"{release[0]}.{release[1]} ")
    version = proposed_version(release[:2]) if forced is None else forced
    own = [layout for layout in _LAYOUTS if layout.version == version]
    first = _try(read, own[0])
    newer = _is_newer(release, first.document)
    others = [] if forced is not None or newer else _alternatives(version)
    chosen = first
    if not first.fits:
        readings = (_try(read, layout) for layout in own[1:] + others)
        chosen = next((reading for reading in readings if reading.fits), first)
    elif others and release in ((1, 0, 0), (1, 1, 0)):
        chosen = _against_prerelease(first, read, stamp.get("_draft", True), numbered)
    if chosen.error or chosen.unknown:
        raise _refusal(chosen, release, newer)
    graph = chosen.graph()
    is_early_draft = stamp.get("_draft", True) and "software_version" not in chosen.document
    if numbered and others and chosen is first and version >= Version.V1_0 and is_early_draft:
        early = _try(read, early_2025_layout(chosen.layout))
        if early.fits and matches_signatures(early.graph()):
            refuse_early_2025(graph, early.graph())
    return graph


def _release(stamp: Document) -> tuple[int, int, int]:
    if "_major" not in stamp and "_minor" in stamp:  # written when zero was the default
        stamp = {"_major": 0} | stamp
    return stamp.get("_major", -1), stamp.get("_minor", -1), stamp.get("_patch", -1)


def _alternatives(version: Version) -> list[Layout]:
    """Later layouts from the nearest on, then earlier ones. Unstamped 1.x gets the wider rules."""
    usable = [layout for layout in _LAYOUTS if layout is not layouts.V1_0]
    if version >= Version.V1_0:
        return [
            old_layouts.V1_0_PRE,
            old_layouts.V1_0_PRE_LATE,
            old_layouts.V0_90,
            old_layouts.V0_80,
        ]
    later = [layout for layout in usable if layout.version > version]
    return later + [layout for layout in reversed(usable) if layout.version < version]


def _try(read: Read, layout: Layout) -> _Reading:
    try:
        document, unknown = read(layout)
    except FormatError as error:
        return _Reading(layout, {}, [], error=error)
    blocks = blocks_in(document)
    for block in blocks:
        unknown += _unknown_numbers(block)
    if features := document.get("compatibility", {}).get("features", 0) & ~layouts.KNOWN_FEATURES:
        unknown.append(f"the compatibility features {features:#x}")
    return _Reading(layout, document, unknown, sum(_oddities(b, layout) for b in blocks))


def _unknown_numbers(block: Document) -> Iterator[str]:
    for position, operator in enumerate(block.get("operators", ())):
        op, table = operator.get("op", "UNKNOWN"), operator.get("attribute_type")
        if isinstance(op, int) or op in ("UNKNOWN", "RESERVED"):
            yield f"the operator {op} (operator {position} of block {block.get('name', '')!r})"
        elif isinstance(table, int):
            yield f"the attribute table {table} of {op}"
    for tensor in block.get("tensors", ()):
        for field in ("type", "scale_type"):
            if isinstance(tensor.get(field), int):
                yield f"the {field} {tensor[field]} of tensor {tensor.get('name', '')!r}"


def _oddities(block: Document, layout: Layout) -> int:
    """How many operators are written in a way that no writer of this layout uses."""
    shapes = {t.get("name") for t in block.get("tensors", ()) if t.get("type") == "SHAPE"}
    count = 0
    for operator in block.get("operators", ()):
        op, inputs = operator.get("op"), operator.get("inputs", ())
        count += not layout.may_carry(op, operator.get("attribute_type", "NONE"))
        if layout.version == Version.V0_80 and op in _SHAPE_OPERAND_OPS:
            count += not shapes.isdisjoint(inputs[1:])
        if (
            layout is old_layouts.V0_60_EARLY and op != "MAX_POOL2D"
        ):  # 0.80 keeps a bool in that slot
            accumulator = operator.get("attribute", {}).get("accum_dtype", "INT32")
            count += accumulator not in ("INT32", "INT48", "FP16", "FP32")
        if layout is old_layouts.V1_0_PRE and op in CONVOLUTIONS:
            count += len(inputs) == 5
    return count


def _against_prerelease(release: _Reading, read: Read, is_draft: bool, numbered: bool) -> _Reading:
    """Pre-release files carry the stamps 1.0.0 and 1.1.0 too, with other numbers for everything."""
    if any("shapes" in block for block in blocks_in(release.document)):
        return release
    earlier = _try(read, old_layouts.V1_0_PRE)
    if not earlier.fits or not matches_signatures(earlier.graph()):
        return release
    if not matches_signatures(release.graph()):
        return earlier
    if not is_draft:
        return release
    if not numbered:  # names mean the same in both
        return earlier if release.layout.version == Version.V1_0 else release
    meanings = [
        f"{' '.join(dict.fromkeys(o.op for o in reading.graph().main.operators[:8]))} "
        f"in TOSA {reading.layout.version.label}"
        for reading in (release, earlier)
    ]
    raise FormatError(
        f"the layout is ambiguous: the file reads as {meanings[0]} and as {meanings[1]}; "
        "say which with --tosa-version"
    )


def _is_newer(release: tuple[int, int, int], document: Document) -> bool:
    writer = document.get("software_version", {})
    written_by = writer.get("_major", -1), writer.get("_minor", -1)
    return release[:2] > (1, 1) or written_by > layouts.KNOWN_WRITER


def _refusal(reading: _Reading, release: tuple[int, int, int], newer: bool) -> TosaError:
    if reading.error:
        return reading.error
    if newer or "compatibility features" in reading.unknown[-1]:
        listed = "; ".join(list(dict.fromkeys(reading.unknown))[:4])
        return UnsupportedError(
            f"this TOSA {release[0]}.{release[1]} file is newer than tosapy, "
            f"which does not know {listed}"
        )
    return FormatError(f"unknown in TOSA {reading.layout.version.label}: {reading.unknown[0]}")


def matches_signatures(graph: Graph) -> bool:
    """Whether every operator has the operand counts and types that its version allows."""
    blocks = (upgrade_block(block, graph.layout.version) for block in graph.blocks)
    return all(node.type_row() for nodes in blocks for node in nodes)


# What every layout from before 0.60 has: blocks without regions.
_BEFORE_0_60 = replace(
    old_layouts.V0_60,
    tables={
        ROOT: fields("version:Version blocks:[TosaBasicBlock]"),
        "Version": {},
        "TosaBasicBlock": fields(old_layouts.STRUCTURE["TosaBasicBlock"]),
        "TosaOperator": {},
        "TosaTensor": fields("name:string"),
    },
)
_PADDING = 8  # Arm's writer pads a constant to a multiple of this many bytes


def too_old(version: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"this is a TOSA {version}file from before 0.60, the first version that tosapy reads; "
        "export it again with a newer toolchain"
    )


def refuse_before_0_60(data: memoryview) -> None:
    """These state no version, since their own was the default, and the oldest no identifier."""
    try:
        blocks = read_binary(data, _BEFORE_0_60)[0].get("blocks", ())
    except FormatError:
        return
    for block in blocks:
        declared = {tensor.get("name") for tensor in block.get("tensors", ())}
        if block.get("outputs") and declared.issuperset(block["outputs"]):
            raise too_old()


def early_2025_layout(layout: Layout) -> Layout:
    """From January to March 2025, operators had their 1.0 numbers and types their old ones."""
    return replace(layout, enums={**layout.enums, "DType": old_layouts.V1_0_PRE.enums["DType"]})


def refuse_early_2025(release: Graph, early: Graph) -> None:
    """For a draft file that makes sense as `early`, read with the layout above."""
    pairs = [
        pair
        for blocks in zip(release.blocks, early.blocks, strict=True)
        for pair in zip(blocks[0].tensors, blocks[1].tensors, strict=True)
    ]
    if any(len(then.data) and not 0 <= _surplus(then) < _PADDING for _, then in pairs):
        return
    has_surplus = any(len(now.data) and _surplus(now) >= _PADDING for now, _ in pairs)
    has_shapes = any("shapes" in block for block in blocks_in(release.document))
    if has_shapes and not has_surplus:  # every later writer states the list, even if it is empty
        return
    for now, then in pairs:
        if now.dtype is not then.dtype:
            raise UnsupportedError(
                "this looks like the development layout of January to March 2025, which tosapy "
                f"does not read: {now.name!r} is {then.dtype} there, but {now.dtype} in TOSA "
                f"{release.version}. Export it again, or if {now.dtype} is right, give "
                f"--tosa-version {release.version}"
            )


def _surplus(constant: Tensor) -> int:
    return len(constant.data) - packed_size(constant.size, constant.dtype)
