"""Convolutions and matrix products as plain bilinear maps, in whatever type they are given.

Each map comes with `terms`, which lists the products of one output in the specification's order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...schema.numerics.dtypes import Array, Shape
from . import windows
from .tiles import boxes
from .windows import Window, counts

Transform = Callable[[Array], Array]

_LONGEST_RUN = 1024  # bytes


class Patches(NamedTuple):
    """The windows of a tensor.

    `view` is indexed [batch, *position]. `rows` copies a tile of it, one row to a window.
    """

    view: Transform
    rows: Transform


def patches(window: Window, shape: Shape, dtype: Any) -> Patches:
    terms = shape[-1] * math.prod(axis.kernel for axis in window)
    if all(axis.kernel == 1 and axis.padded == axis.size for axis in window):
        index = (slice(None), *(slice(None, None, axis.stride) for axis in window))
        return Patches(
            itemgetter(index), lambda tile: np.ascontiguousarray(tile, dtype).reshape(-1, terms)
        )
    pad = padder(window, shape, dtype)
    slide = strider(*window_axes(window, shape), dtype, 1 + len(window))
    return Patches(lambda x: slide(pad(x)), lambda tile: tile.copy().view(dtype).reshape(-1, terms))


def padder(window: Window, shape: Shape, dtype: Any) -> Transform:
    """Makes a contiguous tensor of `dtype`, with the window's padding around its input."""
    sizes = (shape[0], *(axis.padded for axis in window), shape[-1])
    if sizes == shape:
        return lambda x: np.ascontiguousarray(x, dtype)
    inside = (slice(None), *(slice(axis.before, axis.before + axis.size) for axis in window))

    def pad(x: Array) -> Array:
        whole = np.empty(sizes, dtype)
        whole.fill(0)
        whole[inside] = x
        return whole

    return pad


def window_axes(window: Window, shape: Shape) -> tuple[Shape, Shape]:
    """Sizes and steps, in elements, of [batch, *position, *offset, channel] in a padded tensor."""
    padded = [*(axis.padded for axis in window), shape[-1]]
    image, *lines = (math.prod(padded[first:]) for first in range(len(padded)))
    sizes = (shape[0], *counts(window), *(axis.kernel for axis in window), shape[-1])
    positions = (axis.stride * line for axis, line in zip(window, lines, strict=True))
    offsets = (axis.dilation * line for axis, line in zip(window, lines, strict=True))
    return sizes, (image, *positions, *offsets, 1)


def strider(sizes: Shape, steps: Shape, dtype: Any, kept: int | None = None) -> Transform:
    """Makes a strided view of a contiguous tensor.

    Past the first `kept` axes, a short contiguous run becomes one opaque element, which NumPy
    copies about twice as fast.
    """
    item, run, rank = np.dtype(dtype).itemsize, 1, len(sizes)
    while kept is not None and rank > kept and steps[rank - 1] == run:
        if run * sizes[rank - 1] * item > _LONGEST_RUN:
            break
        rank -= 1
        run *= sizes[rank]
    # An axis of extent 1 is never stepped along, and its step may be too large for NumPy.
    strides = tuple(step * item if size > 1 else 0 for size, step in zip(sizes, steps, strict=True))
    unit = np.dtype(f"V{run * item}" if run > 1 else dtype)
    sizes, strides = sizes[:rank], strides[:rank]
    return lambda whole: np.ndarray(sizes, unit, whole, 0, strides)


FEW_SUMS = 1 << 13  # `dot` starts sooner than `@`, but clears its result first
_TILE_ELEMENTS = 1 << 18
_FEWEST_ROWS = 256
_SMALL_LAYER = 1 << 23  # multiplications
_SMALL_PRODUCT = 10**6  # with AVX-512, OpenBLAS does this many on one core and packs nothing
_FEWEST_SMALL_ROWS = 24
_GEOMETRIES_REMEMBERED = 512


Apply: TypeAlias = Callable[[Array, Array], Array]
Order: TypeAlias = Literal["C", "K"]


