"""The diff page, in a real browser."""

import numpy as np
from graphs import Block
from material import HOSTILE
from playwright.sync_api import expect

import tosapy


def test_a_diff_draws_its_chart_and_heat_map(page, tmp_path):
    g, x = Block(), np.zeros((1, 4, 6, 2), np.int32)
    g.op(
        "ABS",
        [g.op("ABS", [g.input(x, "INT32")], "INT32", x.shape, "fine")],
        "INT32",
        x.shape,
        HOSTILE,
    )
    np.save(tmp_path / "fine.npy", x)
    np.save(tmp_path / "bad.npy", np.where(np.arange(48).reshape(x.shape) == 16, 9, x))
    found = tosapy.diff(g.load(), tmp_path, inputs=g.values, names={"bad": HOSTILE})
    found.write_html(tmp_path / "d.html")
    page.goto((tmp_path / "d.html").as_uri())
    assert page.locator("#tensors td").nth(1).inner_text() == HOSTILE
    expect(page.locator("#chart rect")).to_have_count(2)
    pixels = page.evaluate("[...heat.getContext('2d').getImageData(0, 0, 6, 4).data]")
    is_red = np.reshape(pixels, (4, 6, 4))[..., 1] < 100
    assert np.argwhere(is_red).tolist() == [[1, 2]]
