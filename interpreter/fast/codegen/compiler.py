"""From IR to machine code. This is the one importer of llvmlite."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ..store import PLANNING
from .ir import Code
from .processors import Processor


class Kernel(NamedTuple):
    address: int
    fields: tuple[str, ...]  # of its jobs, in order


def numpy_features() -> dict[str, bool]:
    """What NumPy has found the processor to have. The module that says so moved in NumPy 2."""
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return dict(importlib.import_module(f"{core}._multiarray_umath").__cpu_features__)


def host_features() -> set[str]:
    if llvm.get_process_triple().startswith(("arm64", "aarch64")):  # LLVM does not list dotprod
        return (
            {"+dotprod"} if sys.platform == "darwin" or numpy_features().get("ASIMDDP") else set()
        )
    try:
        return set(llvm.get_host_cpu_features().flatten().split(","))
    except RuntimeError:
        return set()


def target_machine(target: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.Target.from_triple(llvm.get_process_triple())
    return processor.create_target_machine(features=target.features, jit=True)


def module_of(code: Code, machine: Any) -> Any:
    """The kernels are written as they should run, so the one pass puts variables in registers."""
    module = llvm.parse_assembly(code.text())
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module


@functools.cache
def _engine(target: Processor) -> tuple[Any, Any]:
    """It owns the machine code. llvmlite frees nothing at exit, when a helper may still spin."""
    machine = target_machine(target)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine), machine


@functools.cache
def compiled(target: Processor, write: Callable[..., Code], *variant: Hashable) -> Kernel:
    """The kernel that `write(target, *variant)` describes."""
    code = write(target, *variant)
    with PLANNING:
        engine, machine = _engine(target)
        module = module_of(code, machine)
        name = module.get_function("kernel").name = f"kernel{id(module)}"
        engine.add_module(module)
        engine.finalize_object()
        return Kernel(engine.get_function_address(name), tuple(code.fields))
