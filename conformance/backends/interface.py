"""Back ends: `prepare(graph)` returns `run(inputs)`, which returns the outputs."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import operator
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from ...interpreter.runtime import boundary
from ...schema.errors import (
    IllegalGraphError,
    InputError,
    TosaError,
    UnpredictableError,
    UnsupportedError,
    suggestion,
)
from ...schema.formats.load_save import load
from ...schema.graph.blocks import all_parts
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import Array
from ..cases.descriptor import ERROR, UNPREDICTABLE, VALID, Case
from ..cases.loaded import LoadedCase, open_test
from ..tensors.files import part_files, read_tensor, write_stored, write_tensor
from ..verdicts import REFUSED, UNREADABLE
from .target import BUILT_IN, split_backend
from .termination import Handover, Layers, Preview, StoppedError, Termination, UntranslatableError

Inputs: TypeAlias = Mapping[str, Array]
Outputs: TypeAlias = "Mapping[str, Array] | Sequence[Array]"
Prepare: TypeAlias = Callable[..., Callable[[Inputs], Outputs]]


def load_backend(name: str, flags: Sequence[str] = ()) -> Any:
    """`name` is built in, or is `module` or `file.py` with an optional `:object`.

    The object has `prepare`, or is that function. A class is first made into an instance, so its
    constructor is the place to look for tools and to connect to a device. The `flags` go to a
    parameter of that name, in the constructor or else in `prepare`.
    """
    source, attribute = split_backend(name)
    try:
        found: Any = _import(source)
        found = operator.attrgetter(attribute)(found) if attribute else found
        if isinstance(found, type):
            found, flags = (
                (found(flags=list(flags)), ()) if _takes(found, "flags") else (found(), flags)
            )
    except TosaError as error:
        raise InputError(str(error)) from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            hint = suggestion(name, BUILT_IN) or (
                f"; choose {', '.join(BUILT_IN)}, or name a Python module or file"
            )
            raise InputError(f"unknown back end {name!r}{hint}") from None
        raise InputError(f"cannot load the back end {name!r}: {_named(error)}") from None
    prepare = getattr(found, "prepare", found)
    if not callable(prepare):
        raise InputError(f"the back end {name!r} has no function prepare(graph)")
    if _takes(prepare, "flags"):
        return partial(prepare, flags=list(flags))
    if flags:
        raise InputError(f"the back end {name!r} has no parameter `flags` for --backend-flag")
    return found


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).absolute()
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location("tosapy_backend", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:1000]


def run_backend(backend: Any, test: Handover | Preview | Layers) -> Termination:
    """Do for a back end what a command does for itself: read the test, and write the results."""
    if isinstance(test, Preview):
        if hasattr(backend, "preview"):
            backend.preview([(load(graph), inputs) for graph, inputs in test.tests])
        return Termination(VALID, "saw the tests")
    if isinstance(test, Layers):
        try:
            backend.write_layers(test)
        except (RuntimeError, ValueError) as error:
            return Termination(None, f"raised {_named(error)}")
        return Termination(VALID, "ran the model")
    prepare: Prepare = getattr(backend, "prepare", backend)
    loaded = open_test(test.descriptor)
    is_valid, graph = loaded.case.expected_status == VALID, loaded.graph
    inputs = _inputs_of(loaded) if is_valid else _inputs_as_stored(loaded.case, graph)
    level = {"level": test.level} if _takes(prepare, "level") else {}
    try:
        run = prepare(graph, **level)
        outputs = run({name: np.array(x, order="C") for name, x in inputs.items()})
    except UntranslatableError:
        raise
    except StoppedError as stopped:
        return stopped.termination
    except IllegalGraphError as error:
        return Termination(ERROR, f"found an {error}")
    except UnpredictableError as error:
        return Termination(UNPREDICTABLE, f"found an {error}")
    except (UnsupportedError, NotImplementedError) as error:
        return Termination(None, f"refused the test: {error}".removesuffix(": "), cause=REFUSED)
    except (Exception, SystemExit) as error:
        frames = traceback.format_tb(error.__traceback__)[1:]
        return Termination(None, f"raised {_named(error)}", "".join(frames))
    try:
        if is_valid:
            _write(loaded, outputs, test.out)
    except (InputError, ValueError, TypeError) as error:
        return Termination(None, f"returned malformed results: {error}", cause=UNREADABLE)
    return Termination(VALID, "accepted the graph")


def _inputs_of(loaded: LoadedCase) -> dict[str, Array]:
    """The inputs of a test that asks no more than `run(inputs)` can be told."""
    if inner := set(loaded.case.outputs) - set(loaded.graph.main.outputs):
        raise UntranslatableError(f"it asks for {min(inner)!r}, which is no output of the graph")
    initial = loaded.engine.variables()
    for name, value in loaded.variables.items():
        own = initial.get(loaded.engine.variable(name)[1].name)
        if own is None or own.tobytes() != value.tobytes():
            raise UntranslatableError(f"it sets the variable {name!r} from a file")
    return loaded.inputs


def _inputs_as_stored(case: Case, graph: Graph) -> dict[str, Array]:
    """A negative test's files need not suit its graph, or exist."""
    inputs = {}
    for tensor in graph.inputs:
        for part, path in part_files(tensor, case.folder / case.inputs.get(tensor.name, "absent")):
            try:
                inputs[part.name] = read_tensor(path, part)
                inputs[part.name] = boundary.accept(part, inputs[part.name])
            except TosaError:
                continue
    return inputs


def _write(loaded: LoadedCase, outputs: Any, out: Path) -> None:
    tensors = all_parts(loaded.graph.outputs)
    if isinstance(outputs, np.ndarray) and len(tensors) == 1:
        outputs = [outputs]
    by_name = boundary.by_name(tensors, outputs, "output")
    for tensor, path in loaded.output_paths(out):
        array = np.asarray(by_name[tensor.name])
        if array.dtype == tensor.dtype.numpy:
            write_tensor(path, array, tensor.dtype)
        else:
            write_stored(path, array)  # the judge says whether this type will do
