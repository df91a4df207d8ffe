"""Running both graphs on each sample, and adding up what their pairs need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...schema.errors import InputError, TosaError, Violation
from ...schema.numerics.dtypes import Array, DType, Shape
from ..datasets.accuracy import score_rows
from ..datasets.model import Model
from ..datasets.result import Failure
from ..datasets.statistics import ends_of, numbers_of
from .fitting import Sums, sums_of
from .likeness import Values, arranged
from .network import Vertex


class Operand(NamedTuple):
    """As much of a tensor as a worker needs."""

    name: str
    dtype: DType
    unsigned: bool

    @staticmethod
    def of(vertex: Vertex) -> Operand:
        return Operand(vertex.name, vertex.dtype, vertex.unsigned)

    def numbers(self, values: Values) -> Array:
        return numbers_of(values[self.name], self.dtype, self.unsigned)


@dataclass(frozen=True)
class Comparison:
    ours: Operand
    theirs: Operand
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
class Twins:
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

    sums: dict[str, Sums] = field(default_factory=dict)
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
    twins: Twins
    layers: Sequence[Comparison]
    scores: Sequence[Comparison]
    classes: Sequence[Comparison]  # outputs that are the predictions themselves

    def __call__(self, samples: tuple[Any, Any]) -> Measures | Failure:
        try:
            return self.measure(self.twins.run(samples))
        except TosaError as error:
            return Failure.of(error)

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
