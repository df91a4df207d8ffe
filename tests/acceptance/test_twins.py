"""`sqnr` and `run --each` on real networks."""

import json

import numpy as np
import pytest
from material import HOSTILE, SHARED
from playwright.sync_api import expect
from tracing import traced

import tosapy

INT8, FP32 = (SHARED / "models" / f"mlperf_ic_resnet8_{kind}" for kind in ("int8", "fp32"))


def test_the_loss_of_dinov2_starts_at_its_first_reciprocal_square_root():
    report = tosapy.sqnr(SHARED / "twins/dinov2_1_a16w8", SHARED / "twins/dinov2_1_fp32")
    twins = {layer.tensor: layer.twin for layer in report.layers}
    assert (twins[report.first_loss], report.loss.cause) == ("tosa_rsqrt_default", "too few levels")
    assert report.layers[-1].cosine == pytest.approx(0.13, abs=0.02)
    assert report.unpaired == []
    assert len(str(report).splitlines()) < 15


def test_a_coarse_input_that_only_passes_through_is_not_blamed():
    folder = SHARED / "faults/sqnr/blames-harmless-input"
    each, floats = ({name: folder / f"{name}{q}.npy" for name in "xv"} for q in ("q", ""))
    report = tosapy.sqnr(folder / "int8.tosa", folder / "float.tosa", each=each, float_each=floats)
    assert [(x.tensor, x.cause) for x in report.ranking if x.matters] == [("y", "too few levels")]


def with_gain(text, name, bits):
    """The graph with one RESCALE 2**bits times as strong. Its shift may be shared, so is copied."""
    document = json.loads(text)
    block = document["regions"][0]["blocks"][0]
    inputs = next(o for o in block["operators"] if o["outputs"] == [name])["inputs"]
    shift = next(tensor for tensor in block["tensors"] if tensor["name"] == inputs[2])
    data = [value - bits for value in shift["data"][: shift["shape"][0]]]
    block["tensors"].append(shift | {"name": "changed", "data": data})
    block["operators"].insert(0, {"op": "CONST", "inputs": [], "outputs": ["changed"]})
    inputs[2] = "changed"
    return tosapy.load(json.dumps(document).encode())


def test_resnet8_is_sound_until_any_one_rescale_is_changed(tmp_path):
    assert tosapy.sqnr(INT8, FP32).first_loss is None
    graph, image = tosapy.load(INT8 / "model.tosa"), np.load(INT8 / "input_0.npy")
    tosapy.save(graph, tmp_path / "model.json")
    text, floating = (tmp_path / "model.json").read_text(), tosapy.load(FP32 / "model.tosa")
    rescales = [operator for operator in graph.operators if operator.op == "RESCALE"]
    assert len(rescales) == 25
    makers = {operator.outputs[0]: operator.op for operator in graph.operators}
    for number, operator in enumerate(rescales):
        is_after_a_convolution = makers[operator.inputs[0]] == "CONV2D"
        for bits in [(2, -3), (3, -2)][number % 2] if is_after_a_convolution else (3, -3):
            changed = with_gain(text, operator.outputs[0], bits)
            loss = tosapy.sqnr(
                changed, floating, each=image, float_each=image + np.float32(128)
            ).loss
            assert (loss.tensor, loss.location) == (operator.outputs[0], operator.location), bits


def test_the_softmax_of_resnet8_on_a_data_set(tmp_path):
    """Unsure samples make its exponential noisy, which must neither stand out nor hide a fault."""
    graph, image = tosapy.load(INT8 / "model.tosa"), np.load(INT8 / "input_0.npy")
    tosapy.save(graph, tmp_path / "model.json")
    images = np.stack([np.roll(image, (3 * n, 5 * n, n), (1, 2, 3)) for n in range(12)])
    data = {"each": images, "float_each": images + np.float32(128)}
    assert tosapy.sqnr(graph, FP32, **data).first_loss is None
    for name in ("layer_128", "layer_130", "layer_133", "TosaOutput_0"):
        changed = with_gain((tmp_path / "model.json").read_text(), name, -3)
        assert tosapy.sqnr(changed, FP32, **data).first_loss == name


