"""What `sqnr` found, as data, as text, as JSON and as a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from ...schema.errors import plural
from ..datasets.run import FailedSample, failure_lines, ignored_lines
from ..reports.files import Writable
from ..reports.pages import render
from ..reports.terminal import one_line, printable

FORMAT_VERSION = 1
USUAL_TOP = 5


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
class Effect:
    """A layer's own error, and what it costs the chosen output.

    `output_db` is the output's SQNR with that error alone, and `own_db` is the layer's. `cause` is
    "saturation", "too few levels" or "wrong scale", or else "other", with no `reason`.
    """

    tensor: str
    operator: str
    location: str
    output_db: float
    own_db: float
    cause: str
    reason: str
    matters: bool

    def __str__(self) -> str:
        lines = [f"{self.output_db:6.1f} dB  {self.operator} {self.tensor!r}"]
        lines += [f"source: {self.location}"] if self.location else []
        lines += [f"{self.cause}: {self.reason}"] if self.reason else []
        return f"\n{'':11}".join(map(one_line, lines))


@dataclass(frozen=True)
class Loss(Effect):
    """The costliest effect that matters. The SQNR falls to `after_db` at the tensor `shows_at`."""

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
    output: str  # the chosen one, or the scores behind it
    output_db: float
    ranking: Sequence[Effect]
    top: int | None = field(default=None, repr=False)
    failures: Sequence[FailedSample] = ()
    violations: Sequence[str] = ()
    ignored: Sequence[str] = field(default=(), repr=False)

    @property
    def first_loss(self) -> str | None:
        return self.loss.tensor if self.loss else None

    @property
    def headline(self) -> str:
        if self.loss is None:
            return f"No layer stands out in what it costs {self.output!r}."
        return f"{self.loss.operator} {self.loss.tensor!r} costs {self.output!r} most."

    def details(self) -> str:
        lines = [f"SQNR of {self.output!r} with all errors: {self.output_db:.1f} dB"]
        lines += [
            f"Top-1 agreement of {output.tensor!r}: {output.top1_agreement:.1%} of "
            f"{plural(output.predictions, 'prediction')}"
            for output in self.outputs
        ]
        lines += [f"Unpredictable, and compared as it wraps: {text}" for text in self.violations]
        return printable("\n".join([*lines, *failure_lines(self.failures)]))

    def __str__(self) -> str:
        named, lines = [effect for effect in self.ranking if effect.matters], [self.headline]
        if shown := self.ranking[: self.top] if self.top else named[:USUAL_TOP]:
            lines += [f"SQNR of {self.output!r} with one layer's error alone:", *map(str, shown)]
        if more := sum(effect not in shown for effect in named):
            lines.append(f"  and {more:,} more that matter, which --top lists")
        return printable("\n".join([*lines, self.details(), *ignored_lines(self.ignored)]))

    def as_json(self) -> str:
        facts = {key: value for key, value in asdict(self).items() if key not in ("guard", "top")}
        stated = {"format_version": FORMAT_VERSION, "first_loss": self.first_loss, **facts}
        return json.dumps(stated, indent=1, allow_nan=False) + "\n"

    def as_html(self) -> str:
        def inert(item: Layer | Effect) -> dict[str, object]:
            return {k: printable(x) if isinstance(x, str) else x for k, x in asdict(item).items()}

        data = {
            "headline": printable(self.headline),
            "details": self.details(),
            "layers": list(map(inert, self.layers)),
            "ranking": list(map(inert, self.ranking)),
            "top": self.top or USUAL_TOP,
            "unpaired": [list(map(printable, x)) for x in (self.unpaired, self.unpaired_twins)],
        }
        return render("sqnr", data, parts=["chart"])
