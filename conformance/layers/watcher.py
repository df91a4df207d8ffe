"""Watching a run, and pairing each tensor with the other side's file as it appears."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Event, Scope
from ...interpreter.validation.graph import Validation
from ...schema.errors import InputError
from ...schema.ir.nodes import Node
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array
from ..cases.device_layout import DeviceLayout
from ..cases.dump import Labeller, Produced
from ..judging.claims import as_numbers, handed_on, readable
from ..judging.mismatch import errors_between
from .their_files import TheirFiles
from .their_tensors import Stored, open_stored

WRONG_SHAPE, WRONG_TYPE, NEVER_SET = "wrong shape", "wrong type", "never set"
FILES_DISAGREE = "files disagree"


@dataclass(frozen=True)
class Pair:
    """A tensor that both sides have. `theirs` is None if their file cannot be compared."""

    ours: Produced
    node: Node | None
    scope: Scope
    file: Stored
    unsigned: bool
    theirs: Array | None = None
    problem: str = ""  # why theirs is no valid tensor of this shape and type
    reason: str = ""  # the same at length

    def numbers(self) -> tuple[Array, Array]:
        """Ours and theirs, as fp64, int64 or bool."""
        assert self.theirs is not None
        tensor, unsigned = self.ours.tensor, self.unsigned
        return as_numbers(tensor, self.ours.array, unsigned), as_numbers(
            tensor, self.theirs, unsigned
        )


class Pairer:
    """A watcher that tells `found` of each pair. To isolate, it hands theirs on for ours."""

    def __init__(
        self,
        graph: Validation,
        files: TheirFiles,
        layout: DeviceLayout,
        limits: Limits,
        found: Callable[[Pair], None],
        *,
        isolate: bool,
    ) -> None:
        self.files = files
        self.layout = layout
        self.limits = limits
        self.isolate = isolate
        self.unsigned = boundary.unsigned_names(graph.nodes)
        self.labeller = Labeller()
        self.found = found
        # Only a plain run takes other values, since fusion relies on the ranges of its own.
        self.watched = (
            None
            if isolate
            else self.labeller.to_watch(graph, lambda *names: bool(files.paths_for(*names)))
        )

    def __call__(self, event: Event) -> Sequence[Array] | None:
        theirs = {}
        for item in self.labeller.label(event):
            if paths := self.files.take(item):
                tensor = replace(item.tensor, shape=item.array.shape, ranked=True)
                files = [open_stored(path, tensor, self.limits) for path in paths]
                unsigned = tensor.name in self.unsigned
                pairs = [
                    self._read(Pair(item, event.node, event.scope, f, unsigned)) for f in files
                ]
                pair = _telling(dict(zip(paths, pairs, strict=True)))
                self.found(pair)
                if pair.theirs is not None:
                    theirs[item.label] = pair.theirs
        return handed_on(event, theirs, self.unsigned) if self.isolate and theirs else None

    def _read(self, pair: Pair) -> Pair:
        tensor = pair.file.tensor
        try:
            theirs = pair.file.read(self.layout)
        except InputError as error:
            problem = NEVER_SET if pair.file.layout_within(self.layout) else WRONG_SHAPE
            return replace(pair, problem=problem, reason=str(error))
        try:
            pair = replace(pair, theirs=readable(tensor, theirs))  # even with values out of range
            boundary.accept(tensor, theirs, unsigned=pair.unsigned)
        except InputError as error:
            return replace(pair, problem=WRONG_TYPE, reason=str(error))
        return pair


def _telling(pairs: Mapping[Path, Pair]) -> Pair:
    """The one to judge of a tensor's files. A copy of ours must not hide another."""
    first, *others = pairs.values()
    if not others:
        return first
    if unusable := [pair for pair in pairs.values() if pair.problem]:
        return unusable[0]
    news = {path: pair for path, pair in pairs.items() if errors_between(*pair.numbers()).any()}
    for (path, pair), (other_path, other) in itertools.pairwise(news.items()):
        if errors_between(pair.numbers()[1], other.numbers()[1]).any():
            reason = f"{pair.ours.label!r}: {path} and {other_path} both stand for it, and differ"
            return replace(pair, theirs=None, problem=FILES_DISAGREE, reason=reason)
    return next(iter(news.values()), first)
