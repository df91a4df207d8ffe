"""A test's graph, loaded and planned once, that takes one sample after another."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.engine import Engine, RunOutputs, Settings
from ...interpreter.graphs.export import encode
from ...interpreter.runtime import boundary
from ...interpreter.runtime.executor import Watcher
from ...schema.errors import InputError
from ...schema.formats.load_save import load
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..cases.loaded import LoadedCase
from ..cases.tensor_files import from_stored, read_tensor
from .samples import is_list_of_inputs, lacks_batch, with_batch


@dataclass(frozen=True)
class Inputs:
    arrays: Mapping[str, Any]
    lacked_batch: bool  # the sample came without the graph's batch axis


@dataclass(frozen=True)
class Model:
    """It can be pickled for a worker, which then loads the graph for itself."""

    engine: Engine
    file: Path | None
    varying: Sequence[Tensor]
    fixed: Mapping[str, Array]
    wanted: Sequence[str]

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
                value = read_tensor(Path(value), tensor)
            if isinstance(value, (np.ndarray, np.generic)):
                batched = with_batch(tensor, np.asarray(value))
                lacked_batch = lacked_batch or batched.ndim > value.ndim
                value = from_stored(batched, tensor)
            elif lacks_batch(tensor, _depth(value)):  # Python numbers stay so, to take any type
                value, lacked_batch = [value], True
            arrays[tensor.name] = value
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
        return _reopened, (*reading, self.engine.settings, names, self.fixed, self.wanted)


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
) -> Model:
    graph = load(source, version=version, function=function, limits=settings.limits)
    engine = Engine(graph, settings)
    return Model(engine, None, _inputs_named(engine, names), fixed, wanted)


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
    return Model(engine, file, varying, _fixed_inputs(loaded, varying), wanted)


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
