"""The graphs that the benchmark makes for itself."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import tosapy
from tosapy import Graph
from tosapy.schema.numerics.dtypes import Array

# Operators whose official tests are all small.
SMALL_OPERATORS = (
    *("add", "sub", "mul", "maximum", "minimum", "abs", "negate", "clamp", "equal", "greater"),
    *("select", "reshape", "reverse", "slice", "pad", "concat", "transpose", "identity", "table"),
    *("reduce_max", "reduce_min", "bitwise_and", "bitwise_or", "logical_left_shift", "argmax"),
)


def _geometry(row: Mapping[str, int]) -> tuple[list[int], list[int], list[int], list[int]]:
    """Input sizes, output sizes, pads and strides, less any padding or input that goes unused."""
    sizes, counts, pads = [], [], []
    strides = [row["stride_y"], row["stride_x"]]
    for axis, sides, stride in zip(
        "hw", (("top", "bottom"), ("left", "right")), strides, strict=True
    ):
        before, after = (row[f"pad_{side}"] for side in sides)
        steps, spare = divmod(row[f"i{axis}"] + before + after - row[f"k{axis}"], stride)
        sizes.append(row[f"i{axis}"] - max(0, spare - after))
        counts.append(steps + 1)
        pads += [before, max(0, after - spare)]
    return sizes, counts, pads, strides


def quantised_layer(row: Mapping[str, int], transposed: bool) -> tuple[Graph, Array]:
    """An int8 convolution of batch 1, or its transpose, with its RESCALE; and an input for it."""
    random = np.random.default_rng(0)
    sizes, counts, pads, strides = _geometry(row)
    source, result = (1, *sizes, row["ic"]), (1, *counts, row["oc"])
    if transposed:
        source, result = result, source
    channels, b = result[-1], tosapy.Builder()
    x = b.input("x", source, "int8")
    weight = random.integers(-127, 128, (channels, row["kh"], row["kw"], source[-1]))
    bias = random.integers(-9999, 9999, channels)
    if transposed:
        out_pad = [-pad for pad in pads]
        sums = b.transpose_conv2d(x, weight, bias, input_zp=-3, out_pad=out_pad, stride=strides)
    else:
        sums = b.conv2d(x, weight, bias, input_zp=-3, pad=pads, stride=strides)
    y = b.rescale(sums, random.integers(1 << 30, 1 << 31, channels), shift=41, dtype="int8")
    return b.build({"y": y}), random.integers(-128, 128, source, np.int8)


def onednn_layer(row: Mapping[str, int], transposed: bool) -> Callable[[], Any]:
    """The same layer on PyTorch's int8 path, which is not bit-exact."""
    import torch

    torch.backends.quantized.engine = "onednn"
    sizes, counts, pads, strides = _geometry(row)
    channels = (row["oc"], row["ic"]) if transposed else (row["ic"], row["oc"])
    kinds = torch.ao.nn.quantized
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kind = kinds.ConvTranspose2d if transposed else kinds.Conv2d
        layer = kind(*channels, (row["kh"], row["kw"]), stride=strides, padding=pads[::2])
        weight = torch.randn(layer.weight().shape)
        layer.set_weight_bias(torch.quantize_per_tensor(weight, 0.03, 0, torch.qint8), None)
        values = torch.rand(1, channels[0], *(counts if transposed else sizes))
        x = torch.quantize_per_tensor(values, 1 / 255, 0, torch.quint8)
    x = x.contiguous(memory_format=torch.channels_last)
    return lambda: layer(x)


def chain(length: int) -> Graph:
    b = tosapy.Builder()
    last, one = b.input("x", (16,), "int32"), b.const([1])
    for _ in range(length):
        last = b.add(last, one)
    return b.build(last)


def hungry_graphs() -> dict[str, Graph]:
    """Small files that a careless plan or kernel would turn into gigabytes."""
    graphs = {}
    b = tosapy.Builder()
    x, weight = b.input("x", (1, 1, 1024), "fp32"), b.const(np.eye(1024, dtype=np.float32)[None])
    for _ in range(300):
        x = b.tanh(b.matmul(x, weight))
    graphs["one 4 MiB weight, used 300 times"] = b.build(x)
    b = tosapy.Builder()
    x, half = b.input("x", (64, 64), "fp16"), b.const([[0.5]], "fp16")
    for _ in range(5000):
        x = b.tanh(b.add(x, half))
    graphs["10,000 fp16 operators"] = b.build(x)
    b = tosapy.Builder()
    x = b.input("x", (1, 1280, 1024, 16), "int8")
    graphs["AVG_POOL2D on 20 MiB"] = b.build(b.avg_pool2d(x, kernel=(3, 3), pad=(1, 1, 1, 1)))
    return graphs