class Bilinear(NamedTuple):
    apply: Apply
    terms: Callable[[Array, Array, Shape], Array]
    summed_axes: Shape  # the axes of the weight that one output sums over
    # For one shape of input and one weight: a function like `apply`, and what to give it.
    prepare: Callable[[Shape, Array], tuple[Apply, Array]] | None = None


def matrix_product() -> Bilinear:
    def terms(a: Array, b: Array, index: Shape) -> Array:
        *batch, row, column = index
        shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(m, shape + m.shape[-2:])[tuple(batch)] for m in (a, b))
        return np.asarray(a[row] * b[:, column])

    return Bilinear(np.matmul, terms, (-2,))


def _small_tile(rows: int, weights: int) -> int | None:
    """The rows of a tile, in a layer so small that a second core would only wait for them."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())
    if rows * weights > _SMALL_LAYER or not any(name.startswith("AVX512") for name in extensions):
        return None
    tile = min(rows, _SMALL_PRODUCT // weights)
    return tile if tile >= _FEWEST_SMALL_ROWS else None


@functools.lru_cache(_GEOMETRIES_REMEMBERED)
def _by_patches(window: Window, shape: Shape, dtype: Any, channels: int) -> tuple[Apply, Order]:
    """From an input of `shape`, and weights as a matrix with a column for each channel.

    It comes with the order in memory that suits the matrix.
    """
    result_shape = shape[0], *windows.counts(window), channels
    view_of, rows_of = patches(window, shape, dtype)
    rows, terms = math.prod(result_shape[:-1]), shape[-1] * math.prod(a.kernel for a in window)
    small_tile = _small_tile(rows, terms * channels)
    most_rows = min(small_tile or rows, max(_FEWEST_ROWS, _TILE_ELEMENTS // terms))

    def at_once(x: Array, matrix: Array) -> Array:
        result: Array = rows_of(view_of(x)).dot(matrix)
        return result.reshape(result_shape)

    def by_tile(x: Array, matrix: Array) -> Array:
        view, result = view_of(x), np.empty(result_shape, dtype)
        for tile in boxes(result_shape[:-1], most_rows):
            np.matmul(rows_of(view[tile]), matrix, out=result[tile].reshape(-1, channels))
        return result

    # `dot` takes a matrix of one element for a scalar, and then makes 0 of infinity times 0.
    is_one_call = terms > 1 and rows <= most_rows and rows * channels <= FEW_SUMS
    return at_once if is_one_call else by_tile, "C" if small_tile else "K"


def convolution(window: Window, *, finite: bool = False) -> Bilinear:
    """Weights are [output channel, *kernel, input channel], and known to be `finite` or not."""
    may_multiply_padding = _padding_test(window, finite)

    def prepare(shape: Shape, weight: Array) -> tuple[Apply, Array]:
        if not may_multiply_padding(weight):
            return by_taps, weight
        multiply, order = _by_patches(window, shape, weight.dtype, len(weight))
        return multiply, np.asarray(weight.reshape(len(weight), -1).T, order=order)

    def apply(x: Array, weight: Array) -> Array:
        multiply, operand = prepare(x.shape, weight)
        return multiply(x, operand)

    def by_taps(x: Array, weight: Array) -> Array:
        result = np.zeros((len(x), *windows.counts(window), len(weight)), x.dtype)
        for offsets, positions, sources in windows.taps(window):
            result[positions] += _by_channel(x[sources], _tap(weight, offsets))
        return result

    def terms(x: Array, weight: Array, index: Shape) -> Array:
        offsets, sources = _reads(window, index[1:-1])
        return np.ravel(x[index[0]][sources] * weight[index[-1]][offsets])

    return Bilinear(apply, terms, tuple(range(1, len(window) + 2)), prepare)


@functools.lru_cache(_GEOMETRIES_REMEMBERED)
def _windows_of(window: Window, shape: Shape, dtype: Any) -> Callable[[Array], Array]:
    pad, slide = padder(window, shape, dtype), strider(*window_axes(window, shape), dtype)
    return lambda x: slide(pad(x))


def depthwise(window: Window, *, finite: bool = False) -> Bilinear:
    """Weights are [height, width, channel, multiplier]."""
    may_multiply_padding = _padding_test(window, finite)

    def apply(x: Array, weight: Array) -> Array:
        shape = (x.shape[0], *windows.counts(window))
        if may_multiply_padding(weight):
            view = _windows_of(window, x.shape, x.dtype)(x)
            planes = [_weighted(view, weight[..., plane]) for plane in range(weight.shape[3])]
            return planes[0] if len(planes) == 1 else np.stack(planes, axis=-1).reshape(*shape, -1)
        result = np.zeros(shape + weight.shape[2:], x.dtype)
        for offsets, positions, sources in windows.taps(window):
            result[positions] += x[sources][..., None] * weight[offsets]
        return result.reshape(*shape, -1)

    def terms(x: Array, weight: Array, index: Shape) -> Array:
        channel, multiplier = divmod(index[-1], weight.shape[3])
        offsets, sources = _reads(window, index[1:-1])
        return np.ravel(
            x[index[0], ..., channel][sources] * weight[..., channel, multiplier][offsets]
        )

    return Bilinear(apply, terms, (0, 1))


def _weighted(view: Array, weight: Array) -> Array:
    """Depthwise sums of windows. Where it can, NumPy's inner loop runs along a whole output row."""
    batch, height, width, down, across, channels = view.shape
    is_one_run = view.strides[2] == channels * view.itemsize
    if not is_one_run or weight.size * width > _TILE_ELEMENTS:
        return np.asarray(np.einsum("nhwyxc,yxc->nhwc", view, weight))
    rows = view.transpose(0, 1, 3, 4, 2, 5).reshape(batch, height, down, across, width * channels)
    sums: Array = np.einsum("nhyxc,yxc->nhc", rows, np.concatenate([weight] * width, 2))
    return sums.reshape(batch, height, width, channels)


