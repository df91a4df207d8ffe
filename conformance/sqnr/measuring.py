"""Running both graphs on each sample, and fitting each pair's scale, zero point and noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...interpreter.engine import RunOutputs
from ...schema.errors import InputError, TosaError
from ...schema.numerics.dtypes import Array, Shape
from ..datasets.accuracy import score_rows
from ..datasets.run import FailedSample
from ..datasets.samples import Model
from .network import Held, Values
from .pairing import arranged

CEILING = 120.0  # decibels; sums in fp64 cannot tell less noise from none
_FEWEST_IN_A_CHANNEL = 16


def power(values: Array) -> float:
    """The sum of the squares of the finite values."""
    flat = np.asarray(values, np.float64).reshape(-1)
    return (
        total
        if math.isfinite(total := float(flat @ flat))
        else float(np.square(flat[np.isfinite(flat)]).sum())
    )


def decibels(noise: float, signal: float) -> float:
    """Of the signal over the noise, from zero to the ceiling."""
    share = min(noise / signal, 1.0) if signal else 1.0
    return 10 * math.log10(1 / max(share, 10 ** (-CEILING / 10)))


@dataclass(frozen=True)
class Moments:
    """Of quantized values q and their twins f."""

    whole: Array  # n, q, f, qq, qf and ff, with a column for each channel
    at_ends: Array  # how many of q are the lowest value of their type, and how many the highest
    least: Array  # of q and of f
    most: Array

    def plus(self, other: Moments) -> Moments:
        least, most = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return Moments(self.whole + other.whole, self.at_ends + other.at_ends, least, most)


def sums_of(
    ours: Array, theirs: Array, channels: int = 1, ends: Sequence[float] = (0, 0)
) -> Moments:
    """Elements that are not finite on either side are left out."""
    q, f = (x.astype(np.float64).reshape(-1, channels) for x in (ours, theirs))
    finite = np.isfinite(q) & np.isfinite(f)
    at_ends = np.array([np.sum(finite & (q <= ends[0])), np.sum(finite & (q >= ends[1]))])
    least = np.array([x.min(initial=np.inf, where=finite) for x in (q, f)])
    most = np.array([x.max(initial=-np.inf, where=finite) for x in (q, f)])
    q[~finite] = f[~finite] = 0
    products = (np.einsum("ij,ij->j", a, b) for a, b in ((q, q), (q, f), (f, f)))
    return Moments(np.array([finite.sum(0), q.sum(0), f.sum(0), *products]), at_ends, least, most)


@dataclass(frozen=True)
class Fit:
    """A twin's value is about `scale * (q - zero_point)`."""

    scale: Array  # one, or one for each channel
    zero_point: float
    sqnr_db: float
    saturated: float
    levels: int  # from the least value to the largest


def _line(moments: Array) -> tuple[float, float, float]:
    """Slope, offset and squared error. A falling line is no quantization, so it is made flat."""
    n, q, f, qq, qf, ff = map(float, moments)
    if not n:
        return 0.0, 0.0, 0.0
    spread, together = qq - q * q / n, qf - q * f / n
    slope = max(together / spread, 0.0) if spread > 1e-12 * qq else 0.0
    return slope, (f - slope * q) / n, max(ff - f * f / n - slope * together, 0.0)


def _channel_scales(moments: Array, gains: Array) -> tuple[Array, float]:
    """Sums of products have no zero point. Short channels keep the graph's own proportions."""
    n, _, _, qq, qf, ff = moments
    if n.min() >= _FEWEST_IN_A_CHANNEL:
        scales = np.divide(qf, qq, out=np.zeros_like(qq), where=qq > 0)
    else:
        scales = gains * (gains @ qf) / ((gains * gains) @ qq or 1.0)
    scales = np.maximum(scales, 0)
    return scales, max(float((ff - 2 * scales * qf + scales * scales * qq).sum()), 0.0)


def fit(sums: Moments, gains: Array | None) -> Fit:
    total = sums.whole.sum(1)
    # An end of the range that stands for zero, as after a ReLU, is no saturation.
    clipped = sums.at_ends[[sums.least[1] < 0, sums.most[1] > 0]].sum()
    count, signal = float(total[0]) or 1.0, float(total[5])
    if gains is None:
        slope, offset, noise = _line(total)
        scale, zero_point = np.array([slope]), -offset / slope if slope else 0.0
    else:
        (scale, noise), zero_point = _channel_scales(sums.whole, gains), 0.0
    return Fit(
        scale=scale,
        zero_point=zero_point,
        sqnr_db=decibels(noise, signal),
        saturated=float(clipped / count),
        levels=int(max(sums.most[0] - sums.least[0] + 1, 0)),
    )


@dataclass(frozen=True)
class Measurement:
    """A pair, without the graphs, so that it can go to a worker."""

    ours: Held
    theirs: Held
    axes: Shape | None = None
    channels: int = 1

    def arrays(self, run: Values, twin_run: Values) -> tuple[Array, Array]:
        """Both in the shape of the quantized one."""
        ours = self.ours.numbers(run[self.ours.name])
        theirs = self.theirs.numbers(twin_run[self.theirs.name])
        has_the_axes = self.axes is None or len(self.axes) == theirs.squeeze().ndim
        if ours.size != theirs.size or not has_the_axes:
            raise InputError(
                f"{self.ours.name!r} is {list(ours.shape)}, but its twin {self.theirs.name!r} is "
                f"{list(theirs.shape)}"
            )
        return ours, arranged(theirs, self.axes).reshape(ours.shape)


def run_both(models: Sequence[Model], samples: Sequence[Any]) -> list[RunOutputs]:
    """Each model's `wanted` tensors are all that might be compared."""
    return [model.run(model.inputs_of(x)) for model, x in zip(models, samples, strict=True)]


@dataclass
class Measures:
    """Of one sample, or of all. Of the `predictions`, some are the same in both graphs."""

    sums: dict[str, Moments] = field(default_factory=dict)
    violations: dict[tuple[str, str | None], str] = field(default_factory=dict)
    predictions: int = 0
    same: int = 0

    def add(self, other: Measures) -> None:
        for name, sums in other.sums.items():
            self.sums[name] = self.sums[name].plus(sums) if name in self.sums else sums
        self.violations = other.violations | self.violations
        self.predictions += other.predictions
        self.same += other.same


@dataclass(frozen=True)
class Meter:
    """The `output` holds scores if it is one of the `layers`, and else the predictions."""

    models: Sequence[Model]
    layers: Sequence[Measurement]
    output: Measurement | None

    def __call__(self, samples: Sequence[Any]) -> Measures | FailedSample:
        try:
            return self._measure(*run_both(self.models, samples))
        except TosaError as error:
            return FailedSample.of(error)

    def _measure(self, ours: RunOutputs, theirs: RunOutputs) -> Measures:
        violations = [*ours.violations, *theirs.violations]
        found = Measures(violations={(v.rule, v.tensor): str(v) for v in violations})
        for layer in self.layers:
            q, f = layer.arrays(ours.outputs, theirs.outputs)
            found.sums[layer.ours.name] = sums_of(q, f, layer.channels, layer.ours.ends)
        if self.output:
            q, f = self.output.arrays(ours.outputs, theirs.outputs)
            if self.output in self.layers:
                q, f = score_rows(q).argmax(1), score_rows(f).argmax(1)
            found.predictions, found.same = q.size, int(np.count_nonzero(q == f))
        return found
