"""fp32 convolutions as jobs. Only depthwise sums leave BLAS, whose order sets the others' bits."""

from __future__ import annotations

import math

import numpy as np

from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import FP32, Array
from ...arithmetic import windows
from ...ops import convolution
from ...runtime.plan import Step
from ..codegen.compiler import compiled
from ..codegen.processors import Processor
from ..codegen.program import NativeProgram
from ..codegen.sum_kernels import float_kernel
from ..context import Context
from ..direct import prepared_sums
from . import geometry, layers
from .geometry import SumLayer

Fields = dict[str, int]

_SECONDS_A_PRODUCT = 0.06e-9


def float_layer(target: Processor, node: Node, context: Context) -> Step | None:
    """The layer, with the CLAMP that follows it."""
    constants = context.values(node.inputs[1:])
    if not constants or not context.store.has_room(8 * node.output.size):
        return None
    nodes, ends = [node], np.array([-np.inf, np.inf], np.float32)
    if clamp := context.sole_consumer(node, "CLAMP"):
        limits = np.array([clamp.attrs["min_val"], clamp.attrs["max_val"]], np.float32)
        if not np.signbit(limits[limits == 0]).any():
            nodes, ends = [node, clamp], limits
    bias, (low, high) = np.asarray(constants[1], np.float64), ends.view(np.int32).tolist()

    def finished(
        program: NativeProgram, channels: int, terms: int, fields: Fields
    ) -> NativeProgram:
        positions = node.output.size // channels
        fields |= {"channels": channels, "low": low, "high": high, "terms": terms}
        fields["output"] = program.prove(1, 0, 4 * positions * channels)
        fields["biases"] = program.keep(np.resize(bias, channels))
        seconds = node.output.size * (terms + 1) * _SECONDS_A_PRODUCT
        program.add_split(compiled(target, float_kernel, bool(terms)), positions, seconds, fields)
        return program.finished()

    if node.op == "DEPTHWISE_CONV2D" and (job := _depthwise(target, node, constants[0], context)):
        return Step(nodes, node.inputs[:1], nodes[-1].outputs, finished(*job))
    if (sums := prepared_sums(node, context)) is None:
        return None
    shape = node.output.shape
    program = NativeProgram(
        target, context.store, [(shape, np.dtype(float))], [(shape, FP32.numpy)]
    )
    run = shape[-1] * math.gcd(math.prod(shape[:-1]), 16)  # few channels would not fill a vector
    call = finished(program, run, 0, {"source": program.prove(0, 0, 8 * node.output.size)})
    return Step(nodes, node.inputs[:1], nodes[-1].outputs, lambda x: call(sums(x)))


def _depthwise(
    target: Processor, node: Node, weights: Array, context: Context
) -> tuple[NativeProgram, int, int, Fields] | None:
    """A program that makes the frame, and the channels, terms and tables of the sums over it."""
    window = convolution.window_of(node)
    if weights.shape[3] != 1 or not windows.padding_is_modest(window):
        return None
    by_channel, phases = np.moveaxis(weights.astype(float), 2, 0), geometry.sliding(window)
    layer = SumLayer(node.shape(), window, phases, by_channel, None, 0, is_depthwise=True)
    room = 32 * (math.prod(layer.frame) + node.output.size + weights.size)
    if room >= 1 << 31 or not context.store.has_room(room) or not np.isfinite(weights).all():
        return None
    if not _plainly_adds_in_order(node, weights):
        return None
    layer = geometry.folded(layer, target.lanes // 2)
    ((sums, by_tap),), channels = geometry.all_sums(layer), len(layer.weights)
    made = [(node.output.shape, FP32.numpy), (layer.frame, FP32.numpy)]
    program = NativeProgram(target, context.store, [(layer.shape, FP32.numpy)], made)
    layers.add_frame(program, (0, 2), (32, 32), layer.shape, window, 0, slack=0)
    fields = {
        "source": program.prove(2, 0, 4 * (int(sums.rows.max() + sums.runs.max()) + channels)),
        "rows": program.keep(4 * sums.rows),
        "taps": program.keep(4 * sums.runs),
        "weights": program.keep(by_tap[..., 0].T),
    }
    return program, channels, len(sums.runs), fields


def _plainly_adds_in_order(node: Node, weights: Array) -> bool:
    """Whether NumPy adds this layer's products tap after tap, as machine code does.

    NumPy chooses its order from the shapes alone, so a trial shows it: on values of very different
    sizes, whose products are exact and whose sums are not.
    """
    rng = np.random.default_rng(0)

    def draw(shape: tuple[int, ...]) -> Array:
        return np.ldexp(rng.random(shape, np.float32), rng.integers(-16, 16, shape)).astype(float)

    for _ in range(math.ceil(256 / node.output.size)):
        x, weights, total = draw(node.shape()), draw(weights.shape), np.zeros(node.output.shape)
        for offsets, positions, sources in windows.taps(convolution.window_of(node)):
            total[positions] += x[sources] * weights[offsets][:, 0]
        if not np.array_equal(convolution.product_of(node).apply(x, weights), total):
            return False
    return True
