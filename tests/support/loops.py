"""Slow, obvious loops over Python numbers, which the kernels are compared with."""

import itertools
import math

import numpy as np


def positions(*sizes):
    return itertools.product(*map(range, sizes))


def window_counts(sizes, kernel, pad, stride, dilation):
    return [
        (size + pad[2 * i] + pad[2 * i + 1] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1
        for i, size in enumerate(sizes)
    ]


def window(sizes, kernel, pad, stride, dilation, at):
    """(kernel offset, input position) for each element of one window that is not padding."""
    for tap in positions(*kernel):
        source = [at[i] * stride[i] - pad[2 * i] + tap[i] * dilation[i] for i in range(len(at))]
        if all(0 <= s < size for s, size in zip(source, sizes, strict=True)):
            yield tap, tuple(source)


def convolve(x, weight, bias, zps, pad, stride, dilation, depthwise=False):
    x, weight = x.astype(object) - zps[0], weight.astype(object) - zps[1]
    sizes, kernel = x.shape[1:-1], weight.shape[:2] if depthwise else weight.shape[1:-1]
    channels = weight.shape[2] * weight.shape[3] if depthwise else len(weight)
    out = np.zeros([len(x), *window_counts(sizes, kernel, pad, stride, dilation), channels], object)
    for n, *at, oc in positions(*out.shape):
        total = 0
        for tap, source in window(sizes, kernel, pad, stride, dilation, at):
            if depthwise:
                c, m = divmod(oc, weight.shape[3])
                total += x[(n, *source, c)] * weight[(*tap, c, m)]
            else:
                total += sum(x[(n, *source)] * weight[(oc, *tap)])
        out[(n, *at, oc)] = total + bias[oc % len(bias)].item()
    return out


def transpose_convolve(x, weight, bias, zps, pad, stride):
    x, weight = x.astype(object) - zps[0], weight.astype(object) - zps[1]
    sizes = [
        (x.shape[1 + i] - 1) * stride[i] + pad[2 * i] + pad[2 * i + 1] + weight.shape[1 + i]
        for i in range(2)
    ]
    out = np.zeros([len(x), *sizes, len(weight)], object) + bias.astype(object)
    for n, iy, ix, oc, ky, kx in positions(*x.shape[:3], *weight.shape[:3]):
        oy, ox = iy * stride[0] + pad[0] + ky, ix * stride[1] + pad[2] + kx
        if 0 <= oy < sizes[0] and 0 <= ox < sizes[1]:
            out[n, oy, ox, oc] += sum(x[n, iy, ix] * weight[oc, ky, kx])
    return out


def pool(x, kernel, pad, stride, reduce):
    sizes = x.shape[1:3]
    out = np.zeros([len(x), *window_counts(sizes, kernel, pad, stride, (1, 1)), x.shape[3]], object)
    for n, *at, c in positions(*out.shape):
        inside = window(sizes, kernel, pad, stride, (1, 1), at)
        out[(n, *at, c)] = reduce([x[(n, *source, c)].item() for _, source in inside])
    return out


def scale(value, multiplier, shift, double_round=False):
    half = 1 << (shift - 1)
    if double_round and shift > 31:
        half += 1 << 30 if value >= 0 else -(1 << 30)
    return (value * multiplier + half) >> shift


def average(values, input_zp, output_zp, bits):
    k = math.ceil(math.log2(len(values)))
    multiplier = (((1 << 30) + 1) << k) // len(values)
    return clip(scale(sum(v - input_zp for v in values), multiplier, 30 + k) + output_zp, bits)


def clip(value, bits):
    return max(-(1 << (bits - 1)), min((1 << (bits - 1)) - 1, value))


def wrap(value, bits):
    return (value + (1 << (bits - 1))) % (1 << bits) - (1 << (bits - 1))


def resize(x, scale, offset, shape, bilinear):
    out = np.zeros(shape, object)
    for n, oy, ox, c in positions(*shape):
        iy, dy = divmod(oy * scale[1] + offset[0], scale[0])
        ix, dx = divmod(ox * scale[3] + offset[1], scale[2])
        ys = max(iy, 0), min(iy + 1, x.shape[1] - 1)
        xs = max(ix, 0), min(ix + 1, x.shape[2] - 1)
        if bilinear:
            weights = (scale[0] - dy, dy), (scale[2] - dx, dx)
            corners = (
                x[n, ys[i], xs[j], c].item() * weights[0][i] * weights[1][j]
                for i, j in positions(2, 2)
            )
            out[n, oy, ox, c] = sum(corners)
        else:
            out[n, oy, ox, c] = x[n, ys[2 * dy >= scale[0]], xs[2 * dx >= scale[2]], c].item()
    return out
