"""The HTML pages, in a real browser."""

import json
import shutil

import numpy as np
import pytest
from graphs import Block
from playwright.sync_api import expect, sync_playwright

import tosapy

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- &amp; __proto__"


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith("file:") or problems.append(request)
        )
        yield page
        assert (problems, page.locator("img").count()) == ([], 0)
        assert page.title().startswith("tosapy")


def test_a_report_of_thirty_thousand_tests(page, tmp_path):
    tests = [
        {"name": f"t{n}", "verdict": "passed", "operator": f"OP{n % 90}", "type": "int8"}
        for n in range(30_000)
    ]
    tests.append(
        dict.fromkeys(["name", "reason", "operator", "type"], HOSTILE) | {"verdict": "failed"}
    )
    (tmp_path / "r.json").write_text(json.dumps({"tests": tests}))
    tosapy.merge([tmp_path / "r.json"]).write(html=tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("#shown")).to_have_text("200 of 30,001 shown")
    assert page.locator("#tests pre").first.inner_text() == HOSTILE
    page.click("#more")
    expect(page.locator("#tests details")).to_have_count(400)
    page.click("#matrix button.failed")
    assert page.locator("#tests .name").all_inner_texts() == [HOSTILE]
    page.click("#summary button.passed")
    page.fill("#search", "t29999")
    expect(page.locator("#tests .name")).to_have_text(["t29999"])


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
