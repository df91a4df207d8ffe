"""Running both graphs on each sample, and fitting each pair's scale, zero point and noise."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...schema.errors import InputError, TosaError, Violation
from ...schema.numerics.dtypes import Array, DType, Shape
from ..datasets.accuracy import score_rows
from ..datasets.run import FailedSample
from ..datasets.samples import Model
from ..datasets.statistics import ends_of, numbers_of
from .network import Vertex
from .pairing import Values, arranged

CEILING = 120.0  # decibels; sums in fp64 cannot tell less noise from none
_FEWEST_IN_A_CHANNEL = 16


@dataclass(frozen=True)
class Moments:
    """Of quantized values q and their twins f. Each array holds n, q, f, qq, qf and ff."""

    whole: Array  # with a column for each channel
    at_lowest: Array
    at_highest: Array
    least: Array  # of q and of f
    most: Array

    def plus(self, other: Moments) -> Moments:
        return Moments(
            whole=self.whole + other.whole,
            at_lowest=self.at_lowest + other.at_lowest,
            at_highest=self.at_highest + other.at_highest,
            least=np.minimum(self.least, other.least),
            most=np.maximum(self.most, other.most),
        )


def _moments(q: Array, f: Array, counts: Array | int) -> Array:
    products = (np.einsum("i...,i...->...", a, b) for a, b in ((q, q), (q, f), (f, f)))
    return np.array([counts, q.sum(0), f.sum(0), *products], np.float64)


def sums_of(ours: Array, theirs: Array, channels: int, ends: tuple[float, float]) -> Moments:
    """Elements that are not finite on either side are left out."""
    q, f = (x.astype(np.float64).reshape(-1, channels) for x in (ours, theirs))
    finite = np.isfinite(q) & np.isfinite(f)
    lowest, highest = finite & (q <= ends[0]), finite & (q >= ends[1])
    least = np.array([x.min(initial=np.inf, where=finite) for x in (q, f)])
    most = np.array([x.max(initial=-np.inf, where=finite) for x in (q, f)])
    q[~finite] = f[~finite] = 0
    return Moments(
        whole=_moments(q, f, finite.sum(0)),
        at_lowest=_moments(q[lowest], f[lowest], lowest.sum()),
        at_highest=_moments(q[highest], f[highest], highest.sum()),
        least=least,
        most=most,
    )


@dataclass(frozen=True)
class Fit:
    """A twin's value is about `scale * (q - zero_point)`."""

    scale: Array  # one, or one for each channel
    zero_point: float
    sqnr_db: float
    cosine: float
    saturated: float
    levels: float  # from the least value to the largest
    twin_range: tuple[float, float]
    clipping_share: float  # of the noise, that saturation explains
    rounding_share: float  # and that rounding to whole levels explains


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


def _clipped(sums: Moments) -> Array:
    """An end of the range that stands for zero, as after a ReLU, is no saturation."""
    clipped = np.zeros(6)
    if sums.least[1] < 0:
        clipped += sums.at_lowest
    if sums.most[1] > 0:
        clipped += sums.at_highest
    return clipped


def fit(sums: Moments, gains: Array | None) -> Fit:
    total, clipped = sums.whole.sum(1), _clipped(sums)
    count, signal = float(total[0]) or 1.0, float(total[5])
    if gains is None:
        slope, offset, noise = _line(total)
        scale, zero_point = np.array([slope]), -offset / slope if slope else 0.0
        unclipped_noise = _line(total - clipped)[2]
    else:
        (scale, noise), zero_point = _channel_scales(sums.whole, gains), 0.0
        unclipped_noise = noise
    noise_share = min(max(noise / signal, 10 ** (-CEILING / 10)), 1.0) if signal else 1.0
    kept = float(1 - clipped[0] / count)
    rounding = count * float(np.mean(scale * scale)) / 12
    return Fit(
        scale=scale,
        zero_point=zero_point,
        sqnr_db=10 * math.log10(1 / noise_share),
        cosine=math.sqrt(1 - noise_share),
        saturated=1 - kept,
        levels=max(float(sums.most[0] - sums.least[0] + 1), 0.0),
        twin_range=(float(sums.least[1]), float(sums.most[1])),
        clipping_share=1 - unclipped_noise / (kept * noise) if kept and noise else 1 - kept,
        rounding_share=min(rounding / noise, 1.0) if noise and scale.any() else 1.0,
    )


