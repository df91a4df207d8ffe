"""Cutting operators out of a run, as a test of their own."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...interpreter.editing.cut import cut_out
from ...interpreter.editing.export import rewrite_as_1_0
from ...interpreter.engine import machine_limits
from ...interpreter.runtime.executor import Event, Scope
from ...interpreter.validation.graph import CheckedBlock
from ...schema.disk.files import PathLike
from ...schema.errors import InputError, quoted, suggestion
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..cases.descriptor import UNPREDICTABLE
from ..cases.dump import Dump, dumped_files, remove_dump
from ..cases.loaded import Inputs, LoadedCase, open_test
from ..cases.vectors import Encoding, Vectors
from ..cases.writer import GRAPH_FILE, claim_test, tensor_stems, write_test
from ..judging.judge import Judge
from ..options import RunOptions
from ..tensors.device_layout import chosen_layout
from ..tensors.names import label_prefix
from .suspects import group_behind, is_computed, operands_of


def extract(
    test: PathLike | Graph,
    tensor: str | Sequence[str],
    folder: PathLike,
    *,
    from_: str | Sequence[str] = (),
    format: str = "npy",
    layout: str | None = None,
    align_channels: int | None = None,
    inputs: Inputs = None,
    random: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write a test folder that computes one `tensor` or several, in the graph's own version.

    It has all operators back to the tensors `from_`, or else just those that make the outputs.
    Inside a loop, a name means the first iteration, and `BLOCK@N/NAME` another. With a `format`
    or a layout, the folder also gets a dump of the new test in that form. The graph of an
    MLIR test is written as MLIR, of TOSA 1.0 at least.
    """
    encoding = Encoding(format, chosen_layout(layout, align_channels))
    run = replace(RunOptions(**options), keep_going=True)
    loaded, folder = open_test(test, run, inputs, random), Path(folder)
    guard, name = (
        loaded.guard(overwrite),
        "test.mlir" if loaded.graph.layout.is_dialect else GRAPH_FILE,
    )
    claim_test(folder, guard, name)
    stale = [guard.check(path) for path, is_ours in dumped_files(folder).items() if is_ours]
    with machine_limits():
        small, given = _Cutter(loaded, _names(tensor), _names(from_)).cut()
        if small.layout.is_dialect:  # it is written in today's spelling, so it must run in that
            small = rewrite_as_1_0(small)
        alone, dump = open_test(small, run.without_scales(), given), None
        if encoding != Encoding():
            vectors = Vectors(folder, encoding, alone.engine.limits)
            dump = Dump(alone, vectors, guard, taken=tensor_stems(small), overwrite=overwrite)
        with dump or contextlib.nullcontext():
            ran = alone.run(watcher=dump)
        if overwrite and not dump:  # a bench would take the old test's vectors for the new one's
            remove_dump(folder, stale)
        expected = None if ran.violations else ran.outputs
        extra = (
            {"expected_return_code": UNPREDICTABLE} if ran.violations else Judge(alone).compliance()
        )
        write_test(folder, small, given, expected, guard=guard, graph_name=name, extra=extra)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@dataclass
class _Piece:
    """The wanted operators in one run of a block, each known by its first output."""

    waiting: set[str]
    outputs: Sequence[str]
    starts: Sequence[str]
    events: list[Event] = field(default_factory=list)


class _CompleteError(Exception):
    """Ends the run at the last wanted operator."""

    def __init__(self, piece: _Piece) -> None:
        self.piece = piece


class _Cutter:
    """Watches a run, and cuts the named operators out of it."""

    def __init__(self, loaded: LoadedCase, outputs: Sequence[str], starts: Sequence[str]) -> None:
        self.loaded = loaded
        self.outputs = outputs
        self.starts = starts
        self.graph = loaded.engine.validation
        self.pieces: dict[Scope, _Piece | None] = {}

    def cut(self) -> tuple[Graph, dict[str, Array]]:
        self._check_names()
        self.pieces[()] = self._piece_in(())
        try:
            self.loaded.run(watcher=self._watch)
        except _CompleteError as complete:
            piece = complete.piece
            return cut_out(piece.events, self.graph, piece.outputs, piece.starts)
        names = [*self.outputs, *self.starts]
        if len(names) == 1:
            raise InputError(f"this run computes no tensor {names[0]!r}")
        raise InputError(f"no one run of a block has all of {quoted(names)}")

    def _check_names(self) -> None:
        if not self.outputs:
            raise InputError("name at least one tensor to extract")
        known = {name for block in self.graph.blocks.values() for name in block.whole_names}
        for name in [*self.outputs, *self.starts]:
            if name in self.graph.variables and name in self.outputs:
                raise _not_computed(name)
            if known.isdisjoint([name, re.sub(r"^.*?@\d+/", "", name)]):
                raise InputError(f"this run computes no tensor {name!r}{self._hint(name, known)}")

    def _hint(self, name: str, known: set[str]) -> str:
        graph = self.graph.graph
        if not (graph.layout.is_dialect and name.startswith("%")):
            return suggestion(name, known)
        ports = [port.name for port in (*graph.inputs, *graph.outputs)]
        return f"; the function's arguments and returned values are called {quoted(ports)}"

    def _watch(self, event: Event) -> None:
        scope = event.scope[-1:]
        if scope not in self.pieces:
            self.pieces[scope] = None if self.pieces[()] else self._piece_in(scope)
        piece = self.pieces[scope]
        if piece and event.node and event.tensors and event.tensors[0].name in piece.waiting:
            piece.waiting.remove(event.tensors[0].name)
            piece.events.append(event)
            if not piece.waiting:
                raise _CompleteError(piece)

    def _piece_in(self, scope: Scope) -> _Piece | None:
        """None unless this run of a block has every tensor that was named."""
        block, prefix = self.graph.block_in(scope), label_prefix(scope)
        outputs = [name.removeprefix(prefix) for name in self.outputs]
        starts = [name.removeprefix(prefix) for name in self.starts]
        if not all(name in block.whole_names for name in outputs + starts):
            return None
        return _plan(
            block, [block.whole_names[n] for n in outputs], [block.whole_names[n] for n in starts]
        )


def _plan(block: CheckedBlock, outputs: Sequence[str], starts: Sequence[str]) -> _Piece:
    for name in outputs:
        if not is_computed(block, name):
            raise _not_computed(name)
        if name in starts:
            raise InputError(f"{name!r} cannot be both an output and a --from tensor")
    group = group_behind(block, outputs, set(starts) or _not_after(block, outputs))
    read = {name for node in group.nodes for name in operands_of(node)}
    if unread := [name for name in starts if name not in read]:
        raise InputError(
            f"the operators behind {quoted(outputs)} never read the --from tensor {unread[0]!r}"
        )
    made = [t.name for name in outputs for t in block.producers[name].outputs]
    return _Piece({node.output.name for node in group.nodes}, list(dict.fromkeys(made)), starts)


def _not_after(block: CheckedBlock, names: Sequence[str]) -> set[str]:
    """The results that follow from none of these tensors, and so lie between no two of them."""
    later = set(names)
    for node in block.nodes:
        if not later.isdisjoint(operands_of(node)):
            later.update(tensor.name for tensor in node.outputs)
    return block.producers.keys() - later


def _not_computed(name: str) -> InputError:
    return InputError(f"{name!r} is an input or a variable, so no operator makes it")
