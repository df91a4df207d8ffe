"""Machine code stays within the memory limit, on graphs that tempt it not to."""

import numpy as np
import pytest
from tracing import traced

import tosapy
from tosapy.interpreter.engine import Engine, Settings
from tosapy.interpreter.runtime.memory import peak_memory
from tosapy.interpreter.runtime.plan import plain_plan


def running_maximum(b):
    x = best = b.input("x", (256, 256), "int32")
    for step in range(30):
        x = b.reverse(x, axis=step % 2)
        best = b.maximum(best, x)
    return best


def many_broadcasts(b):
    x = b.input("x", (16, 64, 64), "int32")
    for step in range(30):
        x = b.maximum(x, b.input(f"floor{step}", (16, 1, 64), "int32"))
    return x


def scaled_late(b):
    x, sums = b.input("x", (1, 512, 512), "int8"), []
    weights = b.const(np.ones((1, 512, 1), np.int8))
    for _ in range(40):
        x = b.bitwise_not(x)
        sums.append(b.matmul(x, weights))
    return [b.rescale(y, 1 << 30, 40, dtype="int8") for y in sums]


def mostly_padding(b):
    x = b.input("x", (1024, 2, 2, 256), "int8")
    return b.max_pool2d(x, kernel=(5, 5), pad=(4, 4, 4, 4), stride=(5, 5))


def narrow_product(b):
    return b.matmul(b.input("x", (512, 1, 256), "int8"), b.input("w", (512, 256, 1), "int8"))


def small_survivors(b):
    x, corners = b.input("x", (1, 96, 96, 64), "int8"), []
    for _ in range(20):
        x = b.max_pool2d(x, kernel=(1, 1))
        corners.append(b.max_pool2d(x, kernel=(1, 1), stride=(95, 95)))
    for corner in corners[1:]:
        corners[0] = b.bitwise_or(corners[0], corner)
    return corners[0]


def counted_and_taken(make, limits_for):
    b, rng = tosapy.Builder(), np.random.default_rng(0)
    graph = b.build(make(b))
    engine = Engine(graph, Settings(fast=False))
    inputs = [rng.integers(-99, 99, x.shape, x.dtype.numpy) for x in engine.inputs]
    counted = peak_memory(plain_plan(engine.validation.main), engine.limits)
    interpreter = tosapy.Interpreter(graph, limits=limits_for(counted))
    interpreter.run(inputs)  # which plans and compiles
    with traced() as memory:
        outputs = interpreter.run(inputs)
    for name, expected in engine.run(inputs).outputs.items():
        assert np.array_equal(outputs[name], expected)
    return counted, memory.peak


@pytest.mark.parametrize("make", [running_maximum, many_broadcasts, scaled_late, mostly_padding])
def test_far_below_the_limit_memory_follows_the_plain_run(make):
    counted, taken = counted_and_taken(make, lambda counted: tosapy.Limits())
    assert taken <= 2 * counted


@pytest.mark.parametrize("make", [narrow_product, small_survivors])
def test_buffers_get_only_the_room_that_is_left(make):
    counted, taken = counted_and_taken(make, lambda counted: tosapy.Limits(memory=2 * counted))
    assert taken <= 2 * counted
