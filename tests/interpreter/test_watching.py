"""Watching some tensors gives the plain route's values, in its order, and keeps the rest fused."""

import numpy as np
import pytest
from graphs import WINDOW, Block, counting_loop

from tosapy.interpreter.engine import Engine, Settings
from tosapy.interpreter.fast import planner

SHAPE = [1, 4, 4, 3]


def two_branches():
    """The branches alternate in the file, so fusing one moves its end before the other's start."""
    rng, g = np.random.default_rng(0), Block()
    x = g.input(rng.integers(-128, 128, SHAPE), "INT8", "x")
    for side in "ab":
        weight = g.const(rng.integers(-128, 128, (3, 1, 1, 3)), "INT8")
        operands = [x, weight, g.const([1, 2, 3], "INT32"), *[g.const([0], "INT8")] * 2]
        g.op("CONV2D", operands, "INT32", SHAPE, f"sum_{side}", acc_type="INT32", **WINDOW)
    for side in "ba":
        g.rescale(f"sum_{side}", "INT32", "INT8", SHAPE, [1 << 30], [38], name=side)
    g.op("BITWISE_XOR", ["a", "b"], "INT8", SHAPE, "both")
    g.op("BITWISE_NOT", ["both"], "INT8", SHAPE, "y")
    return g


def seen(engine, inputs, names, **options):
    events = []
    engine.run(inputs, watcher=events.append, **options)
    return [
        (tensor.name, event.scope, array.tolist())
        for event in events
        for tensor, array in zip(event.tensors, event.outputs, strict=True)
        if tensor.name in names
    ]


@pytest.mark.parametrize("is_fast", [True, False])
def test_any_choice_of_tensors_is_seen_as_on_the_plain_route(is_fast):
    g, rng = two_branches(), np.random.default_rng(1)
    engine = Engine(g.load(), Settings(fast=is_fast))
    every = [tensor["name"] for tensor in g.tensors]
    for names in [["a", "b"], every, *(rng.choice(every, 5).tolist() for _ in range(8))]:
        found = seen(engine, g.values, names, watched=names)
        assert found == seen(engine, g.values, names)
        assert {name for name, _, _ in found} == set(names)


def test_a_loop_shows_each_iteration():
    g = counting_loop(3)
    names = ["next", "end"]
    found = seen(Engine(g.load(), Settings()), g.values, names, watched=names)
    assert [value for _, _, value in found] == [1, 2, 3, 3]
    assert found[2][1] == (("body", 2),)


@pytest.mark.parametrize("argument", ["watched", "wanted"])
def test_the_other_branch_stays_fused_and_the_plan_is_reused(argument, monkeypatch):
    g, timings, plans = two_branches(), {}, []
    optimise = planner.optimise
    monkeypatch.setattr(planner, "optimise", lambda *a, **k: plans.append(1) or optimise(*a, **k))
    engine = Engine(g.load(), Settings())
    for _ in range(2):
        engine.run(g.values, timings=timings, **{argument: ["sum_a"]})
    steps = [[node.output.name for node in nodes] for nodes in timings]
    assert ["sum_a"] in steps
    assert any(step[:2] == ["sum_b", "b"] for step in steps)
    assert len(plans) == 1


def test_a_partial_dump_stays_fused_and_names_its_files_as_a_whole_one(tmp_path, cli):
    g = two_branches()
    g.op("BITWISE_NOT", ["y"], "INT8", SHAPE, "Y")
    test = g.write_test(tmp_path / "test")
    cli("run", test, "--dump", tmp_path / "whole")
    assert "CONV2D+RESCALE" in cli("run", test, "--dump", tmp_path / "part", "-k", "Y", "--timings")
    (file,) = (tmp_path / "part").glob("*.npy")
    assert file.name == "Y~2.npy"
    assert file.read_bytes() == (tmp_path / "whole" / file.name).read_bytes()
