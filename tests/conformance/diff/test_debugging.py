import json

import numpy as np
import pytest
from graphs import WINDOW, Block, addition, convolution, counting_loop, illegal_addition, one

import tosapy
from tosapy.conformance.diff.compared import symptoms


def network():
    """A convolution `y`, rescaled to `q`, widened to `w` and doubled to `z`."""
    rng, shape = np.random.default_rng(0), [1, 8, 8, 4]
    x, weight = rng.integers(-99, 99, shape), rng.integers(-99, 99, (4, 3, 3, 4))
    g = convolution(
        "CONV2D", x, weight, [0] * 4, shape, ["INT8", "INT8", "INT32"], **WINDOW | {"pad": [1] * 4}
    )
    g.rescale("y", "INT32", "INT8", shape, [1 << 30], [40], name="q", rounding_mode="DOUBLE_ROUND")
    g.op("ADD", [g.op("CAST", ["q"], "INT32", shape, "w")] * 2, "INT32", shape, "z")
    return g


def test_info():
    facts = tosapy.info(network().load())
    assert facts["inputs"] == [{"name": "x", "type": "int8", "shape": [1, 8, 8, 4]}]
    assert facts["multiply_accumulates"] == 8 * 8 * 4 * 3 * 3 * 4
    assert facts["constant_bytes"] == (144 + 16 + 1 + 1) + (4 + 1 + 4 + 1)
    assert (facts["profiles"], facts["extensions"]) == (["PRO-INT"], ["EXT-DOUBLEROUND"])
    assert tosapy.info(illegal_addition().load())["operators"] == {"ADD": 1}


def test_check_lists_every_violation(cli, tmp_path):
    g = illegal_addition()
    g.op(
        "MAX_POOL2D",
        [g.zeros("INT8", 1, 1, 1, 1)],
        "INT8",
        [1] * 4,
        kernel=[0, 1],
        stride=[0, 1],
        pad=[0] * 4,
    )
    g.rescale("a", "INT32", "INT8", [2], [1], [70])
    found = [violation.rule for violation in tosapy.check(g.load())]
    assert found == ["output_shape", "kernel_positive", "stride_positive", "scale_shift"]
    assert "4 violations" in cli("check", g.write_test(tmp_path), status=3)


def test_check_against_a_target(cli, tmp_path):
    network().write_test(tmp_path)
    cli("check", tmp_path, "--profile", "pro-int", "--extension", "doubleround", "--level", "8k")
    assert "EXT-DOUBLEROUND" in cli("check", tmp_path, "--profile", "int", status=3)
    assert "PRO-INT" in cli("check", tmp_path, "--profile", "fp", "--extension", "all", status=3)
    dynamic = one("MUL", [(1, "INT32"), (1, "INT32"), ([0], "INT8")], "INT32", [])
    assert tosapy.info(dynamic.load())["extensions"] == ["EXT-DYNAMIC"]


def test_hostile_names_stay_in_the_dump_and_apart(tmp_path):
    names = [
        "../up",
        "/abs",
        "a/b",
        "a%2Fb",
        "x",
        "X",
        "x~2",
        "CON",
        ".",
        "é" * 300,
        "é" * 301,
        "index.json",
    ]
    g = Block()
    for number, name in enumerate(names):
        g.op("IDENTITY", [g.const(number, "INT32")], "INT32", [], name)
    tosapy.run_test(g.load(), dump=tmp_path / "d")
    files = {
        e["name"]: e["file"] for e in json.loads((tmp_path / "d/index.json").read_text())["tensors"]
    }
    assert [np.load(tmp_path / "d" / files[name]).item() for name in names] == list(
        range(len(names))
    )
    assert len({path.name.lower() for path in (tmp_path / "d").iterdir()}) == 2 * len(names) + 1
    assert [path.name for path in tmp_path.iterdir()] == ["d"]
    assert len(tosapy.diff(g.load(), tmp_path / "d").compared) == 2 * len(names)


def test_iterations_are_kept_apart(cli, tmp_path):
    test = counting_loop(3).write_test(tmp_path / "t")
    cli("run", test, "--dump", tmp_path / "d", "-k", "next")
    assert [np.load(path).item() for path in sorted((tmp_path / "d").rglob("*.npy"))] == [1, 2, 3]
    np.save(tmp_path / "d/body@1/next.npy", np.int32(9))
    assert "the first is 'body@1/next'" in cli("diff", test, tmp_path / "d", status=1)
    tosapy.extract(test, "body@2/next", tmp_path / "cut")
    assert tosapy.run_test(tmp_path / "cut").outputs["next"] == 3


