"""The diff page, in a real browser."""

import re

import numpy as np
import pytest
from graphs import Block
from material import HOSTILE, SHARED
from playwright.sync_api import expect

import tosapy

SHAPE = (1, 4, 6, 256)
LONG = "model/block_1/" + "attention_" * 30


def open_page(page, found, folder):
    found.write_html(folder / "d.html")
    page.goto((folder / "d.html").as_uri())


@pytest.fixture
def layers(page, tmp_path):
    """A constant and five operators: one right, two with bad channels, one misshapen, one right."""
    g, x = Block(), np.arange(np.prod(SHAPE)).reshape(SHAPE) % 201
    name = g.op("ADD", [g.input(x, "INT32"), g.const([[[[0]]]], "INT32")], "INT32", SHAPE, "fine")
    for output in (HOSTILE, LONG, "misshapen", "last"):
        name = g.op("ABS", [name], "INT32", SHAPE, output)
    tosapy.run_test(g.load(), inputs=g.values, dump=tmp_path / "d", dump_pattern="t?")
    one, several = x.copy(), x.copy()
    one[..., 77] += 2
    several[..., [*range(16, 24), 200]] += 1
    several[0, 1, 2, 200] += 12997
    files = {"fine": x, "one": one, "several": several, "misshapen": x[:, :3], "last": x}
    for file, values in files.items():
        np.save(tmp_path / f"d/{file}.npy", values)
    names = {"one": HOSTILE, "several": LONG}
    open_page(page, tosapy.diff(g.load(), tmp_path / "d", inputs=g.values, names=names), tmp_path)
    return page


def cells(page, number):
    return page.locator(".grid").nth(number).locator("div")


def colours(page, number):
    return cells(page, number).evaluate_all(
        "all => all.map(cell => getComputedStyle(cell).backgroundColor.match(/\\d+/g).map(Number))"
    )


def coloured(page, number):
    return [at for at, rgb in enumerate(colours(page, number)) if max(rgb) - min(rgb) > 40]


def test_one_bad_channel_is_one_red_cell(layers):
    expect(layers.locator("#name")).to_have_text(HOSTILE)
    assert coloured(layers, 0) == [77]
    assert colours(layers, 0)[77][1] < 60
    assert all(green > 180 for _, green, _ in colours(layers, 1))  # 1 of 256 at each position


def test_a_later_layer_shows_its_shape_examples_pattern_and_maps(layers):
    layers.locator("#tensors tbody tr").nth(1).click()
    expect(layers.locator("#facts")).to_have_text("int32 [1, 4, 6, 256] from ABS, operator 3")
    details = layers.inner_text("#details")
    assert "[0, 0, 0, 16]: expected 16, actual 17" in details
    assert "only channels 16 to 23, 200" in details
    assert coloured(layers, 0) == [*range(16, 24), 200]
    down = layers.locator(".grid").first.locator(".down").all_text_contents()
    assert {"0", "64", "192"} <= set(down)
    cells(layers, 0).nth(200).hover()
    said = "channel 200: 24 of 24 differ, largest error 12,998"
    expect(layers.locator(".heat .readout").first).to_have_text(said)
    layers.select_option("#measure", "error")
    expect(layers.locator(".scale").last).to_contain_text("12,998")
    assert [at for at, rgb in enumerate(colours(layers, 1)) if rgb[1] < 60] == [1 * 6 + 2]


def test_the_table_is_exact_and_numbers_operators_as_the_text_does(layers):
    rows = [row.locator("td").all_inner_texts() for row in layers.locator("tbody tr").all()]
    assert [(row[0], *row[2:]) for row in rows] == [
        ("2", "24 of 6,144", "2"),
        ("3", "216 of 6,144", "12,998"),
        ("4", "wrong shape", ""),
    ]
    assert "(operator 2)" in layers.inner_text("#details")


def test_the_chart_has_operators_only_and_relative_errors(layers):
    bars = layers.locator("#chart button")
    expect(bars).to_have_count(5)
    assert bars.nth(1).get_attribute("aria-label").endswith("largest error 2, 1% of its range")
    top = bars.nth(1).locator("span").bounding_box()["y"]
    tick = layers.locator("#chart .axis").get_by_text("1%", exact=True).bounding_box()
    assert abs(tick["y"] - top) < 3
    bars.last.click()
    expect(layers.locator("#details")).to_have_text("Both sides agree.")


def test_the_keyboard_reaches_the_chart_the_maps_and_the_table(layers):
    for key in ("Tab", "ArrowRight"):
        layers.keyboard.press(key)
    expect(layers.locator("#name")).to_have_text(LONG)
    for key in ("Tab", "Tab", "ArrowRight", "ArrowDown"):
        layers.keyboard.press(key)
    expect(layers.locator(".heat .readout").first).to_have_text("channel 49: agrees")
    for key in ("Tab", "Tab", "Enter"):
        layers.keyboard.press(key)
    expect(layers.locator("#name")).to_have_text(HOSTILE)


