"""A data set as a stream of samples, and the graph that takes one after another."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...interpreter.editing.export import encode
from ...interpreter.engine import Engine, RunOutputs, Settings
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Watcher
from ...schema.disk.files import PathLike, file_errors, naming
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, plural, quoted
from ...schema.formats.load_save import load
from ...schema.graph.blocks import DYNAMIC, Tensor
from ...schema.graph.graph import Graph
from ...schema.graph.ports import with_port_names
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..cases.ports import Ports, fed_by
from ..tensors.bundles import BUNDLE_SUFFIXES
from ..tensors.files import from_stored
from ..tensors.names import DESCRIPTOR
from .stacks import read_stack

# A folder, the file of an array, an array or another iterable; or one of those for each input.
Each: TypeAlias = "PathLike | Iterable[Any] | Mapping[str | None, PathLike | Iterable[Any]]"

_SUFFIXES = (".npy", ".json", ".bin", *BUNDLE_SUFFIXES)


@dataclass(frozen=True)
class DataSet:
    """A stream of samples.

    `samples` can be read once. `count` is None if only their end will tell.
    """

    names: Sequence[str]  # of the inputs that the samples give
    samples: Iterable[Any]
    count: int | None
    files: Sequence[str] = ()  # the samples' own, if they lie in a folder
    sources: Sequence[Path] = ()
    ignored: Sequence[str] = ()  # what else those folders hold

    def name_of(self, index: int) -> str:
        return f"sample {index} ({self.files[index]})" if self.files else f"sample {index}"

    def protect(self, guard: Guard) -> None:
        """A file written among the samples would also be a sample of the next run."""
        guard.protect(*itertools.filterfalse(Path.is_dir, self.sources))
        for folder in filter(Path.is_dir, self.sources):
            guard.protect_folder(folder, _SUFFIXES)


def open_data_set(
    each: Each, loaded: LoadedCase, besides: Sequence[Path] = (), carried: Collection[str] = ()
) -> DataSet:
    """`besides` are files that may lie among the samples and are none, such as the labels."""
    given = {*(loaded.given if isinstance(loaded.given, Mapping) else ()), *carried}
    free = [tensor for tensor in loaded.engine.inputs if tensor.name not in given]
    if not isinstance(each, Mapping):
        if isinstance(each, (str, os.PathLike, np.ndarray)):
            each = {None: each}
        else:
            return _whole_samples(each, free, loaded.graph)
    named = {name: source for name, source in each.items() if name is not None}
    named = loaded.graph.with_own_names(named)
    boundary.check_known(named, [tensor.name for tensor in loaded.engine.inputs], "input")
    if twice := [name for name in named if name in given]:
        raise InputError(f"{twice[0]!r} has a data set, so it takes no -i or --carry")
    if None in each:
        source, left = each[None], [tensor.name for tensor in free if tensor.name not in named]
        first: Any = source
        if isinstance(source, (str, os.PathLike)) and Path(source).is_dir():
            first = next(iter(_folder("", Path(source), besides).samples))
        named |= dict.fromkeys(fed_by(first, loaded.graph, left, "--each NAME=PATH"), source)
    tensors = {tensor.name: tensor for tensor in free}
    return _zipped([_of_input(tensors[n], x, loaded.ports, besides) for n, x in named.items()])


def _iterate(samples: Any) -> tuple[Iterator[Any], int | None]:
    try:
        iterator = iter(samples)
    except TypeError:
        found = type(samples).__name__
        raise InputError(f"a data set is a path or an iterable of samples, not {found}") from None
    count = len(samples) if isinstance(samples, Sized) else None
    return map(_detached, iterator), count


def _paths_in(samples: Any) -> list[Path]:
    """The files that a list of samples names. Those of a stream show only as it is read."""
    if isinstance(samples, (str, os.PathLike)):
        return [Path(samples)]
    items = samples.values() if isinstance(samples, Mapping) else samples
    is_listed = isinstance(samples, (Mapping, list, tuple))
    return [path for item in items for path in _paths_in(item)] if is_listed else []


def _detached(sample: Any) -> Any:
    """Samples are read ahead, and a loader may fill the same buffer for each."""
    if isinstance(sample, Mapping):
        return {name: _detached(value) for name, value in sample.items()}
    if is_list_of_inputs(sample):
        return list(map(_detached, sample))
    return np.asarray(sample).copy() if hasattr(sample, "__array__") else sample


def is_list_of_inputs(sample: Any) -> bool:
    """As against one input that is written as a list of numbers."""
    if not isinstance(sample, (list, tuple)):
        return False
    return any(hasattr(item, "shape") or isinstance(item, (str, os.PathLike)) for item in sample)


def _whole_samples(each: Iterable[Any], free: Sequence[Tensor], graph: Graph) -> DataSet:
    """The first sample says which inputs they all give."""
    samples, count = _iterate(each)
    head = list(itertools.islice(samples, 1))
    if not head:
        raise InputError("the data set has no samples")
    names = [tensor.name for tensor in free]
    if isinstance(head[0], Mapping):
        boundary.check_known(head[0], names, "free input")
        names = list(head[0])
    elif not isinstance(head[0], (list, tuple)):
        names = fed_by(None, graph, names, "--each NAME=PATH")
    return DataSet(names, itertools.chain(head, samples), count, sources=_paths_in(each))


def _of_input(tensor: Tensor, source: Any, ports: Ports, besides: Sequence[Path]) -> DataSet:
    if isinstance(source, np.ndarray):
        _check_stack(tensor, source.shape, source.dtype, ports)
    if not isinstance(source, (str, os.PathLike)):
        return DataSet([tensor.name], *_iterate(source), sources=_paths_in(source))
    path = Path(source)
    with file_errors("read", path):
        if path.is_dir():
            return _folder(tensor.name, path, besides)
    stack = read_stack(path, tensor, ports)
    with naming(path):
        _check_stack(tensor, stack.shape, stack.dtype, ports)
    return DataSet([tensor.name], stack.rows, stack.shape[0], sources=[path.resolve()])


def lacks_batch(tensor: Tensor, rank: int) -> bool:
    return rank == len(tensor.shape) - 1 and tensor.shape[0] in (1, DYNAMIC)


def with_batch(tensor: Tensor, array: Array) -> Array:
    """The array with the graph's batch axis, if that is all it lacks."""
    return array[np.newaxis] if lacks_batch(tensor, array.ndim) else array


