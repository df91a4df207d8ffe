"""Integer convolutions, matrix products and averages, fused with the scaling that follows them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....schema.ir.nodes import Node
from ....schema.numerics.dtypes import INT8, INT16, INT32, INT48, Array, Shape
from ....schema.written.blocks import Tensor
from ...arithmetic import dot, windows
from ...arithmetic.integers import int64, magnitude
from ...arithmetic.windows import Axis, Window
from ...op import Kind
from ...ops import OPS, convolution, pooling
from ...ops.rescale import Scaling
from ...runtime.plan import Step
from ..context import Context
from . import layers
from .layers import Finish, Sums, grid, steps_of
from .program import Program
from .scaling import safe_bits, valid_scaling
from .sum_kernels import Variant
from .targets import Target

_LARGEST = 1 << 29  # elements of a frame or an output, so that their offsets fit int32
_MOST_PHASES = 256


class _Phase(NamedTuple):
    """Along one axis: some outputs, where their windows start, and the taps that they use."""

    outputs: Array
    starts: Array
    taps: slice  # of the kernel
    offsets: Array  # of those taps, from the start of a window


class _Layer(NamedTuple):
    """Sums over the windows of an input. Weights are [channel, *kernel, input channel]."""

    shape: Shape
    window: Window  # its padding makes the frame
    phases: list[list[_Phase]]  # for each axis
    weights: Array
    origin: object  # the same for layers with the same weights and phases
    input_zp: int
    weight_zp: int = 0
    is_depthwise: bool = False
    multiplier: int = 1  # how often a depthwise layer uses each input channel


def with_layers(target: Target, steps: Sequence[Step], context: Context) -> list[Step]:
    """A layer runs in the place of its RESCALE, the one node of it that may fail."""
    fused: dict[Node, Step | None] = {}
    result = []
    for step in steps:
        node = step.nodes[0]
        if node not in fused and (layer := _layer(target, node, context)):
            fused |= dict.fromkeys(layer.nodes)
            fused[layer.nodes[:2][-1]] = layer
        if kept := fused.get(node, step):
            result.append(kept)
    return result


def _layer(target: Target, node: Node, context: Context) -> Step | None:
    prepare = _PREPARERS.get(OPS[node.op].kind)
    if prepare is None or node.dtype not in (INT8, INT16) or node in context.block.late:
        return None
    if not all(0 < tensor.size < _LARGEST for tensor in (*node.inputs, node.output)):
        return None
    return prepare(target, node, context)


def _zero_points(tensors: Sequence[Tensor], context: Context) -> list[int] | None:
    """Their values, if they are constant and fit int8. Old files can state any number."""
    numbers = [int(array[0]) for array in context.values(tensors) or ()]
    return numbers if numbers and INT8.low <= min(numbers) <= max(numbers) <= INT8.high else None


def _with_scaling(node: Node, bias: Array, context: Context) -> tuple[list[Node], Finish]:
    """The node with the RESCALE and CLAMP that alone read its sums, if there are any."""
    rescale = context.sole_consumer(node, "RESCALE")
    scaling = rescale and valid_scaling(rescale, context)
    if not rescale or not scaling or scaling.input_zp or rescale.attrs["input_unsigned"]:
        return [node], Finish(bias)
    nodes = [node, rescale]
    reshape = context.sole_consumer(rescale, "RESHAPE")  # as follows a fully connected layer
    clamp = context.sole_consumer(reshape or rescale, "CLAMP")
    if clamp and not rescale.attrs["output_unsigned"]:
        nodes += [reshape, clamp] if reshape else [clamp]
        low, high = clamp.attrs["min_val"], clamp.attrs["max_val"]
        scaling = replace(scaling, low=max(scaling.low, low), high=min(scaling.high, high))
    return nodes, Finish(bias, scaling, safe_bits(rescale, scaling))


def _sliding(window: Window) -> list[list[_Phase]]:
    def phase(axis: Axis) -> _Phase:
        outputs, offsets = np.arange(axis.count), np.arange(axis.kernel) * axis.dilation
        return _Phase(outputs, outputs * axis.stride, slice(None), offsets)

    return [[phase(axis)] for axis in window]


def _transposed(axis: Axis) -> tuple[Axis, list[_Phase]]:
    """Outputs a stride apart are a plain convolution, by the kernel's taps a stride apart."""
    latest, remainders = np.divmod(np.arange(axis.size) + axis.before, axis.stride)
    remainders = np.minimum(remainders, axis.kernel)  # outputs that no tap reaches go together
    before = max(0, layers.ceiling(axis.kernel, axis.stride) - 1 - int(latest[0]))
    after = max(0, int(latest[-1]) + 1 - axis.count)
    phases = []
    for first in np.flatnonzero(np.bincount(remainders)).tolist():
        (outputs,) = np.nonzero(remainders == first)
        count = len(range(first, axis.kernel, axis.stride))
        taps = slice(first + (count - 1) * axis.stride, None, -axis.stride) if count else slice(0)
        phases.append(_Phase(outputs, latest[outputs] + before - count + 1, taps, np.arange(count)))
    return Axis(axis.count, 1, 1, 1, before, after), phases


