"""What differs between processors: the width of a register, and the instruction that sums."""

from __future__ import annotations

from typing import NamedTuple

from .ir import Code, IrType, Register

SMALL_WEIGHTS = 64  # in magnitude: two products of those with unsigned bytes fit int16


class Processor(NamedTuple):
    """A kind of processor.

    Each instruction adds products in the lanes of a register, and never gets to saturate.
    """

    name: str
    features: str
    lanes: int  # of int32
    rows: int  # positions that can be summed at once, in two registers each
    pairs: str | None  # the instruction that multiplies two int16 to a lane
    quads: str | None = None  # the one that multiplies four bytes to a lane
    byte_pairs: str | None = None  # two bytes to an int16. It takes only `SMALL_WEIGHTS`

    @property
    def vector(self) -> IrType:
        return IrType(32, self.lanes)

    @property
    def lift(self) -> int:
        """What is added to input bytes, since x86 multiplies unsigned ones."""
        return 128 if self.is_x86 else 0

    @property
    def is_x86(self) -> bool:
        return self.features.startswith("+avx")


_AVX2, _PAIRS_256 = "+avx2", "x86.avx2.pmadd.wd"
_AVX512, _PAIRS_512 = "+avx512bw,+avx512dq,+avx512vl,+avx512cd", "x86.avx512.pmaddw.d.512"

TARGETS = (  # the best first
    Processor("avx512vnni", f"{_AVX512},+avx512vnni", 16, 7, _PAIRS_512, "x86.avx512.vpdpbusd.512"),
    Processor("avxvnni", f"{_AVX2},+avxvnni", 8, 6, _PAIRS_256, "x86.avx512.vpdpbusd.256"),
    Processor("avx512", _AVX512, 16, 7, _PAIRS_512, byte_pairs="x86.avx512.pmaddubs.w.512"),
    Processor("avx2", _AVX2, 8, 6, _PAIRS_256, byte_pairs="x86.avx2.pmadd.ub.sw"),
    Processor("sdot", "+dotprod", 4, 7, None, "aarch64.neon.sdot.v4i32.v16i8"),
)


def add_pairs(target: Processor, total: Register, x: Register, weights: Register) -> Register:
    """`total` plus, in each lane, the two products of the int16 there."""
    x, weights = x.viewed(16), weights.resized(16)
    if target.pairs:
        return total + total.code.intrinsic(total.type, target.pairs, x, weights)
    for first in (0, 1):
        lanes = range(first, 2 * target.lanes, 2)
        total += x.picked(lanes).resized(32) * weights.picked(lanes).resized(32)
    return total


def add_quads(target: Processor, total: Register, x: Register, weights: Register) -> Register:
    """`total` plus, in each lane, the four products of the bytes there."""
    if target.byte_pairs:
        words = IrType(16, 2 * target.lanes)
        halves = total.code.intrinsic(words, target.byte_pairs, x.viewed(8), weights.viewed(8))
        return add_pairs(target, total, halves, halves.like(1))
    assert target.quads is not None
    bits = 32 if target.is_x86 else 8  # LLVM 22 has bytes on x86 too, and still reads this form
    return total.code.intrinsic(
        total.type, target.quads, total, x.viewed(bits), weights.viewed(bits)
    )


def pause(target: Processor, code: Code) -> None:
    """Spare the core in a loop that waits."""
    name, type, operand = (
        ("x86.sse2.pause", "", "") if target.is_x86 else ("aarch64.isb", "i32", 15)
    )
    code.declarations[f"declare void @llvm.{name}({type})"] = None
    code.lines.append(f"call void @llvm.{name}({type} {operand})")
