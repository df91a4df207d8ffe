import json

import numpy as np
import pytest
from graphs import Block, accumulator, counting_loop

import tosapy
from tosapy.conformance.cases.writer import write_test
from tosapy.schema.disk.guard import Guard


def diamond():
    """a = |x|, b = a + k, c = b + b, d = c - a. With x = [-1, 2], d is [21, 42]."""
    g = Block()
    g.op("ABS", [g.input([-1, 2], "INT32", "x")], "INT32", [2], "a")
    g.constant = g.const([10, 20], "INT32")
    g.op("ADD", ["a", g.constant], "INT32", [2], "b")
    g.op("ADD", ["b", "b"], "INT32", [2], "c")
    g.op("SUB", ["c", "a"], "INT32", [2], "d")
    return g


def cut(g, folder, tensor, **options):
    """The new test's inputs with their values, its computed tensors, and its stored results."""
    tosapy.extract(g.load(), tensor, folder, inputs=g.values, **options)
    stated = json.loads((folder / "desc.json").read_text())
    graph = tosapy.load(folder / stated["tosa_file"])

    def values(names, files):
        pairs = zip(stated[names], stated[files], strict=True)
        return {name: np.load(folder / file).tolist() for name, file in pairs}

    made = "".join(o.outputs[0] for o in graph.operators if o.op != "CONST")
    return values("ifm_name", "ifm_file"), made, values("ofm_name", "expected_result_file")


VALUES = {"x": [-1, 2], "a": [1, 2], "b": [11, 22], "c": [22, 44], "d": [21, 42]}


@pytest.mark.parametrize(
    ("outputs", "starts", "inputs", "made"),
    [
        ("d", "", "ca", "d"),
        ("bc", "", "a", "bc"),
        ("db", "", "a", "bcd"),
        ("d", "a", "a", "bcd"),
        ("d", "ab", "ba", "cd"),
        ("d", "c", "xc", "ad"),
        ("dc", "x", "x", "abcd"),
    ],
)
def test_any_subgraph_is_cut(outputs, starts, inputs, made, tmp_path):
    found = cut(diamond(), tmp_path, list(outputs), from_=list(starts))
    assert found == ({n: VALUES[n] for n in inputs}, made, {n: VALUES[n] for n in outputs})
    assert list(found[2]) == list(outputs)


def test_a_constant_can_become_an_input(tmp_path):
    g = diamond()
    assert cut(g, tmp_path, "b", from_=["a", g.constant])[0] == {"a": [1, 2], g.constant: [10, 20]}


def test_groups_in_and_around_loops_and_variables(tmp_path):
    loop = counting_loop(3)
    found = cut(loop, tmp_path / "a", "body@1/next", from_="i")
    assert found == ({"i": 1}, "next", {"next": 2})
    loop.op("ADD", ["end", "end"], "INT32", [], "twice")
    assert cut(loop, tmp_path / "b", "twice", from_="start")[1:] == ("endtwice", {"twice": 6})
    assert cut(accumulator(), tmp_path / "c", "y", from_="x")[2] == {"y": [101]}
    with pytest.raises(tosapy.InputError, match="no one run"):
        cut(loop, tmp_path / "d", "body@1/next", from_="body@0/i")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tensor b --from c", "never read the --from tensor 'c'"),
        ("--tensor b --from b", "both"),
        ("--tensor b --tensor x", "is an input"),
        ("--tensor d --from aa", "did you mean 'a'"),
    ],
)
def test_a_cut_that_makes_no_sense_is_refused(cli, flags, cause, tmp_path):
    test = diamond().write_test(tmp_path / "t")
    assert cause in cli("extract", test, *flags.split(), "-o", tmp_path / "cut", status=2)
    assert not (tmp_path / "cut").exists()


def test_vectors_lie_beside_the_test_and_replace_none_of_it(cli, tmp_path):
    g, x = Block(), np.arange(-6, 6).reshape(1, 2, 2, 3)
    g.op("ABS", [g.input(x, "INT32", "input-0")], "INT32", x.shape, "y")
    flags = ("extract", g.write_test(tmp_path / "t"), "--tensor", "y", "--layout", "NCHW", "-o")
    cli(*flags, tmp_path / "npy")
    assert np.array_equal(np.load(tmp_path / "npy/input-0.npy"), x)
    assert np.array_equal(np.load(tmp_path / "npy/input-0~2.npy"), x.transpose(0, 3, 1, 2))
    cli(*flags, tmp_path / "hex", "--format", "hex")
    words = (tmp_path / "hex/y.hex").read_text().split()
    assert [int(word, 16) for word in words] == [6, 3, 0, 3, 5, 2, 1, 4, 4, 1, 2, 5]
    (tmp_path / "hex/desc.json").unlink()
    assert "exists" in cli(*flags, tmp_path / "hex", "--format", "hex", status=2)


def test_a_block_scaled_tensor_may_be_named_by_its_scales(tmp_path):
    b = tosapy.Builder(version="1.1")
    blocks = b.cast(b.input("x", (1, 32), "fp32"), dtype="bs32_fp8e4m3", name="blocks")
    tosapy.extract(b.build({"y": b.cast(blocks, dtype="fp32")}), "blocks_scale", tmp_path, random=0)
    assert [tensor.name for tensor in tosapy.load(tmp_path / "test.tosa").outputs] == ["blocks"]


def test_an_input_of_the_new_test_does_not_replace_the_file_it_came_from(tmp_path):
    b = tosapy.Builder()
    graph = b.build({"y": b.abs(b.input("x", (2,), "int32"))})
    np.save(source := tmp_path / "input-0.npy", np.int32([5, 6]))
    with pytest.raises(tosapy.TosaError, match=r"input-0\.npy"):
        write_test(tmp_path, graph, {"x": np.int32([1, 2])}, guard=Guard([source]))
    assert np.load(source).tolist() == [5, 6]
