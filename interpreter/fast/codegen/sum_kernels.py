"""The code of convolutions and matrix products: one loop nest serves all their shapes.

The input is first copied into a *frame*, with its padding, in the type that the instruction takes.
A *term* is the 32 bits of the frame that one instruction multiplies, at `rows[position]` plus
`taps[term]`. Weights lie in *panels* of one or two registers of channels, term after term.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .ir import I32, Code, IrType, Register, Variable
from .processors import Processor, add_pairs, add_quads
from .scaling import Scaler

CHANNEL_FIELDS = 4  # bias, multiplier, shift and safe bits
_FRAME_LANES = 32
_INF = 0x7F800000  # the bits of fp32
_TERMS_IN_INT32 = 128  # pairs of products of an int16 with a centred int8


class Variant(NamedTuple):
    """What is fixed when the sums are compiled."""

    frame_bits: int
    weight_bits: int
    sum_bits: int  # 64 holds int48
    output_bits: int
    scaler: Scaler | None
    is_depthwise: bool
    registers: int  # in a panel
    rows: int  # positions that are summed at once
    is_maximum: bool = False  # it keeps the largest term, or 0


def frame_kernel(target: Processor, source_bits: int, frame_bits: int) -> Code:
    """Each line of the frame is padding around a line of the source, or padding alone."""
    code = Code("task")
    length = code["length"]
    source, frame, lines = code.array("source"), code.frame(), code.array("lines")

    def fill(start: Register, count: Register) -> None:
        def body(index: Register, lanes: int) -> None:
            value = code.constant(IrType(frame_bits, lanes), 0).like(code["fill"])
            (frame + (start + index) * (frame_bits // 8)).store(value)

        code.cover(count, _FRAME_LANES, body)

    with code.task_loop() as line:
        origin = lines.load(I32, line).resized(64)
        run = (origin >= 0).select(code["run"], 0)
        start = line * length + code["before"]

        def copy(index: Register, lanes: int) -> None:
            values = (source + (origin + index) * (source_bits // 8)).load(
                IrType(source_bits, lanes)
            )
            values = values.resized(frame_bits) + code["offset"]
            (frame + (start + index) * (frame_bits // 8)).store(values)

        fill(line * length, code["before"])
        code.cover(run, _FRAME_LANES, copy)
        fill(start + run, length - code["before"] - run)
    return code


def sum_kernel(target: Processor, variant: Variant) -> Code:
    """A task is some positions of one matrix of a batch, by some panels."""
    code, width = Code("task"), variant.registers * target.lanes
    sums, output_bytes = IrType(variant.sum_bits, target.lanes), variant.output_bits // 8
    row_task = code["task"] // code["row_period"] % code["row_tasks"]
    panel_task = code["task"] // code["panel_period"] % code["panel_tasks"]
    batch = code["task"] // (code["row_tasks"] * code["panel_tasks"])
    first_row, first_channel = row_task * code["task_rows"], panel_task * code["task_channels"]
    last_row = (first_row + code["task_rows"]).at_most(code["row_count"])
    last_channel = (first_channel + code["task_channels"]).at_most(code["channels"])
    frame = code.frame() + batch * code["frame_step"]
    weights = code.array("weights") + batch * code["weight_step"]
    output = code.array("output") + batch * code["output_step"]
    rows, places, taps = code.array("rows"), code.array("places"), code.array("taps")
    tile = code.stack(variant.rows * variant.registers * sums.bytes)
    spare = code.stack(width * output_bytes)

    with code.loop(first_channel, last_channel, width) as channel:
        panel = weights + channel * code["terms"] * _group_bytes(variant)
        inputs = frame + channel * 2 if variant.is_depthwise else frame
        finish = _finisher(code, target, variant, channel)
        wanted = (code["channels"] - channel).at_most(width) * output_bytes
        with code.loop(first_row, last_row, variant.rows) as row:
            starts = [inputs + rows.load(I32, row + at) for at in range(variant.rows)]
            _sum_tile(code, target, variant, starts, taps, panel, tile)
            with code.loop(0, (last_row - row).at_most(variant.rows)) as at:
                results = finish(tile + at * (variant.registers * sums.bytes))
                place = output + (channel + places.load(I32, row + at)) * output_bytes
                _store_first(wanted, results, place, spare)
    return code


def _group_bytes(variant: Variant) -> int:
    """The size of one channel's weights for one term."""
    return 32 // variant.frame_bits * variant.weight_bits // 8


