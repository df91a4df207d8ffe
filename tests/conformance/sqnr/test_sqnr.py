"""`sqnr` on a small residual network, quantized here by hand, with faults planted in it."""

import json
import math
import re

import numpy as np
import pytest

import tosapy

RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(-1, 1, (3, 1, 8, 8, 4)).astype(np.float32)
PIXELS = np.rint(IMAGES * 100 + 7).astype(np.int8)
WEIGHTS = RNG.normal(size=(2, 4, 1, 1, 4)) * np.array([1, 0.5, 2, 1]).reshape(4, 1, 1, 1) / 2
BIASES = RNG.normal(size=(2, 4)) / 2


def float_graph(weights=WEIGHTS, shape=(1, 8, 8, 4)):
    """It adds in another order of axes, and its names are the quantized graph's, but shuffled."""
    b = tosapy.Builder()
    x = b.conv2d(b.input("x", shape, "fp32"), weights[0], BIASES[0], name="second")
    first = b.clamp(x, min_val=0.0, name="relu")
    second = b.conv2d(first, weights[1], BIASES[1], name="sums0")
    pair = [b.transpose(x, perms=(0, 3, 1, 2)) for x in (first, second)]
    total = b.transpose(b.add(*pair, name="added"), perms=(0, 2, 3, 1))
    return b.build({"y": b.tanh(total)})


FLOAT = float_graph()
TWINS = tosapy.Interpreter(FLOAT).run([IMAGES[0]], ["relu", "sums0", "added"])
SCALES = {name: float(np.abs(x).max()) / 100 for name, x in TWINS.items()}


def int8_graph(**faults):
    b = tosapy.Builder()

    def rescale(x, gain, name, dtype="int8", **zero_points):
        fraction, exponent = np.frexp(np.atleast_1d(gain) * faults.get(name, 1))
        multiplier, shift = (fraction * 2**31).astype(np.int32), (31 - exponent).astype(np.int8)
        return b.rescale(x, multiplier, shift, dtype=dtype, name=name, **zero_points)

    def convolve(x, scale, zero_point, layer):
        steps = np.abs(WEIGHTS[layer]).max((1, 2, 3)) / 127
        weight = np.rint(WEIGHTS[layer] / steps.reshape(4, 1, 1, 1)).astype(np.int8)
        bias = np.rint(BIASES[layer] / steps / scale).astype(np.int32)
        return b.conv2d(x, weight, bias, input_zp=zero_point, name=f"sums{layer}"), steps * scale

    relu, second, added = SCALES["relu"] / 2, SCALES["sums0"], SCALES["added"]
    x, scales = convolve(b.input("pixels", (1, 8, 8, 4), "int8"), 0.01, 7, 0)
    first = rescale(x, scales / relu, "first", output_zp=-128)
    x, scales = convolve(first, relu, -128, 1)
    x = rescale(x, scales / second, "second")
    left = rescale(first, relu * 1e5, "left", "int32", input_zp=-128)
    x = b.add(left, rescale(x, second * 1e5, "right", "int32"), name="sum")
    table = np.rint(127 * np.tanh(np.arange(-128, 128) * added * faults.get("tanh", 1)))
    x = rescale(x, 1e-5 / added, "total")
    return b.build({"y": b.table(x, table.astype(np.int8))})


def sqnr(quantized, floating=FLOAT, **options):
    return tosapy.sqnr(quantized, floating, **{"each": PIXELS, "float_each": IMAGES} | options)


def test_a_sound_graph_is_paired_fitted_and_measured():
    graph = int8_graph()
    report = sqnr(graph)
    layers = {layer.tensor: layer for layer in report.layers}
    assert {name: layers[name].twin for name in ("pixels", "sums0", "first", "sum", "y")} == {
        "pixels": "x", "sums0": "second", "first": "relu", "sum": "added", "y": "y"
    }  # fmt: skip
    assert (report.first_loss, report.unpaired, report.samples) == (None, [], 3)
    assert "No layer stands out" in str(report)
    assert layers["pixels"].scale == pytest.approx(0.01, rel=0.01)
    assert layers["pixels"].zero_point == pytest.approx(7, abs=0.1)
    steps = np.abs(WEIGHTS[0]).max((1, 2, 3)) / 127
    assert layers["sums0"].scale == pytest.approx(0.01 * steps, rel=0.02)

    q = tosapy.run_test(graph, each=PIXELS).outputs["y"].astype(float)
    f = tosapy.run_test(FLOAT, each=IMAGES).outputs["y"].astype(float)
    real = np.polyval(np.polyfit(q.ravel(), f.ravel(), 1), q)
    expected = 10 * math.log10((f**2).sum() / ((f - real) ** 2).sum())
    assert layers["y"].sqnr_db == pytest.approx(expected)
    assert layers["y"].cosine == pytest.approx(
        (f * real).sum() / np.sqrt((f**2).sum() * (real**2).sum())
    )
    assert report.outputs[0].top1_agreement == (q.argmax(-1) == f.argmax(-1)).mean()
    assert layers["first"].saturated < 0.01  # though half of it is -128, which stands for zero


@pytest.mark.parametrize("factor", [8, 1 / 8])
@pytest.mark.parametrize("name", ["first", "second", "left", "right", "total"])
def test_each_rescale_is_found(name, factor):
    loss = sqnr(int8_graph(**{name: factor})).loss
    cause = "saturation" if factor > 1 else "too few levels"
    if name in ("left", "right") or (name, factor) == ("first", 1 / 8):  # which keep enough levels
        cause = "wrong scale"
    assert (loss.tensor, loss.cause) == (name, cause)
    times, way = re.search(r"about (\S+) times too (\w+)", loss.reason).groups()
    assert float(times) ** {"high": 1, "low": -1}[way] == pytest.approx(factor, rel=0.1)


