"""fp32 depthwise layers as jobs. Other float sums stay with BLAS, whose order sets their bits."""

from __future__ import annotations

import math

import numpy as np

from ....schema.graph.nodes import Node
from ....schema.numerics.dtypes import Array
from ...arithmetic import windows
from ...ops import convolution
from ...runtime.plan import Step
from ..codegen.compiler import compiled
from ..codegen.processors import Processor
from ..codegen.program import NativeProgram
from ..codegen.sum_kernels import float_depthwise_kernel
from ..context import Context
from . import geometry, layers
from .geometry import SumLayer

_SECONDS_A_PRODUCT = 0.06e-9


def float_depthwise(target: Processor, node: Node, context: Context) -> Step | None:
    """The layer, with the CLAMP that follows it."""
    constants, window = context.values(node.inputs[1:]), convolution.window_of(node)
    if not constants or constants[0].shape[3] != 1 or not windows.padding_is_modest(window):
        return None
    weights, bias = (np.asarray(x, np.float64) for x in constants[:2])
    by_channel, phases = np.moveaxis(weights, 2, 0), geometry.sliding(window)
    layer = SumLayer(node.shape(), window, phases, by_channel, None, 0, is_depthwise=True)
    room = 32 * (math.prod(layer.frame) + node.output.size + weights.size)
    if room >= 1 << 31 or not context.store.has_room(room) or not np.isfinite(weights).all():
        return None
    if not _plainly_adds_in_order(node, weights):
        return None
    nodes, ends = [node], np.array([-np.inf, np.inf], np.float32)
    if clamp := context.sole_consumer(node, "CLAMP"):
        limits = np.array([clamp.attrs["min_val"], clamp.attrs["max_val"]], np.float32)
        if not np.signbit(limits[limits == 0]).any():
            nodes, ends = [node, clamp], limits
    layer = geometry.folded(layer, target.lanes // 2)
    ((sums, by_tap),), channels = geometry.all_sums(layer), len(layer.weights)
    single, frame_size = node.dtype.numpy, math.prod(layer.frame)
    made = [(node.output.shape, single), ((frame_size,), single)]
    program = NativeProgram(target, context.store, [(layer.shape, single)], made)
    layers.add_frame(program, (0, 2), (32, 32), layer.shape, window, 0)
    low, high = ends.view(np.int32).tolist()
    fields = {
        "frame": program.prove(2, 0, 4 * (int(sums.rows.max() + sums.runs.max()) + channels)),
        "output": program.prove(1, 0, 4 * len(sums.rows) * channels),
        "rows": program.keep(4 * sums.rows),
        "taps": program.keep(4 * sums.runs),
        "weights": program.keep(np.vstack([by_tap[..., 0].T, np.resize(bias, channels)])),
        "terms": len(sums.runs),
        "channels": channels,
        "low": low,
        "high": high,
    }
    seconds = node.output.size * len(sums.runs) * _SECONDS_A_PRODUCT
    program.add_split(compiled(target, float_depthwise_kernel), len(sums.rows), seconds, fields)
    return Step(nodes, node.inputs[:1], nodes[-1].outputs, program.finished())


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
