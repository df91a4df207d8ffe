"""Pairing each tensor of a run, as it appears, with another implementation's file."""

from __future__ import annotations

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...interpreter.catalogue import record_of
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Event, Scope
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.disk.files import PathLike, file_errors
from ...schema.errors import InputError
from ...schema.graph.blocks import all_parts
from ...schema.graph.locations import layer_name
from ...schema.graph.nodes import Node
from ...schema.limits import Limits
from ...schema.numerics.dtypes import INT8, Array
from ..cases.dump import Labeller, Produced
from ..cases.loaded import LoadedCase
from ..cases.name_maps import read_name_map
from ..judging.claims import as_numbers, handed_on, readable
from ..judging.result import errors_between
from ..tensors.device_layout import DeviceLayout
from ..tensors.names import escape
from .device_files import SUFFIXES, Stored, open_stored


class _Labels(frozenset[str]):
    """The names of a graph's tensors, which `BLOCK@N/` may stand before."""

    def __contains__(self, label: object) -> bool:
        name = re.sub(r"^.*?@\d+/", "", str(label))
        return super().__contains__(label) or super().__contains__(name)


class TheirFiles:
    """The tensor files in a folder, and the tensor that each belongs to.

    That is the one which the map gives it. Otherwise a file has a tensor's name in a dump, its
    plain name, its name in the descriptor, or that of the source model's layer which ends in it.
    A file that is given in place of a folder, and has none of those names, is the only output.
    """

    def __init__(
        self, folder: Path, loaded: LoadedCase, names: Mapping[str, str] | PathLike | None
    ) -> None:
        with file_errors("read", folder):
            if is_one_file := folder.is_file() and folder.suffix.lower() in SUFFIXES:
                paths, folder = [folder], folder.parent
            elif folder.is_dir():
                paths = [
                    p for p in folder.rglob("*") if p.suffix.lower() in SUFFIXES and p.is_file()
                ]
            else:
                raise InputError(f"{folder} is not a folder, or a .npy, .bin or .hex file")
        self.folder, self.ports = folder, loaded.ports
        self.unmatched = {path: path.relative_to(folder).as_posix() for path in sorted(paths)}
        stems = {path: file.removesuffix(path.suffix) for path, file in self.unmatched.items()}
        blocks = loaded.engine.validation.blocks.values()
        ours = _Labels(part.name for block in blocks for part in all_parts(block.tensors.values()))
        theirs = {*stems.values(), *self.unmatched.values()}
        mapping = read_name_map(names, theirs, ours)
        absent = {_loosely(name): name for name in mapping.keys() - theirs}
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.by_label: dict[str, list[Path]] = defaultdict(list)
        for path, file in self.unmatched.items():
            if mapped := mapping.get(file) or mapping.get(stems[path]):
                self.by_label[mapped].append(path)
            elif near := absent.get(_loosely(file)) or absent.get(_loosely(stems[path])):
                raise InputError(f"the map has {near!r}, but the file is called {file!r}")
            else:
                self.by_stem[stems[path]].append(path)
        self.described = {n: file.removesuffix(".npy") for n, file in loaded.case.outputs.items()}
        self.layers = _layers(loaded.engine.validation.main)
        known = {*ours, *self.described.values(), *self.layers.values()}
        known |= set(map(escape, known))
        if (
            is_one_file
            and len(loaded.outputs) == 1
            and self.by_stem
            and known.isdisjoint(self.by_stem)
        ):
            self.by_label[loaded.outputs[0].name] = paths
        # A tensor's own name comes first, since a layer may have the name of another tensor.
        taken = {*ours, *map(escape, ours)}
        self.layers = {name: layer for name, layer in self.layers.items() if layer not in taken}

    def copy(self) -> TheirFiles:
        """For another run, which takes the files again."""
        other = copy.copy(self)
        other.unmatched = dict(self.unmatched)
        return other

    def paths_for(self, label: str, stem: str) -> list[Path]:
        own = self.by_stem.get(stem) or self.by_stem.get(label, [])
        described = self.by_stem.get(self.described.get(label, ""), [])
        found = self.by_label.get(label) or own + described + self.by_location(label)
        return [path for path in dict.fromkeys(found) if path in self.unmatched]

    def by_location(self, label: str) -> list[Path]:
        if (layer := self.layers.get(label)) is None:
            return []
        return self.by_stem.get(layer) or self.by_stem.get(escape(layer), [])

    def take(self, item: Produced) -> list[Path]:
        """Every file that stands for the tensor, such as hex text beside a binary file."""
        paths = self.paths_for(item.label, item.stem)
        for path in paths:
            del self.unmatched[path]
        return paths

    def left_over(self) -> list[str]:
        """The files that matched no tensor, once the run is over."""
        for label, paths in self.by_label.items():
            if paths[0] in self.unmatched:
                found = f"the map takes {self.unmatched[paths[0]]!r} to {label!r}"
                raise InputError(f"{found}, but this run computes no such tensor")
        return list(self.unmatched.values())


def _layers(block: CheckedBlock) -> dict[str, str]:
    """The source layer that ends in each tensor. One that ends in several names none of them."""
    layers = {node: layer_name(node.written.location) for node in block.nodes}
    varying, ends = set(block.inputs), defaultdict(list)
    for node in block.nodes:
        if record_of(node).has_effects or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            for tensor in node.outputs:
                readers = {layers[reader] for reader in block.readers.get(tensor, ())}
                if tensor in block.outputs or readers - {layers[node]}:
                    ends[layers[node]].append(tensor.name)
    return {names[0]: layer for layer, names in ends.items() if layer and len(names) == 1}


def _as_converted(file: Stored, layout: DeviceLayout) -> Stored:
    """A layer of the source model. Converters merge reshapes, and hold uint8 as int8 less 128."""
    content, tensor = file.content, file.tensor
    if file.suffix != ".npy":
        return file
    if content.dtype == np.uint8 and tensor.dtype is INT8:
        content = (content ^ np.uint8(128)).view(np.int8)
    is_reshaped = content.ndim != len(tensor.shape) and content.size == tensor.size
    if is_reshaped and file.layout_within(layout) is None:
        content = content.reshape(tensor.shape)
    return replace(file, content=content)


def _loosely(name: str) -> str:
    """A name without what a spreadsheet may change: letter case, and zeros at its start."""
    return name.casefold().lstrip("0")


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
                if paths == self.files.by_location(item.label) and not unsigned:
                    files = [_as_converted(file, self.layout) for file in files]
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
            if tensor.name in self.files.ports.scales and not pair.scope:
                ports = self.files.ports
                theirs = (ports.rounded if pair.node is None else ports.from_result)(tensor, theirs)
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
