"""When a block is planned, and how much memory its plan may keep."""

import gc
import sys

import numpy as np
import pytest
from tracing import traced

import tosapy
from tosapy.interpreter.engine import Engine, Settings
from tosapy.interpreter.fast.store import Store
from tosapy.interpreter.fast.tiers import Tier, Usage


def tiers_of(graph, runs):
    usage = Usage(Engine(graph, Settings()).validation.main)
    return [usage.next_tier() for _ in range(runs)]


def convolutions(count, size, dtype="int8"):
    b = tosapy.Builder()
    x = b.input("x", (1, size, size, 64), dtype)
    weights = b.const(np.ones((64, 3, 3, 64)), dtype)
    return b.build([b.conv2d(x, weights, np.zeros(64)) for _ in range(count)])


def test_only_large_or_repeated_work_is_planned(monkeypatch):
    monkeypatch.delenv("TOSAPY_PLAN")
    monkeypatch.delitem(sys.modules, "tosapy.interpreter.fast.codegen.compiler", raising=False)
    assert tiers_of(convolutions(1, 3), 3) == [Tier.PLAIN, Tier.NUMPY, Tier.NUMPY]
    assert tiers_of(convolutions(1, 3), 100)[-1] is Tier.NATIVE
    assert tiers_of(convolutions(10, 10), 2) == [Tier.PLAIN, Tier.NATIVE]
    assert tiers_of(convolutions(10, 200), 1) == [Tier.NATIVE]
    assert set(tiers_of(convolutions(10, 200, "fp32"), 100)) == {Tier.PLAIN, Tier.NUMPY}


def test_a_repeated_pool_earns_machine_code(monkeypatch):
    monkeypatch.delenv("TOSAPY_PLAN")
    b = tosapy.Builder()
    graph = b.build(b.max_pool2d(b.input("x", (1, 112, 112, 64), "int8"), kernel=(3, 3)))
    assert tiers_of(graph, 5)[::4] == [Tier.PLAIN, Tier.NATIVE]


@pytest.mark.parametrize(("name", "value"), [("TOSAPY_PLAN", "alway"), ("TOSAPY_NATIVE", "avx-2")])
def test_a_misspelt_setting_is_an_error_at_once(name, value, monkeypatch):
    monkeypatch.delenv("TOSAPY_PLAN")
    monkeypatch.setenv(name, value)
    with pytest.raises(tosapy.InputError, match=f"{name} is '{value}', but must be"):
        tosapy.run_test(convolutions(1, 3), random=0)


def kept_by_a_run(graph, x, **options):
    interpreter = tosapy.Interpreter(graph, **options)
    with traced() as memory:
        (result,) = interpreter.run([x]).values()
        gc.collect()
    return memory.kept, result


def unrolled(weights):
    b = tosapy.Builder()
    x = b.input("x", (1, 1, 256), "fp32")
    tensors = [b.const(np.eye(256, dtype=np.float32)[None]) for _ in range(weights)]
    for step in range(12):
        x = b.matmul(x, tensors[step % weights])
    return b.build(x)


@pytest.mark.parametrize(
    ("weights", "limit", "copies"), [(1, "1G", 1), (12, "1G", 12), (12, "2M", 3)]
)
def test_prepared_weights_are_shared_and_stay_below_the_limit(weights, limit, copies):
    x, limits = (
        np.ones((1, 1, 256), np.float32),
        tosapy.Limits(2 << 20 if limit == "2M" else 1 << 30),
    )
    tosapy.Interpreter(unrolled(1)).run([x])  # so that no import is counted
    kept, result = kept_by_a_run(unrolled(weights), x, limits=limits)
    assert kept // (8 * 256 * 256) <= copies
    assert kept > 8 * 256 * 256
    assert np.array_equal(result, x)


def test_room_comes_back_when_a_plan_goes():
    store = Store(100)
    array = store.shared("key", 80, lambda: np.zeros(10))
    assert store.shared("key", 80, lambda: np.ones(10)) is array
    assert store.shared("other", 80, lambda: np.ones(10)) is None
    del array
    assert store.has_room(100)


def test_a_chain_of_narrow_floats_becomes_one_table():
    b = tosapy.Builder()
    x = b.input("x", (4096,), "fp16")
    result = tosapy.run_test(b.build(b.tanh(b.add(x, 0.5))), random=0)
    assert [timing.operators for timing in result.timings] == ["ADD+TANH"]
