"""Report files, known failures and groups, from records made by hand."""

import csv
import json
import os
from xml.etree import ElementTree

import pytest
from graphs import addition

import tosapy
from tosapy.conformance.reports.console import report_text
from tosapy.conformance.reports.records import Record, group_failures


def failed(name, cause="wrong", reason="'y': 1 of 2 elements differ", operator="ADD"):
    return Record(name, "failed", reason, operator=operator, cause=cause)


@pytest.fixture
def stored(tmp_path):
    def store(*records, name="stored.json", **fields):
        tosapy.Report(records, **fields).write(json=tmp_path / name)
        return tmp_path / name

    return store


@pytest.mark.parametrize(("shard", "complete"), [("1/10", False), ("1/1", True)])
def test_every_format_says_whether_it_is_complete(shard, complete, stored, cli, tmp_path):
    files = {kind: tmp_path / kind for kind in ("json", "junit", "matrix", "html")}
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    printed = cli("merge", stored(Record("a", "passed"), shard=shard), *flags)
    junit = ElementTree.parse(files["junit"])
    says_incomplete = {
        "incomplete" in printed,
        not json.loads(files["json"].read_text())["complete"],
        junit.getroot().get("errors") == "1",
        junit.find(".//testcase/error") is not None,
        "incomplete" in [row[0] for row in csv.reader(files["matrix"].read_text().splitlines())],
        '"gap":""' not in files["html"].read_text(),
    }
    assert says_incomplete == {not complete}


def test_a_report_keeps_its_fields_and_only_a_failure_has_a_cause(stored):
    records = [failed("a", "refused"), Record("b", "passed")]
    path = stored(*records)
    assert tosapy.merge([path]).tests == records
    assert [test.get("cause") for test in json.loads(path.read_text())["tests"]] == [
        "refused",
        None,
    ]


