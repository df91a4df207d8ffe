"""The pattern in a tensor's errors, in words."""

from __future__ import annotations

import numpy as np

from ...schema.numerics.dtypes import Array

_RANGES_LISTED = 8


def symptoms(expected: Array, actual: Array, wrong: Array) -> list[str]:
    """Hints at the cause. Each is given only where chance is an unlikely explanation."""
    count = int(wrong.sum())
    found = ["a single element"] if count == 1 and wrong.size > 1 else []
    if expected.dtype.kind != "f":
        found += _offsets((actual.astype(np.int64) - expected)[wrong])
    if count > 1:
        found += _places(wrong) + _whole_tensor(expected, actual, wrong)
    return found


def _offsets(differences: Array) -> list[str]:
    low, high = int(differences.min()), int(differences.max())
    if low >= -1 and high <= 1:
        direction = ""
        if low == high and len(differences) > 1:
            direction = ", always too high" if low > 0 else ", always too low"
        return [f"off by one{direction}, which suggests rounding"]
    return [f"always off by {low:+}"] if low == high and len(differences) > 1 else []


def _places(wrong: Array) -> list[str]:
    found = []
    if wrong.ndim > 1 and wrong.shape[-1] > 1:
        found += _channels(wrong.reshape(-1, wrong.shape[-1]).sum(0))
    if wrong.ndim in (4, 5):
        for depth in range(1, min(3, max(wrong.shape[1:-1]) // 3) + 1):
            inner = [
                slice(depth, -depth) if size > 2 * depth else slice(None)
                for size in wrong.shape[1:-1]
            ]
            interior = wrong[(slice(None), *inner)]
            chance = (1 - interior.size / wrong.size) ** int(wrong.any(-1).sum())
            if not interior.any() and chance < 0.05:
                found.append(f"only the border, {depth} deep, which suggests padding")
                break
    return found


def _channels(counts: Array) -> list[str]:
    """`counts` has the number of wrong elements in each channel."""
    (channels,) = np.nonzero(counts)
    if len(channels) == 1:
        return [f"only one channel ({channels[0]}), which suggests a per-channel value"]
    if 2 * len(channels) > len(counts) or counts.sum() < 4 * len(channels):
        return []
    runs = np.split(channels, np.flatnonzero(np.diff(channels) > 1) + 1)
    if len(runs) > _RANGES_LISTED:
        return []
    listed = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return [f"only channels {listed}, which suggests per-channel values or a tile"]


def _whole_tensor(expected: Array, actual: Array, wrong: Array) -> list[str]:
    values = actual[wrong]
    if values.dtype.kind == "f" and np.isnan(values).all():
        return ["all NaN"]
    if len(values) > 4 and (values == values[0]).all():
        return [f"all {values[0]}, which suggests saturation or memory that was never written"]
    if wrong.mean() > 0.25 and np.array_equal(np.sort(expected, None), np.sort(actual, None)):
        return ["the right values in another order, which suggests a different layout"]
    return []