@pytest.fixture
def spread(tmp_path):
    """The test, and a dump in which RESCALE rounds down and later operators are right."""
    test, dump = network().write_test(tmp_path / "t"), tmp_path / "d"
    tosapy.run_test(test, dump=dump)
    q = np.load(dump / "y.npy") >> 10
    for name, array in (("q", q.astype(np.int8)), ("w", q), ("z", 2 * q)):
        np.save(dump / f"{name}.npy", array)
    return test, dump


def test_diff_names_the_first_tensor_and_isolate_blames_it_alone(cli, spread):
    assert [item.name for item in tosapy.diff(*spread).differing] == ["q", "w", "z"]
    assert [item.name for item in tosapy.diff(*spread, isolate=True).differing] == ["q"]
    printed = cli("diff", *spread, status=1)
    assert all(
        part in printed for part in ("RESCALE 'q'", "DOUBLE_ROUND", "off by one, always too low")
    )


def test_diff_takes_any_subset_under_other_names(cli, spread, tmp_path):
    test, dump = spread
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    np.load(dump / "y.npy").astype("<i4").tofile(theirs / "layer 1.bin")
    np.save(theirs / "stray.npy", 0)
    assert "nothing to compare" in cli("diff", test, theirs, status=2)
    for file, text in (("m.json", '{"layer 1": "y"}'), ("m.csv", "layer 1.bin;y\r\n")):
        (tmp_path / file).write_text(text)
        printed = cli("diff", test, theirs, "--map", tmp_path / file)
        assert "No difference in 1 tensor" in printed
        assert "stray.npy" in printed


def test_isolate_judges_floats_by_the_specification(tmp_path):
    g = one("RSQRT", [([1], "FP16")], "FP16", [1])
    g.op("RECIPROCAL", ["y"], "FP16", [1], "z")
    for ulps, blamed in ((2, []), (3, ["y"])):
        y = np.array([1 + ulps / 1024], np.float16)
        np.save(tmp_path / "y.npy", y)
        np.save(tmp_path / "z.npy", 1 / y)
        found = tosapy.diff(g.load(), tmp_path, inputs=g.values, isolate=True)
        assert [item.name for item in found.differing] == blamed


@pytest.mark.parametrize(
    ("where", "pattern"),
    [
        (np.s_[..., 2], "one channel (2)"),
        (np.s_[:, 0], "only the border"),
        (np.s_[0, 3, 3, 3], "single"),
    ],
)
def test_patterns(where, pattern):
    expected = np.arange(256).reshape(1, 8, 8, 4)
    actual = expected.copy()
    actual[where] *= -1
    (found,) = symptoms(expected, actual, expected != actual)
    assert pattern in found


def test_extract_writes_an_ordinary_test(cli, spread, tmp_path):
    test, dump = spread
    cli("extract", test, "--tensor", "y", "-o", tmp_path / "cut")
    result = tosapy.run_test(tmp_path / "cut")
    assert result.verdict == "unchecked"
    assert (result.outputs["y"] == np.load(dump / "y.npy")).all()
    assert tosapy.info(tmp_path / "cut")["operators"] == {"CONST": 4, "CONV2D": 1}
    assert "exists" in cli("extract", test, "--tensor", "q", "-o", tmp_path / "cut", status=2)
    assert "is an input" in cli("extract", test, "--tensor", "x", "-o", tmp_path / "x", status=2)


def test_extract_keeps_blocks(tmp_path):
    tosapy.extract(counting_loop(3, version="0.60").load(), "end", tmp_path, inputs=[0])
    assert tosapy.run_test(tmp_path).outputs["end"] == 3


def test_extract_keeps_violations(tmp_path):
    tosapy.extract(addition([0], [0]).load(), "y", tmp_path, inputs=[[2**31 - 1], [1]])
    assert "unpredictable as expected" in tosapy.run_test(tmp_path).reason


def test_extract_keeps_bounds(tmp_path):
    """The specification allows RSQRT 2 ulp, and the descriptor must say so to Arm's verifier."""
    g = one("RSQRT", [([0.25], "FP16")], "FP16", [1])
    tosapy.extract(g.load(), "y", tmp_path, inputs=g.values)
    stated = json.loads((tmp_path / "desc.json").read_text())["meta"]["compliance"]["tensors"]["y"]
    assert (stated["mode"], stated["ulp_info"]) == ("ULP", {"ulp": 2})
    verdicts = [tosapy.verify(tmp_path, [np.float16([2 + n / 512])]).verdict for n in (0, 2, 3)]
    assert verdicts == ["passed", "passed", "failed"]