def test_a_path_that_cannot_be_written_loses_no_other_report(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tosapy.FormatError, match=r"r\.json"):
        tosapy.Report([]).write(json=tmp_path / "file/r.json", junit=tmp_path / "r.xml")
    assert (tmp_path / "r.xml").exists()


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--json", "file/r.json"], "cannot write file/r.json"),
        (["--html", "."], "it is a folder"),
        (["--json", "r", "--junit", "./r"], "both write"),
        (["--rtol", "nan"], "rtol must be a number"),
        (["--timeout", "nan"], "timeout"),
        (["--sut-format", "mlir"], "needs --sut"),
        (["--sut", "true", "--backend", "arm"], "not both"),
    ],
)
def test_bad_flags_are_refused_before_any_test(flags, problem, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    addition().write_test(tmp_path / "t")
    monkeypatch.delattr("tosapy.conformance.batch.runner.Batch.finish")
    assert problem in cli("conform", "t", *flags, status=2)


def test_a_link_stays_and_its_file_is_updated(stored, cli, tmp_path):
    (tmp_path / "real.json").write_text("old")
    (tmp_path / "link.json").symlink_to("real.json")
    cli("merge", stored(Record("a", "passed")), "--json", tmp_path / "link.json")
    assert (tmp_path / "link.json").is_symlink()
    assert json.loads((tmp_path / "real.json").read_text())["summary"]["passed"] == 1


def test_a_link_to_stdout_adds_to_what_is_there(tmp_path, capfd):
    (tmp_path / "stdout").symlink_to("/dev/fd/1")
    os.write(1, b"before\n")
    tosapy.Report([]).write(json=tmp_path / "stdout")
    before, _, report = capfd.readouterr().out.partition("\n")
    assert (before, json.loads(report)["tests"]) == ("before", [])
    assert (tmp_path / "stdout").is_symlink()


@pytest.mark.parametrize("newline", ["\n", "\r", "\u2028", "\x85"])
def test_a_name_cannot_forge_a_line(newline):
    forged = f"x{newline}9 passed"
    text = report_text(tosapy.Report([failed(forged, reason=forged, operator=forged)]))
    assert not [line for line in text.splitlines() if line.startswith("9 passed")]


@pytest.mark.parametrize(
    ("listing", "status"),
    [
        ("add/a\nadd/b c\n", 0),
        ("\ufeff# ours\r\n ./add/a/  wrong # bug 7\r\n\r\nadd/b c\trefused\r\n", 0),
        ("add/*", 0),
        ('[\n "add/a", "add/b c"]', 0),
        ("add/* refused", 1),
        ("add/a refused\nadd/b c", 1),
        ("add", 1),
        ("", 1),
    ],
)
def test_only_news_turns_a_run_red(listing, status, stored, cli, tmp_path):
    (tmp_path / "known").write_bytes(listing.encode())
    report = stored(failed("add/a"), failed("add/b c", "refused"))
    flags = ["--known-failures", tmp_path / "known", "--junit", tmp_path / "r.xml"]
    assert "2 failed" in cli("merge", report, *flags, status=status)
    assert bool(ElementTree.parse(tmp_path / "r.xml").findall(".//failure")) == bool(status)


def test_a_report_serves_as_the_known_failures(stored, cli):
    known = stored(failed("a", "refused"), failed("b"), Record("c", "passed"), name="known.json")

    def judge(*records, status):
        return cli("merge", stored(*records), "--known-failures", known, status=status)

    printed = judge(failed("a", "refused"), Record("b", "passed"), status=0)
    assert "FAILED" not in printed
    assert "1 known failure passed, and can leave the list: b" in printed
    assert "FAILED a" in judge(failed("a", "wrong"), status=1)
    assert "1 known failure, 1 new" in judge(failed("b"), failed("c"), status=1)


def test_failures_that_differ_only_in_particulars_form_one_group():
    def refusal(number, operator):
        said = f"/tmp/t{number}/m.mlir:{number}:5: error: no '{operator}' on tensor<{number}x3xi8>"
        reason = f"the implementation refused the test; its output ends:\nhello\n{said}\nbye"
        return failed(f"r{number}", "refused", reason)

    records = [refusal(1, "tosa.sin"), refusal(22, "tosa.sin"), refusal(3, "tosa.cos")]
    records += [
        failed("w1"),
        failed("w2", reason="'z': 7 of 9 differ"),
        failed("w3", operator="EXP"),
    ]
    records += [failed(f"c{n}", "crashed", f"exited with status {n}") for n in (3, 4)]
    groups = group_failures([*records, Record("fine", "passed")])
    assert [[test.name for test in group.tests] for group in groups] == [
        *(["w1", "w2"], ["w3"], ["r1", "r22"], ["r3"], ["c3"], ["c4"])
    ]
    text = report_text(tosapy.Report(records))
    assert "2  refused     error: no 'tosa.sin' on tensor<i8>" in text
    assert "1  refused     error: no 'tosa.cos' on tensor<3x3xi8>" in text


@pytest.mark.parametrize(
    "listing",
    [
        "a/one,refused\na/two,wrong\n",
        "Known failures, May\r\n;;\r\nName;Cause;Ticket\r\na/one;Refused;7\r\na/two;WRONG;\r\n",
        "name,ticket,cause\na/one,bug #1,refused\na/two,#2,wrong # slow\n",
        "cause\ttest\nrefused\ta/one\nwrong\ta/two\n",
        "test,owner,why\na/one,Sam,refused\na/two,Kim,wrong\n",
        '```\n"a/one",refused\na\\two  wrong\n```\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_known_failures_from_a_spreadsheet_keep_their_causes(listing, encoding, stored, tmp_path):
    (tmp_path / "known").write_bytes(listing.encode(encoding))
    report = stored(failed("a/one", "wrong"), failed("a/two", "wrong"))
    marked = tosapy.merge([report], known_failures=tmp_path / "known").tests
    assert [test.known for test in marked] == [False, True]


def test_a_misspelt_cause_is_not_taken_for_any_cause(stored, tmp_path):
    (tmp_path / "known").write_text("a/one,refsued\n")
    with pytest.raises(tosapy.FormatError, match="line 1: 'refsued' is none of the causes"):
        tosapy.merge([stored()], known_failures=tmp_path / "known")


def test_a_quoted_name_keeps_its_space_and_takes_a_cause(stored, tmp_path):
    (tmp_path / "known").write_text('"a one" wrong\n"a two" refused\n')
    report = stored(failed("a one", "wrong"), failed("a two", "wrong"))
    marked = tosapy.merge([report], known_failures=tmp_path / "known").tests
    assert [test.known for test in marked] == [True, False]


@pytest.mark.parametrize("verdict", ["FAIL", "", None])
def test_a_report_with_an_unknown_verdict_is_refused(verdict, stored):
    path = stored(Record("fine", "passed"), failed("a/one"))
    path.write_text(
        path.read_text().replace('"verdict": "failed"', f'"verdict": {json.dumps(verdict)}')
    )
    with pytest.raises(tosapy.FormatError, match=r"tests\[1\] is not a test"):
        tosapy.merge([path])
