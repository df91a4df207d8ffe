"""A layer of sums as jobs: its frame, its tables of addresses, and its packed weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....schema.numerics.dtypes import Array, Shape
from ...arithmetic.windows import Window
from ...ops.rescale import Scaling
from ..codegen.compiler import compiled
from ..codegen.processors import Processor
from ..codegen.program import NativeProgram, aligned_zeros
from ..codegen.scaling import scaling_fields
from ..codegen.sum_kernels import CHANNEL_FIELDS, Variant, frame_kernel, sum_kernel
from .geometry import Sums, ceiling, grid

_SECONDS_TO_FRAME = 0.05e-9  # an element
_TASK_STEPS = 1 << 16  # instructions that sum: enough to outweigh taking a task
_TASK_ROWS = 16  # tiles of positions, which share a panel while it is in cache
_FINISHING_STEPS = 10  # what scaling and storing a register cost, in instructions that sum
_SECONDS_A_STEP = 0.3e-9
_CACHE_LINE = 64
_LONGEST_LINE = 1 << 15  # elements, where a frame has no padding


class Finish(NamedTuple):
    """What becomes of the sums. Each array is repeated to cover the channels."""

    bias: Array
    scaling: Scaling | None = None
    safe_bits: Array | int = 31
    is_by_phase: bool = False  # the scales are not for the channels, but for the layer's phases

    def of_phase(self, number: int, bias: Array) -> Finish:
        scaling = self.scaling
        if scaling and self.is_by_phase:
            own = slice(number, number + 1)
            scaling = scaling._replace(multiplier=scaling.multiplier[own], shift=scaling.shift[own])
        return Finish(bias, scaling, self.safe_bits)


def frame_size(target: Processor, shape: Shape) -> int:
    """The last term or panel of a window may reach past the frame, where its weights are zero."""
    return math.prod(shape) + 2 * target.lanes + _CACHE_LINE


def add_frame(
    program: NativeProgram,
    slots: tuple[int, int],
    bits: tuple[int, int],
    shape: Shape,
    window: Window,
    zero_point: int,
    slack: int = _CACHE_LINE - 1,
) -> None:
    """Copy from the source, of `shape`, to the frame: `slots` and `bits` are of those two.

    An int16 frame is centred. One of bytes is lifted, and padded with the lifted zero point.
    Sums want it to start a cache line, which takes `slack`.
    """
    (source, frame), (source_bits, frame_bits) = slots, bits
    if any(axis.padded > axis.size for axis in window):
        *outer, last = window
        run, before, length = (n * shape[-1] for n in (last.size, last.before, last.padded))
        lines = np.full((shape[0], *(axis.padded for axis in outer)), -1, np.int32)
        inside = lines[(slice(None), *(slice(a.before, a.before + a.size) for a in outer))]
        inside[...] = np.arange(0, inside.size * run, run).reshape(inside.shape)
    else:
        runs = (math.prod(shape[axis:]) for axis in range(len(shape)))
        run = length = next((run for run in runs if run <= _LONGEST_LINE), shape[-1])
        before, lines = 0, np.arange(0, math.prod(shape), run, dtype=np.int32)
    offset = program.target.lift if frame_bits == 8 else -zero_point
    fields = {
        "source": program.prove(source, 0, (int(lines.max()) + run) * source_bits // 8),
        "frame": program.prove(frame, 0, lines.size * length * frame_bits // 8 + slack),
        "slack": slack,
        "lines": program.keep(lines),
        "length": length,
        "before": before,
        "run": run,
        "offset": offset,
        "fill": zero_point + offset,
    }
    kernel = compiled(program.target, frame_kernel, source_bits, frame_bits)
    program.add_split(kernel, lines.size, lines.size * length * _SECONDS_TO_FRAME, fields)


def packed_shape(target: Processor, variant: Variant, shape: Shape) -> Shape:
    """For weights [..., channel, run, input]: [..., panel, term, channel, input]."""
    *batch, channels, runs, run = shape
    width, group = variant.registers * target.lanes, 32 // variant.frame_bits
    return *batch, ceiling(channels, width), runs * ceiling(run, group), width, group


def packed(target: Processor, variant: Variant, weights: Array, zero_point: int) -> Array:
    """Weights [..., channel, run, input] in panels, with zeros to fill the last panel and terms."""
    *batch, channels, runs, run = weights.shape
    if variant.weight_bits == 16:
        weights = np.subtract(weights, zero_point, dtype=np.int16, order="C")
    result = aligned_zeros(packed_shape(target, variant, weights.shape), weights.dtype)
    *_, panels, terms, width, group = result.shape
    whole = (*batch, panels * width, runs, ceiling(run, group) * group)
    if whole != weights.shape:
        weights, given = np.zeros(whole, weights.dtype), weights
        weights[..., :channels, :, :run] = given
    if variant.is_depthwise:
        # A lane has two channels' inputs. Each register weighs one, and has 0 for the other.
        by_term = weights.reshape(panels, width, terms, 2)[..., 0].swapaxes(1, 2)
        result[:, :, : target.lanes, 0] = by_term[..., 0::2]
        result[:, :, target.lanes :, 1] = by_term[..., 1::2]
        return result
    unit = f"i{group * weights.itemsize}"  # moving a group as one number is several times as fast
    groups = np.ascontiguousarray(weights).view(unit).reshape(*batch, panels, width, terms)
    result.view(unit)[..., 0] = groups.swapaxes(-1, -2)
    return result


def _channel_fields(target: Processor, variant: Variant, channels: int, finish: Finish) -> Array:
    width, scaling = variant.registers * target.lanes, finish.scaling
    table = np.zeros((CHANNEL_FIELDS, ceiling(channels, width) * width), np.int64)
    table[2] = 32  # a shift that any scaler takes, for the channels that only fill the panel
    scales = (scaling.multiplier, scaling.shift, finish.safe_bits) if scaling else ()
    for row, values in zip(table, (finish.bias, *scales), strict=False):
        row[:channels].reshape(-1, np.size(values))[...] = values
    by_register = table.reshape(CHANNEL_FIELDS, -1, target.lanes).swapaxes(0, 1)
    return by_register.astype(f"i{variant.sum_bits // 8}", order="C")


def add_sums(
    program: NativeProgram,
    variant: Variant,
    slots: Sequence[int],
    sums: Sums,
    channels: int,
    finish: Finish,
    batch: int = 1,
) -> None:
    """`slots` are of the frame, the packed weights and the output.

    A `batch` has that many matrices of weights, and its inputs and outputs follow one another.
    """
    target, (frame, weights, output) = program.target, slots
    item, group = variant.frame_bits // 8, 32 // variant.frame_bits
    width, positions = variant.registers * target.lanes, len(sums.rows)
    taps = grid([sums.runs, np.arange(0, sums.run, group)]) * item
    # A tile is always whole: past the last position it sums the first again, and stores nothing.
    panels, tiles = ceiling(channels, width), ceiling(positions, variant.rows)
    rows = np.full(tiles * variant.rows, sums.rows[0] * item, np.int32)
    rows[:positions] = sums.rows * item
    frame_step, output_step = positions * sums.run * item, positions * channels
    weight_step = panels * width * len(taps) * group * variant.weight_bits // 8
    if len(taps):
        read = panels * width * item if variant.is_depthwise else 4
        last = (batch - 1) * frame_step + int(rows.max()) + int(taps.max())
        program.prove(frame, int(rows.min()) + int(taps.min()), last + read + _CACHE_LINE - 1)
    last = (batch - 1) * output_step + int(sums.places.max())
    program.prove(output, int(sums.places.min()), (last + channels) * variant.output_bits // 8)

    tile_steps = variant.rows * variant.registers * (len(taps) + _FINISHING_STEPS)
    task_tiles = ceiling(tiles, ceiling(tiles, _TASK_ROWS))
    task_panels = ceiling(_TASK_STEPS, task_tiles * tile_steps)
    line_panels = ceiling(_CACHE_LINE, width)  # threads should not write to one line of cache
    task_panels = min(panels, ceiling(task_panels, line_panels) * line_panels)
    task_tiles = max(task_tiles, _TASK_STEPS // (2 * task_panels * tile_steps))
    row_tasks, panel_tasks = ceiling(tiles, task_tiles), ceiling(panels, task_panels)
    # Threads work from the two ends of the tasks, so they share whichever operand is smaller.
    shares_weights = weight_step < 4 * (output_step + frame_step)
    fields = {
        "row_period": panel_tasks if shares_weights else 1,
        "panel_period": 1 if shares_weights else row_tasks,
        "frame": frame,
        "slack": _CACHE_LINE - 1,
        "weights": program.prove(weights, 0, batch * weight_step),
        "output": output,
        "frame_step": frame_step,
        "weight_step": weight_step,
        "output_step": output_step * variant.output_bits // 8,
        "rows": program.keep(rows),
        "places": program.keep(sums.places),
        "taps": program.keep(taps),
        "channel_fields": program.keep(_channel_fields(target, variant, channels, finish)),
        "row_count": positions,
        "channels": channels,
        "terms": len(taps),
        "row_tasks": row_tasks,
        "panel_tasks": panel_tasks,
        "task_rows": task_tiles * variant.rows,
        "task_channels": task_panels * width,
        **(scaling_fields(finish.scaling) if finish.scaling else {}),
    }
    program.add(compiled(target, sum_kernel, variant), batch * row_tasks * panel_tasks, fields)
    program.seconds += batch * tiles * panels * tile_steps * _SECONDS_A_STEP