def _convolution(target: Target, node: Node, context: Context) -> Step | None:
    constants, zero_points = (
        context.values(node.inputs[1:3]),
        _zero_points(node.inputs[3:], context),
    )
    if not constants or not zero_points or constants[0].dtype != np.int8:
        return None
    (weights, bias), (input_zp, weight_zp), shape = constants, zero_points, node.shape()
    if node.op == "TRANSPOSE_CONV2D":
        slid = convolution.transposed_window(node)
        if math.prod(min(axis.stride, axis.kernel + 1) for axis in slid) > _MOST_PHASES:
            return None
        axes = [_transposed(axis) for axis in slid]
        window, phases = tuple(axis for axis, _ in axes), [phases for _, phases in axes]
        if math.prod(axis.padded for axis in window) > 4 * math.prod(
            max(axis.size, axis.count + axis.kernel) for axis in slid
        ):
            return None
        layer = _Layer(shape, window, phases, weights, (node.inputs[1], slid), input_zp, weight_zp)
    else:
        window = convolution.window_of(node)
        if not windows.padding_is_modest(window):
            return None
        origin = node.inputs[1], node.op, window and window[-1].dilation
        layer = _Layer(shape, window, _sliding(window), weights, origin, input_zp, weight_zp)
    if node.op == "DEPTHWISE_CONV2D":
        by_channel = np.moveaxis(weights.reshape(*weights.shape[:2], -1, 1), 2, 0)
        layer = layer._replace(weights=by_channel, is_depthwise=True, multiplier=weights.shape[3])
    if not _sums_fit(node, layer, int64(bias)):
        return None
    return _step(target, layer, *_with_scaling(node, int64(bias), context), context)


def _reach(tensor: Tensor, zero_point: int) -> int:
    return int(max(tensor.dtype.high - zero_point, zero_point - tensor.dtype.low))


def _sums_fit(node: Node, layer: _Layer, bias: Array) -> bool:
    """Whether no input can make a partial sum overflow."""
    reach, room = _reach(node.inputs[0], layer.input_zp), node.output.dtype.high
    if reach > -INT16.low or node.output.dtype is not (INT32 if node.dtype is INT8 else INT48):
        return False
    if reach * 255 * OPS[node.op].terms(node) + magnitude(bias) <= room:
        return True
    centred = dot.centred(layer.weights.reshape(len(layer.weights), -1), int64([layer.weight_zp]))
    return bool((reach * np.abs(centred).sum(1, dtype=np.int64) + np.abs(bias) <= room).all())


def _average(target: Target, node: Node, context: Context) -> Step | None:
    """Without padding, an average is a depthwise sum with weights of 1, and one scale."""
    if not OPS[node.op].terms(node):  # a maximum
        return None
    zero_points, window = _zero_points(node.inputs[1:3], context), pooling.window_of(node)
    count, shape = math.prod(axis.kernel for axis in window), node.shape()
    if not zero_points or node.dtype is not INT8 or 255 * count > INT32.high:
        return None
    if any(axis.padded > axis.size for axis in window):
        return None
    input_zp, output_zp = zero_points
    multiplier, shift = pooling.reciprocals(int64([count]))
    scaling = Scaling(multiplier, shift, 0, output_zp, INT8.low, INT8.high, double_round=False)
    ones = np.broadcast_to(np.int8(1), (shape[-1], *(axis.kernel for axis in window), 1))
    layer = _Layer(shape, window, _sliding(window), ones, ones.shape, input_zp, is_depthwise=True)
    return _step(target, layer, [node], Finish(int64(0), scaling), context)


def _variant(target: Target, nodes: list[Node], finish: Finish, **choices: Any) -> Variant:
    is_narrow = nodes[0].output.shape[-1] <= target.lanes and not choices["is_depthwise"]
    return Variant(
        sum_bits=64 if nodes[0].output.dtype is INT48 else 32,
        output_bits=8 * nodes[-1].output.dtype.numpy.itemsize,
        is_scaled=finish.scaling is not None,
        registers=1 if is_narrow else 2,
        **choices,
    )


def _all_sums(layer: _Layer, frame: Shape, result: Shape) -> Iterator[tuple[Sums, Array]]:
    """Each phase with its weights, as [channel, run, input]."""
    (image, *lines, _), (outer, *inner, _) = steps_of(frame), steps_of(result)
    batch = np.arange(frame[0])
    for phases in itertools.product(*layer.phases):
        weights = layer.weights[(slice(None), *(phase.taps for phase in phases))]
        rows = [phase.starts * step for phase, step in zip(phases, lines, strict=True)]
        places = [phase.outputs * step for phase, step in zip(phases, inner, strict=True)]
        runs = [phase.offsets * step for phase, step in zip(phases, lines, strict=True)]
        run = weights.shape[-1]
        if runs and not layer.is_depthwise and layer.window[-1].dilation == 1:
            run *= len(runs.pop())  # the taps along the last axis are neighbours
        sums = Sums(grid([batch * image, *rows]), grid([batch * outer, *places]), grid(runs), run)
        yield sums, weights.reshape(len(weights), len(sums.runs), run)


