"""The report page, in a real browser."""

import json
import shlex

import pytest
from material import HOSTILE
from playwright.sync_api import expect

import tosapy
from tosapy.conformance.reports.records import Record, Run
from tosapy.conformance.reports.report import read_report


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


LAPTOP = {"width": 1366, "height": 768}
TYPES = ["bf16", "bool", "fp16", "fp32", "fp8e4m3", "int16", "int32", "int48", "int8"]
COMMAND = shlex.join(["tosapy", "conform", "/suite/it's", "--sut", "sim  {desc} {out}"])


@pytest.fixture
def report(page, tmp_path):
    """Sixty operators, of which the last sixteen fail in int8, and three CONV2D tests."""
    tests = [
        Record(f"op{n}/op{n}_{kind}", "passed", operator=f"OP{n}", type=kind)
        for n in range(60)
        for kind in TYPES
    ]
    failure = {"type": "int8", "command": COMMAND}
    tests += [
        Record(f"op{n}/bad", "failed", "'y' differs", operator=f"OP{n}", cause="wrong", **failure)
        for n in range(44, 60)
    ]
    tests += [
        Record(f"op59/no_{n}", "failed", f"rank {n}", operator="OP59", cause="refused", **failure)
        for n in (5, 6)
    ]
    tests += [
        Record("conv2d_3x3_i8xi8", "passed", operator="CONV2D", type="int8"),
        Record("conv2d_1x1_i8xi4", "skipped", operator="CONV2D", type="int8"),
        Record("conv2d_wide", "passed", operator="CONV2D", type="fp32"),
    ]
    run = Run(["/suite"], "tosapy conform /suite -k x", "/home", "7.8.9")
    tosapy.Report(tests, runs=[run]).write(html=tmp_path / "r.html")
    page.set_viewport_size(LAPTOP)
    page.goto((tmp_path / "r.html").as_uri())
    return page


def names(page):
    return page.locator("#tests .name").all_inner_texts()


def test_failures_are_in_view_and_a_click_shows_their_tests(report):
    expect(report.locator("#matrix button.failed")).to_have_count(16)
    for cell in report.locator("#matrix button.failed").all():
        expect(cell).to_be_in_viewport(ratio=1)
    expect(report.get_by_title("CONV2D int8")).to_have_text("1 / 1")  # the skipped one is no part
    report.get_by_title("OP44 int8").click()
    assert names(report) == ["op44/bad", "op44/op44_int8"]
    expect(report.locator("#tests pre").first).to_be_in_viewport(ratio=1)
    report.locator("#groups button", has_text="rank ...").click()
    assert names(report) == ["op59/no_5", "op59/no_6"]
    report.set_viewport_size({"width": 400, "height": 700})
    report.evaluate("scrollTo(0, 0); grid.scrollLeft = 1e4")
    assert report.evaluate("grid.scrollLeft") > 0
    expect(report.get_by_role("table").get_by_text("OP44")).to_be_in_viewport(ratio=1)
    assert report.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_failure_can_be_copied_and_run_again(report):
    for fact in ("/suite", "tosapy conform /suite -k x", "tosapy 7.8.9"):
        expect(report.locator("#origin")).to_contain_text(fact)
    report.locator("#tests button").first.click()
    report.focus("#search")
    report.keyboard.press("Control+V")
    expect(report.locator("#search")).to_have_value(COMMAND)
    report.click("#clear")
    row = report.locator("#tests details").first
    row.locator(".name").click(click_count=3)
    assert report.evaluate("getSelection().toString()").strip() == "op44/bad"
    box = row.locator(".name").bounding_box()
    report.evaluate("getSelection().empty()")
    report.mouse.move(box["x"] + box["width"] - 1, box["y"] + 8)
    report.mouse.down()
    report.mouse.move(box["x"] + 1, box["y"] + 8, steps=3)
    report.mouse.up()
    assert report.evaluate("getSelection().toString()").strip() == "op44/bad"
    expect(row.locator("pre")).to_be_visible()
    row.locator(".badge").click()
    expect(row.locator("pre")).to_be_hidden()


def test_search_takes_words_wildcards_and_types(report):
    in_int8 = ["conv2d_3x3_i8xi8", "conv2d_1x1_i8xi4"]
    for words, found in {
        "conv2d i8": in_int8,
        "conv2d_wide ": ["conv2d_wide"],
        "conv2d*i8*": in_int8,
        "CONV2D fp32": ["conv2d_wide"],
        "conv2d_?x?_*i4": in_int8[1:],
        "refused 6": ["op59/no_6"],
        "i8*conv2d": [],
        "([\\": [],
    }.items():
        report.fill("#search", words)
        assert names(report) == found, words
    report.select_option("#verdict", "failed")
    report.click("#clear")
    expect(report.locator("#shown")).to_have_text("200 of 561 shown")


