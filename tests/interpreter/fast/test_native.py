"""Machine code gives the plain route's bits and violations, and stays inside its arrays.

tests/acceptance/test_native.py tries many more graphs, on every target.
"""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import native
import numpy as np
import pytest
from native import USABLE, ran, running_on
from tracing import traced

import tosapy
from tosapy.interpreter.fast.codegen import choice, sum_kernels, threads
from tosapy.interpreter.fast.codegen.processors import TARGETS
from tosapy.interpreter.fast.lowering import layers

pytestmark = pytest.mark.skipif(
    not USABLE or sys.platform == "win32", reason="needs machine code, and mprotect for its guards"
)


@pytest.mark.parametrize("target", USABLE[:1] + USABLE[1:][-1:], ids=lambda target: target.name)
def test_generated_layers(target):
    native.check(target, native.layer, range(30))


def test_generated_chains():
    native.check(USABLE[0], native.chain, range(30))


def test_generated_networks():
    native.check(USABLE[0], native.network, range(15))


@pytest.mark.parametrize("make", [native.moves, native.float_layer])
def test_generated_moves_and_float_layers(make):
    native.check(USABLE[0], make, range(30))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_a_sum_reports_an_overflow_on_the_way(axis, last):
    b, x = tosapy.Builder(), np.zeros((40, 40), np.int32)
    x.swapaxes(0, axis)[[0, 17, 38, 39], 3] = 2**30, 2**30 - 1, last, -last
    graph = b.build(b.reduce_sum(b.input("x", x.shape, "int32"), axis=axis))
    with running_on(USABLE[0]) as calls:
        outputs, violations = ran(graph, [x])
    assert (calls, bool(violations)) == ([not last], bool(last))
    assert (outputs, violations) == ran(graph, [x], fast=False)


def test_a_network_with_a_softmaxs_reductions_is_one_call():
    b, rng = tosapy.Builder(), np.random.default_rng(0)
    x = b.transpose(b.reshape(b.input("x", (24,), "int8"), (1, 4, 2, 3)), perms=(0, 2, 3, 1))
    sums = b.conv2d(b.slice(x, (0, 0, 0, 0), (1, 1, 3, 4)), native.draw(rng, (5, 1, 1, 4)), [0])
    below = b.sub(sums, b.reduce_max(sums, axis=3))
    graph, inputs = b.build(b.add(below, b.reduce_sum(below, axis=3))), [native.draw(rng, 24)]
    with running_on(USABLE[0]) as calls:
        assert ran(graph, inputs) == ran(graph, inputs, fast=False)
    assert calls == [True]


def stack_of_layers(depth, shape=(1, 4, 4, 8), last_shift=40):
    b, rng = tosapy.Builder(), np.random.default_rng(0)
    y = b.input("x", shape, "int8")
    for shift in [38] * (depth - 1) + [last_shift]:
        sums = b.conv2d(y, native.draw(rng, (8, 1, 1, 8)), [0])
        y = b.rescale(sums, 1 << 30, shift, dtype="int8")
    return b.build(y), [native.draw(rng, shape)]


def test_neighbouring_layers_are_one_call_unless_they_are_timed():
    graph, inputs = stack_of_layers(5)
    with running_on(USABLE[0]) as calls:
        assert ran(graph, inputs) == ran(graph, inputs, fast=False)
        assert calls == [True]
        timings = tosapy.run_test(graph, inputs=inputs).timings
    assert len(timings) == len(calls[1:]) == 5


def test_a_graph_that_is_one_call_still_checks_its_inputs_and_its_rules():
    graph, (x,) = stack_of_layers(3, last_shift=14)
    interpreter, plain = (tosapy.Interpreter(graph, fast=fast) for fast in (True, False))
    x = x * np.int8(0) + np.eye(8, dtype=np.int8)[0]
    for given in ([x], [x], {"x": x[:, ::-1]}, [x.astype(">i4")], [x.tolist()], [x]):
        assert str(interpreter.run(given)) == str(plain.run(given))
    for wrong in ([x.view(bool)], [x.reshape(1, 2, 8, 8)], {"z": x}, [x, x]):
        with pytest.raises(tosapy.InputError):
            interpreter.run(wrong)
    with pytest.raises(tosapy.UnpredictableError):
        interpreter.run([x * np.int8(127)])


def test_a_graph_that_is_one_call_takes_its_inputs_in_their_own_order():
    b = tosapy.Builder()
    first, second = (b.input(name, (8, 8), "int32") for name in ("first", "second"))
    interpreter = tosapy.Interpreter(b.build({"y": b.reduce_sum(b.sub(second, first), axis=0)}))
    for _ in range(3):
        y = interpreter.run([np.full((8, 8), 1, np.int32), np.full((8, 8), 10, np.int32)])["y"]
        assert y.tolist() == [[72] * 8]


