"""What `sqnr` found, as data, as text, as JSON and as a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from ...schema.errors import plural, quoted
from ..datasets.run import FailedSample, failure_lines, ignored_lines
from ..reports.files import Writable
from ..reports.pages import render
from ..reports.terminal import printable, table
from .diagnosis import NOTICEABLE

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layer:
    """A tensor of the quantized graph. Its twin is about `scale * (value - zero_point)`."""

    tensor: str
    twin: str
    operator: str
    type: str
    location: str
    sqnr_db: float
    cosine: float
    saturated: float
    levels: int | None  # from its least value to its largest; None for a float
    scale: float | Sequence[float] = field(repr=False)  # a list has one for each channel
    zero_point: float = field(repr=False)


@dataclass(frozen=True)
class Loss:
    """`cause` is "saturation", "too few levels", "wrong scale" or "other".

    The SQNR falls from `before_db` to `after_db` at `shows_at`, which may be a later tensor.
    """

    tensor: str
    operator: str
    location: str
    cause: str
    reason: str
    shows_at: str
    before_db: float
    after_db: float


@dataclass(frozen=True)
class Agreement:
    """How often the two graphs' outputs have their largest score in the same place."""

    tensor: str
    twin: str
    predictions: int
    top1_agreement: float


@dataclass(frozen=True)
class SqnrReport(Writable):
    layers: Sequence[Layer]
    loss: Loss | None
    outputs: Sequence[Agreement]
    unpaired: Sequence[str]
    unpaired_twins: Sequence[str]
    samples: int
    failures: Sequence[FailedSample] = ()
    violations: Sequence[str] = ()
    ignored: Sequence[str] = field(default=(), repr=False)

    @property
    def first_loss(self) -> str | None:
        return self.loss.tensor if self.loss else None

    @property
    def headline(self) -> str:
        if self.loss is None:
            return "No layer stands out: accuracy falls sharply nowhere."
        layer = f"{self.loss.operator} {self.loss.tensor!r}"
        if self.loss.before_db - self.loss.after_db < NOTICEABLE:
            return f"The SQNR falls sharply nowhere, but the range of {layer} stands out."
        return f"Accuracy first falls sharply at {layer}."

    def details(self) -> str:
        lines = []
        if loss := self.loss:
            where = "" if loss.shows_at == loss.tensor else f" at {loss.shows_at!r}"
            lines += [f"  source: {loss.location}"] if loss.location else []
            lines.append(f"  SQNR: from {loss.before_db:.1f} to {loss.after_db:.1f} dB{where}")
            cause = "" if loss.cause == "other" else f"{loss.cause}: "
            lines.append(f"  likely reason: {cause}{loss.reason}")
        lines += [
            f"Top-1 agreement of {output.tensor!r}: {output.top1_agreement:.1%} of "
            f"{plural(output.predictions, 'prediction')}"
            for output in self.outputs
        ]
        lines += [f"Unpredictable, and compared as it wraps: {text}" for text in self.violations]
        return printable("\n".join([*lines, *failure_lines(self.failures)]))

    def _unpaired_lines(self) -> list[str]:
        sides = {"quantized": self.unpaired, "float": self.unpaired_twins}
        return [
            printable(f"No twin for {plural(len(names), f'{side} tensor')}: {quoted(names)}")
            for side, names in sides.items()
            if names
        ]

    def __str__(self) -> str:
        rows = [
            (
                ("> " if layer.tensor == self.first_loss else "  ") + layer.tensor,
                layer.operator,
                layer.twin,
                f"{layer.sqnr_db:.1f}",
                f"{layer.cosine:.4f}",
                f"{layer.saturated:.1%}",
            )
            for layer in self.layers
        ]
        head = ("  Tensor", "Operator", "Twin", "SQNR dB", "cosine", "saturated")
        notes = [*self._unpaired_lines(), *map(printable, ignored_lines(self.ignored))]
        finding = f"{printable(self.headline)}\n{self.details()}".rstrip()
        return "\n\n".join(filter(None, [table([head, *rows], 3), "\n".join(notes), finding]))

    def as_json(self) -> str:
        facts = {key: value for key, value in asdict(self).items() if key != "guard"}
        stated = {"format_version": FORMAT_VERSION, "first_loss": self.first_loss, **facts}
        return json.dumps(stated, indent=1, allow_nan=False) + "\n"

    def as_html(self) -> str:
        blamed = (self.loss.tensor, self.loss.shows_at) if self.loss else ()
        layers = [
            {key: printable(x) if isinstance(x, str) else x for key, x in asdict(layer).items()}
            | {"marked": layer.tensor in blamed}
            for layer in self.layers
        ]
        text = {"headline": printable(self.headline), "details": self.details()}
        data = text | {"layers": layers, "unpaired": self._unpaired_lines()}
        return render("sqnr", data, parts=["chart"])