def transposed_convolution(window: Window) -> Bilinear:
    """`window` slides over the output, and has one position for each input element."""

    def apply(x: Array, weight: Array) -> Array:
        result = np.zeros((x.shape[0], *(axis.size for axis in window), len(weight)), x.dtype)
        for offsets, positions, targets in windows.taps(window):
            result[targets] += _by_channel(x[positions], _tap(weight, offsets))
        return result

    def terms(x: Array, weight: Array, index: Shape) -> Array:
        offsets, sources = [], []
        for axis, target in zip(window, index[1:-1], strict=True):
            source, spare = np.divmod(target + axis.before - np.arange(axis.kernel), axis.stride)
            (meets,) = np.nonzero((spare == 0) & (source >= 0) & (source < axis.count))
            offsets.append(meets)
            sources.append(source[meets])
        return np.asarray(x[index[0]][np.ix_(*sources)] * weight[index[-1]][np.ix_(*offsets)])

    return Bilinear(apply, terms, (1, 2, 3))


def _padding_test(window: Window, finite: bool = False) -> Callable[[Array], bool]:
    """Whether the padding may be multiplied by some weights, as if it were zeros.

    Zero times an infinite weight would give NaN, where the precise result skips the padding.
    """
    if not any(axis.before or axis.after for axis in window):
        return lambda weight: True
    is_modest = windows.padding_is_modest(window)
    return lambda weight: is_modest and (finite or math.isfinite(weight.sum()))


def _tap(weight: Array, offsets: Shape) -> Array:
    return np.asarray(np.moveaxis(weight, 0, -2)[offsets])


def _by_channel(x: Array, weight: Array) -> Array:
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[-1])
    return np.asarray(rows @ np.ascontiguousarray(weight).T).reshape(*x.shape[:-1], -1)


def _reads(window: Window, position: Shape) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    offsets, sources = zip(*map(windows.Axis.reads, window, position), strict=True)
    return np.ix_(*offsets), np.ix_(*sources)