def test_the_page_draws_each_pair_and_keeps_names_as_text(page, tmp_path):
    ours, theirs = tosapy.Builder(), tosapy.Builder()
    x = ours.rescale(ours.input("x", (64,), "int8"), 1 << 30, 27, dtype="int8", name=HOSTILE)
    graphs = (
        ours.build({"y": ours.identity(x)}),
        theirs.build({"y": theirs.identity(theirs.input("x", (64,), "fp32"))}),
    )
    values = np.arange(-128, 128, 4)[None]
    report = tosapy.sqnr(*graphs, each=values, float_each=values.astype(np.float32))
    report.write_html(tmp_path / "sqnr.html")
    page.goto((tmp_path / "sqnr.html").as_uri())
    assert page.locator("#chart button").count() == 3
    assert page.locator("#chart button.marked").count() == 1
    assert page.locator("#layers tr[aria-current] td").first.inner_text() == HOSTILE
    page.select_option("#measure", "saturated")
    page.locator("#chart button").first.click()
    assert page.locator("#layers tr[aria-current] td").first.inner_text() == "x"
    expect(page.locator("#ranking tr.failed")).to_contain_text(HOSTILE)
    expect(page.get_by_text("records no source locations")).to_be_visible()


LONG = "model_encoder_layer_11_attention_out_rescale"


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    """The report on ResNet-8 with one RESCALE too strong, and with a long name."""
    folder, image = tmp_path_factory.mktemp("spoiled"), np.load(INT8 / "input_0.npy")
    tosapy.save(tosapy.load(INT8 / "model.tosa"), folder / "model.json")
    text = (folder / "model.json").read_text().replace('"layer_115"', f'"{LONG}"')
    data = {"each": image, "float_each": image + np.float32(128), "html": folder / "sqnr.html"}
    return tosapy.sqnr(with_gain(text, LONG, 2), FP32, **data), data["html"].as_uri()


def test_the_page_ranks_layers_by_effect_with_their_sources(page, spoiled):
    report, address = spoiled
    page.goto(address)
    rows = page.locator("#ranking tbody tr")
    assert rows.locator("button").all_inner_texts() == [x.tensor for x in report.ranking[:5]]
    for text in (f"{report.loss.output_db:.1f} dB", LONG, report.loss.reason, "s.mlir:"):
        expect(page.locator("#ranking tr.failed")).to_contain_text(text)
    expect(page.get_by_text("records no source locations")).to_be_hidden()
    rows.nth(1).locator("button").click()
    expect(page.locator("#layers tr[aria-current]")).to_contain_text(report.ranking[1].tensor)


@pytest.mark.parametrize("size", [(390, 700), (1280, 800)])
def test_a_chosen_row_is_in_view_with_its_name_and_its_numbers(page, spoiled, size):
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    page.goto(spoiled[1])
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    cells = page.locator("#layers tr[aria-current] td")
    for bar in ("button:last-child", "button:first-child", "button.marked"):
        page.locator(f"#chart {bar}").click()
        expect(cells.nth(0)).to_be_in_viewport(ratio=0.99)
        expect(cells.nth(1)).to_be_in_viewport(ratio=0.99)
    cells.last.scroll_into_view_if_needed()
    expect(cells.first).to_be_in_viewport(ratio=0.99)
    expect(cells.first).to_have_text(LONG)


def test_the_chart_follows_the_selector_after_back(page, spoiled, tmp_path):
    page.goto(spoiled[1])
    page.select_option("#measure", "saturated")
    (tmp_path / "other.html").write_text("")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("#measure")).to_have_value("saturated")
    expect(page.locator("#chart .axis span").first).to_have_text("0%")


def test_a_data_set_gives_the_bits_of_a_loop(tmp_path):
    images = np.random.default_rng(0).integers(-128, 128, (600, 32, 32, 3), np.int8)
    tosapy.run_test(INT8, each=images, output_dir=tmp_path, jobs=2)
    interpreter = tosapy.Interpreter(tosapy.load(INT8 / "model.tosa"))
    expected = [interpreter.run([image[None]])["TosaOutput_0"] for image in images]
    assert np.array_equal(np.load(tmp_path / "output_0.npy"), np.concatenate(expected))


def test_memory_does_not_grow_with_the_samples(tmp_path):
    b = tosapy.Builder()
    graph = b.build({"y": b.bitwise_not(b.input("x", (1, 3072), "int8"))})

    def peak(count):
        np.save(tmp_path / "x.npy", np.zeros((count, 3072), np.int8))
        files = {"output_dir": tmp_path, "stats": tmp_path / "stats.csv"}
        with traced() as memory:
            tosapy.run_test(graph, each=tmp_path / "x.npy", jobs=1, **files)
        return memory.peak

    peak(10)  # which imports
    assert peak(2000) < 1.3 * peak(200)
