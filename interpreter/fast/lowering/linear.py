"""Integer convolutions, matrix products and pools, fused with the scaling that follows them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....schema.graph.blocks import Tensor
from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import FP32, INT4, INT8, INT16, INT32, INT48, Array
from ...arithmetic import dot, windows
from ...arithmetic.integers import int64, magnitude
from ...arithmetic.windows import Axis
from ...op import Kind
from ...ops import OPS, convolution, pooling
from ...ops.rescale import Scaling
from ...runtime.plan import Step
from ..codegen.processors import SMALL_WEIGHTS, Processor
from ..codegen.program import NativeProgram
from ..codegen.scaling import safe_bits, scaler_for, valid_scaling, wide_scaler
from ..codegen.sum_kernels import Variant
from ..context import Context
from . import geometry, layers
from .floats import float_layer
from .geometry import SumLayer, Sums, grid
from .layers import Finish
from .tensors import add_copy, view_of

_LARGEST = 1 << 29  # elements of a frame or an output, so that their offsets fit int32
_FEW_ROWS = 2
_MOST_DIVISORS = 64
_MOST_OVERLAP = 32  # windows over one input; the plain kernel pools one axis at a time


def with_layers(target: Processor, steps: Sequence[Step], context: Context) -> list[Step]:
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


def _layer(target: Processor, node: Node, context: Context) -> Step | None:
    prepare = _PREPARERS.get(OPS[node.op].kind)
    if prepare is None or node in context.block.late:
        return None
    if prepare is _convolution and node.dtype is node.output.dtype is FP32:
        prepare = float_layer
    elif node.dtype not in (INT8, INT16):
        return None
    if not all(0 < tensor.size < _LARGEST for tensor in (*node.inputs, node.output)):
        return None
    return prepare(target, node, context)


def _zero_points(tensors: Sequence[Tensor], context: Context) -> list[int] | None:
    """Their values, if they are constant and fit int8. Old files can state any number."""
    numbers = [int(array[0]) for array in context.values(tensors) or ()]
    return numbers if numbers and INT8.low <= min(numbers) <= max(numbers) <= INT8.high else None


def _with_reshapes(node: Node, context: Context) -> list[Node]:
    nodes = [node]
    while reshape := context.sole_consumer(nodes[-1], "RESHAPE"):
        nodes.append(reshape)
    return nodes


def _with_scaling(node: Node, bias: Array, context: Context) -> tuple[list[Node], Finish]:
    """The node with the RESCALE, CLAMP and RESHAPEs that alone read its sums, if there are any."""
    rescale = context.sole_consumer(node, "RESCALE")
    scaling = rescale and valid_scaling(rescale, context)
    if not rescale or not scaling or scaling.input_zp or rescale.attrs["input_unsigned"]:
        return [node], Finish(bias)
    if context.following[node] is not rescale and not context.may_wait(node):
        return [node], Finish(bias)
    nodes = [node, *_with_reshapes(rescale, context)]
    clamp = context.sole_consumer(nodes[-1], "CLAMP")
    if clamp and not rescale.attrs["output_unsigned"]:
        nodes += _with_reshapes(clamp, context)
        low, high = clamp.attrs["min_val"], clamp.attrs["max_val"]
        scaling = scaling._replace(low=max(scaling.low, low), high=min(scaling.high, high))
    return nodes, Finish(bias, scaling, safe_bits(rescale, scaling))


def _convolution(target: Processor, node: Node, context: Context) -> Step | None:
    constants = context.values(node.inputs[1:3])
    zero_points = _zero_points(node.inputs[3:], context)
    if not constants or not zero_points or constants[0].dtype != np.int8:
        return None
    (weights, bias), (input_zp, weight_zp), (batch, *_, inputs) = (
        constants,
        zero_points,
        node.shape(),
    )
    is_depthwise = node.op == "DEPTHWISE_CONV2D"
    skipped, copies = None, weights.shape[3] if is_depthwise else 1
    if node.op == "TRANSPOSE_CONV2D":
        stated = convolution.transposed_window(node)
        if (found := geometry.transposed(stated)) is None:
            return None
        window, phases = found
    else:
        window = stated = convolution.window_of(node)
        if not windows.padding_is_modest(window):
            return None
        if window and all(axis.kernel == 1 and axis.padded == axis.size for axis in window):
            skipped = (slice(None), *(slice(None, None, axis.stride) for axis in window))
            window = tuple(Axis(axis.count, 1, 1, 1, 0, 0) for axis in window)
        phases = geometry.sliding(window)
    if is_depthwise:
        weights = np.moveaxis(weights.reshape(*weights.shape[:2], -1, 1), 2, 0)
        if inputs == 1:  # every channel reads the same input, as in any other convolution
            is_depthwise, copies = False, 1
    shape = batch, *(axis.size for axis in window), inputs * copies
    origin = node.inputs[1], node.op, stated
    layer = SumLayer(shape, window, phases, weights, origin, input_zp, weight_zp, is_depthwise)
    if (
        shape != node.shape()
    ):  # the frame gets only what is read, once for each channel that reads it

        def picked(x: Array) -> Array:
            x = x[skipped] if skipped else x
            return np.broadcast_to(x[..., None], (*x.shape, copies))

        layer = layer._replace(pick=picked)
    return _scaled_step(target, node, layer, int64(bias), context)


def _scaled_step(
    target: Processor, node: Node, layer: SumLayer, bias: Array, context: Context
) -> Step | None:
    if not _sums_fit(node, layer, bias):
        return None
    return _step(target, layer, *_with_scaling(node, bias, context), context)


def _reach(tensor: Tensor, zero_point: int) -> int:
    return int(max(tensor.dtype.high - zero_point, zero_point - tensor.dtype.low))


def _sums_fit(node: Node, layer: SumLayer, bias: Array) -> bool:
    """Whether no input can make a partial sum overflow."""
    reach, room = _reach(node.inputs[0], layer.input_zp), node.output.dtype.high
    if reach > -INT16.low or node.output.dtype is not (INT32 if node.dtype is INT8 else INT48):
        return False
    if reach * 255 * OPS[node.op].terms(node) + magnitude(bias) <= room:
        return True
    centred = dot.centred(layer.weights.reshape(len(layer.weights), -1), int64([layer.weight_zp]))
    return bool((reach * np.abs(centred).sum(1, dtype=np.int64) + np.abs(bias) <= room).all())


def _pool(target: Processor, node: Node, context: Context) -> Step | None:
    """A depthwise layer with weights of 1. An average has a scale for each size of overlap."""
    window, shape = pooling.window_of(node), node.shape()
    count = math.prod(axis.kernel for axis in window)
    if node.dtype is not INT8 or count * node.output.size > _MOST_OVERLAP * math.prod(shape):
        return None
    if any(axis.padded > 3 * axis.size for axis in window):
        return None
    ones = np.broadcast_to(np.int8(1), (shape[-1], *(axis.kernel for axis in window), 1))
    origin, phases = (shape[-1], window), geometry.sliding(window)
    layer = SumLayer(shape, window, phases, ones, origin, INT8.low, is_depthwise=True)
    if not OPS[node.op].terms(node):  # a maximum. Centred on the least value, padding never wins
        layer = layer._replace(is_maximum=True)
        return _step(target, layer, [node], Finish(int64(INT8.low)), context)
    zero_points = _zero_points(node.inputs[1:3], context)
    overlaps = geometry.by_overlap(window)
    divisors = int64(list(map(math.prod, itertools.product(*overlaps))))
    if not zero_points or 255 * count > INT32.high or len(divisors) > _MOST_DIVISORS:
        return None
    input_zp, output_zp = zero_points
    scaling = Scaling(*pooling.reciprocals(divisors), 0, output_zp, INT8.low, INT8.high, False)
    layer = layer._replace(input_zp=input_zp, phases=[list(axis.values()) for axis in overlaps])
    return _step(target, layer, [node], Finish(int64(0), scaling, is_by_phase=True), context)


def _variant(
    target: Processor, nodes: list[Node], finish: Finish, context: Context, **choices: Any
) -> Variant:
    rows = target.rows
    has_few_rows = context.most_rows <= _FEW_ROWS  # in all layers, or it takes a second kernel
    if has_few_rows or OPS[nodes[0].op].kind is Kind.POOLING:
        rows = 1
    elif target.byte_pairs and choices["frame_bits"] == 8:
        rows -= 1  # which frees a register for the ones that add the pairs
    is_wide, scaler = nodes[0].output.dtype is INT48, None
    if finish.scaling:
        scaler = wide_scaler if is_wide else scaler_for(finish.scaling)
    return Variant(
        rows=rows,
        sum_bits=64 if is_wide else 32,
        output_bits=8 * nodes[-1].output.dtype.numpy.itemsize,
        scaler=scaler,
        **choices,
    )


def _takes_bytes(target: Processor, node: Node, layer: SumLayer) -> bool:
    """Only int4 weights are likely enough to be small to be worth the look."""
    if target.byte_pairs:
        return node.inputs[1].dtype is INT4 and magnitude(layer.weights) <= SMALL_WEIGHTS
    return target.quads is not None


def _step(
    target: Processor, layer: SumLayer, nodes: list[Node], finish: Finish, context: Context
) -> Step | None:
    source, output, store = nodes[0].inputs[0], nodes[-1].output, context.store
    table_bytes = 8 * output.size // len(layer.weights)  # two int32 for each position
    frame_size = math.prod(layer.frame)
    if frame_size >= _LARGEST or not store.has_room(
        table_bytes + (4 if layer.pick else 2) * frame_size
    ):
        return None
    layer = geometry.folded(layer, target.lanes)
    channels, needs_words = len(layer.weights), layer.is_depthwise or layer.weight_zp != 0
    in_bytes = source.dtype is INT8 and not needs_words and _takes_bytes(target, nodes[0], layer)
    variant = _variant(
        target,
        nodes,
        finish,
        context,
        frame_bits=8 if in_bytes else 16,
        weight_bits=16 if needs_words else 8,
        is_depthwise=layer.is_depthwise,
        is_maximum=layer.is_maximum,
        registers=2 if layer.is_depthwise or channels > target.lanes else 1,
    )
    frame = (layers.frame_size(target, layer.frame),), np.dtype(f"i{variant.frame_bits // 8}")
    made = [(output.shape, output.dtype.numpy), frame]
    operand = source.shape, source.dtype.numpy
    made += [(layer.shape, source.dtype.numpy)] if layer.pick else []
    program = NativeProgram(target, store, [operand], made)
    if layer.pick:
        read = view_of(0, *operand, layer.pick)
        if not add_copy(program, read, view_of(3, read.shape, source.dtype.numpy)):
            return None
    slots, bits = (3 if layer.pick else 0, 2), (source.dtype.bits, variant.frame_bits)
    layers.add_frame(program, slots, bits, layer.shape, layer.window, layer.input_zp)
    for number, (sums, weights) in enumerate(geometry.all_sums(layer)):
        key = layer.origin, layer.weight_zp, target, variant, number
        size = math.prod(layers.packed_shape(target, variant, weights.shape))
        pack = partial(layers.packed, target, variant, weights, layer.weight_zp)
        if (panels := store.shared(key, size * variant.weight_bits // 8, pack)) is None:
            return None
        bias = finish.bias
        if in_bytes:  # such a frame is not centred, so its zero point's share moves into the bias
            totals = int64(weights.sum((1, 2), np.int32)).reshape(layer.fold, -1)
            bias = (bias - (layer.input_zp + target.lift) * totals).ravel()
        arrays = 2, program.keep(panels, is_shared=True), 1
        layers.add_sums(program, variant, arrays, sums, channels, finish.of_phase(number, bias))
    return Step(nodes, [source], [output], program.finished())


def _matmul(target: Processor, node: Node, context: Context) -> Step | None:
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
        layer = SumLayer((batch * height, terms), (), [], weights, (b, node.op), a_zp, b_zp)
        return _scaled_step(target, node, layer, int64(0), context)
    if a.dtype is not INT8 or node.output.dtype is not INT32 or a.shape[:-2] != b.shape[:-2]:
        return None
    if _reach(a, a_zp) * _reach(b, b_zp) * terms > INT32.high:
        return None
    nodes, finish = _with_scaling(node, int64(0), context)
    variant = _variant(
        target,
        nodes,
        finish,
        context,
        frame_bits=16,
        weight_bits=16,
        is_depthwise=False,
        registers=2,
    )
    shape, output, words = (batch, width, 1, terms), nodes[-1].output, np.dtype(np.int16)
    packed_shape = layers.packed_shape(target, variant, shape)
    if not context.store.has_room(words.itemsize * (a.size + 2 * math.prod(packed_shape))):
        return None
    # The right operand is centred and padded to whole panels, and then copied into them.
    _, panels, pairs, panel, _ = packed_shape
    sizes = [(terms, 2 * pairs), (width, panels * panel)][:: 1 if node.op == "MATMUL" else -1]
    window = tuple(Axis(size, 1, 1, 1, 0, whole - size) for size, whole in sizes)
    padded = batch, *(axis.padded for axis in window)

    def in_panels(matrices: Array) -> Array:
        split = by_column(matrices).reshape(batch, panels, panel, pairs, 2)
        return split.swapaxes(2, 3)

    frame = (layers.frame_size(target, a.shape),)
    made = [
        (output.shape, output.dtype.numpy),
        *((n, words) for n in (frame, padded, packed_shape)),
    ]
    program = NativeProgram(target, context.store, [(t.shape, t.dtype.numpy) for t in (a, b)], made)
    layers.add_frame(program, (0, 3), (8, 16), (batch * height, terms), (), a_zp)
    layers.add_frame(program, (1, 4), (8, 16), (batch, *b.shape[-2:], 1), window, b_zp, slack=0)
    if not add_copy(program, view_of(4, padded, words, in_panels), view_of(5, packed_shape, words)):
        return None
    rows = np.arange(height, dtype=np.int32)
    sums = Sums(rows * terms, rows * width, grid([]), terms)
    layers.add_sums(program, variant, (3, 5, 2), sums, width, finish, batch)
    return Step(nodes, [a, b], [output], program.finished())


_PREPARERS: dict[Kind, Callable[[Processor, Node, Context], Step | None]] = {
    Kind.CONVOLUTION: _convolution,
    Kind.MATRIX_PRODUCT: _matmul,
    Kind.POOLING: _pool,
}
