"""Which target this process uses, if any."""

from __future__ import annotations

import functools

import numpy as np

from ....schema.errors import InputError
from ..store import TARGET_VARIABLE as VARIABLE
from ..store import Store, setting
from .processors import TARGETS, Processor


def chosen_target() -> Processor | None:
    """The best that the processor has, or the one that the variable names."""
    name = setting(VARIABLE)
    names = [target.name for target in TARGETS]
    if name == "off":
        return None
    if name and name not in names:
        raise InputError(f"{VARIABLE} is {name!r}, but must be off or one of {', '.join(names)}")
    for target in TARGETS:
        if name in ("", target.name) and is_usable(target):
            return target
    if name:
        raise InputError(
            f"{VARIABLE} is {name!r}, which needs llvmlite and a processor that has it"
        )
    return None


@functools.cache
def is_usable(target: Processor) -> bool:
    try:
        from .compiler import host_features

        return host_features().issuperset(target.features.split(",")) and _sums_right(target)
    except (ImportError, OSError, AttributeError, RuntimeError):
        return False  # llvmlite is missing or too old, or the system forbids new machine code


def _sums_right(target: Processor) -> bool:
    """Try the instructions on extreme values, which show a wrong sign or a sum that saturates."""
    from .compiler import compiled
    from .program import NativeProgram, has_known_layout
    from .sum_kernels import trial_kernel

    if not has_known_layout():
        return False
    total = np.arange(target.lanes, dtype=np.int32)
    x = np.resize(np.array([-1, -1, -1, -1, -128, 127, 3, -77, 0], np.int8), 4 * target.lanes)
    weights = np.resize(np.array([127, 127, -128, -128, 5, -9, 64], np.int8), 4 * target.lanes)
    pairs = np.multiply(x.view(np.int16), weights.view(np.int16), dtype=np.int32)
    quads = np.multiply(x.view(np.uint8) if target.lift else x, weights, dtype=np.int32)
    parts = (pairs, quads) if target.quads else (pairs,)
    expected = np.array([total + part.reshape(target.lanes, -1).sum(1) for part in parts], np.int32)
    program = NativeProgram(target, Store(0), [], [(expected.shape, expected.dtype)])
    source = program.keep(np.stack([total, x.view(np.int32), weights.view(np.int32)]))
    program.add(compiled(target, trial_kernel), 1, {"source": source, "output": 0})
    result = program.finished()()
    return result is not None and np.array_equal(result, expected)