class Watched(NamedTuple):
    """As much of a tensor as a worker needs."""

    name: str
    dtype: DType
    unsigned: bool

    @staticmethod
    def of(vertex: Vertex) -> Watched:
        return Watched(vertex.name, vertex.dtype, vertex.unsigned)

    def numbers(self, values: Values) -> Array:
        return numbers_of(values[self.name], self.dtype, self.unsigned)


@dataclass(frozen=True)
class Measurement:
    ours: Watched
    theirs: Watched
    axes: Shape | None = None
    channels: int = 1

    def arrays(self, runs: Runs) -> tuple[Array, Array]:
        """Both in the shape of the quantized one."""
        ours, theirs = self.ours.numbers(runs.ours), self.theirs.numbers(runs.theirs)
        has_the_axes = self.axes is None or len(self.axes) == theirs.squeeze().ndim
        if ours.size != theirs.size or not has_the_axes:
            raise InputError(
                f"{self.ours.name!r} is {list(ours.shape)}, but its twin {self.theirs.name!r} is "
                f"{list(theirs.shape)}"
            )
        return ours, arranged(theirs, self.axes).reshape(ours.shape)


class Runs(NamedTuple):
    """Every tensor of both graphs for one sample."""

    ours: Values
    theirs: Values
    violations: Sequence[Violation]


@dataclass(frozen=True)
class TwinModels:
    """Each model's `wanted` tensors are all that might be compared."""

    quantized: Model
    floating: Model

    def run(self, samples: tuple[Any, Any]) -> Runs:
        ours, theirs = (
            model.run(model.inputs_of(sample))
            for model, sample in zip((self.quantized, self.floating), samples, strict=True)
        )
        return Runs(ours.outputs, theirs.outputs, [*ours.violations, *theirs.violations])


@dataclass
class Measures:
    """Of one sample, or of all. `agreed` counts equal predictions, and all predictions."""

    sums: dict[str, Moments] = field(default_factory=dict)
    agreed: dict[str, Array] = field(default_factory=dict)
    violations: dict[tuple[str, str | None], str] = field(default_factory=dict)

    def add(self, other: Measures) -> None:
        for name, sums in other.sums.items():
            self.sums[name] = self.sums[name].plus(sums) if name in self.sums else sums
        for name, counts in other.agreed.items():
            self.agreed[name] = self.agreed.get(name, 0) + counts
        self.violations = other.violations | self.violations


@dataclass(frozen=True)
class Meter:
    twins: TwinModels
    layers: Sequence[Measurement]
    scores: Sequence[Measurement]
    classes: Sequence[Measurement]  # outputs that are the predictions themselves

    def __call__(self, samples: tuple[Any, Any]) -> Measures | FailedSample:
        try:
            return self.measure(self.twins.run(samples))
        except TosaError as error:
            return FailedSample.of(error)

    def measure(self, runs: Runs) -> Measures:
        found = Measures(violations={(v.rule, v.tensor): str(v) for v in runs.violations})
        for layer in self.layers:
            ends = ends_of(layer.ours.dtype, layer.ours.unsigned)
            found.sums[layer.ours.name] = sums_of(*layer.arrays(runs), layer.channels, ends)
        predictions: Mapping[str, Sequence[Array]] = {
            output.ours.name: [score_rows(scores).argmax(1) for scores in output.arrays(runs)]
            for output in self.scores
        } | {output.ours.name: list(output.arrays(runs)) for output in self.classes}
        for name, (ours, theirs) in predictions.items():
            found.agreed[name] = np.array([np.count_nonzero(ours == theirs), ours.size])
        return found
