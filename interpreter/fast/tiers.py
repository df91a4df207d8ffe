"""How much planning a block deserves. Most graphs run once, and most are small.

The choice follows from the block's shapes, its runs so far and what is loaded, never from a clock.
"""

from __future__ import annotations

import sys
from enum import IntEnum
from functools import cached_property

import numpy as np

from ...schema.errors import InputError
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import FP32, INT8, INT16, INT32
from ..op import ELEMENTWISE, SUMS, Kind
from ..ops import OPS
from ..validation.graph import CheckedBlock
from .store import PLAN_VARIABLE, PLANNING, TARGET_VARIABLE, setting

_COMPILER = f"{__package__}.codegen.compiler"


# Rough seconds on one machine. Only their ratios matter.
_STARTING_NATIVE = 0.35  # loading llvmlite, and compiling the usual kernels
_PLANNING_NATIVE = 0.04  # once that is done
_A_NODE, _AN_ELEMENT, _A_PRODUCT = 60e-6, 12e-9, 0.05e-9  # on the plain route
_FURTHER_RUNS = 200  # that are expected for each run after the first
_WORTH_A_TABLE_AT_ONCE = 1 << 19  # elements


class Tier(IntEnum):
    PLAIN = 0
    NUMPY = 1  # folded constants, prepared weights and tables
    NATIVE = 2  # and machine code for the integers


class Usage:
    """Counts the runs of one block."""

    def __init__(self, block: CheckedBlock) -> None:
        self._block = block
        self._repeats = 0
        self._is_eager = _is_eager()
        _check_target()

    def next_tier(self) -> Tier:
        repeats, self._repeats = self._repeats, self._repeats + 1
        if not repeats:
            # Once a large block has been freed, glibc reuses temporaries and faults in no new
            # pages. That takes a quarter off the first run of an int8 transformer.
            np.empty(1 << 24, np.uint8)
        expected_runs = 1 + _FURTHER_RUNS * repeats
        cost = _PLANNING_NATIVE if _COMPILER in sys.modules else _STARTING_NATIVE
        if self._is_eager or self._native_seconds * expected_runs > cost:
            return Tier.NATIVE
        return Tier.NUMPY if repeats or any(map(_needs_a_table, self._nodes)) else Tier.PLAIN

    @cached_property
    def _nodes(self) -> list[Node]:
        late = self._block.late
        return [n for n in self._block.nodes if n.inputs and n.outputs and n not in late]

    @cached_property
    def _native_seconds(self) -> float:
        return sum(_seconds(node) for node in self._nodes if _may_be_native(node))


def _is_eager() -> bool:
    if (value := setting(PLAN_VARIABLE)) not in ("", "always"):
        raise InputError(f"{PLAN_VARIABLE} is {value!r}, but must be always or empty")
    return value == "always"


def _check_target() -> None:
    """A target that cannot run is an error at once, and not in the run that first needs it."""
    if setting(TARGET_VARIABLE):
        with PLANNING:
            from .codegen.choice import chosen_target

            chosen_target()


def _may_be_native(node: Node) -> bool:
    return node.dtype in (INT8, INT16, INT32) or (node.op, node.dtype) == ("DEPTHWISE_CONV2D", FP32)


def _seconds(node: Node) -> float:
    """What machine code could save on a node."""
    record, size = OPS[node.op], node.output.size
    if node.dtype is FP32:
        return _A_NODE + size * _AN_ELEMENT / 2
    if record.kind in SUMS:
        products = record.products(node) if record.products else size * record.terms(node)
        return 3 * _A_NODE + size * _AN_ELEMENT + products * _A_PRODUCT
    if record.kind is Kind.POOLING and node.dtype is INT8:
        return _A_NODE + node.inputs[0].size * _AN_ELEMENT / 8
    if record.kind in (*ELEMENTWISE, Kind.IMAGE) and size > 1 and not node.output.dtype.is_float:
        return _A_NODE + size * _AN_ELEMENT
    return 0.0


def _needs_a_table(node: Node) -> bool:
    is_narrow = node.dtype.is_float and node.dtype.bits <= 16
    is_large = node.output.size >= _WORTH_A_TABLE_AT_ONCE
    return is_narrow and is_large and OPS[node.op].kind in ELEMENTWISE