def _check_stack(
    tensor: Tensor, shape: tuple[int, ...], dtype: np.dtype[Any], ports: Ports
) -> None:
    """What is wrong with every sample is said once, before the run."""
    row = from_stored(with_batch(tensor, np.zeros(shape[1:], dtype)), tensor)
    if not shape or not tensor.accepts(row.shape):
        forms = [["N", *tensor.shape]]
        if tensor.shape[:1] in ((1,), (DYNAMIC,)):
            forms.append(["N", *tensor.shape[1:]])
        wanted = " or ".join(f"[{', '.join(map(str, form))}]" for form in forms)
        raise InputError(
            f"N samples of {tensor.name!r} should have the shape {wanted}, not {list(shape)}"
        )
    boundary.accept(
        replace(tensor, ranked=False),
        ports.quantized(tensor, np.ones(1, row.dtype)),
        unsigned=tensor.name in ports.unsigned,
    )


def _in_natural_order(name: str) -> tuple[list[Any], str]:
    """`2.npy` comes before `10.npy`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name


def _folder(name: str, folder: Path, besides: Sequence[Path]) -> DataSet:
    source = folder.resolve()
    others = {path.name for path in besides if path.absolute().parent.resolve() == source}
    files: list[str] = []
    ignored: list[str] = []
    with file_errors("read", folder), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in others:
                continue
            is_sample = entry.name.lower().endswith(_SUFFIXES) and not entry.is_dir()
            (files if is_sample else ignored).append(entry.name)
    if DESCRIPTOR in files:
        raise InputError(f"{folder} is a test, not a folder with a file for each sample")
    if not files:
        found = f"; it has {quoted(sorted(ignored)[:3])}" if ignored else ""
        raise InputError(f"{folder} has no samples: no {', '.join(_SUFFIXES)} files{found}")
    files.sort(key=_in_natural_order)
    paths = [folder / file for file in files]
    return DataSet([name], paths, len(files), files, [source, *paths], sorted(ignored))


def _zipped(columns: Sequence[DataSet]) -> DataSet:
    names = [column.names[0] for column in columns]
    counts = {column.count for column in columns} - {None}
    if not columns or 0 in counts:
        raise InputError("the data set has no samples")
    if len(counts) > 1:
        sized = [(column.names[0], column.count) for column in columns]
        found = " and ".join(f"{n!r} has {plural(c, 'sample')}" for n, c in sized if c is not None)
        raise InputError(f"the inputs need the same number of samples, but {found}")
    # A stream that ends early leaves its input out, which fails those samples by name.
    ended = object()
    rows = itertools.zip_longest(*(column.samples for column in columns), fillvalue=ended)
    samples = ({n: x for n, x in zip(names, row, strict=True) if x is not ended} for row in rows)
    return DataSet(
        names,
        samples,
        count=counts.pop() if all(column.count for column in columns) else None,
        files=next((column.files for column in columns if column.files), ()),
        sources=[path for column in columns for path in column.sources],
        ignored=[name for column in columns for name in column.ignored],
    )


@dataclass(frozen=True)
class Inputs:
    arrays: Mapping[str, Any]
    lacked_batch: bool  # the sample came without the graph's batch axis


@dataclass(frozen=True)
class Model:
    """A test's graph, ready to take one sample after another.

    It can be pickled for a worker, which then loads the graph for itself.
    """

    engine: Engine
    file: Path | None
    varying: Sequence[Tensor]
    fixed: Mapping[str, Array]
    wanted: Sequence[str]
    ports: Ports

    @property
    def runs_anywhere(self) -> bool:
        """Variables need the samples in order, and a user's functions may not survive pickling."""
        if self.file is None and self.engine.graph.layout.is_dialect:
            return False  # no flatbuffer holds it as it is
        return not (self.engine.validation.variables or self.engine.settings.custom_ops)

    def inputs_of(self, sample: Any) -> Inputs:
        is_one_input = not (isinstance(sample, Mapping) or is_list_of_inputs(sample))
        if is_one_input and len(self.varying) == 1:
            sample = [sample]
        given = boundary.by_name(self.varying, sample, "input")
        arrays, lacked_batch = dict(self.fixed), False
        for tensor in self.varying:
            value = given[tensor.name]
            if isinstance(value, (str, os.PathLike)):
                value = self.ports.read(tensor, Path(value))
            if isinstance(value, (np.ndarray, np.generic)):
                batched = with_batch(tensor, np.asarray(value))
                lacked_batch = lacked_batch or batched.ndim > value.ndim
                value = from_stored(batched, tensor)
            elif lacks_batch(tensor, _depth(value)):  # Python numbers stay so, to take any type
                value, lacked_batch = [value], True
            arrays[tensor.name] = self.ports.quantized(tensor, value)
        return Inputs(arrays, lacked_batch)

    def run(
        self, inputs: Inputs, watcher: Watcher | None = None, watched: Collection[str] | None = None
    ) -> RunOutputs:
        return self.engine.run(inputs.arrays, self.wanted, watcher=watcher, watched=watched)

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self.engine.graph
        source = self.file or b"".join(encode(graph, ".tosa"))
        names = [tensor.name for tensor in self.varying]
        reading = source, graph.layout.version.label, graph.function
        rest = self.fixed, self.wanted, self.ports
        return _reopened, (*reading, self.engine.settings, names, *rest)