def test_a_narrow_window_shows_every_number(layers):
    layers.set_viewport_size({"width": 360, "height": 640})
    layers.locator("#tensors tbody tr").nth(1).click()
    expect(layers.locator("#name")).to_be_in_viewport()
    assert layers.evaluate("document.documentElement.scrollWidth") <= 360
    for part in layers.locator("#chart .axis span, #tensors td:last-child").all():
        box = part.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 360
    assert (
        layers.locator(".axis span").first.evaluate("e => getComputedStyle(e).fontSize") == "12px"
    )


def test_nan_stands_out_and_errors_within_tolerance_do_not(page, tmp_path):
    g = Block()
    g.op("ABS", [g.input([1, 2, 3, 4], "FP32")], "FP32", [4], "y")
    np.save(tmp_path / "y.npy", np.array([1.001, np.nan, 3.5, 4], np.float32))
    open_page(page, tosapy.diff(g.load(), tmp_path, inputs=g.values, atol=0.01), tmp_path)
    assert coloured(page, 0) == [1, 2]
    (_, _, blue_of_nan), (red, _, blue) = colours(page, 0)[1:3]
    assert blue_of_nan > 200 and red > blue
    expect(cells(page, 0).nth(1)).to_have_attribute("title", re.compile("not finite"))


def test_resnet50_with_a_spoiled_channel_fits_in_five_megabytes(page, tmp_path):
    test = SHARED / "models/resnet50_int8"
    content = (test / "model.tosa").read_bytes()
    graph = tosapy.load(content)
    first = next(operator for operator in graph.operators if operator.op == "CONV2D")
    bias = graph.tensors[first.inputs[2]].value
    spoiled = bias + 50_000 * (np.arange(len(bias), dtype=np.int32) == 5)
    faulty = tosapy.load(content.replace(bias.tobytes(), spoiled.astype(np.int32).tobytes(), 1))
    tosapy.run_test(faulty, inputs=[test / "input_0.npy"], dump=tmp_path / "d")
    found = tosapy.diff(test, tmp_path / "d")
    open_page(page, found, tmp_path)
    assert len(found.differing) > 150
    assert (tmp_path / "d.html").stat().st_size < 5_000_000
    operators = [o for o in graph.operators if not o.op.startswith("CONST")]
    expect(page.locator("#chart button")).to_have_count(len(operators))
    page.locator("#tensors tbody tr").last.click()
    expect(page.locator("#name")).to_have_text(found.differing[-1].name)
    expect(page.locator(".grid").first).to_be_visible()


def spoiled_chain(page, folder, shape, length, place, first_wrong):
    """ABS after ABS, with an error at `place` from some operator on."""
    g, x = Block(), np.ones(shape, np.int32)
    name, wrong = g.input(x, "INT32"), x.copy()
    wrong[place] += 1
    for n in range(length):
        name = g.op("ABS", [name], "INT32", shape, f"a{n}")
        np.save(folder / f"a{n}.npy", x if n < first_wrong else wrong)
    open_page(page, tosapy.diff(g.load(), folder, inputs=g.values), folder)


def test_a_wrong_token_can_be_found(page, tmp_path):
    spoiled_chain(page, tmp_path, (128, 1, 1, 48), 1, 77, 0)
    expect(page.locator("figcaption").nth(1)).to_have_text("By position (axis 0)")
    assert coloured(page, 1) == [77]
    cells(page, 1).nth(77).hover()
    expect(page.locator(".heat .readout").nth(1)).to_contain_text("position 77: 48 of 48 differ")


def test_the_marker_lies_under_the_axis_and_grey_is_explained(layers):
    chosen = layers.locator("#chart [aria-current]")
    style = "e => [getComputedStyle(e).backgroundColor, getComputedStyle(e, '::after').top]"
    background, top = chosen.evaluate(style)
    assert background == "rgba(0, 0, 0, 0)"
    assert float(top.removesuffix("px")) >= chosen.bounding_box()["height"] - 1
    expect(layers.locator("#trend")).to_contain_text("grey ones agree")


def test_a_laptop_shows_the_chart_and_the_maps_together(page, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 800})
    spoiled_chain(page, tmp_path, (1, 56, 56, 256), 3, (0, 9), 1)
    for part in page.locator(".chart, .grid").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".grid")).to_have_count(2)


def test_a_long_chart_and_its_list_follow_the_choice_even_after_a_reload(page, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 800})
    spoiled_chain(page, tmp_path, (2,), 1500, 0, 1400)
    expect(page.locator("#chart .marked").first).to_be_in_viewport()
    page.locator("#chart [aria-current]").press("End")
    for _ in ("chosen", "reloaded"):
        expect(page.locator("#name")).to_have_text("a1499")
        expect(page.locator("#tensors [aria-current]")).to_be_in_viewport(ratio=0.9)
        expect(page.locator("#chart [aria-current]")).to_be_in_viewport()
        page.reload()
