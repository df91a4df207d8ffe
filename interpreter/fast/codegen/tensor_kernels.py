"""The code that moves, reduces and resizes tensors. One kernel serves each of the three."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .ir import I32, Code, IrType, Register, Variable
from .processors import Processor

COPY_AXES = 5


def copy_kernel(target: Processor, unit: int) -> Code:
    """A strided copy of runs of bytes, in pieces of `unit` bytes of which the last may overlap.

    An item is one place along all axes but the last two.
    """
    code = Code("task")

    def moved(places: list[Register], axis: int, index: Register) -> list[Register]:
        steps = code[f"source_step{axis}"], code[f"output_step{axis}"]
        return [place + index * step for place, step in zip(places, steps, strict=True)]

    places = [code.array(side) + code[f"{side}_start"] for side in ("source", "output")]
    piece, (*outer, down, across) = IrType(8, unit), range(COPY_AXES)
    with code.task_loop() as item:
        for axis in reversed(outer):
            places = moved(places, axis, item % code[f"size{axis}"])
            item //= code[f"size{axis}"]
        with code.loop(0, code[f"size{down}"]) as y, code.loop(0, code[f"size{across}"]) as x:
            source, output = moved(moved(places, down, y), across, x)
            output.store(source.load(piece))
            with code.loop(unit, code["run"], unit) as at:
                at = at.at_most(code["run"] - unit)
                (output + at).store((source + at).load(piece))
    return code


class Reduction(NamedTuple):
    """The sums or the maxima, in int64, of some `keys` of each value and its index."""

    keys: Callable[[Register, Register], list[Register]]
    result: Callable[..., Register] = lambda total: total
    is_sum: bool = False


def _safe_sum(total: Register, magnitude: Register) -> Register:
    """If the magnitudes add up to an int32, no partial sum can overflow."""
    total.code.require_zero(magnitude >> 31)
    return total


def _negated(x: Register) -> Register:
    return x.like(0) - x


def _index(key: Register) -> Register:
    return (key ^ 0x7FFFFFFF) & 0x7FFFFFFF


# An index is subtracted, so that the first of equal values wins.
REDUCTIONS = {
    "ARGMAX": Reduction(lambda x, index: [((x << 32) | 0x7FFFFFFF) - index], _index),
    "REDUCE_MAX": Reduction(lambda x, index: [x]),
    "REDUCE_MIN": Reduction(lambda x, index: [_negated(x)], _negated),
    "REDUCE_SUM": Reduction(lambda x, index: [x, x.at_least(_negated(x))], _safe_sum, True),
}


def reduce_kernel(target: Processor, op: str, bits: int, output_bits: int, is_last: bool) -> Code:
    """Of [item, length, inner], along the length. If that axis `is_last`, vectors lie along it."""
    code, reduction = Code("task"), REDUCTIONS[op]
    source, output, length = code.array("source"), code.array("output"), code["length"]
    combine = Register.__add__ if reduction.is_sum else Register.at_least
    start, count = (0, 2) if reduction.is_sum else (-(1 << 63), 1)

    def fresh(lanes: int) -> list[Variable]:
        return [Variable(code.constant(IrType(64, lanes), start)) for _ in range(count)]

    def take(totals: list[Variable], at: Register, index: Register, lanes: int) -> None:
        x = (source + at * (bits // 8)).load(IrType(bits, lanes)).resized(64)
        for total, key in zip(totals, reduction.keys(x, index), strict=True):
            total.set(combine(total.get(), key))

    def put(at: Register, totals: list[Register]) -> None:
        (output + at * (output_bits // 8)).store(reduction.result(*totals).resized(output_bits))

    def along(item: Register) -> None:
        vectors, scalars, width = fresh(target.lanes), fresh(0), IrType(64, target.lanes)
        ramp = Register(code, width, f"<{', '.join(f'i64 {n}' for n in range(width.lanes))}>")

        def body(index: Register, lanes: int) -> None:
            totals, indices = (vectors, ramp + index) if lanes else (scalars, index)
            take(totals, item * length + index, indices, lanes)

        (code.sweep if reduction.is_sum else code.cover)(length, target.lanes, body)
        name = f"vector.reduce.{'add' if reduction.is_sum else 'smax'}.{width.suffix}"
        joined = [code.intrinsic(IrType(64), name, vector.get()) for vector in vectors]
        put(item, [combine(x, scalar.get()) for x, scalar in zip(joined, scalars, strict=True)])

    def across(item: Register) -> None:
        def body(at: Register, lanes: int) -> None:
            totals = fresh(lanes)
            with code.loop(0, length) as index:
                take(totals, (item * length + index) * code["inner"] + at, index, lanes)
            put(item * code["inner"] + at, [total.get() for total in totals])

        code.cover(code["inner"], target.lanes, body)

    with code.task_loop() as item:
        (along if is_last else across)(item)
    return code


def resize_kernel(target: Processor, bits: int, output_bits: int) -> Code:
    """An item is a row of the output. Each row and each column has two inputs and their weights."""
    code, wide = Code("task"), max(32, output_bits)
    source, output, channels = code.array("source"), code.array("output"), code["channels"]

    def samples(table: str, index: Register) -> list[tuple[Register, Register]]:
        numbers = [code.array(table).load(I32, index * 4 + at).resized(64) for at in range(4)]
        return list(zip(numbers[:2], numbers[2:], strict=True))

    with code.task_loop() as row:
        rows = samples("rows", row)
        with code.loop(0, code["width"]) as column:
            columns = samples("columns", column)
            corners = [(y + x, down * across) for y, down in rows for x, across in columns]
            place = (row * code["width"] + column) * channels

            def blend(channel: Register, lanes: int) -> None:
                total = code.constant(IrType(wide, lanes), 0)
                for start, weight in corners:
                    x = (source + (start + channel) * (bits // 8)).load(IrType(bits, lanes))
                    total += x.resized(wide) * weight
                (output + (place + channel) * (output_bits // 8)).store(total.resized(output_bits))

            code.cover(channels, target.lanes, blend)
    return code