def test_back_restores_the_filters_and_applies_them(report, tmp_path):
    report.click("#summary button.failed")
    report.fill("#search", "op59")
    failures = ["op59/bad", "op59/no_5", "op59/no_6"]
    (tmp_path / "other.html").write_text("<title>tosapy</title>")
    for leave in (
        lambda: report.goto((tmp_path / "other.html").as_uri()),
        report.get_by_title("OP44 int8").click,
    ):
        leave()
        report.go_back()
        expect(report.locator("#tests .name")).to_have_text(failures)
        expect(report.locator("#search")).to_have_value("op59")
        expect(report.locator("#verdict")).to_have_value("failed")
    report.go_back()
    expect(report.locator("#shown")).to_have_text("18 of 18 shown")


def test_each_filter_is_one_step_back_and_a_needless_clear_is_none(report):
    report.click("#clear")
    report.select_option("#type", "int8")
    report.select_option("#operator", "OP59")
    report.locator("#search").press_sequentially("no_5")
    for _ in range(3):
        report.click("#clear")
    for shown in ("1 of 1", "4 of 4", "80 of 80", "200 of 561"):
        report.go_back()
        expect(report.locator("#shown")).to_have_text(f"{shown} shown")
    report.go_back()
    assert report.url == "about:blank"
    report.go_forward()


def test_the_focus_never_hides_under_the_bar(report):
    report.set_viewport_size({"width": 400, "height": 700})
    report.locator("#tests summary").nth(60).focus()
    for _ in range(25):
        report.keyboard.press("Shift+Tab")
        bar, focused = (report.locator(it).bounding_box() for it in ("#filters", ":focus"))
        assert focused["y"] >= bar["y"] + bar["height"] - 1


def shown(page, report, folder):
    report.write(html=folder / "r.html")
    page.goto((folder / "r.html").as_uri())


def test_one_new_failure_stands_out_among_known_ones(page, tmp_path):
    tests = [Record(f"old{n}", "failed", "no", cause="wrong", known=True) for n in range(299)]
    tests += [Record("mended", "passed", known=True), Record("fine", "passed")]
    shown(page, tosapy.Report(tests), tmp_path)
    expect(page.locator(".failed")).to_have_count(0)  # this run exits 0
    tests.insert(270, Record("regressed", "failed", "no", cause="wrong"))
    shown(page, tosapy.Report(tests), tmp_path)
    head = ["1 new", "1 now passing", "299 known", "0 unchecked", "2 passed", "0 skipped"]
    expect(page.locator("#summary button")).to_have_text(head)
    assert names(page)[:3] == ["regressed", "mended", "old0"]
    for word, name in (("1 new", "regressed"), ("1 now passing", "mended")):
        page.get_by_role("button", name=word).click()
        assert names(page) == [name]
    page.click("#clear")
    page.fill("#search", "known")
    expect(page.locator("#shown")).to_have_text("200 of 300 shown")


def test_the_banner_names_the_missing_shard(page, tmp_path):
    shards = [tosapy.Report([Record(f"t{n}", "passed")], shard=f"{n}/3") for n in (1, 3)]
    tosapy.merge(shards, json=tmp_path / "merged.json")
    shown(page, read_report(tmp_path / "merged.json"), tmp_path)
    expect(page.locator("#incomplete")).to_contain_text("shard 2/3 is missing")


def test_a_fuzz_report_says_what_the_bugs_are(page, tmp_path):
    spoil = ["sed", "s/tosa.bitwise_xor/tosa.bitwise_or/"]
    scope = {"operators": ["BITWISE_XOR", "CLZ"], "size": "1-3", "profiles": ["PRO-INT"]}
    tosapy.fuzz(tmp_path / "bugs", through=spoil, count=20, jobs=1, **scope)
    shown(page, tosapy.merge([tmp_path / "bugs" / "report.json"]), tmp_path)
    folder = tmp_path / "bugs" / "wrong-bitwise_xor-int"
    finding, note = page.locator("#findings details").first, (folder / "README.txt").read_text()
    for part in ("= BITWISE_XOR(", "expected ", "got ", str(folder)):
        expect(finding).to_contain_text(part)
    assert page.locator("#tests pre").first.text_content() == note
    expect(page.locator("#matrix tbody th")).to_have_text(["BITWISE_XOR"])  # CLZ is unchanged
    assert "unknown" not in page.locator("#matrix").inner_text()


def test_the_keyboard_reaches_the_search_the_matrix_and_the_list(report):
    def press(*keys):
        for key in keys:
            report.keyboard.press(key)
        return report.locator(":focus")

    expect(press(*["Tab"] * 5)).to_have_id("search")
    expect(press(*["Tab"] * 6)).to_have_attribute("title", "OP44 int8: 1 failed, 1 passed")
    expect(press("ArrowDown", "ArrowRight")).to_have_attribute("title", "OP45 bf16: 1 passed")
    expect(press("Tab", "Tab")).to_contain_text("op44/bad")
    press("Shift+Tab", "Shift+Tab", "ArrowLeft", "Enter")
    expect(press("Tab")).to_contain_text("op45/bad")
