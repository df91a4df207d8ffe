"""Recognising TOSA files that tosapy does not read, so that none is misread or called damaged."""

from __future__ import annotations

from dataclasses import replace

from ..errors import FormatError, UnsupportedError
from ..graph.graph import Graph
from ..layouts import old
from ..layouts.layout import ROOT, Layout, blocks_in, fields
from ..numerics.packing import packed_size
from ..written.blocks import Tensor
from .binary_reader import read_binary

# What every layout from before 0.60 has: blocks without regions.
_BEFORE_0_60 = replace(
    old.V0_60,
    tables={
        ROOT: fields("version:Version blocks:[TosaBasicBlock]"),
        "Version": {},
        "TosaBasicBlock": fields(old.STRUCTURE["TosaBasicBlock"]),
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
    return replace(layout, enums={**layout.enums, "DType": old.V1_0_PRE.enums["DType"]})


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