def test_a_call_that_gives_up_holds_no_more_than_a_plain_run():
    graph, inputs = stack_of_layers(40, (1, 64, 64, 8), last_shift=10)
    peaks = []
    for fast in (True, False):
        interpreter = tosapy.Interpreter(graph, fast=fast)
        interpreter.run([np.zeros_like(inputs[0])])  # which plans and compiles
        with traced() as memory, pytest.raises(tosapy.UnpredictableError, match="scale32"):
            interpreter.run(inputs)
        peaks.append(memory.peak)
    every_sum = 40 * 4 * inputs[0].size
    assert peaks[0] < peaks[1] + every_sum / 2


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_long_shifts_at_ties_and_extremes(mode):
    b, rng = tosapy.Builder(), np.random.default_rng(0)
    near_powers = [sign * (1 << n) + d for sign in (-1, 1) for n in range(32) for d in (-1, 0, 1)]
    values = np.clip([*near_powers, *native.draw(rng, 99, "int32")], -(2**31), 2**31 - 1)
    x = b.input("x", values.shape, "int32")
    scales = [(m, shift) for shift in range(32, 63) for m in (1 << 30, 2**31 - 1, 3 << 29, 1)]
    graph = b.build([b.rescale(x, *s, rounding_mode=mode, dtype="int32") for s in scales])
    with running_on(USABLE[0]) as calls:
        results = tosapy.Interpreter(graph).run([values]).values()
    assert calls == [True] * len(scales)
    for result, (multiplier, shift) in zip(results, scales, strict=True):
        nudge, half = 1 << 30 if mode == "DOUBLE_ROUND" else 0, 1 << (shift - 1)
        products = [v * multiplier + (nudge if v >= 0 else -nudge) for v in values.tolist()]
        assert result.tolist() == [(product + half) >> shift for product in products]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_widening_rescales_on_every_value(dtype):
    b, rng, limits = tosapy.Builder(), np.random.default_rng(0), np.iinfo(dtype)
    values = np.arange(limits.min, limits.max + 1, dtype=dtype)
    x = b.input("x", values.shape, dtype)
    outputs = [
        b.rescale(
            x,
            multiplier,
            shift,
            input_zp=native.draw(rng, 1) if dtype == "int8" else 0,
            rounding_mode="DOUBLE_ROUND",
            dtype=str(rng.choice(["int16", "int32"])),
        )
        for shift in range(limits.bits + 3, 34)
        for multiplier in (2**31 - 1, int(rng.integers(1 << 31)), int(rng.integers(4)) << 29)
    ]
    graph = b.build(outputs)
    with running_on(USABLE[0]) as calls:
        assert ran(graph, [values]) == ran(graph, [values], fast=False)
    assert calls == [True] * len(outputs)


