"""The pattern in a tensor's errors, in words and as a heat map."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schema.numerics.dtypes import Array

_LARGEST_MAP = 160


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
        (channels,) = np.nonzero(wrong.reshape(-1, wrong.shape[-1]).any(0))
        if len(channels) == 1:
            found.append(f"only one channel ({channels[0]}), which suggests a per-channel value")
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


def _whole_tensor(expected: Array, actual: Array, wrong: Array) -> list[str]:
    values = actual[wrong]
    if values.dtype.kind == "f" and np.isnan(values).all():
        return ["all NaN"]
    if len(values) > 4 and (values == values[0]).all():
        return [f"all {values[0]}, which suggests saturation or memory that was never written"]
    if wrong.mean() > 0.25 and np.array_equal(np.sort(expected, None), np.sort(actual, None)):
        return ["the right values in another order, which suggests a different layout"]
    return []


def heat_map(errors: Array) -> dict[str, Any]:
    """The largest error of each cell, from 0 to 100, on a grid that a page can draw."""
    finite = np.isfinite(errors)
    errors = np.where(finite, errors, errors[finite].max(initial=0.0) or 1.0)
    if errors.ndim == 4 and min(errors.shape[1:3]) > 1:
        grid = errors.max(axis=(0, 3))
        legend = "Rows are axis 1 and columns axis 2; each cell is the worst over axes 0 and 3."
    else:
        grid = errors.reshape(-1, errors.shape[-1] if errors.ndim else 1)
        legend = "Columns are the last axis, and rows are all the others."
    for axis, size in enumerate(grid.shape):
        if (step := -(-size // _LARGEST_MAP)) > 1:
            grid = np.maximum.reduceat(grid, np.arange(0, size, step), axis)
            legend += f" One {('row', 'column')[axis]} stands for {step}."
    cells = np.ceil(grid / (grid.max() or 1.0) * 100).astype(int)
    return {"cells": cells.tolist(), "legend": legend}
