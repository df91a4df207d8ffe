"""`diff` on devices that fuse operators and keep their own layout."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from graphs import Block, counting_loop
from tracing import traced

import tosapy

SHAPE = (1, 4, 4, 4)


def chain(shape=SHAPE):
    """a = |x|, b = -a, c = b + a's double d, e = |c|."""
    g = Block()
    x = np.random.default_rng(0).integers(-99, 99, shape)
    g.op("ABS", [g.input(x, "INT32", "x")], "INT32", shape, "a")
    g.op("SUB", [g.const(np.zeros(shape), "INT32"), "a"], "INT32", shape, "b")
    g.op("ADD", ["a", "a"], "INT32", shape, "d")
    g.op("ADD", ["b", "d"], "INT32", shape, "c")
    g.op("ABS", ["c"], "INT32", shape, "e")
    return g, np.abs(g.values["x"])


def save(folder, suffix=".npy", **tensors):
    folder.mkdir(exist_ok=True)
    for name, values in tensors.items():
        path = folder / f"{name}{suffix}"
        if suffix == ".hex":
            path.write_text("".join(f"{value % 2**32:08X}\n" for value in values.ravel().tolist()))
        elif suffix == ".bin":
            path.write_bytes(values.astype("<i4").tobytes())
        else:
            np.save(path, values)
    return folder


def group_of(item):
    return "".join(operator.outputs[0] for operator in item.group)


def test_the_whole_group_is_the_suspect_and_the_command_extracts_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g, a = chain()
    test = g.write_test(tmp_path / "it's a test") / "test.json"
    np.save("my x.npy", -2 * a)
    device = save(tmp_path / "d", a=2 * a, c=2 * a + 1, e=2 * a + 1)
    printed = cli("diff", test, device, "--isolate", "-i", "x=my x.npy", status=1)
    assert printed.startswith("1 of 3 tensors wrong")
    assert "group of 3 operators after 'a':\n  SUB 'b' (operator 2)\n  ADD 'd'" in printed
    cli(*shlex.split(printed.splitlines()[-1])[1:])
    assert np.array_equal(np.load("bug-c/input-0.npy"), 2 * a)
    assert tosapy.info("bug-c")["operators"] == {"CONST": 1, "SUB": 1, "ADD": 2}


def test_a_file_that_cannot_be_used_does_not_end_a_group(tmp_path):
    g, a = chain()
    save(tmp_path, a=a, c=a[..., :3], e=a + 1)
    found = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=True)
    assert [(item.problem, group_of(item)) for item in found.differing] == [
        ("wrong shape", "bdc"),
        ("", "bdce"),
    ]


def test_in_a_loop_the_suspect_includes_what_the_dump_lacks(tmp_path):
    g = counting_loop(3)
    save(tmp_path / "body@1", next=np.int32(7))
    (item,) = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=True).differing
    assert "whatever gave 'i'" in item.source
    assert "--tensor body@1/next" in item.command


def as_device(values, order, align):
    padded = np.pad(values, [(0, 0)] * 3 + [(0, -values.shape[3] % align)], constant_values=77)
    return padded.transpose(0, 3, 1, 2) if order == "NCHW" else padded


@pytest.mark.parametrize("suffix", [".npy", ".bin", ".hex"])
@pytest.mark.parametrize(
    ("shape", "order", "align", "flags"),
    [
        (SHAPE, "NCHW", 1, "--layout NCHW"),
        ((1, 2, 3, 5), "NCHW", 1, "--layout NCHW"),
        ((1, 2, 3, 5), "NHWC", 8, "--align-channels 8"),
        ((2, 2, 3, 10), "NCHW", 16, "--layout NCHW --align-channels 16"),
    ],
)
def test_layouts_are_read_and_their_flags_given(cli, shape, order, align, flags, suffix, tmp_path):
    g, a = chain(shape)
    test, wrong = g.write_test(tmp_path / "t"), a.copy()
    wrong[0, 1, 2, 3] += 5
    tensors = {"a": as_device(a, order, align), "e": as_device(wrong, order, align)}
    if shape[0] == 1:
        tensors["e"] = tensors["e"][0]
    device = save(tmp_path / "d", suffix, **tensors)
    assert cli("diff", test, device, status=1).splitlines()[0].endswith(f"give {flags}")
    printed = cli("diff", test, device, *flags.split(), status=1)
    assert f"'e': 1 of {a.size} elements differ; the largest error is 5 at [0, 1, 2, 3]" in printed
    assert "--layout" not in printed


def test_a_flag_that_does_not_suit_is_pointed_out(tmp_path):
    for shape, said in ((SHAPE, "give --layout NHWC"), ((1, 2, 3, 5), "without --layout NCHW")):
        g, a = chain(shape)
        assert said in str(
            tosapy.diff(g.load(), save(tmp_path, a=a), inputs=g.values, layout="NCHW")
        )


def test_one_transposed_tensor_is_a_fault_and_no_layout(tmp_path):
    g, a = chain()
    save(tmp_path, a=a, c=a, e=a.transpose(0, 3, 1, 2))
    found = tosapy.diff(g.load(), tmp_path, inputs=g.values)
    assert ([item.name for item in found.differing], found.notes) == (["e"], [])