def _depth(value: Any) -> int:
    return 1 + _depth(value[0]) if isinstance(value, (list, tuple)) and value else 0


def _reopened(
    source: Path | bytes,
    version: str,
    function: str | None,
    settings: Settings,
    names: Sequence[str],
    fixed: Mapping[str, Array],
    wanted: Sequence[str],
    ports: Ports,
) -> Model:
    graph = load(source, version=version, function=function, limits=settings.limits)
    engine = Engine(with_port_names(graph, [*names, *fixed, *wanted]), settings)
    return Model(engine, None, _inputs_named(engine, names), fixed, wanted, ports)


def _inputs_named(engine: Engine, names: Sequence[str]) -> list[Tensor]:
    return [tensor for tensor in engine.inputs if tensor.name in names]


def model_of(loaded: LoadedCase, names: Sequence[str]) -> Model:
    """The inputs that `names` leaves out are the test's, and so is the first state."""
    engine = loaded.engine
    engine.check_supported()
    engine.reset()
    engine.set_variables(loaded.variables)
    varying = _inputs_named(engine, names)
    file = loaded.case.graph_file.absolute() if loaded.case.graph_file.is_file() else None
    wanted = [tensor.name for tensor in loaded.output_tensors]
    return Model(engine, file, varying, _fixed_inputs(loaded, varying), wanted, loaded.ports)


def _fixed_inputs(loaded: LoadedCase, varying: Sequence[Tensor]) -> Mapping[str, Array]:
    if not varying:
        return loaded.inputs
    if not isinstance(loaded.given, (Mapping, type(None))):
        raise InputError("beside a data set, give the other inputs as a dict, by name")
    if len(varying) == len(loaded.engine.inputs) and not loaded.given:
        return {}
    stand_ins = {t.name: np.zeros(list(map(abs, t.shape)), t.dtype.numpy) for t in varying}
    whole = replace(loaded, given={**(loaded.given or {}), **stand_ins})
    return {name: array for name, array in whole.inputs.items() if name not in stand_ins}
