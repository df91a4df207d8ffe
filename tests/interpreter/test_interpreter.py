import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from graphs import Block, accumulator, addition, counting_loop, one

import tosapy

PAIR = np.array([1, 2], np.int32)


def test_inputs_by_name_or_in_order_with_any_strides():
    interpreter = tosapy.Interpreter(addition().load())
    strided = np.arange(8, dtype=">i4")[::-4]
    assert interpreter.run({"b": strided, "a": PAIR})["y"].tolist() == [8, 5]
    assert interpreter.run([np.broadcast_to(np.int32(5), 2), PAIR])["y"].tolist() == [6, 7]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": PAIR}, r"missing input 'b' \(int32 \[2\]\)"),
        ({"a": PAIR, "bb": PAIR}, "no input 'bb'; did you mean 'b'"),
        ([PAIR], "got 1 inputs"),
        (PAIR, "a dict or a list"),
        ([PAIR, PAIR[None]], r"shape \[2\], not \[1, 2\]"),
        ([PAIR, PAIR.astype("f4")], "should be int32, not float32"),
        ([PAIR, PAIR > 1], "should be int32, not bool"),
        ([PAIR, np.array([0, 2**31])], r"'b'\[1\] is 2147483648, outside"),
        ([PAIR, [[1], 2]], "not an array"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(tosapy.InputError, match=message):
        tosapy.Interpreter(addition().load()).run(inputs)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("INT4", np.array([8], np.int8)),
        ("INT8", np.array([200], np.uint8)),
        ("INT48", np.array([2**47])),
        ("FP32", np.array([1.0])),
        ("FP32", np.array([1], np.int32)),
        ("BF16", np.array([1.001], np.float32)),
        ("BF16", np.array([1], np.float16)),
    ],
)
def test_nothing_is_cast_in_silence(dtype, given):
    with pytest.raises(tosapy.InputError):
        tosapy.Interpreter(one("IDENTITY", [([0], dtype)], dtype, [1]).load()).run([given])


def test_bf16_may_come_as_bits_or_as_exact_fp32():
    interpreter = tosapy.Interpreter(one("IDENTITY", [([0], "BF16")], "BF16", [1]).load())
    for given in (np.array([0x3FC0], np.uint16), np.array([1.5], np.float32)):
        (y,) = interpreter.run([given]).values()
        assert (y.dtype, y.item()) == (ml_dtypes.bfloat16, 1.5)


def test_outputs_alias_neither_inputs_nor_constants():
    g = Block()
    g.outputs = [
        g.const([5], "INT32"),
        g.op("IDENTITY", [g.input([6], "INT32", "x")], "INT32", [1]),
    ]
    interpreter = tosapy.Interpreter(g.load())
    for _ in range(2):
        outputs = interpreter.run(g.values).values()
        assert [x.item() for x in outputs] == [5, 6]
        for x in outputs:
            x[0] = 0


def test_operators_may_be_listed_in_any_order():
    g = addition()
    g.outputs = [g.op("SUB", [g.const([100], "INT32"), "y"], "INT32", [2])]
    g.operators.reverse()
    assert g.run().tolist() == [89, 78]


@pytest.mark.parametrize("version", ["0.60", "1.0"])
def test_while_loop(version):
    assert counting_loop(10, step=3, version=version).run() == 12


def loop_on_its_callers_tensors(version):
    g = counting_loop(0, version=version)
    g.outputs = ["end"]
    g.tensor("INT32", [], "limit", data=[10, 0, 0, 0])
    g.add("CONST", [], ["limit"]).op("ABS", [g.input(-4, "INT32")], "INT32", [], "step")
    cond, body = g.children
    cond.operators[-1]["inputs"][0], body.operators[-1]["inputs"][1] = "limit", "step"
    return g


def test_blocks_are_isolated_since_1_0():
    with pytest.raises(tosapy.IllegalGraphError, match="'limit'"):
        loop_on_its_callers_tensors("1.0").run()


def test_an_older_block_may_use_its_callers_tensors(tmp_path):
    g = loop_on_its_callers_tensors("0.80")
    assert g.run() == 12
    tosapy.extract(g.load(), "end", tmp_path / "cut", inputs=g.values)
    tosapy.convert(tmp_path / "cut", tmp_path / "new", upgrade=True)
    assert tosapy.run_test(tmp_path / "new").outputs["end"] == 12


@pytest.mark.parametrize(("condition", "expected"), [(True, 5), (False, ~-5)])
def test_cond_if(condition, expected):
    g = one(
        "COND_IF", [(condition, "BOOL"), (-5, "INT32")], "INT32", [], then_graph="a", else_graph="b"
    )
    for name, op in (("a", "ABS"), ("b", "BITWISE_NOT")):
        block = g.child(name)
        block.op(op, [block.zeros("INT32")], "INT32", [])
    assert g.run() == expected


@pytest.mark.parametrize(
    ("style", "version"), [("IDENTITY", "0.80"), ("IDENTITY", "1.0"), ("VARIABLE", "1.0")]
)
def test_variables_persist_until_reset(style, version):
    interpreter = tosapy.Interpreter(accumulator(style, version).load())
    assert [interpreter.run([[5]])["y"].item() for _ in range(2)] == [105, 110]
    interpreter.reset()
    assert interpreter.variables["state"].tolist() == [100]
    interpreter.set_variables({"state": [7]})
    assert interpreter.run([[1]])["y"].item() == 8


@pytest.mark.parametrize("keep_going", [False, True])
def test_a_failed_run_leaves_variables_as_they_were(keep_going):
    g = accumulator()
    g.op("INTDIV", ["y", "x"], "INT32", [1])  # after the write
    interpreter = tosapy.Interpreter(g.load())
    interpreter.set_variables({"state": [-(2**31) + 1]})
    with pytest.raises(tosapy.UnpredictableError):
        interpreter.run([[-1]], keep_going=keep_going)
    assert interpreter.variables["state"].item() == -(2**31) + 1