def sum_with_a_cache(b, dtype, coarse=1):
    """`v` is coarse, and passes through to an output, but it hardly counts in `y`."""
    x, v = (b.input(name, (1, 256), dtype) for name in "xv")
    if dtype == "fp32":
        y = b.add(x, b.mul(v, 0.01))
    else:
        parts = [b.rescale(t, m, 20, dtype="int32") for t, m in ((x, 1 << 30), (v, 322122547))]
        y = b.rescale(b.add(*parts), 1 << 30, 40 + coarse, dtype="int8", name="y")
    return b.build({"y": y, "cache": b.reverse(v, axis=1)})


def test_layers_are_ranked_by_what_they_cost_the_chosen_output():
    x, v = np.random.default_rng(1).normal(size=(2, 8, 1, 256)).astype(np.float32)
    each = {"x": np.rint(x * 30).clip(-128, 127).astype(int), "v": np.rint(v).astype(int)}
    graphs = (
        sum_with_a_cache(tosapy.Builder(), "int8", 6),
        sum_with_a_cache(tosapy.Builder(), "fp32"),
    )
    data = {"each": each, "float_each": {"x": x, "v": v}}
    report = tosapy.sqnr(*graphs, **data)
    assert [effect.tensor for effect in report.ranking if effect.matters] == ["y"]
    assert [output.tensor for output in report.outputs] == ["y"]
    assert "'v'" not in str(report) and "INPUT 'v'" in str(tosapy.sqnr(*graphs, **data, top=3))
    cost = next(effect.output_db for effect in report.ranking if effect.tensor == "v")
    noise = np.sum((0.01 * (np.rint(v) - v)) ** 2)
    assert cost == pytest.approx(10 * math.log10(np.sum(x**2) / noise), abs=1)
    report = tosapy.sqnr(*graphs, **data, output="cache")
    assert (report.first_loss, report.loss.cause) == ("v", "too few levels")
    with pytest.raises(tosapy.InputError, match=r"no output 'z'.*it has 'y'"):
        tosapy.sqnr(*graphs, **data, output="z")


def test_a_fine_error_matters_if_the_output_magnifies_it():
    """One large value sets the scale of `x`, and so leaves the others few levels."""
    x = np.append(np.random.default_rng(2).uniform(0.7, 3, 15), 127).astype(np.float32)[None]
    ours, theirs = tosapy.Builder(), tosapy.Builder()
    table = np.rint(127 / np.arange(-128, 128).clip(1)).astype(np.int8)
    graphs = (
        ours.build({"y": ours.table(ours.input("x", (16,), "int8"), table)}),
        theirs.build({"y": theirs.reciprocal(theirs.input("x", (16,), "fp32"))}),
    )
    loss = tosapy.sqnr(*graphs, each=np.rint(x).astype(np.int8), float_each=x).loss
    assert (loss.tensor, loss.cause) == ("x", "too few levels")
    assert loss.own_db > 35 and loss.output_db < 20


def test_a_generator_may_fill_one_array_again():
    def refilled():
        buffer = np.empty_like(PIXELS[0])
        for sample in PIXELS:
            buffer[...] = sample
            yield buffer

    assert sqnr(int8_graph(), each=refilled()).layers == sqnr(int8_graph()).layers


def test_one_channel_and_a_table_are_found():
    assert sqnr(int8_graph(second=np.array([1, 1, 0.25, 1]))).first_loss == "second"
    assert sqnr(int8_graph(tanh=-1)).first_loss == "y"


def test_graphs_that_are_not_twins_are_refused():
    graph = int8_graph()
    for message, floating, images in [
        ("not twins: their inputs are", float_graph(shape=(1, 4, 4, 4)), IMAGES[:, :, :4, :4]),
        ("not twins: their inputs agree", float_graph(-WEIGHTS[::-1]), IMAGES),
        ("must be the same samples", FLOAT, IMAGES[[1, 2, 0]]),
        ("has 3 samples, but --float-each has 2", FLOAT, IMAGES[:2]),
    ]:
        with pytest.raises(tosapy.InputError, match=message):
            sqnr(graph, floating, float_each=images)
    with pytest.raises(tosapy.InputError, match="give the quantized graph first"):
        sqnr(FLOAT, graph, each=IMAGES, float_each=PIXELS)


def test_the_command_takes_a_map_and_survives_a_bad_sample(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tosapy.save(int8_graph(), "q.tosa")
    tosapy.save(FLOAT, "f.tosa")
    np.save("q.npy", np.concatenate([PIXELS[:1].astype(int) + 999, *[PIXELS] * 6]))
    np.save("f.npy", np.concatenate([IMAGES[:1], *[IMAGES] * 6]))
    command = ["sqnr", "q.tosa", "f.tosa", "--each", "q.npy", "--float-each", "f.npy", "--map", "m"]
    (tmp_path / "m").write_text("Quantized;Float\nsecond;relu\n")
    assert "FAILED sample 0" in cli(*command, "--json", "out.json", status=2)
    found = json.loads((tmp_path / "out.json").read_text())
    assert {layer["tensor"]: layer["twin"] for layer in found["layers"]}["second"] == "relu"
    assert (found["samples"], found["outputs"][0]["predictions"]) == (19, 18 * 64)
    (tmp_path / "m").write_text("second,relo\n")
    assert "did you mean 'relu'" in cli(*command, status=2)
    assert "no inputs of its own" in cli(*command[:3], status=2)
    assert "cannot write" in cli(*command, "--html", "m/page.html", status=2)  # before all else
