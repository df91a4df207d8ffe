"""`diff` without a full dump: from a back end, from one file, or from a source model's layers."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from graphs import accumulator

import tosapy

CNN = Path(__file__).parents[3] / "examples" / "tiny_cnn"


def backend(name, *flags):
    return ["--backend", f"{stand_ins.__file__}:{name}", *(f"--backend-flag={x}" for x in flags)]


def test_a_sound_back_end_gives_every_tensor(cli, tmp_path):
    computed = [o for o in tosapy.load(CNN / "model.json").operators if "CONST" not in o.op]
    assert f"No difference in {len(computed)} tensors" in cli("diff", CNN, *backend("sound"))
    assert "No difference" in cli("diff", accumulator().write_test(tmp_path), *backend("sound"))


def test_a_fault_of_fusion_names_the_pair():
    found = tosapy.diff(CNN, backend=stand_ins.__file__ + ":wrong_when_fused", backend_flags=["0"])
    (wrong,) = found.differing
    assert [(x.op, *x.outputs) for x in wrong.group] == [
        ("CONV2D", "conv1"),
        ("RESCALE", "scaled1"),
    ]
    assert "only without 1 tensor, first 'conv1'" in str(found)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *[(name, 2) for name in ("nothing", "an_empty_dict", "only_the_first", "once", "leaves")],
        *[(name, 2) for name in ("none_for_the_rest", "without_a_batch")],
        *[(name, 1) for name in ("zeros", "empty_arrays", "stale")],
    ],
)
def test_a_back_end_that_does_not_do_the_work_does_not_pass(name, status, cli):
    printed = cli("diff", CNN, *backend(name), "--isolate", status=status)
    assert ("nothing to compare" in printed) == (status == 2)


def test_right_files_beside_the_test_do_not_count_for_a_back_end(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tosapy.run_test(CNN, dump=tmp_path)
    cli("diff", CNN, *backend("an_empty_dict"), status=2)


def test_conform_offers_a_command_that_names_the_operator(cli):
    printed = cli("conform", CNN, "-j1", *backend("zeros"), status=1)
    (line,) = (line for line in printed.splitlines() if "tosapy diff" in line)
    command = shlex.split(line.partition("tosapy ")[2])
    assert "the other side's inputs; the first is 'conv1'" in cli(*command, status=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either DIR"),
        ([CNN, "--backend", "arm"], "either DIR"),
        (["--backend", "arm", "--layout", "NCHW"], "not with --backend"),
        ([CNN, "--backend-flag", "-O3"], "needs --backend"),
        (["--backend", "litert"], "must be a .tflite file"),
    ],
)
def test_flags_that_do_not_go_together(words, message, cli):
    assert message in cli("diff", CNN, *words, status=2)


def chain(length):
    """A shortcut passes by the middle, so the middle is no place to cut."""
    b = tosapy.Builder()
    x = [b.input("x", (4,), "int8")]
    for n in range(length):
        is_join = n == length // 2 + 2
        x.append(
            b.bitwise_xor(x[-1], x[-8], name=f"t{n}")
            if is_join
            else b.bitwise_not(x[-1], name=f"t{n}")
        )
    return b.build({f"t{length - 1}": x[-1]})


def test_one_file_stands_for_the_output_and_the_next_dump_halves_the_group(tmp_path):
    graph, inputs = chain(40), [np.arange(4, dtype=np.int8)]
    right = tosapy.Interpreter(graph).run(inputs)["t39"]
    for name, values in (("right", right), ("wrong", right + np.int8(1))):
        np.save(tmp_path / f"{name}.npy", values)
    assert not tosapy.diff(graph, tmp_path / "right.npy", inputs=inputs).differing
    found = tosapy.diff(graph, tmp_path / "wrong.npy", inputs=inputs)
    lines = str(found).splitlines()
    assert "4 of 4" in lines[1] and len(lines) < 12 and "extract" not in str(found)
    assert lines[-1].startswith("To halve them, dump 't22' next")
    assert json.loads(found.as_json())["tensors"][0]["dump_next"] == "t22"
    np.save(tmp_path / "t22.npy", right + np.int8(1))
    assert tosapy.diff(graph, tmp_path / "t22.npy", inputs=inputs).compared[0].name == "t22"


LOCATED = """
func.func @main(%x: tensor<1x4xi8>) -> (tensor<1x4xi8>, tensor<1x4xi8>) {
  %0 = tosa.bitwise_not %x : (tensor<1x4xi8>) -> tensor<1x4xi8> loc("NAME")
  %1 = tosa.reverse %0 {axis = 1 : i32} : (tensor<1x4xi8>) -> tensor<1x4xi8> loc("NAME")
  %2 = tosa.bitwise_not %1 : (tensor<1x4xi8>) -> tensor<1x4xi8> loc("split")
  %3 = tosa.identity %1 : (tensor<1x4xi8>) -> tensor<1x4xi8> loc("split")
  return %2, %3 : tensor<1x4xi8>, tensor<1x4xi8>
}
"""


@pytest.mark.parametrize("name", ["Relu", "model/conv;model/add", "long_" * 45])
def test_a_file_matches_the_last_tensor_of_its_source_layer(name, tmp_path):
    graph, x = tosapy.load(LOCATED.replace("NAME", name).encode()), np.int8([[1, 2, 3, 4]])
    path = tmp_path / f"{name}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(tmp_path / "split.npy", x)
    for values, differing in ((~x[0, ::-1], []), (~x, ["%1"])):
        np.save(path, values)
        found = tosapy.diff(graph, tmp_path, inputs=[x])
        assert [item.name for item in found.differing] == differing
        assert found.unmatched == ["split.npy"]  # which ends in two tensors


def test_a_file_matches_the_layer_that_ends_in_an_output(tmp_path):
    text = LOCATED.replace('loc("split")', 'loc("last")', 1)
    x = np.int8([[1, 2, 3, 4]])
    np.save(tmp_path / "last.npy", x)
    found = tosapy.diff(tosapy.load(text.encode()), tmp_path, inputs=[x])
    assert [item.name for item in found.differing] == ["TosaOutput_0"]
