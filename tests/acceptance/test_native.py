"""Every target's kernels against the plain ones, on generated graphs and between guards."""

import llvmlite.binding as llvm
import native
import pytest

from tosapy.interpreter.fast.codegen import compiler, sum_kernels
from tosapy.interpreter.fast.codegen.processors import TARGETS
from tosapy.interpreter.fast.codegen.scaling import any_scaler

FOREIGN = [target for target in TARGETS if target.quads and target not in native.USABLE]


def name(target):
    return target.name


@pytest.mark.parametrize("target", native.USABLE + list(map(native.imitation, FOREIGN)), ids=name)
def test_generated_layers(target):
    native.check(target, native.any_layer, range(250))


@pytest.mark.parametrize("target", native.USABLE, ids=name)
def test_generated_chains(target):
    native.check(target, native.chain, range(300))


@pytest.mark.parametrize("target", native.USABLE, ids=name)
def test_generated_networks(target):
    native.check(target, native.network, range(100))


@pytest.mark.parametrize("target", native.USABLE, ids=name)
@pytest.mark.parametrize("make", [native.moves, native.float_layer])
def test_generated_moves_and_float_layers(target, make):
    native.check(target, make, range(200))


@pytest.mark.parametrize("target", [target for target in TARGETS if target.quads], ids=name)
def test_the_sums_compile_to_the_targets_instruction(target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "x86_64-linux-gnu" if target.is_x86 else "aarch64-linux-gnu"
    machine = llvm.Target.from_triple(triple).create_target_machine(features=target.features)
    variant = sum_kernels.Variant(
        8, 8, 32, 8, any_scaler, is_depthwise=False, registers=2, rows=target.rows
    )
    module = compiler.module_of(sum_kernels.sum_kernel(target, variant), machine)
    assembly = machine.emit_assembly(module)
    assert assembly.count("vpdpbusd" if target.is_x86 else "sdot") == 2 * target.rows
    assert ("zmm" in assembly) == (target.lanes == 16)
