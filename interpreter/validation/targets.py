"""The profiles and extensions that a graph needs, under their 1.0 and 1.1 names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ...schema.errors import InputError, suggestion
from ...schema.graph.blocks import CONSTANT_OPS
from ...schema.graph.nodes import Literal, Node
from ...schema.graph.upgrade import lazy_constants
from ...schema.numerics import dtypes
from ...schema.spec.signatures import EXTENSIONS, PROFILES
from .graph import CheckedBlock, Validation

_ROUNDING = {"DOUBLE_ROUND": "EXT-DOUBLEROUND", "INEXACT_ROUND": "EXT-INEXACTROUND"}
_FORMER_PROFILES = {"BI": "INT", "MI": "FP", "MT": "FP"}


@dataclass(frozen=True)
class Needs:
    profiles: frozenset[str]  # any one of them
    extensions: frozenset[str]  # all of them


def needs_of(validation: Validation) -> dict[Node, Needs]:
    """For each node that has a supported type row."""
    needs = {}
    for written, block in validation.blocks.items():
        constants = _compile_time_names(block) | lazy_constants(written)
        for node in block.nodes:
            if node.signature is None or (row := node.type_row()) is None:
                continue
            extensions = set(row.extensions)
            if node.signature.extension:
                extensions.add(f"EXT-{node.signature.extension}")
            if rounding := _ROUNDING.get(node.attrs.get("rounding_mode", "")):
                extensions.add(rounding)
            parameters = [node.inputs[position] for position in node.parameters]
            if not all(isinstance(t, Literal) or t.name in constants for t in parameters):
                extensions.add("EXT-DYNAMIC")
            needs[node] = Needs(row.profiles, frozenset(extensions))
    return needs


def _compile_time_names(block: CheckedBlock) -> set[str]:
    return {
        tensor.name
        for node in block.nodes
        for tensor in node.outputs
        if node.op in CONSTANT_OPS or tensor.dtype is dtypes.SHAPE
    }


def spelled(name: str) -> str:
    """`tosa-pro-int`, `pro-int` and `int` are all PRO-INT, and `bf16` is EXT-BF16."""
    short = name.strip().upper().replace("_", "-").removeprefix("TOSA-")
    short = short.removeprefix("PRO-").removeprefix("EXT-")
    short = _FORMER_PROFILES.get(short, short)
    return f"PRO-{short}" if f"PRO-{short}" in PROFILES else f"EXT-{short}"


def parse_names(names: Iterable[str] | str, what: str) -> tuple[str, ...]:
    """Profiles or extensions as a user gives them, perhaps with commas, `all` or `none`."""
    known = PROFILES if what == "profile" else EXTENSIONS
    found: list[str] = []
    for name in map(str.strip, ",".join([names] if isinstance(names, str) else names).split(",")):
        if name.lower() == "all":
            found += known
        elif spelled(name) in known:
            found.append(spelled(name))
        elif name.lower() not in ("", "none"):
            hint = suggestion(spelled(name), known, 0.8) or f"; choose from {', '.join(known)}"
            raise InputError(f"unknown {what} {name!r}{hint}")
    return tuple(found)
