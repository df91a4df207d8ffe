"""A stand-in device with planted faults. Half of them need two operators in a row.

`python tests/support/planted.py 2000` shows which of that many generated tests is the first to
expose each fault, and what it shrinks to.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import tosapy
from tosapy.conformance.cases.loaded import open_test
from tosapy.conformance.tensors.files import write_tensor
from tosapy.interpreter.engine import Engine, Settings

FAULTS = {}


def fault(*ops):
    """`function(event, before)` gives a wrong result for the last of `ops`, or None."""

    def plant(function):
        FAULTS[function.__name__] = ops, function
        return function

    return plant


def wide(array):
    return array.astype(np.float64 if array.dtype.kind not in "iub" else np.int64)


def rerun(event, *operands, **changed):
    """The event's operator on other operands or attributes."""
    b, node = tosapy.Builder(), event.node
    arrays = [*operands, *event.inputs[len(operands) :]]
    constants = [b.const(x, t.dtype) for x, t in zip(arrays, node.inputs, strict=True)]
    y = b.call(node.op, *constants, dtype=node.output.dtype, **{**node.attrs, **changed})
    return Engine(b.build({"y": y}), Settings(keep_going=True)).run({}).outputs["y"]


@fault("INTDIV")
def division_rounds_down(event, before):
    return event.inputs[0] // event.inputs[1]


@fault("RESCALE")
def double_rounding_is_single(event, before):
    if event.node.attrs["rounding_mode"] == "DOUBLE_ROUND":
        return rerun(event, rounding_mode="SINGLE_ROUND")
    return None


@fault("MAX_POOL2D")
def pooling_pads_with_zero(event, before):
    top, bottom, left, right = event.node.attrs["pad"]
    padded = np.pad(event.inputs[0], [(0, 0), (top, bottom), (left, right), (0, 0)])
    return rerun(event, padded, pad=(0, 0, 0, 0))


@fault("MAXIMUM")
def maximum_loses_nan(event, before):
    return np.fmax(*map(wide, event.inputs))


@fault("CAST")
def ties_round_away_from_zero(event, before):
    x, target = wide(event.inputs[0]), event.node.output.dtype
    if not (event.node.dtype.is_float and target.is_integer):
        return None
    return np.clip(np.trunc(x + np.copysign(0.5, x)), target.low, target.high)


@fault("SELECT")
def crash_on_rank_0(event, before):
    if not event.outputs[0].ndim:
        raise RuntimeError("index 0 of an empty shape")


@fault("NEGATE", "NEGATE")
def two_negations_cancel(event, before):
    return before.inputs[0]


@fault("TRANSPOSE", "TRANSPOSE")
def permutations_compose_backwards(event, before):
    first, second = (e.node.attrs["perms"] for e in (before, event))
    return before.inputs[0].transpose(second).transpose(first).reshape(event.outputs[0].shape)


@fault("CLAMP", "CLAMP")
def the_inner_clamp_is_dropped(event, before):
    return rerun(event, before.inputs[0])


@fault("PAD", "CONV2D")
def padding_is_fused_whatever_its_value(event, before):
    return rerun(event, rerun(before, *before.inputs[:2], event.inputs[3]))


@fault("CAST", "CAST")
def a_round_trip_is_removed(event, before):
    return before.inputs[0] if before.node.dtype is event.node.output.dtype else None


@fault("DEPTHWISE_CONV2D", "RESCALE")
def a_fused_layer_has_one_multiplier(event, before):
    x, multipliers = event.inputs[:2]
    return rerun(event, x, np.full_like(multipliers, multipliers[0]))


def run(graph, inputs, names):
    """The outputs of a device with the named faults."""
    made = {}

    def watch(event):
        made.update(dict.fromkeys(event.tensors, event))
        node, wrong = event.node, None
        for ops, function in (FAULTS[name] for name in names if node and node.inputs):
            before = made.get(node.inputs[0])
            found = (before and before.node and before.node.op, node.op)
            if found[-len(ops) :] == ops and (result := function(event, before)) is not None:
                wrong = [np.asarray(result).astype(event.outputs[0].dtype)]
        return wrong

    return Engine(graph, Settings(keep_going=True)).run(inputs, watcher=watch).outputs


def prepare(graph):
    """As a back end, with every fault."""
    return lambda inputs: run(graph, inputs, FAULTS)


def device(*names):
    """As a function for `sut`."""

    def sut(descriptor, out):
        loaded = open_test(descriptor)
        outputs = run(loaded.graph, loaded.inputs, names)
        for tensor in loaded.outputs:
            write_tensor(out / loaded.case.outputs[tensor.name], outputs[tensor.name], tensor.dtype)

    return sut


def buried():
    """Two NEGATEs that differ from none only at -128, among other operators."""
    b = tosapy.Builder()
    x = b.reshape(b.bitwise_not(b.input("x", (4, 6), "int8")), (2, 12))
    y = b.cast(b.negate(b.negate(x)), dtype="int32")
    values = np.arange(24, dtype=np.int8).reshape(4, 6)
    values[2, 3] = 127
    return b.build({"y": b.reduce_sum(y, axis=0), "other": b.reverse(x, axis=1)}), {"x": values}


def operators_in(test):
    graph = open_test(test).graph
    return [o.op for b in graph.blocks for o in b.operators if not o.op.startswith("CONST")]


def exposing(tests, name):
    """The tests that a device with this one fault fails, as they are found."""
    for test, ops in tests.items():
        if set(FAULTS[name][0]) <= ops and tosapy.conform(test, sut=device(name)).summary["failed"]:
            yield test


def generated(folder, count, seed):
    """Each test, with the operators that it has."""
    tests = tosapy.generate(folder, count=count, seed=seed)
    return {test: set(operators_in(test)) for test in tests}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        suite = generated(Path(scratch, "tests"), int(sys.argv[1]), seed=0)
        for planted in FAULTS:
            failed, small = next(exposing(suite, planted), None), Path(scratch, planted)
            if failed:
                tosapy.shrink(failed, small, sut=device(planted))
                print(f"{planted:36} {failed.name}  {' '.join(operators_in(small))}", flush=True)
            else:
                print(f"{planted:36} not exposed")