@pytest.mark.parametrize("target", USABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("weight", [-8, 7])
def test_int4_weights_do_not_saturate(target, weight):
    b, x = tosapy.Builder(), np.full((1, 3, 3, 64), 127, np.int8)
    weights = b.const(np.full((20, 1, 1, 64), weight), "int4")
    graph = b.build(b.conv2d(b.input("x", x.shape, "int8"), weights, [0], input_zp=-128))
    with running_on(target) as calls:
        (result,) = tosapy.Interpreter(graph).run([x]).values()
    assert calls == [True]
    assert (result == 64 * 255 * weight).all()


def scaled_layer(shape=(1, 3, 3, 8), channels=40, bias=0, shift=40):
    b, rng = tosapy.Builder(), np.random.default_rng(0)
    weights = native.draw(rng, (channels, 1, 1, shape[-1]))
    sums = b.conv2d(b.input("x", shape, "int8"), weights, np.full(channels, bias))
    y = b.rescale(sums, 1 << 30, shift, dtype="int8")
    return b.build(y), [native.draw(rng, shape)]


@pytest.mark.parametrize(
    ("options", "rule"),
    [({"shift": 12}, "scale_input"), ({"bias": 2**31 - 9, "shift": 60}, "accumulator_overflow")],
)
def test_a_layer_that_breaks_a_rule_says_so(options, rule):
    graph, inputs = scaled_layer(**options)
    outputs, violations = ran(graph, inputs)
    assert violations[0].rule == rule
    assert (outputs, violations) == ran(graph, inputs, fast=False)


def test_violations_keep_their_order_when_a_chain_is_interrupted():
    b = tosapy.Builder()
    x = b.input("x", (4,), "int32")
    first, second = b.add(x, x), b.reduce_sum(x, axis=0)
    graph, inputs = b.build(b.bitwise_xor(first, second)), [np.full(4, 2**30, np.int32)]
    assert [violation.operator for violation in ran(graph, inputs)[1]] == ["ADD", "REDUCE_SUM"]


@pytest.mark.parametrize("fuses_with", ["chain", "layer"])
def test_a_fused_reshape_by_a_computed_shape_can_still_report(fuses_with):
    b = tosapy.Builder(version="1.1")
    x = b.input("x", (-1, 1, 1, 1), "int8")
    if fuses_with == "chain":
        shape = b.dim(x, axis=0)
        y = b.rescale(b.reshape(b.cast(x, dtype="int32"), shape), 1 << 30, 4, dtype="int8")
    else:
        y = b.rescale(b.conv2d(x, np.int8([[[[1]]]]), np.int32([0])), 1 << 30, 4, dtype="int8")
        y = b.reshape(y, b.dim(x, axis=0))
    graph, inputs = b.build(y), [np.full((4, 1, 1, 1), 100, np.int8)]
    outputs, violations = ran(graph, inputs)
    assert violations[0].rule == "scale_input"
    assert (outputs, violations) == ran(graph, inputs, fast=False)


def test_a_tensor_that_a_table_reads_is_not_fused_away():
    b = tosapy.Builder()
    narrow = b.cast(b.input("x", (50,), "int32"), dtype="int8")
    clamped = b.clamp(narrow, min_val=-5, max_val=9)
    graph = b.build([b.tanh(b.cast(clamped, dtype="fp32")), b.bitwise_not(clamped)])
    inputs = [np.arange(-25, 25, dtype=np.int32)]
    assert ran(graph, inputs) == ran(graph, inputs, fast=False)


def test_threads_change_nothing_and_callers_may_overlap(monkeypatch):
    monkeypatch.setattr(threads.thread_pool(USABLE[0]), "most_helpers", 3)
    graph, inputs = scaled_layer((1, 40, 40, 64), 128)
    interpreter, expected = tosapy.Interpreter(graph), ran(graph, inputs, fast=False)[0]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(interpreter.run, [inputs] * 12))
    assert threads.thread_pool(USABLE[0])._gates
    for result in results:
        assert [x.tobytes() for x in result.values()] == [x[2] for x in expected.values()]


def test_a_batch_limits_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def test_an_address_outside_its_array_is_refused_before_any_code_runs(monkeypatch):
    monkeypatch.setattr(layers, "frame_size", lambda target, shape: np.prod(shape) - 1)
    with running_on(USABLE[0]) as calls, pytest.raises(AssertionError, match="bytes"):
        ran(*scaled_layer())
    assert not calls


def test_a_target_whose_instruction_is_wrong_is_not_used(monkeypatch):
    monkeypatch.setattr(sum_kernels, "add_quads", lambda target, total, x, weights: total + x)
    assert not choice.is_usable(native.imitation(TARGETS[0])._replace(name="wrong"))


def test_the_variable_chooses_the_target(monkeypatch):
    monkeypatch.setenv("TOSAPY_NATIVE", USABLE[-1].name)
    assert choice.chosen_target() == USABLE[-1]
    monkeypatch.setenv("TOSAPY_NATIVE", "off")
    assert choice.chosen_target() is None
    foreign = next(target.name for target in TARGETS if target not in USABLE)
    for name, message in ((foreign, "a processor that has it"), ("avx3", "must be off or one of")):
        monkeypatch.setenv("TOSAPY_NATIVE", name)
        with pytest.raises(tosapy.InputError, match=message):
            ran(*scaled_layer())


@pytest.mark.parametrize("has_sdot", [True, False])
def test_arm_linux_is_asked_for_its_dot_product(has_sdot, monkeypatch):
    from tosapy.interpreter.fast.codegen import compiler

    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(compiler.llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    assert "ASIMDDP" in compiler.numpy_features()
    monkeypatch.setattr(compiler, "numpy_features", lambda: {"ASIMDDP": has_sdot})
    assert ("+dotprod" in compiler.host_features()) == has_sdot


def test_everything_runs_without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "tosapy.interpreter.fast.codegen.compiler", None)
    monkeypatch.setattr(choice, "is_usable", choice.is_usable.__wrapped__)
    assert choice.chosen_target() is None
    assert ran(*scaled_layer()) == ran(*scaled_layer(), fast=False)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_compiles_can_compile(monkeypatch):
    from tosapy.interpreter.fast.codegen import compiler

    def slowly(*arguments, module_of=compiler.module_of):
        is_compiling.set()
        time.sleep(0.2)
        return module_of(*arguments)

    def compile_anew():
        compiler.compiled.__wrapped__(USABLE[0], sum_kernels.trial_kernel)

    is_compiling = threading.Event()
    monkeypatch.setattr(compiler, "module_of", slowly)
    child = multiprocessing.get_context("fork").Process(target=compile_anew)
    with ThreadPoolExecutor() as pool:
        pool.submit(compile_anew)
        assert is_compiling.wait(60)
        child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
