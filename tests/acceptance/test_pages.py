"""The report page, in a real browser."""

import json

from material import HOSTILE
from playwright.sync_api import expect

import tosapy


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
