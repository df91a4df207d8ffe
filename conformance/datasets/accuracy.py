"""Top-1 and top-5 accuracy of a classifier's output."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ...schema.disk.files import PathLike
from ...schema.errors import InputError, plural
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import DYNAMIC, Tensor
from ..cases.loaded import LoadedCase
from .labels import read_labels
from .samples import DataSet
from .statistics import numbers_of


@dataclass(frozen=True)
class Accuracy:
    """`top5_count` is None if the graph gives a class, and not a score for each."""

    output: str
    predictions: int
    top1_count: int
    top5_count: int | None

    @property
    def top1(self) -> float:
        return self.top1_count / self.predictions

    @property
    def top5(self) -> float | None:
        return None if self.top5_count is None else self.top5_count / self.predictions

    def __str__(self) -> str:
        counts = {"top-1": self.top1_count, "top-5": self.top5_count}
        return "\n".join(
            f"{kind} accuracy of {self.output!r}: {count / self.predictions:.2%} "
            f"({count:,} of {self.predictions:,})"
            for kind, count in counts.items()
            if count is not None
        )


def score_rows(scores: Array) -> Array:
    """A row for each prediction. The classes lie along the last axis that is longer than 1."""
    classes = next((size for size in reversed(scores.shape) if size > 1), 1)
    return scores.reshape(-1, classes)


def _predictions_and_classes(loaded: LoadedCase, output: Tensor) -> tuple[int, int | None]:
    shape = (1, *output.shape[1:]) if output.shape[:1] == (DYNAMIC,) else output.shape
    if not output.ranked or DYNAMIC in shape or (math.prod(shape) == 1 and output.dtype.is_float):
        raise InputError(
            f"labels need a score for each class, or a class, but the output {output.name!r} is "
            f"{output.describe()}"
        )
    makers = [node.op for node in loaded.engine.validation.main.nodes if output in node.outputs]
    if math.prod(shape) == 1 or makers == ["ARGMAX"]:
        return math.prod(shape), None
    predictions, classes = score_rows(np.broadcast_to(0, shape)).shape
    return predictions, classes


class Scorer:
    """Counts the hits of the first output. Of equal scores the lower class wins, as in argmax."""

    def __init__(self, loaded: LoadedCase, labels: PathLike | Iterable[int], data: DataSet) -> None:
        if not loaded.outputs:
            raise InputError("labels need an output to be compared with, but the graph has none")
        self.output = loaded.outputs[0]
        self.unsigned = self.output.name in loaded.unsigned
        self.each, self.classes = _predictions_and_classes(loaded, self.output)
        self.labels = read_labels(labels, self.classes, data.files)
        self.predictions = self.top1 = self.top5 = 0
        if data.count is not None:
            self.check_count(data.count)

    def check_count(self, samples: int) -> None:
        if len(self.labels) != samples * self.each:
            found = f"{plural(len(self.labels), 'label')} for {plural(samples, 'sample')}"
            if self.each > 1:
                found += f", each of which gives {self.each:,} predictions in {self.output.name!r}"
            if len(self.labels) == samples * self.each + 1 and self.labels[0] == 0:
                found += "; if the first line is the header '0' of pandas, change it to 'label'"
            raise InputError(f"there are {found}")

    def add(self, index: int, outputs: Mapping[str, Array]) -> None:
        labels = self.labels[index * self.each : (index + 1) * self.each]
        values = numbers_of(outputs[self.output.name], self.output.dtype, self.unsigned)
        if values.size != self.each * (self.classes or 1):
            raise InputError(
                f"{self.output.name!r} is {list(values.shape)}: a batch, for one label"
            )
        self.predictions += len(labels)
        for label, row in zip(labels, values.reshape(self.each, -1), strict=False):
            if self.classes is None:
                self.top1 += int(row[0] == label)
            elif not np.isnan(row).any():
                own = row[label]
                ahead = np.count_nonzero(row[:label] >= own) + np.count_nonzero(row[label:] > own)
                self.top1 += int(ahead == 0)
                self.top5 += int(ahead < 5)

    def accuracy(self) -> Accuracy | None:
        if not self.predictions:
            return None
        top5 = None if self.classes is None else self.top5
        return Accuracy(self.output.name, self.predictions, self.top1, top5)