def test_unset_words_count_only_outside_the_padding(tmp_path):
    g, a = chain((1, 1, 1, 3))
    first, second, third = (f"{value:x}" for value in a.ravel().tolist())
    for text, problem in (
        (f"{first} {second} {third} xx", ""),
        (f"{first} x {third} 0", "never set"),
    ):
        (tmp_path / "a.mem").write_text(text)
        (item,) = tosapy.diff(g.load(), tmp_path, inputs=g.values, align_channels=4).compared
        assert (item.problem, bool(item.mismatch)) == (problem, bool(problem))


@pytest.mark.parametrize("form", ["npy", "bin", "hex"])
def test_our_own_dump_states_its_layout(form, tmp_path):
    example = Path(__file__).parents[3] / "examples/tiny_cnn"
    tosapy.run_test(example, dump=tmp_path, format=form, layout="NCHW", align_channels=8)
    assert str(tosapy.diff(example, tmp_path)).startswith("No difference")
    (tmp_path / "index.json").write_text('{"format_version": 1, "tensors": []}')
    assert "give --layout NCHW --align-channels 8" in str(tosapy.diff(example, tmp_path))


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    ("in_binary", "in_hex", "problems"),
    [(0, 0, []), (0, 1, [""]), (1, 0, [""]), (1, 1, [""]), (1, 2, ["files disagree"])],
)
def test_every_file_of_a_tensor_is_compared(in_binary, in_hex, problems, isolate, tmp_path):
    g, a = chain()
    save(save(tmp_path, a=a + in_binary), ".hex", a=a + in_hex)
    found = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=isolate)
    assert ([item.problem for item in found.differing], found.unmatched) == (problems, [])


def test_a_result_under_the_descriptors_name_is_not_hidden_by_our_own_dump(tmp_path):
    g, a = chain()
    tosapy.run_test(g.write_test(tmp_path / "t"), dump=tmp_path / "d")
    found = tosapy.diff(tmp_path / "t", save(tmp_path / "d", out0=a + 1))
    assert [item.name for item in found.differing] == ["e"]


def test_memory_does_not_grow_with_the_length_of_an_integer_dump(tmp_path):
    b, x = tosapy.Builder(), np.ones(1 << 15, np.int32)
    y = b.input("x", x.shape, "int32")
    for layer in range(40):
        y = b.abs(y, name=f"t{layer}")
        np.save(tmp_path / f"t{layer}.npy", x)
    graph = b.build(y)
    tosapy.diff(graph, tmp_path, inputs=[x], isolate=True)  # imports what it needs
    with traced() as memory:
        found = tosapy.diff(graph, tmp_path, inputs=[x], isolate=True)
    assert found.headline == "No difference in 40 tensors."
    assert memory.peak < 20 * x.nbytes


def test_a_float_group_is_judged_as_one_on_the_devices_inputs(tmp_path):
    g, shape = Block(), (64,)
    x = g.input(np.linspace(-2, 2, 64), "FP16", "x")
    for op, name in (("EXP", "a"), ("RSQRT", "b"), ("TANH", "c"), ("EXP", "d"), ("RSQRT", "e")):
        x = g.op(op, [x], "FP16", shape, name)
    a = np.exp(g.values["x"])
    for factor, blamed in ((1, []), (1.1, ["bc"])):
        c = np.tanh(factor / np.sqrt(a))
        save(tmp_path, a=a, c=c, e=np.exp(-c.astype(float) / 2).astype(np.float16))
        found = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=True)
        assert list(map(group_of, found.differing)) == blamed


def test_another_graphs_dump_is_called_that(cli, tmp_path):
    g, a = chain()
    device = save(tmp_path / "d", a=a[:, :3], b=a.astype(np.float32), c=a, e=a[0, 0])
    printed = cli("diff", g.write_test(tmp_path / "t"), device, status=1)
    assert printed.startswith("This looks like another graph's dump: 3 of 4 tensors disagree")
    assert "extract" not in printed


def test_findings_for_scripts(cli, tmp_path):
    g, a = chain()
    wrong = a.copy()
    wrong[0, 1, 2, 3] += 12998
    device = save(tmp_path / "d", a=a, b=a[:, :3], e=wrong, stray=a)
    cli("diff", g.write_test(tmp_path / "t"), device, "--json", tmp_path / "f.json", status=1)
    found = json.loads((tmp_path / "f.json").read_text(), parse_constant=pytest.fail)
    assert (found["first"], found["unmatched"]) == ("b", ["stray.npy"])
    fine, misshapen, last = found["tensors"]
    assert (fine["differs"], misshapen["problem"]) == (False, "wrong shape")
    assert (last["count"], last["largest_error"]) == (1, 12998)
    assert last["relative_error"] == 12998 / int(a.max() - a.min())
    assert last["examples"][0]["index"] == [0, 1, 2, 3]
    assert [operator["outputs"] for operator in last["group"]] == [["b"], ["d"], ["c"], ["e"]]


def test_a_partial_dump_keeps_fusion(tmp_path, monkeypatch):
    from tosapy.interpreter.runtime.executor import Execution

    example, ran = Path(__file__).parents[3] / "examples/tiny_cnn", []
    tosapy.run_test(example, dump=tmp_path, dump_pattern="relu")
    run_node = Execution.run_node

    def noted(self, node, *arguments, **options):
        ran.append(node.op)
        return run_node(self, node, *arguments, **options)

    monkeypatch.setattr(Execution, "run_node", noted)
    for isolate in (False, True):
        assert not tosapy.diff(example, tmp_path, isolate=isolate).differing
        assert ("CONV2D" in ran) == isolate