def test_runs_that_share_variables_take_turns():
    interpreter = tosapy.Interpreter(accumulator().load())
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda _: interpreter.run([[1]])["y"].item(), range(300))
    assert sorted(sums) == list(range(101, 401))


def test_one_interpreter_serves_many_threads():
    interpreter = tosapy.Interpreter(counting_loop(40, step=7).load())
    with ThreadPoolExecutor(4) as threads:
        ends = threads.map(lambda start: interpreter.run([start])["end"].item(), range(40))
    assert list(ends) == [40 + (start - 40) % 7 for start in range(40)]


def test_custom_operators():
    attribute = {"operator_name": "scale", "domain_name": "acme", "implementation_attrs": [3]}
    g = one("CUSTOM", [(PAIR, "INT32")], "INT32", [2], **attribute)
    for key in ("scale", ("acme", "scale")):
        assert g.run(custom_ops={key: lambda xs, attrs: xs[0] * attrs[0]}).tolist() == [3, 6]
    with pytest.raises(tosapy.UnsupportedError, match="'scale' of domain 'acme'"):
        tosapy.Interpreter(g.load())
    with pytest.raises(tosapy.InputError, match=r"should have the shape \[2\]"):
        g.run(custom_ops={"scale": lambda xs, attrs: xs[0][:1]})


def dynamic_graph():
    g = Block("1.1")
    a, b = (g.input([[0, 0]], "INT32", name, shape=[-1, 2]) for name in "ab")
    total = g.op("ADD", [a, b], "INT32", [-1, 2])
    shape = g.op(
        "CONCAT_SHAPE", [g.shape(-1), g.op("DIM", [total], "SHAPE", [1], axis=0)], "SHAPE", [2]
    )
    g.op("RESHAPE", [total, shape], "INT32", [2, -1], "y")
    return g.load()


def test_one_interpreter_takes_any_batch():
    interpreter = tosapy.Interpreter(dynamic_graph())
    for batch in (1, 5, 2, 5):
        x = np.arange(2 * batch).reshape(batch, 2)
        assert interpreter.run([x, x])["y"].tolist() == (2 * x).reshape(2, batch).tolist()


def test_rules_are_checked_on_resolved_shapes():
    interpreter = tosapy.Interpreter(dynamic_graph())
    with pytest.raises(tosapy.IllegalGraphError, match=r"\[2, 2\] and \[3, 2\] do not broadcast"):
        interpreter.run([np.zeros((2, 2), int), np.zeros((3, 2), int)])
    with pytest.raises(tosapy.InputError):
        interpreter.run([np.zeros((0, 2), int)] * 2)


def test_a_shape_may_be_an_input():
    g = Block("0.90")
    g.op("TILE", [g.input([7], "INT8"), g.input([3], "SHAPE")], "INT8", [-1])
    assert g.run().tolist() == [7, 7, 7]


def test_limits():
    with pytest.raises(tosapy.LimitError, match="--max-memory"):
        tosapy.Interpreter(
            one("TILE", [([[1]], "INT8"), ([2**20] * 2, "SHAPE")], "INT8", [2**20] * 2).load()
        )
    with pytest.raises(tosapy.LimitError, match=r"after 50 loop iterations.*--max-iterations"):
        counting_loop(1, step=0).run(limits=tosapy.Limits(iterations=50))
    assert counting_loop(50).run(limits=tosapy.Limits(iterations=50)) == 50
    recursive = one("COND_IF", [(True, "BOOL")], "INT8", [], then_graph="main", else_graph="main")
    recursive.operators[0]["inputs"] *= 2
    with pytest.raises(tosapy.LimitError, match=r"calls itself.*--max-nesting"):
        recursive.run()


def test_a_random_input_with_a_dynamic_shape_is_held_to_the_memory_limit():
    g = Block()
    g.tensor("INT8", [-1, 2**20, 2**20], "x")
    g.inputs = ["x"]
    g.op("BITWISE_NOT", ["x"], "INT8", [-1, 2**20, 2**20])
    with pytest.raises(tosapy.LimitError, match="--max-memory"):
        tosapy.run_test(g.load(), random=0)


def test_an_unranked_input_cannot_be_drawn_at_random():
    g = one("BITWISE_NOT", [([1], "INT8")], "INT8", [1])
    g.tensors[0] |= {"is_unranked": True, "shape": [2**31 - 1] * 3}
    with pytest.raises(tosapy.InputError, match="no declared shape"):
        tosapy.run_test(g.load(), random=0)


def test_limits_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("TOSAPY_MAX_MEMORY", "2k")
    assert tosapy.Limits().memory == 2048


def test_a_long_chain_listed_backwards_needs_no_recursion():
    g = Block()
    x, step = g.input(0, "INT32"), g.const(1, "INT32")
    for _ in range(3000):
        x = g.op("ADD", [x, step], "INT32", [])
    g.outputs = [x]
    g.operators.reverse()
    assert g.run() == 3000


def test_importing_and_running_change_no_global_state(tmp_path):
    one("LOG", [([0, -1], "FP32")], "FP32", [2]).write_test(tmp_path)
    script = """
import logging, os, signal, sys, warnings, numpy as np
np.seterr(all="raise")
def state():
    handlers = [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)]
    return np.geterr(), logging.root.handlers[:], handlers, dict(os.environ), warnings.filters[:]
before = state()
import tosapy
tosapy.run_test(sys.argv[1])
tosapy.conform(sys.argv[1])
assert state() == before
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == 0
