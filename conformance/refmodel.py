"""A drop-in for the Python module of Arm's reference model."""

from __future__ import annotations

import enum
import importlib.util
import sys
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from ..interpreter.engine import Engine, Settings
from ..schema.errors import IllegalGraphError, TosaError, UnpredictableError
from ..schema.formats.load_save import load
from ..schema.graph.blocks import Tensor
from ..schema.numerics.dtypes import Array
from .dropin.run import (
    GraphStatus,
    as_the_module_reads,
    intermediates_log,
    refuse_as_arm_does,
    report_violations,
    status_of,
)
from .tensors.files import as_stored

__all__ = ["GraphStatus", "ThreadingPolicy", "install", "run"]

_ARM_MODULES = ("tosa_reference_model", "tosa_tools.tosa_reference_model")


class ThreadingPolicy(enum.IntEnum):
    """Accepted and without effect: BLAS picks its own threads."""

    AUTOMATIC = 0
    INHERIT = 1


def run(
    tosa_binary: bytes,
    inputs: Sequence[Any],
    *,
    inst_id: int = 0,
    debug_filename: str | None = None,
    is_unbuffered: bool = False,
    debug_mode: str | None = None,
    verbosity: str = "NONE",
    dump_intermediates: int = 0,
    initialize_variable_tensor_from_numpy: int = 0,
    fp_format: str = "0.5",
    precise_mode: int = 0,
    bounds_mode: bool = False,
    tosa_level: str = "NONE",
    threading_policy: ThreadingPolicy = ThreadingPolicy.AUTOMATIC,
) -> tuple[list[Array], GraphStatus]:
    """Run a serialized graph on inputs in graph order.

    `dump_intermediates` logs to `debug_filename` or stderr, and the other logging options change
    nothing. Variables start from the graph's values. Why a status is not valid goes to stderr. An
    unreadable graph or input raises `ValueError`.
    """
    data = tosa_binary.encode() if isinstance(tosa_binary, str) else bytes(tosa_binary)
    settings = Settings(tosa_level, bool(precise_mode), bool(bounds_mode), keep_going=True)
    try:
        engine = Engine(load(data), settings)
        refuse_as_arm_does(engine)
        arrays = [np.asarray(array) for array in inputs]
        stored = list(map(as_the_module_reads, arrays, engine.inputs))
        log_file = debug_filename if dump_intermediates else None
        with intermediates_log(bool(dump_intermediates), log_file, fp_format) as watcher:
            ran = engine.run(stored + arrays[len(stored) :], watcher=watcher)
    except (IllegalGraphError, UnpredictableError) as error:
        report_violations(error.violations)
        return [], status_of(error.violations)
    except TosaError as error:
        raise ValueError(str(error)) from error
    outputs = [_as_arm_returns(ran.outputs[tensor.name], tensor) for tensor in engine.outputs]
    report_violations(ran.violations)
    return outputs, status_of(ran.violations)


def _as_arm_returns(array: Array, tensor: Tensor) -> Array:
    """Floats that NumPy lacks come as raw void elements."""
    if array.dtype.type.__module__ == "numpy" or tensor.dtype.bits < 8:
        return as_stored(array, tensor.dtype).copy()
    return array.view(f"V{array.dtype.itemsize}")


def install() -> None:
    """Make an import of Arm's Python module, under either of its names, resolve to this one."""
    this = sys.modules[__name__]
    if "tosa_tools" not in sys.modules and importlib.util.find_spec("tosa_tools") is None:
        package = types.ModuleType("tosa_tools")
        package.__spec__, package.__path__ = ModuleSpec("tosa_tools", None, is_package=True), []
        sys.modules["tosa_tools"] = package
    for name in _ARM_MODULES:
        sys.modules[name] = sys.modules[f"{name}.tosa_reference_model"] = this
    for parent in (importlib.import_module("tosa_tools"), this):
        vars(parent)["tosa_reference_model"] = this