def _step(
    target: Target, layer: _Layer, nodes: list[Node], finish: Finish, context: Context
) -> Step | None:
    source, output, channels = nodes[0].inputs[0], nodes[-1].output, len(layer.weights)
    needs_words = layer.is_depthwise or layer.weight_zp != 0
    in_bytes = target.quads and source.dtype is INT8 and not needs_words
    variant = _variant(
        target,
        nodes,
        finish,
        frame_bits=8 if in_bytes else 16,
        weight_bits=16 if needs_words else 8,
        is_depthwise=layer.is_depthwise,
    )
    shape = (*layer.shape[:-1], layer.shape[-1] * layer.multiplier)
    frame = layers.frame_shape(shape, layer.window)
    # The tables have two int32 for each position.
    if math.prod(frame) >= _LARGEST or not context.store.has_room(8 * output.size // channels):
        return None
    frame_type = np.dtype(f"i{variant.frame_bits // 8}")
    made = [(output.shape, output.dtype.numpy), ((layers.frame_size(target, frame),), frame_type)]
    program = Program(target, context.store, [(shape, source.dtype.numpy)], made)
    bits = source.dtype.bits, variant.frame_bits
    layers.add_frame(program, (0, 2), bits, shape, layer.window, layer.input_zp)
    result = (shape[0], *nodes[0].output.shape[1:-1], channels) if layer.window else (0, channels)
    for number, (sums, weights) in enumerate(_all_sums(layer, frame, result)):
        key = layer.origin, layer.weight_zp, variant.frame_bits, variant.registers, number
        size = math.prod(layers.packed_shape(target, variant, weights.shape))
        size *= variant.weight_bits // 8
        pack = partial(layers.packed, target, variant, weights, layer.weight_zp)
        if (panels := context.store.shared(key, size, pack)) is None:
            return None
        bias = finish.bias
        if in_bytes:  # such a frame is not centred, so its zero point's share moves into the bias
            bias = bias - (layer.input_zp + target.lift) * int64(weights.sum((1, 2), np.int32))
        slots = 2, program.keep(panels, is_shared=True), 1
        layers.add_sums(program, variant, slots, sums, channels, finish._replace(bias=bias))
    call = program.finished()
    if layer.multiplier > 1:
        return Step(nodes, [source], [output], lambda x: call(np.repeat(x, layer.multiplier, -1)))
    return Step(nodes, [source], [output], call)


def _matmul(target: Target, node: Node, context: Context) -> Step | None:
    zero_points, (a, b) = _zero_points(node.inputs[2:], context), node.inputs[:2]
    if zero_points is None or b.dtype is not INT8:
        return None
    a_zp, b_zp = zero_points
    *batch_shape, height, width = node.output.shape
    batch, terms = math.prod(batch_shape), a.shape[-1]

    def by_column(matrices: Array) -> Array:
        return matrices.swapaxes(-1, -2) if node.op == "MATMUL" else matrices

    if b in context.constants and b.size == width * terms:
        weights = by_column(context.constants[b]).reshape(width, terms)
        layer = _Layer((batch * height, terms), (), [], weights, (b, node.op), a_zp, b_zp)
        if not _sums_fit(node, layer, int64(0)):
            return None
        return _step(target, layer, *_with_scaling(node, int64(0), context), context)
    if a.dtype is not INT8 or node.output.dtype is not INT32 or a.shape[:-2] != b.shape[:-2]:
        return None
    if _reach(a, a_zp) * _reach(b, b_zp) * terms > INT32.high:
        return None
    nodes, finish = _with_scaling(node, int64(0), context)
    variant = _variant(target, nodes, finish, frame_bits=16, weight_bits=16, is_depthwise=False)
    shape, output, words = (batch, width, 1, terms), nodes[-1].output, np.dtype(np.int16)
    program = Program(
        target,
        context.store,
        [(a.shape, a.dtype.numpy), (layers.packed_shape(target, variant, shape), words)],
        [(output.shape, output.dtype.numpy), ((layers.frame_size(target, a.shape),), words)],
    )
    layers.add_frame(program, (0, 3), (8, 16), (batch * height, terms), (), a_zp)
    rows = np.arange(height, dtype=np.int32)
    sums = Sums(rows * terms, rows * width, grid([]), terms)
    layers.add_sums(program, variant, (3, 1, 2), sums, width, finish, batch)
    call = program.finished()

    def shortcut(left: Array, right: Array) -> Array | None:
        return call(left, layers.packed(target, variant, by_column(right).reshape(shape), b_zp))

    return Step(nodes, [a, b], [output], shortcut)


_PREPARERS: dict[Kind, Callable[[Target, Node, Context], Step | None]] = {
    Kind.CONVOLUTION: _convolution,
    Kind.MATRIX_PRODUCT: _matmul,
    Kind.POOLING: _average,
}
