"""Each shortcut is really taken. Switching one off changes no result, so only these notice it."""

import numpy as np
import pytest

import tosapy
from tosapy.interpreter.fast.tiers import Tier, Usage


def steps(graph):
    return [timing.operators for timing in tosapy.run_test(graph, random=0).timings]


@pytest.fixture(params=[Tier.NUMPY, Tier.NATIVE], ids=lambda tier: tier.name)
def tier(request, monkeypatch):
    monkeypatch.setattr(Usage, "next_tier", lambda self: request.param)


@pytest.mark.parametrize(("dtype", "size"), [("bf16", 4096), ("fp8e4m3", 2), ("int8", 2)])
def test_floats_that_come_from_few_bits_are_looked_up(dtype, size, tier):
    b = tosapy.Builder()
    x = b.cast(b.input("x", (size,), dtype), dtype="fp32")
    assert steps(b.build(b.sigmoid(b.abs(x)))) == ["CAST+ABS+SIGMOID"]


def test_what_follows_from_constants_is_computed_once(tier):
    b = tosapy.Builder()
    offset = b.exp(b.const(np.ones(3), "fp32"))
    assert steps(b.build(b.add(b.input("x", (3,), "fp32"), offset))) == ["ADD"]
