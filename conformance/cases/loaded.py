"""A test made ready to run: its graph, inputs, variables and stored results."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ...interpreter.engine import Engine, RunOutputs, Settings
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Timings, Watcher
from ...interpreter.validation.graph import Validation
from ...schema.disk.files import PathLike, file_errors, naming, path_inside
from ...schema.disk.guard import Guard
from ...schema.errors import FormatError, InputError, UnpredictableError
from ...schema.formats.load_save import load
from ...schema.graph.blocks import Tensor, all_parts
from ...schema.graph.graph import Expectation, Graph
from ...schema.graph.ports import with_port_names
from ...schema.numerics.dtypes import Array
from ..options import RunOptions
from ..tensors.files import RAW_SUFFIX, from_stored, part_files, read_results
from ..tensors.names import FileNames, files_of_tensor, locate
from . import lazy
from .descriptor import ERROR, Case, open_case
from .ports import Ports, fed_by


class _Recent(NamedTuple):
    path: Path
    stamp: tuple[int, ...]
    reading: tuple[str | None, str | None]  # the version and the function
    graph: Graph
    engines: list[Engine]

    def is_in(self, path: Path) -> bool:
        """Suites name one file from many tests, or copy it into each."""
        import filecmp

        filecmp.clear_cache()
        with contextlib.suppress(OSError):
            if _stamp(self.path) == self.stamp and path.suffix == self.path.suffix:
                return path.samefile(self.path) or filecmp.cmp(path, self.path, shallow=False)
        return False


_recent: _Recent | None = None


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_shared(path: Path, options: RunOptions) -> Graph:
    """As `load`, but the same `Graph` again while the bytes are the same."""
    global _recent
    reading = options.version, options.function
    if (last := _recent) and last.reading == reading and last.is_in(path):
        return last.graph
    last = _recent = None  # so that two graphs are never held at once
    with file_errors("read", path):
        stamp = _stamp(path)
    graph = load(path, version=options.version, function=options.function, limits=options.limits)
    _recent = _Recent(path.absolute(), stamp, reading, graph, [])
    return graph


def engine_for(graph: Graph, settings: Settings) -> Engine:
    """An engine with variables of its own, which shares its plans if the graph is shared."""
    last = _recent
    if last is None or last.graph is not graph:
        return Engine(graph, settings)
    engine = next((engine for engine in last.engines if engine.settings == settings), None)
    if engine is None:
        engine = Engine(graph, settings)
        last.engines.append(engine)
    return engine.in_mode(settings)


# Arrays or files. A file alone, or under the key None, is for the inputs that the others leave.
Inputs: TypeAlias = "Mapping[Any, Any] | Sequence[Any] | PathLike | None"


def open_test(
    test: PathLike | Graph,
    options: RunOptions | None = None,
    inputs: Inputs = None,
    random: int | None = None,
) -> LoadedCase:
    """A test folder, a descriptor, a graph file or a graph in memory."""
    options = options or RunOptions()
    inputs = {None: Path(inputs)} if isinstance(inputs, (str, os.PathLike)) else inputs
    if isinstance(test, Graph):
        return LoadedCase(Case(Path(), Path()), test, options, inputs, random)
    case = open_case(test)
    graph = load(
        case.graph_file, version=options.version, function=options.function, limits=options.limits
    )
    return LoadedCase(case, graph, options, inputs, random)


@dataclass(eq=False, repr=False)
class LoadedCase:
    """A test with its graph. `given` overrides inputs, and `seed` draws all the others at random.

    The graph is validated, and each tensor file read, only when that is first needed.
    """

    case: Case
    graph: Graph
    options: RunOptions = field(default_factory=RunOptions)
    given: Mapping[Any, Any] | Sequence[Any] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        self.graph = with_port_names(self.graph, [*self.case.inputs, *self.case.outputs])
        if isinstance(self.given, Mapping):
            named = {name: source for name, source in self.given.items() if name is not None}
            named = self.graph.with_own_names(named)
            if (source := self.given.get(None)) is not None:
                free = [name for name in self.graph.main.inputs if name not in named]
                named |= dict.fromkeys(fed_by(source, self.graph, free, "-i NAME=FILE"), source)
            self.given = named

    @property
    def settings(self) -> Settings:
        return settings_of(self.options)

    @cached_property
    def engine(self) -> Engine:
        return engine_for(self.graph, self.settings)

    @cached_property
    def ports(self) -> Ports:
        return Ports.of(self.engine, self.options)

    @property
    def unsigned(self) -> frozenset[str]:
        return self.engine.unsigned

    @property
    def can_start(self) -> bool:
        """False for a negative test, and for a graph that is past its level."""
        try:
            return self.case.expected_status != ERROR and bool(self.engine)
        except UnpredictableError:
            return False

    def guard(self, overwrite: bool = True) -> Guard:
        """A new guard, which protects the test's files and those given for its inputs."""
        given = self.given.values() if isinstance(self.given, Mapping) else self.given or ()
        paths = [Path(source) for source in given if isinstance(source, (str, Path))]
        files = [file for path in paths for file in files_of_tensor(path)]
        return Guard([*self.case.files(), *files], overwrite=overwrite)

    @cached_property
    def output_tensors(self) -> Sequence[Tensor]:
        """A descriptor may ask for any tensor of the main block."""
        if not self.case.outputs:
            return self.engine.validation.main.outputs
        with naming(self.case.descriptor):
            return self.engine.find(list(self.case.outputs))

    @cached_property
    def outputs(self) -> list[Tensor]:
        return all_parts(self.output_tensors)

    def paths(
        self, tensors: Sequence[Tensor], files: Mapping[str, str], folder: Path
    ) -> list[tuple[Tensor, Path]]:
        """Where each part of the tensors that `files` names lies."""
        listed = [tensor for tensor in tensors if tensor.name in files]
        return [pair for t in listed for pair in part_files(t, folder / files[t.name])]

    def read_input(self, tensor: Tensor, path: Path) -> Array:
        """The array in the file of an input or a variable, not yet checked."""
        return self.ports.read(tensor, path)

    def _read(self, tensor: Tensor, path: Path, *, is_own: bool = True) -> Array:
        """A test's own integers may be stored in any width."""
        array = self.read_input(tensor, path)
        convert = self.ports.rounded if is_own else self.ports.quantized
        with naming(locate(path)):
            return self.engine.accept(tensor, convert(tensor, array))

    def _own_input(self, tensor: Tensor) -> Array:
        path = self._stored_inputs[tensor.name]
        if not lazy.is_left_to_generator(self.case, tensor.name, path):
            return self._read(tensor, path)
        array = lazy.generate(self.case, tensor.name, self.engine.limits)
        with naming(self.case.descriptor):
            return self.engine.accept(tensor, from_stored(array, tensor))

    @cached_property
    def _stored_inputs(self) -> dict[str, Path]:
        with naming(self.case.descriptor):
            boundary.check_known(self.case.inputs, self.graph.main.inputs, "input")
        paths = self.paths(self.engine.validation.main.inputs, self.case.inputs, self.case.folder)
        return {tensor.name: path for tensor, path in paths}

    @cached_property
    def _overrides(self) -> dict[str, Any]:
        if self.given is None:
            return {}
        if not isinstance(self.given, Mapping):
            return dict(boundary.by_name(self.engine.inputs, self.given, "input"))
        boundary.check_known(self.given, [tensor.name for tensor in self.engine.inputs], "input")
        overrides = dict(self.given)
        for tensor in self.engine.validation.main.inputs:
            if isinstance(source := overrides.get(tensor.name), (str, Path)):
                for part, path in part_files(tensor, Path(source)):
                    overrides.setdefault(part.name, path)
        return overrides

    @cached_property
    def inputs(self) -> dict[str, Array]:
        own = set(self._stored_inputs) if self.seed is None else self._lazy_constants
        supplied = own.union(self._overrides)
        missing = [tensor for tensor in self.engine.inputs if tensor.name not in supplied]
        if missing and self.seed is None:
            raise InputError(
                "the graph needs inputs; give each as -i NAME=FILE (.npy, .json or .bin), or draw "
                "them with --random SEED:"
                + "".join(f"\n  {tensor.name}: {tensor.describe()}" for tensor in missing)
            )
        given = {t.name: self._input(t) for t in self.engine.inputs if t.name in supplied}
        if missing and self.seed is not None:
            from .random_inputs import random_inputs

            return random_inputs(self.engine, given, self.seed)
        return given

    @property
    def _lazy_constants(self) -> set[str]:
        """These are inputs only in form, so `seed` leaves them alone."""
        constants = lazy.constants_of(self.case)
        return constants.intersection(self._stored_inputs) if constants else constants

    def _input(self, tensor: Tensor) -> Array:
        if tensor.name not in self._overrides:
            return self._own_input(tensor)
        source = self._overrides[tensor.name]
        if isinstance(source, (str, Path)):
            return self._read(tensor, Path(source), is_own=False)
        return self.engine.accept(tensor, self.ports.quantized(tensor, source))

    @cached_property
    def has_own_inputs(self) -> bool:
        """Whether the inputs are the test's, so that its stored results apply."""
        if self.seed is None and not self._overrides:
            return True
        for tensor in self.engine.inputs:
            path = self._stored_inputs.get(tensor.name)
            if path is None or not locate(path).exists():
                if self.seed is not None or not self._is_as_generated(tensor, path):
                    return False
            elif self._read(tensor, path).tobytes() != self.inputs[tensor.name].tobytes():
                return False
        return True

    def _is_as_generated(self, tensor: Tensor, path: Path | None) -> bool:
        """An input that the test does not store is taken on trust, unless it can be generated."""
        if path is None or not lazy.can_generate(self.case, tensor.name, path):
            return True
        return self._own_input(tensor).tobytes() == self.inputs[tensor.name].tobytes()

    @cached_property
    def variables(self) -> dict[str, Array]:
        """A variable whose file does not exist starts from the graph's value."""
        found = {}
        for name, file in self.case.variables.items():
            with naming(self.case.descriptor):
                tensor = self.engine.variable(name)[1]
            if locate(self.case.folder / file).exists():
                found[name] = self._read(tensor, self.case.folder / file)
        return found

    @cached_property
    def expectations(self) -> dict[str, Expectation]:
        """What the graph's own file expects of the outputs, unless a descriptor stores results."""
        stated = () if self.case.expected else self.graph.expectations
        return {e.output: e for e in stated if any(t.name == e.output for t in self.outputs)}

    def _expected_value(self, value: Tensor) -> Array:
        if not value.has_value:
            return self.run([value.name]).outputs[value.name]
        return value.decode()

    def stored_results(self) -> dict[str, Array]:
        if not self.case.expected or not self.has_own_inputs:
            return {name: self._expected_value(e.value) for name, e in self.expectations.items()}
        paths = self.paths(self.output_tensors, self.case.expected, self.case.folder)
        for name, file in self.case.repeats("expected_result_file"):
            paths += self.paths(self.output_tensors, {name: file}, self.case.folder)
        return read_results(paths)

    @property
    def resolved(self) -> Validation:
        """The graph, with dynamic dimensions as these inputs set them."""
        if all(tensor.is_static for tensor in self.engine.inputs):
            return self.engine.validation
        return self.engine.validation_for(self.inputs)

    def run(
        self,
        wanted: Sequence[str] | None = None,
        *,
        precise: bool = False,
        bounds: bool = False,
        watcher: Watcher | None = None,
        watched: Collection[str] | None = None,
        timings: Timings | None = None,
    ) -> RunOutputs:
        """Run from the test's initial state."""
        engine = self.engine
        engine.check_supported()
        if precise or bounds:
            engine = engine.in_mode(self.settings._replace(precise=True, bounds=bounds))
        engine.reset()
        engine.set_variables(self.variables)
        wanted = wanted or [tensor.name for tensor in self.output_tensors]
        return engine.run(self.inputs, wanted, watcher=watcher, watched=watched, timings=timings)

    def output_paths(self, folder: Path, raw: bool = False) -> list[tuple[Tensor, Path]]:
        """Where the outputs go in `folder`. None lies outside it, or on another's file."""
        names = FileNames()
        files = {
            tensor.name: self.case.outputs.get(tensor.name) or f"{names.stem(tensor.name)}.npy"
            for tensor in self.output_tensors
        }
        tensors = {tensor.name: tensor for tensor in self.output_tensors}
        paths = []
        for name, file in [*files.items(), *self.case.repeats("ofm_file")]:
            self.place(folder, file)
            paths += part_files(
                tensors[name], Path(file).with_suffix(RAW_SUFFIX) if raw else Path(file)
            )
        if len({path for _, path in paths}) < len({(t.name, path) for t, path in paths}):
            raise FormatError(f"two outputs would be written to one file in {folder}")
        return [(tensor, self.place(folder, str(path))) for tensor, path in paths]

    def place(self, folder: Path, file: str) -> Path:
        return path_inside(folder, file)


def settings_of(options: RunOptions) -> Settings:
    """The part of the options that the interpreter needs."""
    return Settings(
        options.level,
        fast=options.fast,
        keep_going=options.keep_going,
        custom_ops=options.custom_ops,
        limits=options.limits,
    )