def _sum_tile(
    code: Code,
    target: Processor,
    variant: Variant,
    starts: list[Register],
    taps: Register,
    panel: Register,
    tile: Register,
) -> None:
    """Leaves in `tile` the sums for the positions at `starts`, by the channels of a panel."""
    weight_type = IrType(variant.weight_bits, 32 // variant.frame_bits * target.lanes)
    add = add_quads if variant.frame_bits == 8 else add_pairs
    zero = code.constant(target.vector, 0)

    def sums_of(first: Register, last: Register) -> list[Register]:
        totals = [[Variable(zero) for _ in range(variant.registers)] for _ in starts]
        step = variant.registers * weight_type.bytes
        place = Variable(panel + first * step)
        with code.loop(taps + first * 4, taps + last * 4, 4) as entry:
            tap = entry.load(I32)
            weights = [place.get().load(weight_type, at) for at in range(variant.registers)]
            place.set(place.get() + step)
            for start, row in zip(starts, totals, strict=True):
                if variant.is_depthwise:
                    x = (start + tap).load(target.vector)
                else:
                    x = (start + tap).load(I32).repeated(target.lanes)
                for total, weight in zip(row, weights, strict=True):
                    if variant.is_maximum:
                        total.set(total.get().at_least(add(target, zero, x, weight)))
                    else:
                        total.set(add(target, total.get(), x, weight))
        return [total.get() for row in totals for total in row]

    if variant.sum_bits == 32:
        for at, total in enumerate(sums_of(panel.like(0), code["terms"])):
            tile.store(total, at)
        return
    wide = IrType(64, target.lanes)
    with code.loop(0, len(starts) * variant.registers) as index:
        tile.store(code.constant(wide, 0), index)
    with code.loop(0, code["terms"], _TERMS_IN_INT32) as first:
        for at, total in enumerate(
            sums_of(first, (first + _TERMS_IN_INT32).at_most(code["terms"]))
        ):
            tile.store(tile.load(wide, at) + total, at)


def _finisher(
    code: Code, target: Processor, variant: Variant, channel: Register
) -> Callable[[Register], Register]:
    """From the address of one position's sums to its outputs, for the panel at `channel`."""
    sums, lanes = IrType(variant.sum_bits, target.lanes), target.lanes
    fields = code.array("channel_fields") + channel * (CHANNEL_FIELDS * variant.sum_bits // 8)
    biases, scalers = [], []
    for register in range(variant.registers):
        bias, multiplier, shift, bits = (
            fields.load(sums, register * CHANNEL_FIELDS + at) for at in range(CHANNEL_FIELDS)
        )
        biases.append(bias)
        if variant.scaler:
            scalers.append(variant.scaler(code, multiplier, shift, bits))

    def finish(address: Register) -> Register:
        totals = [address.load(sums, at) for at in range(variant.registers)]
        if variant.is_depthwise:  # one register has the even channels, and the other the odd ones
            order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            totals = [totals[0].picked(part, totals[1]) for part in (order[:lanes], order[lanes:])]
        totals = [total + bias for total, bias in zip(totals, biases, strict=True)]
        if scalers:
            totals = [scale(total) for scale, total in zip(scalers, totals, strict=True)]
        whole = totals[0].picked(range(variant.registers * lanes), totals[-1])
        return whole.resized(variant.output_bits)

    return finish


def _store_first(count: Register, values: Register, place: Register, spare: Register) -> None:
    """Write exactly `count` bytes of `values`. Fewer than all go in pieces, through `spare`."""
    code, size = count.code, values.type.bytes
    with code.when(count.equals(size)):
        place.store(values)
    with code.when(count < size):
        spare.store(values)
        while (size := size // 2) >= values.type.bits // 8:
            with code.when((count & size).differs(0)):
                done = count & (-2 * size)
                (place + done).store((spare + done).load(IrType(8, size)))


def float_kernel(target: Processor, is_depthwise: bool) -> Code:
    """Adds the bias to fp64 sums, rounds them once to fp32, and clamps them.

    The sums are its source, unless it `is_depthwise` and makes them from a frame, tap after tap.
    It gives up on NaN and -0, whose bits NumPy may choose otherwise.
    """
    code = Code("task")
    source, output, channels = code.array("source"), code.array("output"), code["channels"]
    biases = code.array("biases")
    if is_depthwise:
        rows, taps, weights = code.array("rows"), code.array("taps"), code.array("weights")

    def summed(start: Register, channel: Register, double: IrType) -> Register:
        total = Variable(code.constant(IrType(64, double.lanes), 0).converted("bitcast", double))
        with code.loop(0, code["terms"]) as term:
            x = (start + taps.load(I32, term) + channel * 4).load(double._replace(bits=32))
            weight = (weights + (term * channels + channel) * 8).load(double)
            total.set(total.get().float_add(x.converted("fpext", double).float_multiply(weight)))
        return total.get()

    def finish(channel: Register, lanes: int) -> None:
        single, double, at = (
            IrType(32, lanes, True),
            IrType(64, lanes, True),
            position * channels + channel,
        )
        if is_depthwise:
            total = summed(source + rows.load(I32, position), channel, double)
        else:
            total = (source + at * 8).load(double)
        result = total.float_add((biases + channel * 8).load(double)).converted("fptrunc", single)
        bits = result.converted("bitcast", IrType(32, lanes))
        code.require_zero((bits.equals(-(1 << 31)) | (bits & (1 << 31) - 1 > _INF)).resized(32))
        low, high = (bits.like(code[end]).converted("bitcast", single) for end in ("low", "high"))
        result = result.float_below(low).select(low, result)
        (output + at * 4).store(high.float_below(result).select(high, result))

    with code.task_loop() as position:
        code.cover(channels, target.lanes, finish)
    return code


def trial_kernel(target: Processor) -> Code:
    """One use of each instruction that sums, on the registers of an array."""
    code = Code("task")
    source, output = code.array("source"), code.array("output")
    total, x, weights = (source.load(target.vector, at) for at in range(3))
    output.store(add_pairs(target, total, x, weights.viewed(16)))
    if target.quads:
        output.store(add_quads(target, total, x, weights), 1)
    return code
